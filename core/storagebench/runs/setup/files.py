"""The files that runs read and write, found by the markers on their settings."""

import glob
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from storagebench.formats.outputs import guard_outputs
from storagebench.harness.spec import RunSpec
from storagebench.runs.setup.request import RunRequest, default_results_dir
from storagebench.settings import InputFile, OutputFile, Settings, Tuning
from storagebench.units import KIB

_FINGERPRINT_END_BYTES = 64 * KIB


def input_files(spec_type: type[Settings], values: Mapping[str, object]) -> dict[str, list[Path]]:
    """The existing files that these values name, by flag."""
    files: dict[str, list[Path]] = {}
    for flag, marker in spec_type.marked(InputFile).items():
        given = values.get(flag)
        for name in given if isinstance(given, list | tuple) else [given]:
            if isinstance(name, str) and name:
                named = _expand(Path(os.path.expanduser(name)), marker)
                files.setdefault(flag, []).extend(dict.fromkeys(filter(os.path.isfile, named)))
    return files


def _expand(path: Path, marker: InputFile) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
        yield from (path.with_name(name) for name in marker.names_in_folder)
    elif marker.names_in_folder:
        yield from (path / name for name in marker.names_in_folder)
    else:
        pattern = os.path.join(glob.escape(str(path)), "*") if os.path.isdir(path) else str(path)
        yield from map(Path, sorted(glob.glob(pattern)))


def guard_run_outputs(requests: Sequence[RunRequest]) -> None:
    """Refuse an output of any of these runs that would replace what one of them reads or writes."""
    outputs: list[tuple[str, Path]] = []
    for request in requests:
        values = request.spec.to_values()
        outputs += [(f, Path(values[f])) for f in request.spec.marked(OutputFile) if f in values]
    if not outputs:
        return
    inputs: dict[Path, str] = {}
    for request in requests:
        named = input_files(type(request.spec), request.spec.with_default_inputs())
        inputs |= {path: f"read as --{flag}" for flag, paths in named.items() for path in paths}
        inputs |= {path: f"read as --{flag}" for path, flag in request.sources.items()}
    results_dirs = [default_results_dir(), *(request.results_dir for request in requests)]
    guard_outputs(outputs, inputs, results_dirs)


def input_fingerprints(spec: RunSpec) -> dict[str, str]:
    """For each file setting that defines the work, a hash that is the same in any folder.

    It covers each file's size and its two ends, as a trace may hold gigabytes.
    """
    fingerprints = {}
    for flag, paths in input_files(type(spec), spec.with_default_inputs()).items():
        if not paths or flag in spec.marked(Tuning):
            continue
        digest = hashlib.sha256()
        for path in paths:
            with suppress(OSError), path.open("rb") as file:
                size_bytes = os.fstat(file.fileno()).st_size
                digest.update(b"%d:" % size_bytes + file.read(_FINGERPRINT_END_BYTES))
                file.seek(max(0, size_bytes - _FINGERPRINT_END_BYTES))
                digest.update(file.read(_FINGERPRINT_END_BYTES))
        fingerprints[flag] = digest.hexdigest()[:12]
    return fingerprints
