"""Finding the MPI launcher, telling which kind it is, and the flags that each kind needs."""

import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache

from storagebench.cluster.host_list import is_loopback, is_this_host
from storagebench.cluster.settings import RankSettings
from storagebench.errors import BadSetting

RANK_COMMAND = (sys.executable, "-P", "-m", "storagebench.cluster.mpi_rank")
_VERSION_SECONDS = 20
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
_LOOPBACK_ENVIRONMENT = {
    "UCX_NET_DEVICES": _LOOPBACK,
    "FI_TCP_IFACE": _LOOPBACK,
    "FI_SOCKETS_IFACE": _LOOPBACK,
    "OMPI_MCA_btl_tcp_if_include": _LOOPBACK,
}
# These settings replace ssh with the user's own login command, so the ssh check is skipped.
_OWN_AGENT_WORDS = ("launcher-exec", "bootstrap-exec", "plm_rsh_", "plm_ssh_")
_FLAG_SYNONYMS = {"np": "n", "bootstrap": "launcher", "perhost": "ppn", "transfer": "no-transfer"}


class LauncherKind(StrEnum):
    MPICH = "MPICH"
    INTEL = "Intel MPI"
    OPEN_MPI = "Open MPI"
    SLURM = "Slurm"
    PALS = "Cray PALS"
    UNKNOWN = "an unknown MPI"


@dataclass(frozen=True)
class Launcher:
    program: str
    kind: LauncherKind
    installed: bool


@dataclass(frozen=True)
class Launch:
    launcher: Launcher
    command: tuple[str, ...]
    # The hosts are labels for groups of ranks on this machine.
    simulated: bool
    # The hosts that the launcher will log in to with ssh.
    ssh_hosts: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def hides_host_names(self) -> bool:
        """Whether simulated hosts all start as localhost. Only MPICH can fork under any name."""
        return self.simulated and self.launcher.kind is not LauncherKind.MPICH


def find_launcher(name: str | None) -> Launcher:
    # mpi4py prefers an MPI library in this environment, so its launcher comes first too.
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    names = [name] if name else ["mpiexec", "mpirun", "srun"]
    for candidate in names:
        if program := shutil.which(candidate, path=folders):
            return Launcher(program, _kind_by_name(program) or _kind_by_version(program), True)
    usual = LauncherKind.OPEN_MPI if os.path.basename(names[0]) == "mpirun" else LauncherKind.MPICH
    return Launcher(names[0], _kind_by_name(names[0]) or usual, installed=False)


def plan_launch(settings: RankSettings, launcher: Launcher, hosts: dict[str, int]) -> Launch:
    """Build the launch command. `hosts` maps names to ranks; an empty name means any host."""
    words, kind = settings.launcher_words, launcher.kind
    agent = _value_of(words, "launcher") or _value_of(words, "bootstrap")
    scheduled = kind in (LauncherKind.SLURM, LauncherKind.PALS)
    all_here = all(map(is_this_host, hosts))
    simulated = not scheduled and (agent == "fork" or (agent is None and all_here))
    _check_transport(settings, kind, several_machines=len(hosts) > 1 and not simulated)
    match kind:
        case LauncherKind.MPICH:
            flags = _hydra_flags(hosts, _with_slots(hosts), simulated)
        case LauncherKind.INTEL:
            flags = _intel_flags(hosts, simulated)
        case LauncherKind.OPEN_MPI:
            flags = _open_mpi_flags(settings, hosts, simulated)
        case LauncherKind.SLURM:
            flags = _slurm_flags(settings, hosts)
        case LauncherKind.PALS:
            flags = _pals_flags(hosts)
        case LauncherKind.UNKNOWN:
            flags = [["-n", str(sum(hosts.values()))]]
            flags += [] if simulated else [["-host", ",".join(_one_name_a_rank(hosts))]]
    # A flag that the user gives replaces ours: some launchers refuse to see one twice.
    given = {_flag_name(word) for word in words if word.startswith("-")} - {"mca"}
    ours = [word for flag in flags if _flag_name(flag[0]) not in given for word in flag]
    by_ssh = not (simulated or scheduled) and _logs_in_by_ssh(words, agent)
    environment = _LOOPBACK_ENVIRONMENT if simulated or all(map(is_loopback, hosts)) else {}
    return Launch(
        launcher,
        command=(launcher.program, *ours, *words, *RANK_COMMAND),
        simulated=simulated,
        ssh_hosts=tuple(h for h in hosts if agent or not is_this_host(h)) if by_ssh else (),
        environment=environment | (_intel_environment(words) if kind is LauncherKind.INTEL else {}),
    )


def _kind_by_name(program: str) -> LauncherKind | None:
    if os.path.basename(program) == "srun":
        return LauncherKind.SLURM
    parts = os.path.realpath(program).split(os.sep)
    return LauncherKind.PALS if {"pals", "cray-pals"} & set(parts) else None


@cache
def _kind_by_version(program: str) -> LauncherKind:
    try:
        version = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_VERSION_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return LauncherKind.UNKNOWN
    marks = {
        b"Intel(R) MPI": LauncherKind.INTEL,
        b"HYDRA": LauncherKind.MPICH,
        b"Open MPI": LauncherKind.OPEN_MPI,
        b"OpenRTE": LauncherKind.OPEN_MPI,
        b"mpiexec version": LauncherKind.PALS,
    }
    return next((kind for mark, kind in marks.items() if mark in version), LauncherKind.UNKNOWN)


def _flag_name(word: str) -> str:
    name = word.lstrip("-").partition("=")[0]
    return _FLAG_SYNONYMS.get(name, name)


def _value_of(words: list[str], flag: str) -> str | None:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = word.lstrip("-").partition("=")
        if word.startswith("-") and name == flag:
            return value or following
    return None


def _logs_in_by_ssh(words: list[str], agent: str | None) -> bool:
    choices = [*words, *(name.lower().replace("r_exec", "r-exec") for name in os.environ)]
    if any(mark in choice for mark in _OWN_AGENT_WORDS for choice in choices):
        return False
    # Inside a batch job, launchers start ranks through the scheduler.
    in_batch_job = any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))
    return agent == "ssh" or (agent is None and not in_batch_job)


def _check_transport(settings: RankSettings, kind: LauncherKind, *, several_machines: bool) -> None:
    if kind is not LauncherKind.OPEN_MPI:
        settings.refuse_changed("mpi_btl", reason=f"with {kind}: it picks Open MPI's transport")
    elif settings.mpi_btl == "vader" and several_machines:
        message = "--mpi-btl vader is shared memory, which cannot join several hosts."
        raise BadSetting("mpi-btl", message, "Use tcp or auto.")


def _with_slots(hosts: dict[str, int]) -> str:
    return ",".join(f"{name}:{ranks}" for name, ranks in hosts.items())


def _one_name_a_rank(hosts: dict[str, int]) -> list[str]:
    return [name for name, ranks in hosts.items() for _ in range(ranks)]


def _hydra_flags(hosts: dict[str, int], host_list: str, simulated: bool) -> list[list[str]]:
    """The flags that MPICH's launcher and Intel's have in common."""
    # The folder that we were started in may not exist on other hosts.
    where = [["-launcher", "fork"], ["-iface", _LOOPBACK]] if simulated else [["-wdir", "/"]]
    return [["-n", str(sum(hosts.values()))], ["-hosts", host_list], *where]


def _intel_flags(hosts: dict[str, int], simulated: bool) -> list[list[str]]:
    """Intel MPI ignores `host:count`. It gives `-ppn` ranks to each entry, so names repeat."""
    if simulated:
        hosts = {"localhost": sum(hosts.values())}
    per_entry = math.gcd(*hosts.values())
    entries = _one_name_a_rank({name: ranks // per_entry for name, ranks in hosts.items()})
    return [*_hydra_flags(hosts, ",".join(entries), simulated), ["-ppn", str(per_entry)]]


def _intel_environment(words: list[str]) -> dict[str, str]:
    """Turn off Intel MPI's pinning, unless the user has set any of its pinning options."""
    # In a batch job, the scheduler's counts would otherwise override -ppn.
    environment = {"I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "0"}
    own_pinning = any(re.search("I_MPI_PIN|-bind", word) for word in (*words, *os.environ))
    return environment if own_pinning else environment | {"I_MPI_PIN": "0"}


def _open_mpi_flags(
    settings: RankSettings, hosts: dict[str, int], simulated: bool
) -> list[list[str]]:
    ranks = sum(hosts.values())
    flags = [
        ["-n", str(ranks)],
        ["--host", _with_slots({"localhost": ranks} if simulated else hosts)],
        # Bound to one core, a rank's I/O threads would queue behind each other.
        ["--bind-to", "none"],
    ]
    if not simulated:
        flags.append(["--wdir", "/"])
    if settings.allow_run_as_root or (simulated and os.geteuid() == 0):
        flags.append(["--allow-run-as-root"])
    if settings.oversubscribe:
        flags.append(["--oversubscribe"])
    if settings.mpi_btl != "auto":
        # Only the ob1 layer uses these transports.
        flags += [["--mca", "pml", "ob1"], ["--mca", "btl", f"{settings.mpi_btl},self"]]
    return flags


def _slurm_flags(settings: RankSettings, hosts: dict[str, int]) -> list[list[str]]:
    flags = [f"--ntasks={sum(hosts.values())}"]
    if "" not in hosts and len(counts := set(hosts.values())) == 1:
        flags += [f"--nodes={len(hosts)}", f"--nodelist={','.join(hosts)}"]
        flags += [f"--ntasks-per-node={counts.pop()}"]
    elif "" not in hosts:
        flags += [f"--nodelist={','.join(_one_name_a_rank(hosts))}", "--distribution=arbitrary"]
    flags += ["--cpu-bind=none", "--kill-on-bad-exit=1", "--input=0"]
    return [[flag] for flag in flags + ["--overcommit"] * settings.oversubscribe]


def _pals_flags(hosts: dict[str, int]) -> list[list[str]]:
    flags = [["-n", str(sum(hosts.values()))]]
    if "" not in hosts:
        *full, last = hosts.values()
        if len(set(full)) > 1 or (full and last > full[0]):
            message = "Cray PALS puts the same number of ranks on every host but the last."
            raise BadSetting("hosts", message, "Use a multiple of the number of hosts.")
        flags += [["--ppn", str(max(hosts.values()))], ["--hosts", ",".join(hosts)]]
    # PALS would copy the interpreter to each node, where it no longer finds its environment.
    return [*flags, ["--cpu-bind", "none"], ["--no-transfer"]]
