"""Describing a host's hardware, mounts and cgroup limits, and comparing hosts.

The models are stored with each run, so a new field needs a default.
"""

import math
import os
import platform
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

from storagebench.checks import Finding
from storagebench.cluster.checks import HOSTS_ALIKE
from storagebench.cluster.host_list import some_of
from storagebench.units import format_bytes

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")
# Firmware reserves slightly different amounts of memory on identical machines.
MEMORY_TOLERANCE = 0.02
_BITS_PER_MEGABIT = 1_000_000
# Options that hold a secret, or that differ between hosts by nature.
_PRIVATE_OPTION = re.compile(r"[^=]*(?:pass|secret|key|token|addr)[^=]*=", re.IGNORECASE)


class Link(BaseModel, frozen=True):
    """A network link that is up."""

    name: str
    bits_per_second: int | None
    mtu: int | None = None


class Mount(BaseModel, frozen=True):
    """A target as one host sees it."""

    location: str
    file_system: str | None
    mount_point: str | None
    source: str | None
    options: str | None
    # The block device's name and model, where the file system sits on one.
    device: str | None
    free_bytes: int | None


class Host(BaseModel, frozen=True):
    name: str
    system: str
    kernel: str
    cpus: int | None
    # The cores that any of the host's ranks may use, capped by the quota.
    allowed_cpus: int
    memory_bytes: int
    # What the system calls itself; simulated hosts have the same.
    machine: str | None = None
    cpu_model: str | None = None
    ranks: int | None = None
    links: list[Link] = []
    mounts: list[Mount] = []
    # The cgroup's quota, in CPU seconds per second.
    cpu_quota: float | None = None

    @property
    def cpu_capacity(self) -> float:
        """The most CPU seconds that its ranks can use in a second."""
        return min(self.allowed_cpus, self.cpu_quota or math.inf)


def allowed_cpu_numbers() -> frozenset[int]:
    """The cores that this process may use, which a launcher or a container may have cut."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def cpu_quota() -> float | None:
    """The cgroup's CPU quota in seconds per second. Unlike a binding, it hides no core."""
    pairs = [
        _limits(group, "cpu.max") or _limits(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _cgroups("cpu")
    ]
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=None)


def memory_limit_bytes() -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (n for group in _cgroups("memory") for name in names for n in _limits(group, name))
    return min(limits, default=None)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and its ancestors, whose limits also apply, in v1 or v2."""
    for line in _read(CGROUP_MEMBERSHIP).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top, own = (
                CGROUP_MOUNT / controller if controllers else CGROUP_MOUNT,
                Path(path.lstrip("/")),
            )
            yield from (top / group for group in (own, *own.parents))


def _limits(group: Path, *names: str) -> list[int]:
    """The numbers in a cgroup's files; empty if there is no limit (`max` or -1)."""
    words = [word for name in names for word in _read(group / name).split()]
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def within_quota(cpus: int, quota: float | None) -> int:
    return min(cpus, math.ceil(quota)) if quota else cpus


def allowed_cpus() -> int:
    return within_quota(len(allowed_cpu_numbers()), cpu_quota())


def machines(hosts: Iterable[Host]) -> list[Host]:
    """One host for each real machine, for sums that must count nothing twice."""
    return list({host.machine or host.name: host for host in hosts}.values())


def total_memory_bytes(hosts: Iterable[Host]) -> int | None:
    return sum(host.memory_bytes for host in machines(hosts)) or None


def describe_host(name: str, mounts: Sequence[Mount] = ()) -> Host:
    model = re.search(r"^model name\s*: (.*)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return Host(
        name=name,
        system=platform.system(),
        kernel=platform.release(),
        cpus=os.cpu_count(),
        allowed_cpus=allowed_cpus(),
        memory_bytes=psutil.virtual_memory().total,
        machine=socket.gethostname(),
        cpu_model=model[1] if model else platform.machine(),
        links=[*_network_links(), *_infiniband_links()],
        mounts=list(mounts),
        cpu_quota=cpu_quota(),
    )


def mount_options(mount_point: str | None) -> str | None:
    mounts = {mount.mountpoint: mount.opts for mount in psutil.disk_partitions(all=True)}
    options = mounts.get(mount_point or "", "").split(",")
    return ",".join(option for option in options if not _PRIVATE_OPTION.match(option)) or None


def device_name(numbers: str | None) -> str | None:
    """The name and model of the block device `major:minor`."""
    if numbers is None:
        return None
    place = Path(f"/sys/dev/block/{numbers}").resolve()
    # A partition's model is its disk's.
    model = _read(place / "device/model") or _read(place.parent / "device/model")
    return f"{place.name} ({model})" if model else place.name


def describe_speed(link: Link) -> str:
    speed = f"{link.bits_per_second / 1e9:g} Gbit/s" if link.bits_per_second else "speed unknown"
    return speed + (f", MTU {link.mtu}" if link.mtu else "")


def _of_mounts(trait: Callable[[Mount], str | None]) -> Callable[[Host], str]:
    return lambda host: "; ".join(trait(mount) or "unknown" for mount in host.mounts)


def _drive_model(mount: Mount) -> str | None:
    return (mount.device or "").partition(" ")[2].strip("()")


_TRAITS: dict[str, Callable[[Host], object]] = {
    "CPU model": lambda host: host.cpu_model,
    "number of CPUs": lambda host: host.cpus,
    "number of allowed CPUs": lambda host: f"{host.cpu_capacity:g}",
    "kernel": lambda host: f"{host.system} {host.kernel}",
    "network links": lambda host: " + ".join(sorted(map(describe_speed, host.links))) or "none",
    "target's file system": _of_mounts(lambda mount: mount.file_system),
    "target's mount point": _of_mounts(lambda mount: mount.mount_point),
    "target's mount options": _of_mounts(lambda mount: mount.options),
    "target's drive": _of_mounts(_drive_model),
}


def compare_hosts(hosts: Sequence[Host]) -> list[Finding]:
    """Warn of each difference between hosts that can change a result."""
    if len(hosts) < 2:
        return []
    message = f"The {len(hosts)} hosts are alike in memory, CPUs, kernel, links and mounts."
    alike = HOSTS_ALIKE.passed(message)
    return list(_differences(hosts)) or [alike]


def _differences(hosts: Sequence[Host]) -> Iterator[Finding]:
    sizes = [host.memory_bytes for host in hosts]
    traits = dict(_TRAITS)
    if max(sizes) > min(sizes) * (1 + MEMORY_TOLERANCE):
        traits["memory"] = lambda host: format_bytes(host.memory_bytes)
    for trait, value_of in traits.items():
        names_by_value: dict[str, list[str]] = {}
        for host in hosts:
            names_by_value.setdefault(str(value_of(host)), []).append(host.name)
        if len(names_by_value) > 1:
            # The smallest groups come first, as they are the likely outliers.
            groups = sorted(names_by_value.items(), key=lambda group: len(group[1]))
            told = "; ".join(f"{value} on {some_of(names)}" for value, names in groups[:4])
            yield HOSTS_ALIKE.flag(
                f"Hosts differ in {trait}: {told}{'; ...' * (len(groups) > 4)}.",
                found={value: list(names) for value, names in groups},
            )


def _network_links() -> Iterator[Link]:
    with suppress(OSError):
        for name, link in sorted(psutil.net_if_stats().items()):
            # Containers add virtual links by the dozen, and none carries storage traffic.
            virtual = name.startswith(("veth", "docker", "br-", "cali", "virbr"))
            if link.isup and "loopback" not in link.flags and not virtual:
                rate = link.speed * _BITS_PER_MEGABIT if link.speed > 0 else None
                yield Link(name=name, bits_per_second=rate, mtu=link.mtu)


def _infiniband_links() -> Iterator[Link]:
    for port in sorted(Path("/sys/class/infiniband").glob("*/ports/*")):
        if "ACTIVE" in _read(port / "state"):
            gigabits = re.match(r"\d+(?:\.\d+)?", _read(port / "rate"))
            rate = round(float(gigabits[0]) * 1000 * _BITS_PER_MEGABIT) if gigabits else None
            yield Link(name=f"{port.parents[1].name}/{port.name}", bits_per_second=rate)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
