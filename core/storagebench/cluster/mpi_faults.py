"""Explaining a failed MPI job, from the ranks that reported and the launcher's output."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from storagebench.cluster.host_list import some_of
from storagebench.cluster.local import describe_exit
from storagebench.cluster.mpi_world import World
from storagebench.cluster.ssh_check import SAME_RELEASE
from storagebench.cluster.wire import NO_LIBRARY, Member
from storagebench.errors import Refused, RunFailed, missing_extra
from storagebench.version import __version__

_STDERR_TAIL_CHARACTERS = 360
# Open MPI, Cray PALS and Slurm name the rank that died first; MPICH names its process.
_NAMED_RANK = re.compile(r"process rank (\d+) with PID|rank (\d+) (?:died|exited)|: tasks? (\d+)")
_NAMED_PID = re.compile(r"PID (\d+) RUNNING AT (\S+)")
_BOILERPLATE = re.compile(
    r"^\W*$|CLEANING UP REMAINING|YOU CAN IGNORE|This typically refers|Please see the FAQ"
    r"|^\[(?:proxy|mpiexec)[:@].*\.c:\d+\)|^Traceback|^File \""
)


def check_members(members: Mapping[int, Member], size: int) -> None:
    """Raise if the ranks run another version, or if MPI's world has the wrong size."""
    others = {m.host: m.version for m in members.values() if m.version != __version__}
    if others:
        versions = some_of([f"{host} runs {version}" for host, version in others.items()])
        raise Refused(f"This is version {__version__}, but host {versions}.", SAME_RELEASE)
    if 0 in members and (found := members[0].world_size) != size:
        remedy = (
            "The launcher is probably not that of the MPI library that mpi4py loads: "
            "set --mpi-bin or MPI4PY_LIBMPI, or with srun choose its --mpi plugin."
            if found == 1
            else "Leave the number of ranks out of --mpi-params."
        )
        raise RunFailed(
            f"MPI's world has size {found}, not {size}; "
            f"{describe_ranks(members)} reported, from {members[0].host}.",
            remedy,
        )


def explain_exit(
    world: World, code: int, size: int, hosts: Sequence[str], done_ranks: Collection[int]
) -> RunFailed:
    lines = list(world.last_lines)
    ending = f"{'The launcher' if world.ours else 'Rank 0'} {describe_exit(code)}."
    if world.abandoned:
        ending = "The launcher ended the job, as it does when a rank is lost; its output says why."
    words = stderr_tail(lines)
    lost = _lost_rank(world.members, lines) if hosts else None
    parts = [
        "" if lost is None else f"Rank {lost} on {hosts[lost]} was lost.",
        ending,
        f"Of {size} ranks, {describe_ranks(world.members)} had started",
        f"and {describe_ranks(done_ranks)} had finished.",
        f"Its last words: {words}" if words else "It printed nothing." * world.ours,
    ]
    if any(NO_LIBRARY in line for line in lines):
        remedy = f"Load your site's MPI on every host, or: {missing_extra('', 'mpich').remedy}"
    elif world.members:
        remedy = "Look in run.log, and in the hosts' kernel logs for a lack of memory."
    else:
        remedy = "Check --mpi-bin and --mpi-params; --dry-run shows the launch command."
    return RunFailed(" ".join(filter(None, parts)), remedy)


def stderr_tail(lines: Iterable[str]) -> str:
    """Quote the end of the launcher's output, without its boilerplate."""
    telling = dict.fromkeys(line.strip("= ") for line in lines if not _BOILERPLATE.search(line))
    words = " ".join(" ".join(telling).split())
    cut = "..." if len(words) > _STDERR_TAIL_CHARACTERS else ""
    return f'"{cut}{words[-_STDERR_TAIL_CHARACTERS:]}"' if words else ""


def describe_ranks(ranks: Iterable[int]) -> str:
    """Format rank numbers as ranges: `ranks 0-3, 6`."""
    spans: list[list[int]] = []
    for rank in sorted(ranks):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    if not spans:
        return "none"
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    return f"{'rank' if spans[0][0] == spans[-1][1] else 'ranks'} {some_of(texts)}"


def _lost_rank(members: Mapping[int, Member], lines: Iterable[str]) -> int | None:
    for line in lines:
        if named := _NAMED_RANK.search(line):
            rank = int(named[named.lastindex or 1])
            return rank if rank in members else None
        if named := _NAMED_PID.search(line):
            process = (int(named[1]), named[2])
            return next((r for r, m in members.items() if (m.pid, m.host) == process), None)
    return None
