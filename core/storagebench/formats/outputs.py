"""The guard on every file that is written for the user, and replacing such a file."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from storagebench.errors import BadSetting

_RUN_FILES = ("events.jsonl", "result.json", "spec.toml", "run.log")
_OWN_FILE = "Give it a file of its own."
_ONE_EACH = "Name each file once; runs export saves all the runs of a series or a preset."


def guard_outputs(
    outputs: Iterable[tuple[str, Path]],
    inputs: Mapping[Path, str] | None = None,
    results_dirs: Iterable[Path] = (),
) -> None:
    """Refuse outputs that cannot be written, or would replace an input, a stored run or each other.

    An output comes with the name of its flag, and an input with words for what it is. A stored
    run is recognised in any folder; `results_dirs` are searched for hard links to its files.
    """
    taken = {_identity(path): f"{path}, which is {what}" for path, what in (inputs or {}).items()}
    written: dict[object, str] = {}
    folders = set(results_dirs)
    for flag, path in outputs:
        real, identity = Path(os.path.realpath(path)), _identity(path)
        if written.get(identity) == flag:
            message = f"This command already writes {path} as --{flag}, and would do so again."
            raise BadSetting(flag, message, _ONE_EACH)
        if identity in taken:
            raise BadSetting(flag, f"--{flag} would overwrite {taken[identity]}.", _OWN_FILE)
        if _belongs_to_a_run(real) or _is_linked_to_a_run(real, folders):
            raise BadSetting(flag, f"{path} is a stored run's own file.", "Choose another name.")
        if cause := _why_unwritable(real):
            raise BadSetting(flag, f"Cannot write {path}: {cause}.", "Choose another path.")
        written[identity] = flag
        taken[identity] = f"{path}, which this command already writes as --{flag}"


def _identity(path: Path) -> object:
    """A key that is equal for all paths to one file, whether or not it exists yet."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _belongs_to_a_run(path: Path) -> bool:
    """Whether it is one of a run folder's files, or data that a run kept on its target."""
    events, result, spec, _ = (os.path.lexists(path.parent / name) for name in _RUN_FILES)
    # An export of the user's may be called events.jsonl, so one file is not enough.
    if path.name in _RUN_FILES and events + result + spec > 1:
        return True
    return os.path.exists(path) and any(map(_holds_kept_data, path.parents))


def _holds_kept_data(folder: Path) -> bool:
    """Whether it has a run's marker: in a folder named for the run, or in a dataset's."""
    is_runs_own = folder.name.startswith("storagebench-") and os.path.exists(folder / "run.json")
    return is_runs_own or os.path.exists(folder / "storagebench-run.json")


def _is_linked_to_a_run(path: Path, results_dirs: Iterable[Path]) -> bool:
    if not os.path.isfile(path) or path.stat().st_nlink == 1:
        return False
    files = (
        file for folder in results_dirs for name in _RUN_FILES for file in folder.glob(f"*/{name}")
    )
    identity = _identity(path)
    return any(_identity(file) == identity and _belongs_to_a_run(file) for file in files)


def _why_unwritable(path: Path) -> str | None:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return "it is not a regular file"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        return error.strerror
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        return "its folder is missing or read-only"
    return None


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file so that readers see the old one or the new one, never a part.

    A symbolic link is followed and stays. The file keeps its mode, and its owner where allowed.
    """
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".storagebench.{os.urandom(6).hex()}.tmp")
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    try:
        with draft.open("xb") as file:
            # Set before the content is there. Mounted buckets have neither modes nor owners.
            with suppress(OSError):
                old = path.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
