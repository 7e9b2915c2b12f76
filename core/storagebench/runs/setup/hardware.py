"""Hardware profiles: what a machine is, as the lowest layer of a run's settings."""

from storagebench.errors import suggest
from storagebench.runs.setup.preset_files import PresetFault, TomlDocument, find_file

# A workload takes those that it has a setting for.
HARDWARE_SETTINGS = (
    "num-gpus",
    "gpu-mem-gb",
    "tensor-parallel",
    "cpu-mem-gb",
    "client-host-memory-in-gb",
    "gpu-speed",
    "cpu-speed",
    "storage-read-speed",
    "storage-write-speed",
)


def load_profile(name_or_path: str) -> TomlDocument:
    return check_profile(TomlDocument.read(find_file(name_or_path, "hardware profile")))


def check_profile(profile: TomlDocument) -> TomlDocument:
    profile.check_format("hardware profile")
    for key in profile.values:
        if key not in ("format", "description", *HARDWARE_SETTINGS):
            remedy = suggest(key, HARDWARE_SETTINGS)
            raise profile.fault(key, f"A hardware profile has no setting {key}.", remedy)
    if not profile.values:
        raise PresetFault(profile.source, None, "The profile is empty.", "Check the file.")
    return profile
