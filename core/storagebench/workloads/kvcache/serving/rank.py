"""One rank's run: its tiers, what is written beforehand, and the timed window."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from storagebench.cluster.inventory import allowed_cpus
from storagebench.errors import BadSetting
from storagebench.harness.context import RankContext
from storagebench.storage.target import inspect_target
from storagebench.units import format_bytes, format_seconds
from storagebench.workloads.kvcache.execution import MAX_ACTIVE_REQUESTS, Executor, Limits
from storagebench.workloads.kvcache.forecast import (
    PREFILLED_ENTRIES_PER_USER,
    filler_tokens,
    precondition_bytes,
    seconds_per_token,
)
from storagebench.workloads.kvcache.mlperf_tool.io_trace import TraceWriter
from storagebench.workloads.kvcache.planning.plan import (
    PHASE,
    WINDOW_SHARE_OF_FREE_SPACE,
    KvPlan,
    default_capacity,
    usable_bytes,
)
from storagebench.workloads.kvcache.policy import (
    CPU,
    GPU,
    STORAGE,
    UNBOUNDED_BYTES,
    IoPlan,
    Occupancy,
    Qos,
    Request,
    Segment,
    TierLevel,
)
from storagebench.workloads.kvcache.serving.arrivals import (
    Arrivals,
    OnDemandArrivals,
    RecordedArrivals,
)
from storagebench.workloads.kvcache.serving.server import Server
from storagebench.workloads.kvcache.serving.stats import RequestStats
from storagebench.workloads.kvcache.tiers.executor import RealExecutor
from storagebench.workloads.kvcache.tiers.memory import HostMemory, Memory, MemoryTier
from storagebench.workloads.kvcache.tiers.scheduler import Scheduler
from storagebench.workloads.kvcache.tiers.storage import Staging, StorageTier
from storagebench.workloads.kvcache.tiers.virtual import SimulatedExecutor
from storagebench.workloads.kvcache.tiers.write_back import WriteBack
from storagebench.workloads.kvcache.users.autoscaler import Autoscaler, LoadControl
from storagebench.workloads.kvcache.users.pool import Users
from storagebench.workloads.kvcache.users.rag import Corpus
from storagebench.workloads.kvcache.warm_window import CREATING, WarmWindow, prepare_window
from storagebench.workloads.kvcache.waterfall import WaterfallPolicy

_MAX_MEMORY_THREADS = 8
_FILL_ENTRIES_AT_ONCE = 64
# A drive that is behind gets this long to finish a warm window: twice its length, and a margin.
_CATCH_UP_FACTOR, _CATCH_UP_SECONDS = 2, 5

Serve = Callable[[Request], IoPlan]


class RankRun:
    """One rank's part of the run. Each rank is an inference node with its own tiers and users."""

    def __init__(self, plan: KvPlan, context: RankContext) -> None:
        self._plan = plan
        self._spec = spec = plan.spec
        self._scenario = scenario = plan.scenario
        self._context = context
        self._seed = spec.seed + context.group.rank
        self._free_bytes = usable_bytes([inspect_target(at) for at in plan.locations])
        self._capacities = plan.capacities
        # Planning could not see the drives of ranks on other hosts.
        if plan.capacities[STORAGE] == UNBOUNDED_BYTES and self._free_bytes and not spec.warm_up:
            self._capacities = scenario.capacities(default_capacity(self._free_bytes, plan.ranks))
        self._policy = scenario.policy(self._capacities, decodes=not spec.prefill_only)
        self._occupancy: Callable[[TierLevel], Occupancy] = self._policy.occupancy
        self._storage: StorageTier | None = None
        self._write_back = None if plan.io.flushes else WriteBack(context.stores, context.engines)
        self._limits = Limits(
            active_requests=min(spec.num_users, MAX_ACTIVE_REQUESTS),
            seconds=spec.window_seconds or math.inf,
            requests=plan.forecast.request_limit or math.inf,
            seconds_per_token=seconds_per_token(spec, scenario),
        )

    def run(self) -> None:
        # No rank may write before every rank has seen how much space is free.
        self._context.barrier()
        window = self._warm_up() if self._spec.warm_up else None
        with (
            self._simulated_executor() if self._spec.io_trace_log else self._executor() as executor
        ):
            if window:
                self._play_window(executor, window)
            else:
                self._serve_traffic(executor)

    @contextmanager
    def _simulated_executor(self) -> Iterator[Executor]:
        spec, divisor = self._spec, self._scenario.share_divisor
        upper = (spec.gpu_speed / divisor, spec.cpu_speed / divisor)
        trace = TraceWriter(Path(spec.io_trace_log or ""))
        try:
            with closing(trace):
                yield SimulatedExecutor(
                    (*upper, spec.storage_read_speed / divisor),
                    (*upper, spec.storage_write_speed / divisor),
                    trace.add,
                    spec.max_concurrent_allocs,
                )
        finally:
            sizes = {"text_bytes": trace.text_bytes, "file_bytes": trace.file_bytes}
            self._context.record("trace", {"path": str(trace.path), "rows": trace.rows, **sizes})

    @contextmanager
    def _executor(self) -> Iterator[Executor]:
        context, profile = self._context, self._plan.profile
        staging_bytes = self._plan.staging_bytes
        self._storage = StorageTier(
            context.engines,
            context.data_prefix,
            context.group.rank,
            context.payload,
            profile.folder_layout,
            Staging(staging_bytes, context.meters) if staging_bytes else None,
        )
        with ExitStack() as stack:
            gpu, cpu = (
                memory and stack.enter_context(closing(memory))
                for memory in map(self._memory_tier, (GPU, CPU))
            )
            backends, max_writes = (gpu, cpu, self._storage), self._spec.max_concurrent_allocs
            scheduler = Scheduler(
                backends, self._capacities, context.meters, max_writes, profile.reads_per_request
            )
            if not self._spec.warm_up:
                self._occupancy = scheduler.occupancy
            yield RealExecutor(scheduler, context.check_stop)

    def _memory_tier(self, tier: TierLevel) -> MemoryTier | None:
        context, size_bytes = self._context, self._capacities[tier]
        if self._plan.modelled[tier] or not size_bytes:
            return None
        devices: Sequence[Memory]
        if tier is CPU:
            devices = [memory := HostMemory(size_bytes)]
            for _ in memory.touch():
                self._keep_going()
        else:
            from storagebench.workloads.kvcache.tiers.gpu import GpuMemory, find_devices

            count = self._spec.num_gpus // self._scenario.share_divisor
            names = find_devices(self._spec.gpu_device or "", count, context.group.rank)
            devices = [GpuMemory(name, -(-size_bytes // count)) for name in names]
        threads = max(len(devices), min(allowed_cpus(), _MAX_MEMORY_THREADS))
        return MemoryTier(
            tier, devices, threads, context.payload, context.meters, self._spec.verify
        )

    def _serve_traffic(self, executor: Executor) -> None:
        spec, scenario, seed = self._spec, self._scenario, self._seed
        if spec.precondition:
            self._precondition(executor)
        arrivals: Arrivals
        if scenario.trace is None:
            corpus = self._ingest_documents(executor) if spec.enable_rag else None
            prefilled = self._prefill(executor) if spec.decode_only else ()
            arrivals = scenario.users(seed, corpus, prefilled)
        elif scenario.has_arrival_times:
            arrivals = RecordedArrivals(lambda: scenario.requests(seed))
        else:
            arrivals = OnDemandArrivals(scenario.requests(seed))
        self._serve_timed(executor, arrivals, self._policy.serve, self._limits)

    def _precondition(self, executor: Executor) -> None:
        spec, scenario = self._spec, self._scenario
        size_bytes = precondition_bytes(spec, self._capacities[STORAGE])
        tokens = filler_tokens(spec, scenario)
        count = math.ceil(size_bytes / (tokens * scenario.stored_bytes_per_token))
        entries = (Segment(f"precond_{number}", tokens) for number in range(count))
        at_once = spec.precondition_threads or self._context.cpus
        self._write_untimed("preconditioning", executor, entries, self._policy.serve, at_once)

    def _prefill(self, executor: Executor) -> tuple[Segment, ...]:
        tokens = filler_tokens(self._spec, self._scenario)
        count = PREFILLED_ENTRIES_PER_USER * self._spec.num_users
        entries = tuple(Segment(f"prepop_{number}", tokens) for number in range(count))
        self._write_untimed("prefilling", executor, entries, self._policy.serve)
        return entries

    def _ingest_documents(self, executor: Executor) -> Corpus:
        spec, scenario, policy = self._spec, self._scenario, self._policy
        assert isinstance(policy, WaterfallPolicy)
        corpus = Corpus(
            scenario.config.rag, spec.rag_num_docs, scenario.model, spec.context_scale, self._seed
        )
        evicted_by = corpus.evicted_by_first_chunk()

        def ingest(request: Request) -> IoPlan:
            deletes = [
                op for key, _ in evicted_by.get(request.key, ()) for op in policy.discard(key)
            ]
            io_plan = policy.serve(request)
            return io_plan._replace(awaited=[*deletes, *io_plan.awaited])

        chunks = (chunk for document in corpus.ingested for chunk in document.chunks)
        self._write_untimed("ingesting documents", executor, chunks, ingest)
        return corpus

    def _warm_up(self) -> WarmWindow:
        spec, free_bytes = self._spec, self._free_bytes
        self._context.untimed("warming up")
        share = 1 if spec.duration else WINDOW_SHARE_OF_FREE_SPACE
        limit_bytes = UNBOUNDED_BYTES if free_bytes is None else int(free_bytes * share)
        requests, seconds = self._scenario.requests(self._seed), self._limits.seconds
        window = prepare_window(
            self._policy, requests, spec.warm_up, seconds, limit_bytes, self._keep_going
        )
        if window.is_cut_short and (spec.duration or not window.requests or not window.seconds):
            raise BadSetting(
                "duration",
                f"The window of {format_seconds(seconds)} needs "
                f"{'' if window.is_need_exact else 'at least '}{format_bytes(window.needed_bytes)} "
                f"of space; {format_bytes(free_bytes)} is free, and only its first "
                f"{format_seconds(window.seconds)} would fit.",
                "Shorten --duration, or give a --cache-dir with more room.",
            )
        return window

    def _play_window(self, executor: Executor, window: WarmWindow) -> None:
        self._context.record(
            "window",
            {
                "seconds": window.seconds,
                "is_cut_short": window.is_cut_short,
                "read_bytes": window.read_bytes,
                "write_bytes": window.write_bytes,
                "space_bytes": window.space_bytes,
            },
        )
        # In a trace, these writes would be replayed as traffic; a replay makes what it lacks.
        if not self._spec.io_trace_log:
            fill = (IoPlan((operation,), (), 0, (0, 0, 0)) for operation in window.to_create)
            entries = (Segment(operation.key, 0) for operation in window.to_create)
            self._write_untimed(CREATING, executor, entries, lambda _: next(fill))
        io_plans = iter(window.io_plans)
        limits = replace(
            self._limits,
            requests=len(window.requests) or 1,
            min_seconds=window.seconds,
            seconds=window.seconds * _CATCH_UP_FACTOR + _CATCH_UP_SECONDS,
            # Only the drive may hold the traffic up, as it alone is judged.
            counts_generating=False,
        )
        arrivals = RecordedArrivals(lambda: iter(window.requests))
        self._serve_timed(executor, arrivals, lambda _: next(io_plans), limits)

    def _serve_timed(
        self, executor: Executor, arrivals: Arrivals, serve: Serve, limits: Limits
    ) -> None:
        context, write_back = self._context, self._write_back
        if write_back:
            # What was written beforehand must not be charged to the window, nor be read warm.
            context.untimed("flushing")
            write_back.finish(context.check_stop)
        with context.step(PHASE):
            self._serve(executor, arrivals, serve, limits, is_timed=True)
            if write_back:
                seconds = write_back.finish(context.check_stop)
                context.meters.set_gauge("max.final_flush_seconds", seconds)

    def _write_untimed(
        self,
        stage: str,
        executor: Executor,
        entries: Iterable[Segment],
        serve: Serve,
        at_once: int = _FILL_ENTRIES_AT_ONCE,
    ) -> None:
        self._context.untimed(stage)
        arrivals = OnDemandArrivals(Request(0, key, tokens, 0) for key, tokens in entries)
        self._serve(executor, arrivals, serve, Limits(at_once), is_timed=False)

    def _serve(
        self,
        executor: Executor,
        arrivals: Arrivals,
        serve: Serve,
        limits: Limits,
        *,
        is_timed: bool,
    ) -> None:
        context, plan = self._context, self._plan
        slas = [self._scenario.config.qos_profiles.of(qos).sla for qos in Qos]
        stats = RequestStats(context.meters, plan.modelled, slas, self._occupancy)
        server = Server(executor, arrivals, serve, limits, stats)
        control = self._load_control(arrivals, limits)

        def tick(now: float) -> None:
            context.check_stop()
            offered = arrivals.offered(min(now, limits.seconds))
            # Any count shows progress, and requests go on arriving at a drive that has hung.
            if not executor.is_held_up():
                context.mark_progress()
                stats.publish(now, offered, server.oldest_unanswered())
            if control and (decision := control.tick(now, stats.output_tokens)):
                context.record("scaling", decision)
            if is_timed and self._write_back and self._spec.warm_up:
                self._write_back.keep_up()
            if is_timed:
                progress = min(1.0, max(now / limits.seconds, server.finished / limits.requests))
                context.meters.set_gauge("progress", progress / plan.ranks)
                context.meters.set_gauge("max.clock_seconds", now)

        server.run(tick)

    def _load_control(self, arrivals: Arrivals, limits: Limits) -> LoadControl | None:
        spec = self._spec
        if not (spec.enable_autoscaling and isinstance(arrivals, Users) and self._storage):
            return None
        scaler = Autoscaler(spec.autoscaler_mode, spec.target_saturation, self._scenario.config)
        reads = self._storage.recent_read_ns
        return LoadControl(scaler, spec.autoscaler_interval, arrivals, limits, reads)

    def _keep_going(self) -> None:
        self._context.check_stop()
        self._context.mark_progress()
