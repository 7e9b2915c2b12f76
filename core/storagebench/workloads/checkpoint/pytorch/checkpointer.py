"""Saving and restoring with torch.distributed.checkpoint, in a process group of our ranks."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from time import perf_counter_ns
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from storagebench.cluster.group import START_SECONDS, STOP_GRACE_SECONDS
from storagebench.cluster.host_list import is_loopback
from storagebench.errors import RunFailed
from storagebench.harness.context import RankContext
from storagebench.measure.payload import Payload
from storagebench.measure.verifier import Verifier
from storagebench.workloads.checkpoint.formats import WRITE_PHASE, evict
from storagebench.workloads.checkpoint.plan import CheckpointPlan
from storagebench.workloads.checkpoint.pytorch.plan import STALL_NS, TENSOR_STAGE
from storagebench.workloads.checkpoint.pytorch.state import (
    ShardLoader,
    Shards,
    ShardSaver,
    make_shards,
    state_dict,
)
from storagebench.workloads.checkpoint.pytorch.storage import (
    Action,
    BucketTarget,
    FolderTarget,
    MeteredFiles,
    first_sentence,
    torch_failure,
)
from storagebench.workloads.checkpoint.reshard.figures import PLANNING_STAGE, count_planning
from storagebench.workloads.checkpoint.reshard.index import INDEX_NAME
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import ranks_of_process
from storagebench.workloads.checkpoint.reshard.values import TensorValues

# PyTorch's default for a rank that waits for the others' I/O.
_COLLECTIVE_SECONDS = 1800


@contextmanager
def torch_checkpointer(
    plan: CheckpointPlan, context: RankContext, payload: Payload
) -> Iterator["TorchCheckpointer"]:
    # As torchrun does where ranks share a host.
    torch.set_num_threads(1)
    timeout = timedelta(seconds=max(_COLLECTIVE_SECONDS, plan.spec.stall_timeout))
    try:
        with ExitStack() as meeting:
            _join_process_group(context, timeout, meeting)
            checkpointer = TorchCheckpointer(plan, context, payload, timeout)
            # All groups are connected, so the file that the ranks met through can go.
            context.barrier()
    except RuntimeError as error:
        context.check_stop()
        raise RunFailed(
            f"PyTorch's ranks cannot reach each other: {first_sentence(error)}.",
            "Allow TCP between the hosts, and name their interface in GLOO_SOCKET_IFNAME.",
        ) from None
    else:
        yield checkpointer
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _join_process_group(context: RankContext, timeout: timedelta, stack: ExitStack) -> None:
    """Start the gloo group: through a file and loopback on one machine, or else at rank 0."""
    rank, size = context.group.rank, context.group.size
    hosts, firsts = zip(
        *context.gather((context.group.host, context.group.first_on_machine)), strict=True
    )
    if sum(firsts) == 1 or all(map(is_loopback, hosts)):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        folder = "" if rank else stack.enter_context(tempfile.TemporaryDirectory())
        store = dist.FileStore(os.path.join(context.broadcast(folder), "ranks"))
    else:
        options = {"timeout": timedelta(seconds=START_SECONDS), "wait_for_workers": False}
        server = None if rank else dist.TCPStore(hosts[0], 0, size, is_master=True, **options)
        port = context.broadcast(server.port if server else 0)
        store = server or dist.TCPStore(hosts[0], port, size, **options)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)


class TorchCheckpointer:
    """The `Checkpointer` that holds real tensors, and has PyTorch save and load them."""

    def __init__(
        self, plan: CheckpointPlan, context: RankContext, payload: Payload, timeout: timedelta
    ) -> None:
        assert plan.resharding
        self._plan = plan
        self._index = plan.resharding.index
        self._restores = plan.resharding.restores
        self._context = context
        self._payload = payload
        self._location = location = plan.locations[0]
        self._target = (BucketTarget if location.kind.is_remote else FolderTarget)(
            location, plan.io, context
        )
        self._saved: Shards = {}
        # Processes that a layout does not need stay out of its collectives.
        size = context.group.size
        self._groups = {
            layout: dist.new_group(
                [process for process in range(size) if ranks_of_process(layout, process, size)],
                timeout,
            )
            for layout in dict.fromkeys((self._index.layout, *self._restores.values()))
        }
        context.external_store = self._target.description | {
            "io_engine": "pytorch",
            "torch_version": str(torch.__version__),
        }

    def save(self, folder: str, number: int) -> None:
        context, layout = self._context, self._index.layout
        context.untimed(TENSOR_STAGE)
        ranks, values = self._own_ranks(layout), self._values(number)
        self._saved = self._saved or make_shards(self._index, layout, ranks, self._progress)
        for shard in self._saved.values():
            self._progress()
            values.fill(shard.block(shard.data))
        writer, stall_ns = self._target.writer(folder), 0
        with context.step(WRITE_PHASE, idle=not ranks):
            if ranks:
                stall_ns = self._save_own(writer, folder)
        context.untimed(TENSOR_STAGE)
        if context.group.rank == 0:
            # A later run plans from our index, and so needs neither torch nor pickle to do so.
            context.stores[0].put_metadata(folder + INDEX_NAME, self._index.to_bytes())
        stall_ns = max(context.gather(stall_ns))
        if context.group.rank == 0:
            context.meters.add(STALL_NS, stall_ns)
        # PyTorch's copy for an asynchronous save is held by reference cycles.
        gc.collect()

    def restore(self, phase: str, folder: str, number: int) -> None:
        """Load a checkpoint. A process that plays several ranks loads for each in turn."""
        context, layout = self._context, self._restores[phase]
        context.untimed(TENSOR_STAGE)
        self._saved.clear()
        gc.collect()
        ranks, values = self._own_ranks(layout), self._values(number)
        turns = -(-layout.ranks // context.group.size) if ranks else 0
        by_turn = [
            make_shards(self._index, layout, ranks[turn : turn + 1], self._progress)
            for turn in range(turns)
        ]
        context.untimed("eviction")
        cached_shares = self._evict(folder)
        with context.step(phase, idle=not ranks):
            times_ns = [
                self._load_own(shards, layout, folder, values, cached_shares) for shards in by_turn
            ]
        for shards in by_turn:
            shards.clear()
        context.untimed(PLANNING_STAGE)
        for index_ns, planning_ns in times_ns:
            count_planning(context, phase, index_ns, planning_ns)

    def _save_own(self, writer: Any, folder: str) -> int:
        """Save until durable. Returns the nanoseconds for which training would wait."""
        with self._metered("save", writer, self._index.layout, folder, {}) as files:
            options = {
                "storage_writer": writer,
                "planner": ShardSaver(self._saved, files),
                "process_group": self._groups[self._index.layout],
            }
            started_ns = perf_counter_ns()
            if not self._plan.spec.async_save:
                dcp.save(state_dict(self._saved), **options)
                return perf_counter_ns() - started_ns
            saving = dcp.async_save(state_dict(self._saved), **options)
            stall_ns = perf_counter_ns() - started_ns
            # The stall timeout bounds its I/O, and the process group's timeout its collectives.
            saving.result()
            return stall_ns

    def _load_own(
        self,
        shards: Shards,
        layout: Layout,
        folder: str,
        values: TensorValues,
        cached_shares: dict[str, float | None],
    ) -> tuple[int, int]:
        """Load one rank's tensors. Returns the time to read the metadata, and that to plan."""
        reader, group = self._target.reader(folder), self._groups[layout]
        verifier = Verifier(self._plan.spec.verify, self._context.meters, self._location.describe)
        with self._metered("load", reader, layout, folder, cached_shares) as files:
            loader = ShardLoader(shards, files, values, verifier)
            started_ns = perf_counter_ns()
            dcp.load(state_dict(shards), storage_reader=reader, planner=loader, process_group=group)
        return loader.metadata_read_ns - started_ns, loader.planned_ns - loader.metadata_read_ns

    @contextmanager
    def _metered(
        self,
        action: Action,
        storage: Any,
        layout: Layout,
        folder: str,
        cached_shares: dict[str, float | None],
    ) -> Iterator[MeteredFiles]:
        """Meter a call of PyTorch's, and turn its failure into one message from one rank."""
        context = self._context
        with context.external_io(self._target.count_request) as io:
            files = MeteredFiles(action, storage, self._target, folder, io, cached_shares)
            try:
                yield files
            except (dcp.CheckpointException, RuntimeError) as error:
                if not files.error:
                    raise self._failure(action, folder, layout, error) from None
            if files.error:
                raise files.error

    def _failure(
        self, action: Action, folder: str, layout: Layout, error: BaseException
    ) -> RunFailed:
        if own := getattr(error, "failures", {}).get(dist.get_rank(self._groups[layout])):
            error = own[0]
        else:
            # Another rank failed or died, and its own message will stop the run.
            self._context.pause(STOP_GRACE_SECONDS)
        return torch_failure(action, self._location.describe(folder), error, own=bool(own))

    def _evict(self, folder: str) -> dict[str, float | None]:
        """One rank on each host evicts every file. Gives the share of each that stayed there."""
        context, shares = self._context, {}
        if context.group.first_on_host and self._location.kind.has_page_cache:
            shares = evict(set(context.stores[0].list_keys(folder)), context)
        by_host = {host: own for host, own in context.gather((context.group.host, shares)) if own}
        return by_host.get(context.group.host, {})

    def _own_ranks(self, layout: Layout) -> range:
        return ranks_of_process(layout, self._context.group.rank, self._context.group.size)

    def _values(self, number: int) -> TensorValues:
        return TensorValues(self._payload, [entry.tensor for entry in self._index.tensors], number)

    def _progress(self) -> None:
        self._context.check_stop()
        self._context.mark_progress()
