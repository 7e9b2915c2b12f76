"""Where data goes. A location is parsed here, once, for writers and readers alike."""

import os
import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator

from storagebench.settings import Unit, absolute_path
from storagebench.storage.kinds import KIND_OF_SCHEME, STORE_KINDS, StoreKind

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://(.*)", re.DOTALL)
OBJECT_SCHEMES = next(kind.schemes for kind in STORE_KINDS if kind.is_remote)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,220}[A-Za-z0-9]")
# Of the 1,024 bytes that a key may have, the rest is for the run's own part.
_PREFIX_LIMIT_BYTES = 768
_MISTYPED_URL = re.compile(
    r"\s*[\"']?(s3a?|az|gs|file|direct|null|https?)(?::|;?//)", re.IGNORECASE
)
# As scp and mount read it: a colon before the first slash.
_REMOTE = re.compile(r"[^/]*:")
_TIME_OF_DAY = re.compile(r"(?<![.\d])\d\d(?::[0-5]\d){1,2}(?!\d)")
_UNEXPANDED = re.compile(r"\$[{A-Za-z_]|%\w+%|~")
_MOUNT_IT = "mount it and give the mount point"


@dataclass(frozen=True)
class Location:
    """`path` is absolute for file and direct, empty for null, and else `bucket/prefix`."""

    scheme: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "Location":
        match = _SCHEME.fullmatch(text)
        if match is None:
            return cls("file", _folder_path(text))
        scheme, rest = match[1].lower(), match[2]
        if scheme == "file":
            return cls(scheme, _folder_path(_without_url_host(unquote(rest))))
        if scheme == "direct":
            return cls(scheme, _folder_path(rest))
        if scheme == "null":
            return cls(scheme, "")
        if scheme in OBJECT_SCHEMES:
            return cls(scheme, _object_path(scheme, rest))
        if scheme in ("http", "https"):
            raise ValueError("give the server as --endpoint, and here s3://bucket/prefix")
        raise ValueError(
            f"{scheme}:// is not known; give a path, file://, direct://, s3://, az:// "
            f"or null://. If it is a file server, {_MOUNT_IT}"
        )

    @property
    def kind(self) -> StoreKind:
        return KIND_OF_SCHEME[self.scheme]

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


def _folder_path(text: str) -> str:
    """The absolute path of a folder. Refuses text that was probably meant as something else."""
    if reason := _why_no_folder(text):
        raise ValueError(f"{reason}. For a local folder of this name, start with ./")
    return absolute_path(text)


def _why_no_folder(text: str) -> str | None:
    if text.startswith("./"):
        return None
    if url := _MISTYPED_URL.match(text):
        scheme = url[1].lower()
        example = {"null": "null://", "file": "/path", "direct": "direct:///path"}.get(scheme)
        example = example or f"{scheme if scheme in OBJECT_SCHEMES else 's3'}://bucket/prefix"
        return f"it looks like a mistyped URL; write {example}"
    if "://" in text:
        return "it has a URL inside; give only the URL, or only a path"
    if re.match(r"\s*(?:\\|[A-Za-z]:[\\/])", text):
        return f"it looks like a Windows path or share; {_MOUNT_IT}"
    first = os.path.expanduser(text).partition("/")[0]
    # A folder that exists may have any name, but not one that an earlier mistake created.
    if first.endswith(":") or not os.path.isdir(first):
        if _REMOTE.match(_TIME_OF_DAY.sub("", first)):
            return f"it looks like a path on another host; {_MOUNT_IT}"
        if _UNEXPANDED.match(first):
            return "it starts with a variable or home folder that was not expanded; give the path"
    return None


def _without_url_host(rest: str) -> str:
    """The path of a file:// URL, in which a relative path cannot be told from a host."""
    host, slash, path = rest.partition("/")
    if host.lower() == "localhost" and slash:
        return slash + path
    if path and host and not host.startswith((".", "~")) and not os.path.isdir(host):
        raise ValueError(
            "after file:// comes a host; write file:///path for a local folder, "
            f"or if it is on a file server, {_MOUNT_IT}"
        )
    return rest


def _checked_text(text: str) -> str:
    """A target as the user typed it, in its stored form."""
    location = Location.parse(text)
    # Scripts also produce //mnt/x, by joining two paths.
    share = re.match(r"//[^/]+", location.path)
    if share and not os.path.isdir(share[0]):
        raise ValueError(
            f"it looks like a network share; {_MOUNT_IT}. For a local folder, start with one /"
        )
    return str(location)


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


LocationText = Annotated[str, AfterValidator(_checked_text), Unit("LOCATION")]
