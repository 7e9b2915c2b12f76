"""Which servers to talk to, and as whom: from flags, then AWS_* variables, then a profile."""

import configparser
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from storagebench.errors import Refused, suggest
from storagebench.formats.text import read_text
from storagebench.storage.s3.endpoints import is_aws, parse_endpoints
from storagebench.storage.settings import StoreSettings
from storagebench.units import MIB

PROFILE_FILE_LIMIT_BYTES = MIB
_KEY_NAMES = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
# Read by s3dlio itself, in each rank.
_LIBRARY_VARIABLES = ("S3DLIO_", "AZURE_", "GOOGLE_", "GCS_", "STORAGE_EMULATOR_HOST")
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_GIVE_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name an --aws-profile."


@dataclass(frozen=True, repr=False)
class Keys:
    access_key: str
    secret_key: str
    session_token: str | None


@dataclass(frozen=True)
class Access:
    """Settled once, on the supervisor's host, as ranks inherit no shell and no home folder."""

    # Empty for az:// and gs://.
    endpoints: tuple[str, ...] = ()
    region: str = ""
    path_style: bool = True
    ca_bundle: str | None = None
    # None where each host asks for those of its own role, which expire.
    keys: Keys | None = None
    keys_from: str = ""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    def export(self) -> None:
        """The native libraries take all this only from the environment."""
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


def find_access(settings: StoreSettings, *, s3: bool = True) -> Access:
    """Contacts nothing."""
    passed_on = (*_LIBRARY_VARIABLES, "AWS_EC2_METADATA_DISABLED")
    variables = {name: text for name, text in os.environ.items() if name.startswith(passed_on)}
    if not s3:
        return Access(variables=variables)
    profile_name = settings.aws_profile or _variable("AWS_PROFILE")
    profile = _read_profile(profile_name)
    region = settings.region or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    region = region or profile.get("region") or "us-east-1"
    if not re.fullmatch(r"[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?", region, re.ASCII):
        raise Refused(f"{region!r} is not the name of a region.", "Give one such as us-east-1.")
    endpoints = settings.endpoint or _configured_endpoints(profile, region)
    style = settings.addressing_style or _addressing_style(profile)
    ca_bundle = settings.ca_bundle or _variable("AWS_CA_BUNDLE") or profile.get("ca_bundle")
    ca_bundle = ca_bundle or _variable("SSL_CERT_FILE")
    secure = any(endpoint.startswith("https:") for endpoint in endpoints)
    if not secure:
        settings.refuse_changed("ca_bundle", reason="without an https:// endpoint")
    keys, keys_from = _find_keys(settings, profile_name or "default", profile)
    return Access(
        endpoints=endpoints,
        region=region,
        path_style=style == "path" if style else not is_aws(endpoints[0]),
        ca_bundle=os.path.abspath(os.path.expanduser(ca_bundle)) if ca_bundle and secure else None,
        keys=keys,
        keys_from=keys_from,
        variables=variables,
    )


def _variable(*names: str) -> str | None:
    """The first that is set, without the line end that a sourced CRLF file leaves on it."""
    return next((text for name in names if (text := os.environ.get(name, "").strip())), None)


def _configured_endpoints(profile: Mapping[str, str], region: str) -> tuple[str, ...]:
    suffix = ".cn" if region.startswith("cn-") else ""
    text = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") or profile.get("endpoint_url")
    try:
        return parse_endpoints([text or f"https://s3.{region}.amazonaws.com{suffix}"])
    except ValueError as error:
        message = f"The endpoint in AWS_ENDPOINT_URL or the profile is refused: {error}."
        raise Refused(message, "Correct it, or give --endpoint.") from None


def _addressing_style(profile: Mapping[str, str]) -> str | None:
    style = (_variable("AWS_S3_ADDRESSING_STYLE") or profile.get("addressing_style", "")).lower()
    return style if style in ("path", "virtual") else None


def _find_keys(
    settings: StoreSettings, profile_name: str, profile: Mapping[str, str]
) -> tuple[Keys | None, str]:
    in_variables = {name: text for name in _KEY_NAMES if (text := _variable(name.upper()))}
    sources = [("the environment", in_variables), (f"the profile {profile_name}", profile)]
    for source, values in sources[bool(settings.aws_profile) :]:
        access_key, secret_key, token = map(values.get, _KEY_NAMES)
        if access_key and secret_key:
            if not re.fullmatch(r"[ -~]+", access_key + secret_key + (token or "")):
                message = f"A key in {source} holds a line break or a character outside ASCII."
                raise Refused(message, "Copy it again.")
            return Keys(access_key, secret_key, token), source
        if access_key or secret_key:
            missing = _KEY_NAMES[bool(access_key)].upper()
            raise Refused(f"{missing} is missing from {source}.", _GIVE_KEYS)
    indirect = {"sso_session", "sso_start_url", "role_arn", "credential_process"} & set(profile)
    if settings.aws_profile or indirect:
        raise Refused(
            f"The profile {profile_name} holds no keys of its own.",
            'Export some first: eval "$(aws configure export-credentials --format env)"',
        )
    no_metadata = (_variable("AWS_EC2_METADATA_DISABLED") or "").lower() == "true"
    if no_metadata and not _variable(*_ROLE_VARIABLES):
        raise Refused("No keys for S3 were found.", _GIVE_KEYS)
    return None, "this host's role"


def _read_profile(name: str | None) -> dict[str, str]:
    config = _read_sections(_variable("AWS_CONFIG_FILE") or "~/.aws/config")
    secrets = _read_sections(_variable("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    if name and name not in config | secrets:
        remedy = suggest(name, config | secrets) or "Add it to ~/.aws/credentials."
        raise Refused(f"There is no AWS profile {name!r}.", remedy)
    profile = config.get(name or "default", {}) | secrets.get(name or "default", {})
    # Settings for S3 alone are indented under `s3 =`, here or in a section that `services` names.
    services = config.get(f"services {profile.get('services')}", {})
    nested = f"{profile.get('s3', '')}\n{services.get('s3', '')}"
    return profile | dict(re.findall(r"(\w+) *= *(\S+)", nested))


def _read_sections(file_name: str) -> dict[str, dict[str, str]]:
    path = Path(os.path.expanduser(file_name))
    if not os.path.isfile(path):
        return {}
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(read_text(path, PROFILE_FILE_LIMIT_BYTES))
    except configparser.Error as error:
        # Its own message quotes the line, which may hold a key.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        message = f"Line {line} of {path} is not `name = value` under a `[profile]` heading."
        raise Refused(message, "Correct or remove it.") from None
    return {
        heading.strip().removeprefix("profile ").strip(): {
            name: text.strip("\"'") for name, text in parser[heading].items()
        }
        for heading in parser.sections()
    }
