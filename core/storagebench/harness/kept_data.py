"""Data that one run keeps for later ones: its manifest, and looking at it while planning."""

from collections.abc import Callable
from contextlib import closing
from typing import ClassVar, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError

from storagebench.bounded import Progress, run_bounded
from storagebench.errors import Refused, StorageBenchError
from storagebench.formats.versions import stated_format
from storagebench.harness.spec import RunSpec
from storagebench.measure.payload import PAYLOAD_VERSION
from storagebench.storage.backends import open_store
from storagebench.storage.location import Location
from storagebench.storage.store import Store

MANIFEST_FORMAT = 1
# The stall timeout bounds each answer, within these limits.
_MIN_ANSWER_SECONDS, _MAX_ANSWER_SECONDS = 5, 60

Value = TypeVar("Value")


class BadManifest(Refused):
    """A manifest is there, but this release cannot use it."""


class Manifest(BaseModel, frozen=True):
    """What a later run needs to verify kept data. A workload adds what the data consists of."""

    file_name: ClassVar[str]
    # What to do about a damaged one.
    repair: ClassVar[str]

    format: int = MANIFEST_FORMAT
    payload_version: int = Field(default=PAYLOAD_VERSION, ge=1)
    # The run that last wrote the data.
    run_id: str
    nonce: str

    def write(self, store: Store, prefix: str) -> None:
        content = self.model_dump_json(by_alias=True, indent=1).encode()
        store.put_metadata(prefix + self.file_name, content)

    @classmethod
    def read(cls, store: Store, prefix: str) -> Self | None:
        """The manifest under `prefix`, or None if there is none. Raises `BadManifest`."""
        key = prefix + cls.file_name
        if (content := store.get_metadata(key)) is None:
            return None
        path = store.location.describe(key)
        if stated_format(content) <= MANIFEST_FORMAT:
            try:
                manifest = cls.model_validate_json(content)
            except ValidationError:
                raise BadManifest(f"{path} is damaged.", cls.repair) from None
            if manifest.payload_version <= PAYLOAD_VERSION:
                return manifest
        raise BadManifest(f"{path} was written by a newer release.", "Use that release.")


def inspect_store(
    location: Location, spec: RunSpec, look: Callable[[Store, Progress], Value]
) -> Value:
    """Look at a store within a time bound. No I/O has been timed yet, so any fault is a refusal."""

    def work(progress: Progress) -> Value:
        with closing(open_store(location, spec)) as store:
            return look(store, progress)

    seconds = min(max(spec.stall_timeout, _MIN_ANSWER_SECONDS), _MAX_ANSWER_SECONDS)
    try:
        return run_bounded(work, seconds, location)
    except Refused:
        raise
    except StorageBenchError as error:
        raise Refused(error.message, error.remedy) from None
