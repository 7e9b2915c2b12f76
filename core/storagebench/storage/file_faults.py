"""File-system errors as a cause and a remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from storagebench.errors import RunFailed

_NO_ROOM = "Free some space, make the run smaller, or choose another target."
_NO_PERMISSION = "Choose a folder that this user may use."
_GONE = "Check that the target is still mounted and that nothing else removes files from it."
_REMEDIES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "Raise the file size limit (ulimit -f), or make the run smaller.",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: "Mount the target writable, or choose another.",
    errno.ENOENT: _GONE,
    errno.ESTALE: _GONE,
    errno.ENOTDIR: "Choose a folder, not a file.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
}


def failure(action: str, path: str, error: OSError) -> RunFailed:
    remedy = _REMEDIES.get(error.errno or 0, "Check the device and the kernel's log.")
    return RunFailed(f"Cannot {action} {path}: {error.strerror or error}.", remedy)


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Calls made for every chunk or object raise `failure` themselves: a `try` costs nothing."""
    try:
        yield
    except OSError as error:
        raise failure(action, path, error) from error
