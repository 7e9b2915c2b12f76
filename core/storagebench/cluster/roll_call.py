"""What each rank says of its place when it joins, and the hosts that this adds up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from storagebench.cluster.inventory import Host, within_quota
from storagebench.findings import Finding, Outcome
from storagebench.units import count_of


class Joined(NamedTuple):
    rank: int
    host_name: str
    # From the first rank of each host.
    host: Host | None
    cpu_numbers: frozenset[int]


def hosts_of(ranks: Sequence[Joined]) -> list[Host]:
    counts = Counter(rank.host_name for rank in ranks)
    cpus: defaultdict[str, set[int]] = defaultdict(set)
    for rank in ranks:
        cpus[rank.host_name] |= rank.cpu_numbers
    return [
        host.model_copy(
            update={
                "ranks": counts[host.name],
                "allowed_cpus": within_quota(len(cpus[host.name]), host.cpu_quota),
            }
        )
        for rank in ranks
        if (host := rank.host)
    ]


def pinning(ranks: Sequence[Joined], hosts: Sequence[Host], threads: int) -> Iterator[Finding]:
    by_name = {host.name: host for host in hosts}
    cpus, number, name = min(
        (min(len(cpu_numbers), by_name[name].allowed_cpus), number, name)
        for number, name, _, cpu_numbers in ranks
    )
    installed = by_name[name].cpus
    if cpus < min(threads, installed or 0):
        yield Finding(
            rule="pinned",
            outcome=Outcome.WARNING,
            message=f"Rank {number} may use {count_of(cpus, 'CPU')} of the {installed} on "
            f"{name}, for {threads} I/O threads.",
            remedy="Unless that is meant, lift the launcher's binding or the job's CPU limit.",
        )
