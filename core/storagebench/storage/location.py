"""Where data goes. A location is parsed here, once, for writers and readers alike."""

import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator

from storagebench.settings import Unit, absolute_path

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://(.*)", re.DOTALL)


@dataclass(frozen=True)
class Location:
    """`scheme` is file, direct or null; `path` is absolute for the first two."""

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
        raise ValueError(f"{scheme}:// is not known; give a path, file://, direct:// or null://")

    @property
    def is_folder(self) -> bool:
        return self.scheme in ("file", "direct")

    def describe(self, key: str) -> str:
        """A key's full name, for messages."""
        return f"{str(self).removesuffix('/')}/{key}"

    def __str__(self) -> str:
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.path}"


LocationText = Annotated[
    str, AfterValidator(lambda text: str(Location.parse(text))), Unit("LOCATION")
]
