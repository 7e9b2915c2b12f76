"""Keys for S3, their sources, and the profiles in ~/.aws that hold them."""

import configparser
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from storagebench.errors import Refused
from storagebench.formats.text import read_text
from storagebench.units import MIB

GIVE_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name an --aws-profile."
HOST_ROLE = "this host's role"
PROFILE_FILE_LIMIT_BYTES = MIB
_GROUPS = {"profile": "profiles", "sso-session": "sso_sessions", "services": "services"}


@dataclass(frozen=True, repr=False)
class Keys:
    access_key: str
    secret_key: str
    session_token: str | None


@dataclass(frozen=True)
class KeySource:
    """What a host needs to ask botocore for keys."""

    region: str
    profile: str | None = None
    # True for --aws-profile, which wins over keys in variables.
    profile_only: bool = False
    # True to ask for the host's role: web identity, container or instance.
    host_role: bool = False
    # The supervisor's AWS_* variables. They may hold keys.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


def read_aws_config(variables: Mapping[str, str]) -> dict[str, Any]:
    """Both files, merged into the form of botocore's `Session.full_config`.

    botocore's own parser fails on a byte-order mark, takes quotes and trailing comments for part
    of a key, and has no size limit.
    """
    config: dict[str, Any] = {group: {} for group in _GROUPS.values()}
    for file_name in (
        variables.get("AWS_CONFIG_FILE", "~/.aws/config"),
        variables.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    ):
        for heading, values in _read_sections(Path(os.path.expanduser(file_name))).items():
            kind, _, name = heading.partition(" ")
            if not (name and kind in _GROUPS):
                kind, name = "profile", heading
            config[_GROUPS[kind]].setdefault(_unquoted(name.strip()), {}).update(values)
    return config


def _read_sections(path: Path) -> dict[str, dict[str, Any]]:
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
        heading.strip(): {name: _value(name, text) for name, text in parser[heading].items()}
        for heading in parser.sections()
    }


def _value(name: str, text: str) -> str | dict[str, str]:
    if text.startswith("\n"):
        # One service's settings, indented under a line such as `s3 =`.
        return dict(re.findall(r"(\w+) *= *(\S+)", text))
    # The quotes in a command belong to its words.
    return text if name == "credential_process" else _unquoted(text)


def _unquoted(text: str) -> str:
    return text.strip("\"'")
