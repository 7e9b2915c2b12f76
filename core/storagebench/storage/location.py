"""Where data goes. A location is parsed here, once, for writers and readers alike."""

import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator

from storagebench.settings import Unit, absolute_path

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://(.*)", re.DOTALL)
OBJECT_SCHEMES = ("s3", "az", "gs")
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,220}[A-Za-z0-9]")
# Of the 1,024 bytes that a key may have, the rest is for the run's own part.
_PREFIX_LIMIT_BYTES = 768


@dataclass(frozen=True)
class Location:
    """`path` is absolute for file and direct, empty for null, and else `bucket/prefix`."""

    scheme: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "Location":
        match = _SCHEME.fullmatch(text)
        if match is None:
            return cls("file", absolute_path(text))
        scheme, rest = match[1].lower(), match[2]
        if scheme in ("file", "direct"):
            return cls(scheme, absolute_path(unquote(rest) if scheme == "file" else rest))
        if scheme == "null":
            return cls(scheme, "")
        if scheme in OBJECT_SCHEMES:
            return cls(scheme, _object_path(scheme, rest))
        if scheme in ("http", "https"):
            raise ValueError("give the server as --endpoint, and here s3://bucket/prefix")
        raise ValueError(
            f"{scheme}:// is not known; give a path, file://, direct://, s3://, az://, gs:// "
            "or null://"
        )

    @property
    def is_folder(self) -> bool:
        return self.scheme in ("file", "direct")

    @property
    def is_object_store(self) -> bool:
        return self.scheme in OBJECT_SCHEMES

    @property
    def bucket(self) -> str:
        return self.path.partition("/")[0]

    def object_name(self, key: str) -> str:
        """A key's name within the bucket."""
        return f"{self.path}/{key}".partition("/")[2]

    def describe(self, key: str) -> str:
        """A key's full name, for messages."""
        return f"{str(self).removesuffix('/')}/{key}"

    def __str__(self) -> str:
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.path}"


def _object_path(scheme: str, text: str) -> str:
    """No message repeats the text, which may hold a password."""
    bucket, _, prefix = text.strip().partition("/")
    parts = [part for part in prefix.split("/") if part]
    if ":" in bucket or "@" in bucket:
        raise ValueError(
            f"{scheme}:// is followed by a bucket; the server goes in --endpoint, "
            "and keys in the environment"
        )
    if not _BUCKET.fullmatch(bucket):
        raise ValueError("a bucket's name has three or more letters, digits, dots and hyphens")
    if scheme == "az" and not parts:
        raise ValueError("give it as az://account/container/prefix")
    if {".", ".."} & set(parts) or not prefix.isprintable() or set("*?#\\") & set(prefix):
        raise ValueError("a prefix cannot hold *, ?, #, \\, control characters, /./ or /../")
    if len(prefix.encode()) > _PREFIX_LIMIT_BYTES:
        raise ValueError(f"a prefix has at most {_PREFIX_LIMIT_BYTES} bytes")
    return "/".join((bucket, *parts))


LocationText = Annotated[
    str, AfterValidator(lambda text: str(Location.parse(text))), Unit("LOCATION")
]
