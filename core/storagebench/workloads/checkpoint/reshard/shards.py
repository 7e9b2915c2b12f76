"""Saving and restoring named tensors with our own I/O."""

from collections.abc import Iterator
from time import perf_counter_ns

from storagebench.engine.base import Op
from storagebench.harness.context import RankContext
from storagebench.measure.payload import Payload
from storagebench.workloads.checkpoint.formats import WRITE_PHASE, file_op, read_cold
from storagebench.workloads.checkpoint.reshard.figures import PLANNING_STAGE, count_planning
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
    """The `Checkpointer` of shard files. A process may play several ranks of a layout."""

    def __init__(self, resharding: Resharding, context: RankContext, payload: Payload) -> None:
        self._resharding = resharding
        self._context = context
        self._payload = payload
        self._saved: dict[int, BlockFinder] = {}

    def save(self, folder: str, number: int) -> None:
        context, index = self._context, self._resharding.index
        if not self._saved:
            ranks = self._own_ranks(index.layout)
            self._saved = {rank: BlockFinder(saved_pieces(index, rank)) for rank in ranks}
        values, sizes = self._values(index, number), index.file_sizes()
        writes = []
        for file, finder in self._saved.items():
            key, content = folder + shard_file_name(file), ShardFile(file, finder, values)
            writes.append(file_op("write", key, sizes[file], content))
        index_bytes = index.to_bytes() if context.group.rank == 0 else None
        with context.step(WRITE_PHASE, idle=not writes):
            context.run_all(writes)
            if index_bytes:
                context.stores[0].put_metadata(folder + INDEX_NAME, index_bytes)

    def restore(self, phase: str, folder: str, number: int) -> None:
        read_cold(phase, self._plan_reads(phase, folder, number), self._context)

    def _plan_reads(self, phase: str, folder: str, number: int) -> list[Op]:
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
                key, content = folder + shard_file_name(file), ShardFile(file, finder, values)
                reads.append(file_op("read", key, sizes[file], content, ranges))
            planning_ns = max(planning_ns, perf_counter_ns() - started_ns)

        index_times_ns, planning_times_ns = zip(
            *context.gather((index_ns, planning_ns)), strict=True
        )
        count_planning(context, phase, max(index_times_ns), max(planning_times_ns))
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
