"""MLPerf's checkpoint: each rank writes its own files, and one rank reads each of them whole."""

from collections import Counter

from storagebench.harness.context import RankContext
from storagebench.measure.payload import Payload
from storagebench.workloads.checkpoint.checks import SHIFT_RESTORE
from storagebench.workloads.checkpoint.files import FilesByRank
from storagebench.workloads.checkpoint.share import FileIo


class WholeFiles:
    def __init__(
        self, files: FilesByRank, context: RankContext, payload: Payload, *, shift_restore: bool
    ) -> None:
        self._files = files
        self._payload = payload
        self._rank = context.group.rank
        self._writer = _rank_on_another_host(context) if shift_restore else self._rank

    def writes(self, number: int) -> list[FileIo]:
        return self._written_by(self._rank, number)

    def notes(self) -> dict[str, bytes]:
        return {}

    def reads(self, phase: str, folder: str, number: int) -> list[FileIo]:
        return self._written_by(self._writer, number)

    def _written_by(self, rank: int, number: int) -> list[FileIo]:
        return [
            FileIo(file.name, file.size_bytes, self._payload.content(rank, file.name, number))
            for file in self._files[rank]
        ]


def _rank_on_another_host(context: RankContext) -> int:
    hosts = context.gather(context.group.host)
    by_host = sorted(range(len(hosts)), key=hosts.__getitem__)
    most_on_a_host = max(Counter(hosts).values())
    if 2 * most_on_a_host > len(hosts):
        context.report(
            SHIFT_RESTORE.flag(
                "One host has most of the ranks, so some read what their own host wrote."
            )
        )
    shift = most_on_a_host if most_on_a_host < len(hosts) else 1
    return by_host[(by_host.index(context.group.rank) + shift) % len(hosts)]
