"""Where the ranks really run: their hosts and CPUs, checked against the plan."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from storagebench.checks import Finding, Outcome
from storagebench.cluster.checks import PINNED, PLACEMENT
from storagebench.cluster.host_list import some_of
from storagebench.cluster.inventory import Host, within_quota
from storagebench.cluster.wire import Member
from storagebench.units import count_of


class RankInfo(NamedTuple):
    """What a rank reports when it starts."""

    rank: int
    host_name: str
    # Only the first rank of each host sends this.
    host: Host | None
    cpu_numbers: frozenset[int]


def name_hosts(
    planned: Sequence[str], members: Sequence[Member], *, hidden_names: bool = False
) -> list[str]:
    """Each rank's host: the planned name where the launcher followed the plan, else its own.

    `hidden_names` says that the planned hosts are labels which the launcher never saw.
    """
    if hidden_names and all(member.machine == socket.gethostname() for member in members):
        return list(planned)
    # Hosts that differ only in their domain are matched by their full names alone.
    spellings = {_short_name(name): name for name in planned}
    if len(spellings) < len(planned_names := set(planned)):
        spellings = {}
    found = [
        host if host in planned_names else spellings.get(_short_name(host), host)
        for host in (member.host for member in members)
    ]
    # A machine may call itself by another name than the user did, such as an address.
    # It is no alias if the launcher chose that name, or if it is another planned host's.
    may_be_aliases = all(
        name == own or (own not in planned_names and member.host in (member.machine, "localhost"))
        for name, own, member in zip(planned, found, members, strict=False)
    )
    pairs = set(zip(planned, found, strict=False))
    one_to_one = len(pairs) == len(planned_names) == len(set(found))
    return list(planned) if one_to_one and may_be_aliases else found


def _short_name(name: str) -> str:
    """A host's name without its user, domain and letter case. An address stays whole."""
    name = name.rpartition("@")[2].lower()
    return name if name.replace(".", "").isdecimal() else name.partition(".")[0]


def check_placement(planned: Mapping[str, int], names: list[str]) -> Finding:
    """Compare the host of each rank, in `names`, with the plan's ranks by host."""
    found = Counter(names)
    facts = {"expected": dict(planned), "found": dict(found)}
    if found != Counter(planned):
        message = f"The launcher placed the ranks as {_counts(found)}, not as {_counts(planned)}."
        return PLACEMENT.flag(message, **facts)
    if names != list(Counter(planned).elements()):
        message = "Each host has its planned number of ranks, but they are numbered differently."
        return PLACEMENT.flag(message, outcome=Outcome.WARNING, **facts)
    return PLACEMENT.passed(f"The ranks ran as planned: {_counts(found)}.", **facts)


def _counts(ranks_by_host: Mapping[str, int]) -> str:
    return some_of([f"{name}:{ranks}" for name, ranks in ranks_by_host.items()])


def hosts_of(ranks: Sequence[RankInfo]) -> list[Host]:
    """The hosts, each with its number of ranks and the CPUs that they may use together."""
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


def check_pinning(
    ranks: Sequence[RankInfo], hosts: Sequence[Host], threads: int
) -> Iterator[Finding]:
    """Warn if a binding or quota leaves a rank fewer CPUs than it has I/O threads."""
    by_name = {host.name: host for host in hosts}
    cpus, number, name = min(
        (min(len(cpu_numbers), by_name[name].allowed_cpus), number, name)
        for number, name, _, cpu_numbers in ranks
    )
    installed = by_name[name].cpus
    if cpus < min(threads, installed or 0):
        yield PINNED.flag(
            f"Rank {number} may use {count_of(cpus, 'CPU')} of the {installed} on "
            f"{name}, for {threads} I/O threads."
        )
