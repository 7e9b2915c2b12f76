"""The supervisor's `RankJob` for one run on MPI ranks."""

import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from storagebench.cluster.group import Work
from storagebench.cluster.membership import name_hosts
from storagebench.cluster.mpi_faults import check_members, explain_exit
from storagebench.cluster.mpi_world import World
from storagebench.cluster.wire import Tag
from storagebench.errors import StorageBenchError

# Remote ranks inherit no environment, so these variables are sent. S3 keys are part of the work.
_FORWARDED_NAMES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "AWS_EC2_METADATA_DISABLED",
    "GLOO_SOCKET_IFNAME",
)


class MpiJob:
    def __init__(
        self,
        world: World,
        size: int,
        work: Work,
        log: IO[bytes],
        *,
        planned_hosts: Sequence[str] = (),
        hidden_names: bool = False,
    ) -> None:
        self._world = world
        self._size = size
        self._work = work
        self._planned_hosts = list(planned_hosts)
        self._hidden_names = hidden_names
        # By rank; empty until the work is sent.
        self._hosts: list[str] = []
        self._done_ranks: set[int] = set()
        self._stopped = False
        self.running = True
        world.log = log
        if world.ours:
            with suppress(OSError):
                log.write(f"{world.command}\n".encode(errors="replace"))

    def receive(self, timeout_seconds: float) -> list[object]:
        messages: list[object] = []
        world = self._world
        try:
            if world.complete and not (self._hosts or self._stopped):
                self._begin()
            for tag, rank, payload in world.receive(timeout_seconds):
                if tag == Tag.MESSAGE:
                    messages.append(pickle.loads(payload))
                elif tag == Tag.DONE:
                    self._finish(rank)
            if (code := world.exit_code()) is not None:
                self.running = False
                check_members(world.members, self._size)
                if code or not self._all_done:
                    raise explain_exit(world, code, self._size, self._hosts, self._done_ranks)
        except StorageBenchError as error:
            self.running = False
            messages.append(error)
        return messages

    def stop(self) -> None:
        self._stopped = True
        # Ranks that are still starting get EXIT. Killing them would leave MPI's files behind.
        self._world.send(Tag.STOP if self._hosts else Tag.EXIT)

    def kill(self) -> None:
        # The user's launcher started its ranks once, for all the runs of the command.
        if self._world.ours:
            self._world.kill()
        self._world.log = None

    @property
    def _all_done(self) -> bool:
        return len(self._done_ranks) == self._size

    def _begin(self) -> None:
        check_members(self._world.members, self._size)
        members = [self._world.members[rank] for rank in range(self._size)]
        self._hosts = name_hosts(self._planned_hosts, members, hidden_names=self._hidden_names)
        machines = [member.machine for member in members]
        # The work is pickled separately, so that the environment is set before its imports run.
        orders = (self._hosts, machines, _forwarded_environment(), pickle.dumps(self._work))
        self._world.send(Tag.WORK, pickle.dumps(orders))

    def _finish(self, rank: int) -> None:
        self._done_ranks.add(rank)
        if self._all_done and self._world.ours:
            self._world.send(Tag.EXIT)
        elif self._all_done:
            self.running = False


def _forwarded_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.upper() in _FORWARDED_NAMES}
