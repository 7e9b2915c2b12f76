"""Finding the servers, region and keys, and renewing keys that expire.

Flags come first, then AWS_* variables, then a profile.
"""

import logging
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from storagebench.bounded import run_bounded
from storagebench.errors import Refused, RunFailed, StorageBenchError, suggest
from storagebench.storage.s3.endpoints import (
    check_region,
    is_aws_s3,
    is_ip_address,
    parse_endpoints,
    region_of,
    regional_endpoint,
)
from storagebench.storage.s3.keys import GIVE_KEYS, HOST_ROLE, Keys, KeySource, read_aws_config
from storagebench.storage.settings import StoreSettings

FIRST_FETCH_SECONDS = 60.0
# botocore renews keys five minutes or more before they expire, so this gives it ten tries.
RENEWAL_CHECK_SECONDS = 30.0
# How long a rank that already holds the supervisor's keys waits for its own.
SPARE_FETCH_SECONDS = 10.0
# Variables that libraries read themselves, in each rank.
_LIBRARY_VARIABLES = ("S3DLIO_", "AZURE_", "AWS_EC2_METADATA_DISABLED")
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_GLOBAL_ENDPOINT = "https://s3.amazonaws.com"
# Set while the environment holds expiring keys of ours in place of the user's variables.
_EXPORTED_MARK = "STORAGEBENCH_EXPORTED_KEYS"
_variables_before_export: dict[str, str] = {}


@dataclass(frozen=True)
class Access:
    """How to reach an object store. The supervisor works it out and sends it to the ranks."""

    # Empty for az://.
    endpoints: tuple[str, ...] = ()
    region: str = ""
    path_style: bool = True
    ca_bundle: str | None = None
    # None if each host gets keys from its own role.
    keys: Keys | None = None
    keys_from: str = ""
    # None if the keys cannot be renewed.
    key_source: KeySource | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # How many requests the preflight had to repeat, for the result.
    preflight_retries: int = 0

    def export(self) -> None:
        """Put these settings in the environment, the only place where native libraries look."""
        os.environ.update(self.variables)
        if self.endpoints:
            os.environ["AWS_REGION"] = self.region
            # minio has to reach the server directly; a proxy would slow only the other libraries.
            for name in [name for name in os.environ if name.upper() in _PROXY_VARIABLES]:
                del os.environ[name]
        if self.ca_bundle:
            os.environ.update(AWS_CA_BUNDLE=self.ca_bundle, SSL_CERT_FILE=self.ca_bundle)
        if keys := self.keys:
            os.environ.update(
                AWS_ACCESS_KEY_ID=keys.access_key, AWS_SECRET_ACCESS_KEY=keys.secret_key
            )
            for stale in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
                os.environ.pop(stale, None)
            if keys.session_token:
                os.environ["AWS_SESSION_TOKEN"] = keys.session_token
            if self.key_source:
                # Under the user's own launcher, this process also prepares the next run.
                os.environ[_EXPORTED_MARK] = "1"
                _variables_before_export.clear()
                _variables_before_export.update(self.key_source.variables)


def find_access(settings: StoreSettings, *, s3: bool = True) -> Access:
    """Work out the access. This contacts only a source of keys that the profile names."""
    passed_on = {k: text for k, text in os.environ.items() if k.startswith(_LIBRARY_VARIABLES)}
    if not s3:
        return Access(variables=passed_on)
    variables = _aws_variables()
    profile_name = settings.aws_profile or variables.get("AWS_PROFILE")
    profile = _s3_profile(read_aws_config(variables), profile_name)
    endpoints, region = _endpoints_and_region(settings, variables, profile)
    ca_bundle = settings.ca_bundle or variables.get("AWS_CA_BUNDLE") or profile.get("ca_bundle")
    ca_bundle = ca_bundle or os.environ.get("SSL_CERT_FILE", "").strip()
    secure = any(endpoint.startswith("https:") for endpoint in endpoints)
    if not secure:
        settings.refuse_changed("ca_bundle", reason="without an https:// endpoint")
    access = Access(
        endpoints=endpoints,
        region=region,
        path_style=_is_path_style(settings, variables, profile, endpoints),
        ca_bundle=os.path.abspath(os.path.expanduser(ca_bundle)) if ca_bundle and secure else None,
        variables=passed_on,
    )
    source = KeySource(region, profile_name, bool(settings.aws_profile), variables=variables)
    return _with_keys(access, source)


def _aws_variables() -> dict[str, str]:
    """The AWS_* variables that are set, without the CR that a sourced CRLF file leaves."""
    if _EXPORTED_MARK in os.environ and _variables_before_export:
        return dict(_variables_before_export)
    stripped = {name: text.strip() for name, text in os.environ.items()}
    return {name: text for name, text in stripped.items() if name.startswith("AWS_") and text}


def _s3_profile(config: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    """A profile's settings, with those that it has for S3 alone on top."""
    if name and name not in config["profiles"]:
        remedy = suggest(name, config["profiles"]) or "Add it to ~/.aws/credentials."
        raise Refused(f"There is no AWS profile {name!r}.", remedy)
    profile: dict[str, Any] = config["profiles"].get(name or "default", {})
    for section in (profile, config["services"].get(profile.get("services"), {})):
        if isinstance(section.get("s3"), dict):
            profile = profile | section["s3"]
    return profile


def _endpoints_and_region(
    settings: StoreSettings, variables: Mapping[str, str], profile: Mapping[str, str]
) -> tuple[tuple[str, ...], str]:
    text = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    text = text or profile.get("endpoint_url") or _GLOBAL_ENDPOINT
    try:
        endpoints = settings.endpoint or parse_endpoints([text])
    except ValueError as error:
        message = f"The endpoint in AWS_ENDPOINT_URL or the profile is refused: {error}."
        raise Refused(message, "Correct it, or give --endpoint.") from None
    region = region_of(endpoints, settings.region) or variables.get("AWS_REGION")
    region = region or variables.get("AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
    check_region(region)
    # The global endpoint only redirects to a bucket's region, and we follow no redirects.
    regional = (regional_endpoint(region) if url == _GLOBAL_ENDPOINT else url for url in endpoints)
    return tuple(dict.fromkeys(regional)), region


def _is_path_style(
    settings: StoreSettings,
    variables: Mapping[str, str],
    profile: Mapping[str, str],
    endpoints: tuple[str, ...],
) -> bool:
    style = settings.addressing_style or variables.get("AWS_S3_ADDRESSING_STYLE")
    style = (style or profile.get("addressing_style") or "auto").lower()
    if style not in ("auto", "path", "virtual"):
        message = f"{style!r} in AWS_S3_ADDRESSING_STYLE or the profile is no addressing style."
        raise Refused(message, "Use path, virtual or auto.")
    if style == "virtual" and any(map(is_ip_address, endpoints)):
        message = "Virtual addressing puts the bucket in a host name, but the endpoint has none."
        raise Refused(message, "Give the server's name, or use --addressing-style path.")
    return not all(map(is_aws_s3, endpoints)) if style == "auto" else style == "path"


def _with_keys(access: Access, source: KeySource) -> Access:
    """Add the keys, or leave them to each host's role if nothing else gives any."""
    from storagebench.storage.s3.key_chain import KeyChain, NoKeys

    chain = KeyChain(source)
    try:
        keys = run_bounded(lambda _: chain.fetch(), FIRST_FETCH_SECONDS, chain.origin)
    except RunFailed:
        message = f"No keys for S3 came from {chain.origin} in {FIRST_FETCH_SECONDS:g} s."
        raise Refused(message, "Check its credential_process, or its sign-on service.") from None
    except NoKeys:
        no_metadata = source.variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        if source.profile_only or (no_metadata and not source.variables.keys() & _ROLE_VARIABLES):
            raise
        # The supervisor's own role variables would not hold on other hosts.
        own = {"AWS_EC2_METADATA_DISABLED": "true"} if no_metadata else {}
        role = KeySource(source.region, host_role=True, variables=own)
        return replace(access, keys_from=HOST_ROLE, key_source=role)
    renewal = source if chain.expires else None
    return replace(access, keys=keys, keys_from=chain.origin, key_source=renewal)


class KeyHolder:
    """Holds the current keys. A thread renews them, so no request waits for a renewal."""

    def __init__(self, keys: Keys | None, source: KeySource | None) -> None:
        self.renews = source is not None
        self.last_failure = "their source has given no new ones yet"
        self._keys = keys
        self._error: StorageBenchError | None = None
        self._tried = threading.Event()
        self._closed = threading.Event()
        if source:
            threading.Thread(target=self._renew, args=(source,), name="keys", daemon=True).start()
            # Loading botocore takes CPU time, which must not fall into a timed step.
            self._tried.wait(SPARE_FETCH_SECONDS if keys else FIRST_FETCH_SECONDS)
        if not self._keys:
            self.close()
            message = f"No keys for S3 came from {HOST_ROLE} in {FIRST_FETCH_SECONDS:g} s."
            raise self._error or Refused(message, GIVE_KEYS)

    @property
    def current(self) -> Keys:
        assert self._keys
        return self._keys

    def close(self) -> None:
        self._closed.set()

    def _renew(self, source: KeySource) -> None:
        from storagebench.storage.s3.key_chain import KeyChain

        chain = KeyChain(source)
        while True:
            try:
                self._keys = chain.fetch()
            except StorageBenchError as error:
                # The keys in hand stay in use: they usually last for several more tries.
                self._error, self.last_failure = error, error.message.rstrip(".")
                logging.getLogger(__name__).info("Keys were not renewed. %s", error.message)
            self._tried.set()
            if self._closed.wait(RENEWAL_CHECK_SECONDS):
                return
