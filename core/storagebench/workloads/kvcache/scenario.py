"""Builds the model, the tier sizes, the policy and the traffic from the settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from storagebench.errors import BadSetting
from storagebench.mlperf.kv_models import KvModel, RankLayout
from storagebench.units import GIB
from storagebench.workloads.kvcache.mlperf_tool.config import WorkloadConfig
from storagebench.workloads.kvcache.mlperf_tool.config_file import load_config
from storagebench.workloads.kvcache.model_config import resolve_model
from storagebench.workloads.kvcache.paged import PagedPolicy
from storagebench.workloads.kvcache.policy import UNBOUNDED_BYTES, Policy, Request, Segment
from storagebench.workloads.kvcache.serving_engines import IoProfile, io_profile
from storagebench.workloads.kvcache.settings import PAGED_SETTINGS, CacheSetup
from storagebench.workloads.kvcache.traffic.blocks import DEFAULT_BLOCK_TOKENS, BlockSplitter
from storagebench.workloads.kvcache.traffic.reader import RequestTrace, Stated, open_request_trace
from storagebench.workloads.kvcache.users.pool import Behaviour, Users
from storagebench.workloads.kvcache.users.rag import Corpus
from storagebench.workloads.kvcache.waterfall import WaterfallPolicy, WaterfallRules

DEFAULT_CONVERSATIONS = 500


@dataclass(frozen=True)
class Scenario:
    """One node's cache and its traffic."""

    setup: CacheSetup
    config: WorkloadConfig
    model: KvModel
    trace: RequestTrace | None
    pattern: Literal["mlperf", "paged"]

    @classmethod
    def of(cls, setup: CacheSetup) -> Self:
        """Build the scenario: read the files that the settings name, and refuse unused settings."""
        config = load_config(setup.config)
        model = resolve_model(setup.model, config.models).with_dtype(setup.kv_dtype)
        trace = None
        if setup.trace_path is not None:
            conversations = setup.max_conversations or DEFAULT_CONVERSATIONS
            stated = Stated(setup.trace_block_tokens, setup.trace_time_unit, setup.trace_turns)
            trace = open_request_trace(setup.trace_path, conversations, stated)
        is_in_blocks = setup.serving_engine or (trace and trace.block_tokens)
        pattern = setup.pattern or ("paged" if is_in_blocks else "mlperf")
        scenario = cls(setup, config, model, trace, pattern)
        if pattern == "paged":
            scenario._check_paged_settings()
        else:
            scenario._check_mlperf_settings()
        if trace:
            _check_trace_settings(setup, trace)
        return scenario

    @property
    def layout(self) -> RankLayout:
        return self.model.rank_layout(self.setup.tensor_parallel)

    @property
    def splitter(self) -> BlockSplitter:
        recorded = self.trace.block_tokens if self.trace else None
        return BlockSplitter(
            self._profile.block_tokens or recorded or DEFAULT_BLOCK_TOKENS, recorded
        )

    @property
    def block_tokens(self) -> int:
        return self.splitter.block_tokens

    @property
    def block_bytes(self) -> int:
        """Over all the shards of the CPU and storage tiers."""
        return self.layout.sequence_bytes(self.block_tokens) * self.shards

    @property
    def shards_per_file(self) -> int:
        return self.shards if self._profile.rank_files == "shared" else 1

    @cached_property
    def _profile(self) -> IoProfile:
        return io_profile(self.setup.serving_engine, self.setup)

    @property
    def share_divisor(self) -> int:
        """What the node's capacities and speeds are divided by: TP, to model one rank alone."""
        return self.setup.tensor_parallel if self.setup.tp_ranks == "one" else 1

    @property
    def gpu_shards(self) -> int:
        """Every GPU holds a shard, even where the lower tiers keep only one."""
        return self.setup.tensor_parallel // self.share_divisor

    @property
    def shards(self) -> int:
        """Objects that an entry has in the CPU and storage tiers."""
        if self.setup.tp_ranks == "one":
            return 1
        if self.pattern == "paged":
            return self.layout.offloaded_shards
        return self.setup.tensor_parallel

    @property
    def shard_bytes_per_token(self) -> float:
        if self.pattern == "mlperf":
            return self.model.bytes_per_token / self.setup.tensor_parallel
        return self.layout.sequence_bytes(self.block_tokens) / self.block_tokens

    @property
    def stored_bytes_per_token(self) -> float:
        """Over all the shards of the CPU and storage tiers."""
        return self.shard_bytes_per_token * self.shards

    @property
    def watermarks(self) -> tuple[float, float]:
        """The high and the low watermark of eviction."""
        high = self.setup.high_watermark or self.config.eviction.target_usage_ratio
        return high, self.setup.low_watermark or high

    def capacities(self, unset_storage_bytes: int = UNBOUNDED_BYTES) -> tuple[int, int, int]:
        """Each tier's capacity over the modelled shards. The argument replaces a size of 0."""
        setup, divisor = self.setup, self.share_divisor
        gpu_bytes = int(setup.gpu_mem_gb * GIB)
        if self.pattern == "paged":
            gpu_bytes = self.layout.gpu_room_bytes(gpu_bytes)
        storage_bytes = max(1, int(setup.storage_capacity_gb * GIB) // divisor)
        return (
            gpu_bytes * setup.num_gpus // divisor,
            int(setup.cpu_mem_gb * GIB) // divisor,
            storage_bytes if setup.storage_capacity_gb else unset_storage_bytes,
        )

    def memory_tier_bytes(self) -> tuple[int, int]:
        """How much the GPU and CPU tiers hold, counting once a shard that several GPUs have."""
        gpu_bytes, cpu_bytes, _ = self.capacities()
        return gpu_bytes * self.shards // self.gpu_shards, cpu_bytes

    def policy(
        self, capacities: tuple[int, int, int], *, decodes: bool = True, counts_only: bool = False
    ) -> Policy:
        """Build the policy. With `counts_only` it is faster, but only its byte counts hold."""
        if self.pattern == "paged":
            return PagedPolicy(
                capacities,
                self.layout,
                self.splitter,
                all_ranks=self.setup.tp_ranks == "all",
                counts_only=counts_only,
                write_policy=self.setup.write_policy,
                one_file=self.shards_per_file > 1,
            )
        high, low = self.watermarks
        rules = WaterfallRules(
            bytes_per_token=self.model.bytes_per_token,
            tensor_parallel=self.setup.tensor_parallel,
            shards=self.shards,
            high_watermark=high,
            low_watermark=low,
            largest_entry_share=self.config.eviction.large_entry_limit_ratio,
            decode_batch_tokens=self.config.decode.batch_size,
            decodes=decodes,
        )
        return WaterfallPolicy(capacities, rules)

    def users(
        self, seed: int, corpus: Corpus | None = None, prefilled: tuple[Segment, ...] = ()
    ) -> Users:
        is_paged = self.pattern == "paged"
        behaviour = Behaviour(
            self.config,
            seed,
            context_scale=self.setup.context_scale,
            multi_turn=not self.setup.disable_multi_turn,
            system_prompts=not self.setup.disable_prefix_caching,
            corpus=corpus,
            prefilled=prefilled,
            whole_prompts=is_paged,
            max_context_tokens=self.model.max_context_tokens if is_paged else None,
        )
        return Users(behaviour, self.setup.num_users, self.setup.request_rate)

    @property
    def has_arrival_times(self) -> bool:
        if self.trace is None or self.setup.request_rate:
            return True
        return self.trace.has_times and self.setup.trace_speedup > 0

    def requests(self, seed: int) -> Iterator[Request]:
        """The requests in arrival order; endless for synthetic users or an endless replay."""
        setup = self.setup
        if self.trace is None:
            return self.users(seed).in_arrival_order()
        requests = self.trace.requests(
            speedup=setup.trace_speedup,
            cycles=setup.cycles,
            seed=seed,
            users=setup.num_users,
            history=self.pattern == "paged" and not setup.disable_multi_turn,
        )
        return _spaced(requests, 1 / setup.request_rate) if setup.request_rate else requests

    def _check_paged_settings(self) -> None:
        setup = self.setup
        setup.refuse_changed("high_watermark", "low_watermark", reason="on the paged pattern")
        is_one_of_several = setup.tp_ranks == "one" and self.layout.offloaded_shards > 1
        if is_one_of_several and self._profile.rank_files == "shared":
            raise BadSetting(
                "tp-ranks",
                "--tp-ranks one cannot model a file that holds every rank's shard.",
                "Leave it out, or add --rank-files separate.",
            )
        if setup.write_policy == "selective" and max(self.memory_tier_bytes()) < self.block_bytes:
            raise BadSetting(
                "write-policy",
                "--write-policy selective stores a block once it is reused from memory, and "
                "there is no room for KV in a GPU or CPU tier: not one block fits.",
                "Raise --gpu-mem-gb or --cpu-mem-gb.",
            )
        if self.trace and self.trace.block_tokens:
            reason = "on a trace whose block ids say what is shared"
            setup.refuse_changed("disable_multi_turn", "disable_prefix_caching", reason=reason)

    def _check_mlperf_settings(self) -> None:
        self.setup.refuse_changed(*PAGED_SETTINGS, reason="without --pattern paged")
        high, low = self.watermarks
        if low > high:
            message = f"The low watermark, {low}, is above the high one, {high}."
            raise BadSetting("low-watermark", message, "Lower it, or raise --high-watermark.")


def _check_trace_settings(setup: CacheSetup, trace: RequestTrace) -> None:
    if not trace.block_tokens:
        setup.refuse_changed("trace_block_tokens", reason="on a trace without block ids")
    if not trace.reading.time_unit:
        setup.refuse_changed("trace_time_unit", reason="where no timestamp is a number")
    if not trace.reading.turns:
        setup.refuse_changed("trace_turns", reason="where no session has a second turn")
    if trace.has_times:
        setup.refuse_changed("max_conversations", reason="on a trace that is not ShareGPT")
    elif setup.trace_speedup:
        setup.refuse_changed("trace_speedup", reason="on ShareGPT, which has no times")


def _spaced(requests: Iterator[Request], gap_seconds: float) -> Iterator[Request]:
    earliest = 0.0
    for request in requests:
        arrival = max(request.arrival_seconds, earliest)
        yield request._replace(arrival_seconds=arrival)
        earliest = arrival + gap_seconds
