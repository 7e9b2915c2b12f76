"""Where hosts differ in ways that move a result."""

from collections.abc import Callable, Iterator, Sequence

from storagebench.cluster.host_list import some_of
from storagebench.cluster.inventory import Host, Link, Mount
from storagebench.findings import Finding, Outcome
from storagebench.units import format_bytes

# Firmware keeps a little more or less on otherwise equal machines.
MEMORY_TOLERANCE = 0.02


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
    if len(hosts) < 2:
        return []
    message = f"The {len(hosts)} hosts are alike in memory, CPUs, kernel, links and mounts."
    alike = Finding(rule="hosts-alike", outcome=Outcome.PASS, message=message)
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
            # The odd ones out come first.
            groups = sorted(names_by_value.items(), key=lambda group: len(group[1]))
            told = "; ".join(f"{value} on {some_of(names)}" for value, names in groups[:4])
            yield Finding(
                rule="hosts-alike",
                outcome=Outcome.WARNING,
                message=f"Hosts differ in {trait}: {told}{'; ...' * (len(groups) > 4)}.",
                found={value: list(names) for value, names in groups},
                remedy="A step lasts as long as its slowest host; use equal ones if you can.",
            )
