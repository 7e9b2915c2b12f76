"""Running under a launcher that the user started: `mpiexec -n 8 storagebench-tui ...`.

Every process but the first execs into a plain rank. The first becomes the supervisor and starts
rank 0 as a child, so that supervising does not slow rank 0's I/O.
"""

import mmap
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from storagebench.cluster.wire import abort_job
from storagebench.errors import ExitCode, RunFailed

if TYPE_CHECKING:
    from storagebench.cluster.mpi_world import World

# Each launcher's names for a rank's number and for the number of ranks, innermost first.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", None),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

_world: "World | None" = None


def world() -> "World | None":
    """The ranks of the user's launcher; None without one, or outside `joined`."""
    return _world


def rank_and_size() -> tuple[int, int | None] | None:
    """This process's rank and world size; None unless a launcher started it as one of several."""
    # A shell from `srun --pty` has a rank's variables, but no other rank runs our command.
    if "SLURM_PTY_PORT" in os.environ and os.isatty(0):
        return None
    for rank_name, size_name in _RANK_VARIABLES:
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name or "", "")
        if rank.isdecimal() and size_name is None:
            return int(rank), None
        if rank.isdecimal() and size.isdecimal():
            return (int(rank), int(size)) if int(size) > 1 else None
    return None


@contextmanager
def joined() -> Iterator[None]:
    """Join the user's launcher, if any, for a whole command.

    Under a launcher, only the first process enters the block.
    """
    global _world
    if (place := rank_and_size()) is None:
        yield
        return
    from storagebench.cluster.group import STOP_GRACE_SECONDS
    from storagebench.cluster.launchers import RANK_COMMAND
    from storagebench.cluster.local import rank_environment
    from storagebench.cluster.mpi_world import World

    # Ranks inherit the ignored SIGTERM, so that the supervisor can stop them cleanly instead.
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if place[0]:
        os.execve(RANK_COMMAND[0], RANK_COMMAND, rank_environment(os.environ))
    ask_to_abort = _fork_proxy()
    _world = World.join()
    signal.signal(signal.SIGTERM, before)
    try:
        _await_ranks(_world, place[1])
        yield
    finally:
        _world.end(STOP_GRACE_SECONDS)
        if _world.exit_code() != 0:
            ask_to_abort()
        _world = None


def _fork_proxy() -> Callable[[], None]:
    """Fork: the child goes on as the supervisor, and the parent waits as the launcher's proxy.

    When a rank is lost, the launcher kills the processes that it started. The supervisor has a
    session of its own, so it survives to save the result. The launcher cannot see rank 0 die, as
    that is the supervisor's child: call the returned function to make the proxy abort the job.
    """
    aborting = mmap.mmap(-1, 1)
    if (supervisor := os.fork()) == 0:
        os.setsid()
        return partial(aborting.write_byte, 1)

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(supervisor, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    code = os.waitstatus_to_exitcode(os.waitpid(supervisor, 0)[1])
    if aborting[0]:
        abort_job()
    os._exit(code if code >= 0 else ExitCode.COULD_NOT_FINISH)


def _await_ranks(world: "World", size: int | None) -> None:
    from storagebench.cluster.group import START_SECONDS
    from storagebench.cluster.mpi_faults import check_members, explain_exit

    deadline = time.monotonic() + START_SECONDS
    while not world.complete:
        world.receive(0.1)
        if (code := world.exit_code()) is not None:
            raise explain_exit(world, code, size or 1, (), ())
        if time.monotonic() > deadline:
            message = f"The launcher's other ranks did not join within {START_SECONDS} s."
            raise RunFailed(message, "Start the same command in every rank.")
    check_members(world.members, size or len(world.members))
