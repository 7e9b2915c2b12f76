"""The v3.0 pool of code images: copies of the tool, each named by a hash of its files."""

import hashlib
import os
import re

from storagebench.mlperf.rulebook import MissingInput
from storagebench.submission.fields import Field, FieldSet, text
from storagebench.submission.folders import Folder
from storagebench.units import GIB, MIB, format_bytes

POOL_MARKER = ".mlps-image-pool"
SHARED_POOL = "code-images"
IMAGE_NAME = re.compile(r"code-[0-9a-f]{8}")
POINTER = re.compile(r"md5-tree-v2:([0-9a-f]{32})")
MAX_IMAGE_BYTES = 1 * GIB

_SKIPPED_FILES = re.compile(r"\.code-hash\.json|\.DS_Store|Thumbs\.db|.*\.py[co]", re.DOTALL)
_SKIPPED_FOLDERS = re.compile(
    r".*\.egg-info|\.(git|idea|vscode|claude|agents?|roo|planning|gsd-tmp|pytest_cache|venv|tox)"
    r"|__pycache__|node_modules|build|dist|tests?",
    re.DOTALL,
)


class ImageHash(FieldSet):
    label = ".code-hash.json"
    digest = Field(text, "hash", required=True)


def image_name(digest: str) -> str:
    return f"code-{digest[:8]}"


def images_in(pool: Folder) -> list[Folder]:
    return [pool / name for name in pool.folder_names if IMAGE_NAME.fullmatch(name)]


def is_pool(folder: Folder) -> bool:
    return folder.name == SHARED_POOL or POOL_MARKER in folder.files or bool(images_in(folder))


def _hashed_files(location: str) -> dict[bytes, int]:
    """The size of each file to hash, by relative path. Links and special files are skipped."""
    sizes = {}
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(f"{location}/{prefix}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if not _SKIPPED_FOLDERS.fullmatch(entry.name):
                        pending.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False) and not _SKIPPED_FILES.fullmatch(
                    entry.name
                ):
                    sizes[os.fsencode(prefix + entry.name)] = entry.stat().st_size
    return sizes


def hash_image(image: Folder) -> str:
    """`md5-tree-v2`: one MD5 over each file's relative path and bytes, in order of path."""
    digest = hashlib.md5(usedforsecurity=False)
    try:
        sizes = _hashed_files(image.location)
        if sum(sizes.values()) > MAX_IMAGE_BYTES:
            reason = f"The code image is larger than the limit of {format_bytes(MAX_IMAGE_BYTES)}."
            raise MissingInput(reason, image.path, "Remove what is not source code from it.")
        for path in sorted(sizes):
            digest.update(path)
            with open(os.fsencode(image.location) + b"/" + path, "rb") as file:
                while block := file.read(MIB):
                    digest.update(block)
    except OSError as error:
        raise MissingInput(
            f"The code image cannot be read: {error.strerror}.", image.path
        ) from None
    return digest.hexdigest()
