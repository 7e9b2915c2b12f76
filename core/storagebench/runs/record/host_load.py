"""A phase's load on each host, from the counters of `measure/load.py`."""

from collections.abc import Sequence

from storagebench.cluster.inventory import Host
from storagebench.harness.result import DeviceLoad, HostLoad, LinkLoad, NfsLoad
from storagebench.measure.load import PRESSURES, Counters
from storagebench.measure.meters import HOST_BUSY_MS, HOST_TOTAL_MS, add_counters
from storagebench.runs.record.state import RunState


def host_loads(state: RunState, phase: str) -> list[HostLoad]:
    """A row for each host. Within an unfinished step there is one row, with the hosts' mean."""
    by_host: dict[str, Counters] = {}
    for ended in state.phase_steps(phase):
        for name, counters in ended.hosts.items():
            add_counters(by_host.setdefault(name, {}), counters)
    if by_host and state.open_step_seconds(phase) is None:
        hosts = {host.name: [host] for host in state.hosts}
        rows = [(name, hosts.get(name, []), counters) for name, counters in by_host.items()]
        return [_host_load(*row) for row in rows if row[2].get("load.clock_us")]
    counters = state.totals[phase].counters
    only = state.hosts[0].name if len(state.hosts) == 1 else None
    return [_host_load(only, state.hosts, counters)] if counters.get("load.clock_us") else []


def _host_load(name: str | None, hosts: Sequence[Host], counters: Counters) -> HostLoad:
    seconds = counters["load.clock_us"] / 1e6
    speeds: dict[str, int] = {}
    for link in (link for host in hosts for link in host.links):
        speeds[link.name] = max(link.bits_per_second or 0, speeds.get(link.name, 0))
    return HostLoad(
        host=name,
        cpu_share=_share(counters.get(HOST_BUSY_MS), counters.get(HOST_TOTAL_MS)),
        pressure={
            resource: _share(counters.get(f"load.pressure.{resource}_us"), seconds * 1e6)
            for resource in PRESSURES
        },
        devices=[
            DeviceLoad(
                name=device,
                utilisation=min(own["busy_ms"] / 1000 / seconds, 1),
                queue_depth=own["queue_ms"] / 1000 / seconds,
                wait_seconds=own["wait_ms"] / 1000 / own["requests"] if own["requests"] else None,
            )
            for device, own in _by_name(counters, "load.device.").items()
        ],
        links=[
            LinkLoad(
                name=link,
                in_bytes_per_second=own["in_bytes"] / seconds,
                out_bytes_per_second=own["out_bytes"] / seconds,
                bits_per_second=speeds.get(link) or None,
                utilisation=_share(8 * max(own.values()) / seconds, speeds.get(link)),
            )
            for link, own in _by_name(counters, "load.link.").items()
        ],
        tcp_segments=counters.get("load.tcp.sent"),
        tcp_retransmits=counters.get("load.tcp.resent"),
        nfs=_nfs_load(counters),
    )


def _nfs_load(counters: Counters) -> NfsLoad | None:
    if (calls := counters.get("load.nfs.calls")) is None:
        return None
    return NfsLoad(
        calls=calls,
        retries=max(counters["load.nfs.transmissions"] - calls, 0),
        round_trip_seconds=counters["load.nfs.round_trip_ms"] / 1000 / calls if calls else None,
    )


def _by_name(counters: Counters, prefix: str) -> dict[str, Counters]:
    """Counters named `PREFIX.NAME.FIELD`, by name and field. A name may hold dots."""
    found: dict[str, Counters] = {}
    for key in sorted(key for key in counters if key.startswith(prefix)):
        name, _, field = key.removeprefix(prefix).rpartition(".")
        found.setdefault(name, {})[field] = counters[key]
    return found


def _share(part: float | None, whole: float | None) -> float | None:
    return min(part / whole, 1) if part is not None and whole else None
