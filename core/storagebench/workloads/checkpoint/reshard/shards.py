"""A process's share of a sharded checkpoint: the ranks that it plays in each layout."""

from collections.abc import Iterator
from time import perf_counter_ns

from storagebench.harness.context import RankContext
from storagebench.measure.payload import Payload
from storagebench.workloads.checkpoint.formats import FileIo
from storagebench.workloads.checkpoint.reshard.figures import PLANNING_STAGE
from storagebench.workloads.checkpoint.reshard.index import INDEX_NAME, ShardIndex, shard_file_name
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import (
    ReadRequests,
    ranks_of_process,
    saved_pieces,
    wanted_pieces,
)
from storagebench.workloads.checkpoint.reshard.plan import Resharding
from storagebench.workloads.checkpoint.reshard.values import BlockFinder, ShardFile, TensorValues


class ShardFiles:
    def __init__(self, resharding: Resharding, context: RankContext, payload: Payload) -> None:
        self._resharding = resharding
        self._context = context
        self._payload = payload
        self._saved: dict[int, BlockFinder] = {}

    def writes(self, number: int) -> list[FileIo]:
        index = self._resharding.index
        if not self._saved:
            ranks = self._own_ranks(index.layout)
            self._saved = {rank: BlockFinder(saved_pieces(index, rank)) for rank in ranks}
        values, sizes = self._values(index, number), index.file_sizes()
        return [
            FileIo(shard_file_name(rank), sizes[rank], ShardFile(rank, finder, values))
            for rank, finder in self._saved.items()
        ]

    def notes(self) -> dict[str, bytes]:
        return {} if self._context.group.rank else {INDEX_NAME: self._resharding.index.to_bytes()}

    def reads(self, phase: str, folder: str, number: int) -> list[FileIo]:
        """Plan this rank's reads from the stored index, as a real restart does."""
        context, layout = self._context, self._resharding.restores[phase]
        store, index = context.stores[0], self._resharding.index
        context.untimed(PLANNING_STAGE)
        # Reading the index is part of the restore's time, so it must be cold too.
        if context.group.first_on_host:
            store.evict(folder + INDEX_NAME)
        context.barrier()
        started_ns = perf_counter_ns()
        if store.location.kind.keeps_data:
            index = ShardIndex.read(store, folder, index.model)
        values, sizes = self._values(index, number), index.file_sizes()
        index_ns, planning_ns = perf_counter_ns() - started_ns, 0

        reads = []
        for rank in self._own_ranks(layout):
            started_ns = perf_counter_ns()
            pieces = wanted_pieces(index, layout, range(rank, rank + 1))
            requests = ReadRequests(
                pieces, self._resharding.merge_gap_bytes, context.engines[0].setup.chunk_bytes
            )
            finder = BlockFinder(pieces)
            for file, ranges in requests.by_file():
                content = ShardFile(file, finder, values)
                reads.append(FileIo(shard_file_name(file), sizes[file], content, ranges))
            planning_ns = max(planning_ns, perf_counter_ns() - started_ns)

        times_ns = context.gather((index_ns, planning_ns))
        if context.group.rank == 0:
            context.meters.add(f"{phase}.index_ns", max(time_ns for time_ns, _ in times_ns))
            context.meters.add(f"{phase}.planning_ns", max(time_ns for _, time_ns in times_ns))
        return reads

    def _own_ranks(self, layout: Layout) -> Iterator[int]:
        """The layout's ranks that this process plays, distributed evenly over the processes."""
        group = self._context.group
        for rank in ranks_of_process(layout, group.rank, group.size):
            self._context.check_stop()
            self._context.mark_progress()
            yield rank

    def _values(self, index: ShardIndex, number: int) -> TensorValues:
        return TensorValues(self._payload, [entry.tensor for entry in index.tensors], number)
