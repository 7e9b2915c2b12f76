"""Endpoints: parsing their URLs and counting their traffic."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from storagebench.errors import BadSetting, Refused
from storagebench.measure.meters import (
    DIRECTIONS,
    HIDDEN_REQUESTS,
    HIDDEN_RETRIES,
    RETRIES,
    WRITE_BYTES,
    Direction,
    Meters,
)

NO_S3_EXPRESS = (
    "S3 Express needs session authentication, which minio lacks, "
    "and minio does the listing and clean-up for every library"
)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:.]+", re.ASCII)
_AWS_S3_HOST = re.compile(
    r"((bucket|accesspoint)\.vpce-[\w-]+\.)?"
    r"s3(-accesspoint)?(-fips|-accelerate)?(\.dualstack)?"
    r"([.-](?P<region>[a-z]{2,4}(-[a-z]+)+-\d+|external-1))?"
    r"(\.vpce)?\.amazonaws\.com(\.cn)?"
)

# The histogram of the time from sending a read until its answer begins.
FIRST_BYTE = "storage.read.first_byte"
# The histogram of the time from then until the answer's last byte.
READ_TRANSFER = "calls.read_transfer"
# The counter of time spent on copies that a library requires.
COPY_NS = "copy_ns"
# Separates a meter's name from its endpoint, as in `retries@http://host`.
ENDPOINT_MARK = "@"


def parse_endpoint(text: str) -> str:
    """Normalise a URL to `scheme://host[:port]`. Errors never quote it: it may hold a password."""
    if "@" in text:
        raise ValueError(
            "a URL with a user or password would reach logs and results; "
            "put the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    try:
        url = urlsplit(text.strip())
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError("its host or port is malformed") from None
    if url.scheme not in _DEFAULT_PORTS or not _HOST.fullmatch(host):
        raise ValueError("give it as http://host:port or https://host")
    if url.path.strip("/") or url.query or url.fragment:
        raise ValueError("it ends after the port; the bucket goes in s3://bucket/prefix")
    _refuse_unusable_aws_host(host.removesuffix("."))
    shown_host = f"[{host}]" if ":" in host else host
    shown_port = "" if port in (None, _DEFAULT_PORTS[url.scheme]) else f":{port}"
    return f"{url.scheme}://{shown_host}{shown_port}"


def parse_endpoints(texts: Iterable[str]) -> tuple[str, ...]:
    """Parse URLs, dropping repeats. Each text may hold several, separated by commas or spaces."""
    words = (word for text in texts for word in text.replace(",", " ").split() or [""])
    return tuple(dict.fromkeys(map(parse_endpoint, words)))


def is_aws_s3(endpoint: str) -> bool:
    """Whether the host is AWS's own S3, and not a load balancer or a server that runs on AWS."""
    return bool(_AWS_S3_HOST.fullmatch(_host(endpoint)))


def is_ip_address(endpoint: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+|.*:.*", _host(endpoint)))


def regional_endpoint(region: str) -> str:
    return f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def check_region(region: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?", region, re.ASCII):
        raise Refused(f"{region!r} is not the name of a region.", "Give one such as us-east-1.")


def region_of(endpoints: Iterable[str], given_region: str | None) -> str | None:
    """The region that --region or the endpoints' host names give; they must agree."""
    if given_region:
        check_region(given_region)
    matches = (_AWS_S3_HOST.fullmatch(_host(endpoint)) for endpoint in endpoints)
    named = {match["region"] for match in matches if match and match["region"]}
    regions = sorted({"us-east-1" if region == "external-1" else region for region in named})
    if len(regions) > 1:
        message = f"The endpoints are in {' and '.join(regions)}, but a bucket is in one region."
        raise BadSetting("endpoint", message, "Give only endpoints in the bucket's region.")
    if regions and given_region not in (None, regions[0]):
        message = f"--region is {given_region}, but the endpoint is in {regions[0]}."
        raise BadSetting("region", message, "Drop --region, or give that region's --endpoint.")
    return regions[0] if regions else given_region


def _host(endpoint: str) -> str:
    return (urlsplit(endpoint).hostname or "").removesuffix(".")


def _refuse_unusable_aws_host(host: str) -> None:
    if _AWS_S3_HOST.fullmatch(host) or not host.endswith((".amazonaws.com", ".amazonaws.com.cn")):
        return
    if ".elb." in host:
        return
    if re.search(r"(^|\.)s3express-", host):
        raise ValueError(f"{NO_S3_EXPRESS}; use a general purpose bucket")
    if re.search(r"(^|\.)s3-(website|control|outposts|object-lambda|global)\b", host):
        raise ValueError("that AWS service takes no plain S3 requests; give the region's endpoint")
    labels = host.split(".")
    if any(_AWS_S3_HOST.fullmatch(".".join(labels[first:])) for first in range(len(labels))):
        raise ValueError("its host begins with a bucket; the bucket goes in s3://bucket/prefix")


class EndpointStats:
    """Counts one endpoint's traffic, both in the rank's totals and under the endpoint's name."""

    def __init__(self, meters: Meters, endpoint: str) -> None:
        self.meters = meters
        self._suffix = ENDPOINT_MARK + endpoint
        self._names = {
            way: (f"{way}.bytes{self._suffix}", way + self._suffix) for way in DIRECTIONS
        }

    def finished(self, direction: Direction, payload_bytes: int, duration_ns: int) -> None:
        """Count a call that the server has acknowledged."""
        bytes_name, latency_name = self._names[direction]
        self.meters.request(direction, payload_bytes, duration_ns)
        self.meters.add(bytes_name, payload_bytes)
        self.meters.observe(latency_name, duration_ns)

    def streamed(self, payload_bytes: int) -> None:
        """Count bytes sent during an upload that is timed as one call."""
        self.meters.add(WRITE_BYTES, payload_bytes)
        self.meters.add(self._names["write"][0], payload_bytes)

    def sent(self) -> None:
        self.meters.add("requests" + self._suffix)

    def retried(self) -> None:
        self.meters.add(RETRIES)
        self.meters.add("retries" + self._suffix)

    def failed(self) -> None:
        """Count an error for this endpoint. The caller counts it for the rank."""
        self.meters.add("errors" + self._suffix)

    def hidden(self) -> None:
        """Mark the request and retry counts as unknown, for a library that does not report them."""
        for name in (HIDDEN_REQUESTS, HIDDEN_RETRIES, "hidden" + self._suffix):
            self.meters.add(name)
