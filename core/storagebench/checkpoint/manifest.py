"""The note that makes kept checkpoints readable by a later run. It is written last."""

from contextlib import closing

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from storagebench.checkpoint.files import FilesByRank
from storagebench.checkpoint.spec import CheckpointSpec
from storagebench.errors import NothingToRead, Refused, StorageBenchError
from storagebench.measure.payload import PAYLOAD_VERSION
from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.storage.backends import open_store
from storagebench.storage.location import Location
from storagebench.storage.store import Store
from storagebench.units import count_of, format_bytes
from storagebench.workload.plan import DATA_FOLDER_START, data_prefix

MANIFEST_FORMAT = 1
MANIFEST_NAME = "manifest.json"


class Manifest(BaseModel, frozen=True):
    format: int = MANIFEST_FORMAT
    run_id: str
    written_at: AwareDatetime
    payload_version: int = PAYLOAD_VERSION
    nonce: str
    model: CheckpointModel
    checkpoints: int = Field(ge=1)
    # None at the model's own size.
    scaled_bytes: int | None
    files: FilesByRank = Field(min_length=1)

    def write(self, store: Store) -> None:
        content = self.model_dump_json(by_alias=True).encode()
        store.write_note(data_prefix(self.run_id) + MANIFEST_NAME, content)

    def fits(self, spec: CheckpointSpec) -> bool:
        """Whether it agrees with each setting that the reading run gives."""
        return (
            (spec.model is None or spec.architecture == self.model)
            and spec.num_processes in (None, len(self.files))
            and spec.checkpoint_size in (None, self.scaled_bytes)
        )

    def describe(self) -> str:
        size = f", scaled to {format_bytes(self.scaled_bytes)}" if self.scaled_bytes else ""
        return f"{self.run_id} ({self.model.name} on {count_of(len(self.files), 'rank')}{size})"


def find_manifest(location: Location, spec: CheckpointSpec) -> tuple[Manifest, list[str]]:
    """The newest kept run that fits the spec, and why any other manifest was unreadable."""
    wanted = spec.from_run and data_prefix(spec.from_run.removeprefix(DATA_FOLDER_START))
    try:
        with closing(open_store(location, spec)) as store:
            found = [f"{name}/" for name in store.list_folders()]
            prefixes = [p for p in found if p.startswith(DATA_FOLDER_START) and wanted in (None, p)]
            notes = {p + MANIFEST_NAME: store.read_note(p + MANIFEST_NAME) for p in prefixes}
    except StorageBenchError as error:
        raise Refused(error.message, error.remedy) from None

    parsed = {key: _parse(key, note) for key, note in notes.items() if note is not None}
    faults = [
        f"{location.describe(key)} {why}." for key, why in parsed.items() if isinstance(why, str)
    ]
    manifests = [manifest for manifest in parsed.values() if isinstance(manifest, Manifest)]
    manifests.sort(key=lambda manifest: manifest.written_at, reverse=True)
    if fitting := [manifest for manifest in manifests if manifest.fits(spec)]:
        return fitting[0], faults
    if manifests:
        raise NothingToRead(
            f"No kept run in {location} has the model, ranks and size asked for; "
            f"the newest is {manifests[0].describe()}.",
            "Leave out --model, --num-processes and --checkpoint-size to read it as it is.",
        )
    whose = f" of run {spec.from_run}" if spec.from_run else ""
    raise NothingToRead(
        " ".join([f"{location} holds no complete checkpoints{whose}.", *faults]),
        "Write some first, with --num-checkpoints-read 0.",
    )


def _parse(key: str, note: bytes) -> Manifest | str:
    """The manifest, or what is wrong with it."""
    try:
        manifest = Manifest.model_validate_json(note)
    except ValidationError:
        return "is damaged"
    if manifest.format > MANIFEST_FORMAT or manifest.payload_version > PAYLOAD_VERSION:
        return "was written by a newer release"
    if key != data_prefix(manifest.run_id) + MANIFEST_NAME:
        return f"belongs in a folder named {data_prefix(manifest.run_id)}"
    return manifest
