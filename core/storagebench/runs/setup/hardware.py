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
# How many drives the profile's two storage speeds are the sum of. Only sizing uses it.
DRIVES = "storage-drives"


def load_profile(name_or_path: str) -> TomlDocument:
    return check_profile(TomlDocument.read(find_file(name_or_path, "hardware profile")))


def check_profile(profile: TomlDocument) -> TomlDocument:
    profile.check_format("hardware profile")
    for key in profile.values:
        if key not in ("format", "description", DRIVES, *HARDWARE_SETTINGS):
            remedy = suggest(key, (*HARDWARE_SETTINGS, DRIVES))
            raise profile.fault(key, f"A hardware profile has no setting {key}.", remedy)
    if type(drives := profile.values.get(DRIVES, 1)) is not int or not 1 <= drives <= 4096:
        raise profile.fault(DRIVES, f"{DRIVES} cannot be {drives!r}.", "Give a count, 1 to 4096.")
    if not profile.values:
        raise PresetFault(profile.source, None, "The profile is empty.", "Check the file.")
    return profile
