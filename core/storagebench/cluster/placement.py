"""Where a run's ranks go, and starting them there."""

import os
import socket
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import IO

from storagebench.checks import Finding
from storagebench.cluster import outer_launcher
from storagebench.cluster.checks import IDLE_HOSTS, LAUNCHER, SIMULATED_HOSTS, WORLD_SIZE
from storagebench.cluster.group import RankJob, Work
from storagebench.cluster.host_list import (
    Slots,
    allocated_hosts,
    host_options,
    slots_by_host,
    some_of,
)
from storagebench.cluster.launchers import Launch, LauncherKind, find_launcher, plan_launch
from storagebench.cluster.local import LocalJob
from storagebench.cluster.mpi import MpiJob
from storagebench.cluster.mpi_world import World
from storagebench.cluster.settings import LAUNCHER_SETTINGS, RankSettings
from storagebench.cluster.ssh_check import check_logins
from storagebench.errors import BadSetting, Refused, missing_extra
from storagebench.units import count_of

SCHEDULERS_CHOICE = "(the scheduler's choice)"


@dataclass(frozen=True)
class Placement:
    # Ranks are numbered host by host.
    ranks_by_host: dict[str, int]
    # True if what this host sees of memory and disks holds for the ranks.
    on_this_host: bool
    # None unless we start an MPI launcher.
    launch: Launch | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def most_ranks_on_a_machine(self) -> int:
        counts = self.ranks_by_host.values()
        return sum(counts) if self.on_this_host else max(counts)


def default_ranks(settings: RankSettings, workload_default: int) -> int:
    """How many ranks run: as many as the settings ask for, else the workload's own number."""
    if settings.num_processes:
        return settings.num_processes
    if world := outer_launcher.world():
        return len(world.members)
    slots = _slots(settings)
    if any(slots.values()):
        return sum(limit or 1 for limit in slots.values())
    return max(workload_default, len(slots))


def place_ranks(settings: RankSettings, ranks: int) -> Placement:
    """Assign the ranks to hosts and plan the launch, without contacting a host."""
    if world := outer_launcher.world():
        return _place_in(world, settings, ranks)
    slots, here = _slots(settings), socket.gethostname()
    if not settings.uses_mpi:
        return Placement(_spread(ranks, slots or {here: None}, False), on_this_host=True)
    launcher = find_launcher(settings.mpi_bin)
    unnamed = "" if launcher.kind in (LauncherKind.SLURM, LauncherKind.PALS) else "localhost"
    hosts = _spread(ranks, slots or {unnamed: None}, settings.oversubscribe)
    launch = plan_launch(settings, launcher, hosts)
    findings = tuple(_launch_findings(launch, hosts, slots, host_options(settings.hosts)))
    if not slots:
        hosts = {here if unnamed else SCHEDULERS_CHOICE: ranks}
    return Placement(hosts, launch.simulated, launch, findings)


def runs_on_this_host(settings: RankSettings) -> bool:
    """Whether all ranks will run on this machine. It needs no plan of the workload."""
    return place_ranks(settings, default_ranks(settings, 1)).on_this_host


def host_names(settings: RankSettings) -> tuple[str, ...]:
    """The hosts that were named or, for a launcher that we start, those of the batch job."""
    return tuple(slots_by_host(settings.hosts) if outer_launcher.world() else _slots(settings))


def start_job(settings: RankSettings, ranks: int, work: Work, log: IO[bytes]) -> RankJob:
    placement = place_ranks(settings, ranks)
    if world := outer_launcher.world():
        return MpiJob(world, ranks, work, log)
    if (launch := placement.launch) is None:
        return LocalJob(ranks, work, log)
    if not launch.launcher.installed:
        raise _no_launcher(launch)
    check_logins(launch.ssh_hosts)
    named = {} if SCHEDULERS_CHOICE in placement.ranks_by_host else placement.ranks_by_host
    return MpiJob(
        World.launch(launch),
        ranks,
        work,
        log,
        planned_hosts=list(Counter(named).elements()),
        hidden_names=launch.hides_host_names,
    )


def _slots(settings: RankSettings) -> Slots:
    return slots_by_host(settings.hosts) or (allocated_hosts() if settings.uses_mpi else {})


def _spread(ranks: int, slots: Slots, oversubscribe: bool) -> dict[str, int]:
    """Spread the ranks over the hosts, as evenly as their slots allow."""
    room = sum(limit or ranks for limit in slots.values())
    if ranks > room and not oversubscribe:
        raise BadSetting(
            "num-processes",
            f"{ranks} ranks do not fit the {count_of(room, 'slot')} of --hosts or the job.",
            "Give more slots, fewer --num-processes, or --oversubscribe.",
        )

    def seats() -> Iterator[str]:
        free = list(slots)
        for taken in count():
            free = [name for name in free if taken < (slots[name] or ranks)]
            yield from free or slots

    return dict(Counter(islice(seats(), ranks)))


def _place_in(world: World, settings: RankSettings, ranks: int) -> Placement:
    reason = "under a launcher that you started"
    settings.refuse_changed("hosts", *LAUNCHER_SETTINGS, reason=reason)
    if settings.exec_type == "local":
        settings.refuse_changed("exec_type", reason=reason)
    members = [world.members[rank] for rank in sorted(world.members)]
    on_this_host = all(member.machine == socket.gethostname() for member in members)
    misfit = WORLD_SIZE.flag(
        f"The run needs {count_of(ranks, 'rank')}; the launcher started {len(members)}.",
        expected=ranks,
        found=len(members),
    )
    hosts = dict(Counter(member.host for member in members))
    return Placement(hosts, on_this_host, findings=() if ranks == len(members) else (misfit,))


def _no_launcher(launch: Launch) -> Refused:
    program = launch.launcher.program
    if program == "mpiexec":
        extra = missing_extra("Without an MPI on PATH, --exec-type mpi", "mpich")
        return Refused(extra.message, f"Load your site's MPI, or: {extra.remedy}")
    message = f"The launcher {program} is not installed here."
    return BadSetting("mpi-bin", message, "Load your site's MPI, or give --mpi-bin its path.")


def _launch_findings(
    launch: Launch, hosts: dict[str, int], slots: Slots, options: list[str]
) -> Iterator[Finding]:
    # These are only warnings, so that a run can be planned away from its cluster.
    if not launch.launcher.installed:
        missing = _no_launcher(launch)
        yield LAUNCHER.flag(missing.message, remedy=missing.remedy)
    elif launch.launcher.kind is LauncherKind.UNKNOWN:
        message = f"{launch.launcher.program} is of no known kind and gets only standard flags."
        yield LAUNCHER.flag(message, remedy="Add what it needs with --mpi-params.")
    as_root = os.geteuid() == 0 and "OMPI_ALLOW_RUN_AS_ROOT" not in os.environ
    open_mpi = launch.launcher.kind is LauncherKind.OPEN_MPI
    if open_mpi and as_root and "--allow-run-as-root" not in launch.command:
        yield LAUNCHER.flag("Open MPI refuses to run as root.", remedy="Add --allow-run-as-root.")
    if options:
        message = f"Options in the host list are not passed to the launcher: {some_of(options)}."
        remedy = "Set a port in ~/.ssh/config, and an interface with --mpi-params '-iface NAME'."
        yield LAUNCHER.flag(message, remedy=remedy)
    if idle := [name for name in slots if name not in hosts]:
        message = f"No rank is left for {count_of(len(idle), 'host')}, from {idle[0]} on."
        yield IDLE_HOSTS.flag(message)
    if launch.simulated and len(hosts) > 1:
        message = f"The {len(hosts)} hosts are simulated: they share this machine and its cache."
        yield SIMULATED_HOSTS.flag(message)
