"""The addresses of S3 servers, as people type them."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:.]+", re.ASCII)


def parse_endpoint(text: str) -> str:
    """`scheme://host[:port]`. No message repeats the text, which may hold a password."""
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
    shown_host = f"[{host}]" if ":" in host else host
    shown_port = "" if port in (None, _DEFAULT_PORTS[url.scheme]) else f":{port}"
    return f"{url.scheme}://{shown_host}{shown_port}"


def parse_endpoints(texts: Iterable[str]) -> tuple[str, ...]:
    """Each text may list several, with commas or spaces between."""
    words = (word for text in texts for word in text.replace(",", " ").split() or [""])
    return tuple(dict.fromkeys(map(parse_endpoint, words)))


def is_aws(endpoint: str) -> bool:
    return endpoint.endswith((".amazonaws.com", ".amazonaws.com.cn"))
