"""The limits of the container or batch job that this process runs in, in cgroup v1 or v2."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def cpu_quota() -> float | None:
    """CPU seconds allowed each second. Unlike a binding, it leaves every core visible."""
    pairs = [
        _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _groups("cpu")
    ]
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=None)


def memory_limit_bytes() -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (n for group in _groups("memory") for name in names for n in _numbers(group, name))
    return min(limits, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """Ours and all above it, whose limits hold too. A container sees its own at the top."""
    for line in _read(MEMBERSHIP).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top, own = MOUNT / controller if controllers else MOUNT, Path(path.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Empty where there is no limit, which is written as `max` or -1."""
    words = [word for name in names for word in _read(group / name).split()]
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
