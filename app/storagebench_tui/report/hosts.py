"""Hosts: where ranks will go, what each host is, and what each one did."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from storagebench.cluster.host_list import some_of
from storagebench.cluster.inventory import Host, describe_speed, machines
from storagebench.units import count_of, format_bytes
from storagebench.view import (
    Block,
    Findings,
    Note,
    Pairs,
    Section,
    Verbatim,
)

if TYPE_CHECKING:
    from storagebench.runs.running.host_inventory import HostInventory


def hosts_line(ranks_by_host: Mapping[str, int]) -> str:
    return f"Hosts: {ranks_on_hosts(ranks_by_host)}."


def ranks_on_hosts(ranks_by_host: Mapping[str, int | None]) -> str:
    counts = ranks_by_host.items()
    return some_of([f"{name} ({count_of(n, 'rank')})" if n else name for name, n in counts])


def launch_lines(command: Sequence[str] | None) -> list[Verbatim]:
    return [Verbatim(f"Launch: {shlex.join(command)}")] if command else []


def launch_section(ranks_by_host: Mapping[str, int], command: Sequence[str] | None) -> Section:
    return Section([Note(hosts_line(ranks_by_host)), *launch_lines(command)])


def inventory_blocks(survey: "HostInventory") -> Iterator[Block]:
    """Hosts that are the same in all that is shown share one block."""
    names_by_traits: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for host in survey.hosts:
        names_by_traits.setdefault(tuple(_traits(host)), []).append(host.name)
    for traits, names in names_by_traits.items():
        yield Section([Pairs(traits)], title=", ".join(names))
    yield Section([Note(f"{hosts_total(survey.hosts)}."), Findings(survey.findings)])


def hosts_total(hosts: Sequence[Host]) -> str:
    real = machines(hosts)
    simulated = f" on {count_of(len(real), 'machine')}" if len(real) < len(hosts) else ""
    memory = format_bytes(sum(host.memory_bytes for host in real))
    cpus = count_of(sum(host.allowed_cpus for host in real), "CPU")
    return f"{count_of(len(hosts), 'host')}{simulated}, with {memory} of memory and {cpus} in all"


def _traits(host: Host) -> Iterator[tuple[str, str]]:
    yield "Memory", format_bytes(host.memory_bytes)
    allowed = f", {host.allowed_cpus} allowed" if host.allowed_cpus != host.cpus else ""
    yield "CPUs", f"{host.cpus or '?'} x {host.cpu_model}{allowed}"
    yield "Kernel", f"{host.system} {host.kernel}"
    for link in host.links:
        yield "Link", f"{link.name}: {describe_speed(link)}"
    for mount in host.mounts:
        yield "Target", f"{mount.location}, {format_bytes(mount.free_bytes)} free"
        yield (
            "Mount",
            f"{mount.source} on {mount.mount_point}: {mount.file_system}, {mount.options}",
        )
        if mount.device:
            yield "Device", mount.device
