"""A result under the keys of MLPerf's KV-cache JSON. Its `gb` means GiB; null is not measured."""

from typing import Any

from storagebench.harness.result import Latency, Result, Traffic
from storagebench.units import GIB, ratio
from storagebench.workloads.kvcache.details import Health, KvDetails, QosRow
from storagebench.workloads.kvcache.outcome.metrics import hits_and_misses
from storagebench.workloads.kvcache.planning.plan import TIER_NAMES
from storagebench.workloads.kvcache.spec import KvCacheSpec

MLPERF_JSON_FORMAT = 1
PERCENTILE_KEYS = ("p50", "p95", "p99", "p999", "p9999")


def mlperf_document(spec: KvCacheSpec, result: Result) -> dict[str, Any]:
    details = KvDetails.model_validate(result.details)
    summary = _summary(spec, result, details)
    return {
        "format": MLPERF_JSON_FORMAT,
        "notice": result.notice,
        "run_id": result.id,
        "status": result.status,
        "clock": details.clock,
        "settings": result.spec,
        "num_gpus": spec.num_gpus,
        "tensor_parallel": spec.tensor_parallel,
        "total_gpu_memory_gb": spec.num_gpus * spec.gpu_mem_gb,
        "seed": spec.seed,
        "requests_completed": summary["total_requests"],
        "requests_unfinished": result.requests.unfinished if result.requests else 0,
        "total_tokens_generated": details.output_tokens,
        "total_storage_io_latency": summary["total_storage_io_time"],
        "total_generation_latency": _total_seconds(details.generation_seconds),
        "multi_turn_cache_hits": details.lookups.get("turn_hits", 0),
        "multi_turn_cache_misses": details.lookups.get("turn_misses", 0),
        "throughput_timeline": [
            {"timestamp": event.seconds, "throughput_tokens_per_sec": event.tokens_per_second}
            for event in details.autoscaling
        ],
        "summary": summary,
    }


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else seconds * 1000


def _gib(size_bytes: float | None) -> float | None:
    return None if size_bytes is None else size_bytes / GIB


def _total_seconds(latency: Latency) -> float:
    return (latency.mean or 0) * latency.count


def _percentiles_ms(latency: Latency | None, key: str = "{}") -> dict[str, float | None]:
    values = latency.percentiles.values() if latency else [None] * len(PERCENTILE_KEYS)
    return {key.format(name): _ms(at) for name, at in zip(PERCENTILE_KEYS, values, strict=True)}


def _latency_ms(latency: Latency | None) -> dict[str, float | None]:
    return {"mean": _ms(latency.mean) if latency else None, **_percentiles_ms(latency)}


def _summary(spec: KvCacheSpec, result: Result, details: KvDetails) -> dict[str, Any]:
    requests, lookups = result.requests, details.lookups
    turn_hits, turn_misses = lookups.get("turn_hits", 0), lookups.get("turn_misses", 0)
    return {
        "total_requests": requests.completed if requests else 0,
        "total_tokens": details.output_tokens,
        "elapsed_time": details.seconds,
        "requests_per_second": details.requests_per_second,
        "avg_throughput_tokens_per_sec": details.tokens_per_second,
        "total_storage_io_time": _total_seconds(details.io_seconds),
        "storage_throughput_tokens_per_sec": details.storage_tokens_per_second,
        "end_to_end_latency_ms": _latency_ms(requests.latency_seconds if requests else None),
        "storage_io_latency_ms": _latency_ms(details.io_seconds),
        "generation_latency_ms": _latency_ms(details.generation_seconds),
        "qos_metrics": {name: _qos(row) for name, row in details.qos.items()},
        "prefix_cache_stats": {
            "prefix_hits": lookups.get("prefix_hits", 0),
            "prefix_misses": lookups.get("prefix_misses", 0),
            "system_prompt_reuse": lookups.get("prefix_hits", 0),
            "common_phrase_reuse": 0,
            "bytes_saved": lookups.get("prefix_bytes_saved", 0),
        },
        "multi_turn_stats": {
            "cache_hits": turn_hits,
            "cache_misses": turn_misses,
            "hit_rate": ratio(turn_hits, turn_hits + turn_misses),
        },
        "autoscaling_stats": [event.model_dump() for event in details.autoscaling],
        "autoscaling_summary": _autoscaling(spec, result, details),
        "cache_stats": _cache_stats(result, details),
    }


def _qos(row: QosRow) -> dict[str, Any]:
    if not row.offered:
        return {"no_data": True}
    latency = row.latency_seconds
    shown = {"mean": latency.mean, "p50": latency.p50, "p95": latency.p95, "p99": latency.p99}
    return {
        "total_requests": row.completed,
        "latency_ms": {name: _ms(value) for name, value in (shown | {"max": latency.max}).items()},
        "sla": {
            "target_p95_ms": _ms(row.target_seconds),
            "actual_p95_ms": _ms(latency.p95),
            "compliance": row.compliance,
            "met": row.met,
        },
    }


def _autoscaling(spec: KvCacheSpec, result: Result, details: KvDetails) -> dict[str, Any] | None:
    """Sum the counts and peaks of each rank's own autoscaler."""
    if not spec.enable_autoscaling:
        return None
    ranks = [[e for e in details.autoscaling if e.rank == r] for r in range(result.plan.ranks)]
    counts = [[spec.num_users, *(event.to_users for event in events)] for events in ranks]
    return {
        "initial_users": spec.num_users * len(ranks),
        "final_users": sum(users[-1] for users in counts),
        "total_scale_events": sum(e.to_users != e.from_users for e in details.autoscaling),
        "peak_user_count": sum(map(max, counts)),
        "peak_throughput_tokens_per_sec": sum(
            max((event.tokens_per_second for event in events), default=0) for events in ranks
        ),
    }


def _cache_stats(result: Result, details: KvDetails) -> dict[str, Any]:
    lookups, flows = details.lookups, details.flows
    hits, misses = hits_and_misses(lookups)
    read_bytes = sum(tier.read.bytes for tier in result.tiers.values())
    write_bytes = sum(tier.write.bytes for tier in result.tiers.values())
    figures = result.plan.model_extra or {}
    token_bytes = figures["bytes_per_token_per_rank"] * figures["shards"]
    storage = result.tiers["storage"]
    stats: dict[str, Any] = {
        "cache_hit_rate": details.mlperf_hit_rate,
        "cache_hits": hits,
        "cache_misses": misses,
        "prompt_tokens_reused_share": details.reused_share,
        "prefill_writes": sum(flow.prefill_writes for flow in flows.values()),
        "decode_reads": sum(flow.reads for flow in flows.values()),
        "system_prompt_hits": lookups.get("prefix_hits", 0),
        "common_phrase_hits": 0,
        "user_cache_hits": lookups.get("decode_hits", 0) + lookups.get("rag_hits", 0),
        "multi_turn_hits": lookups.get("turn_hits", 0),
        "total_read_bytes": read_bytes,
        "total_write_bytes": write_bytes,
        "total_read_gb": read_bytes / GIB,
        "total_write_gb": write_bytes / GIB,
        "read_write_ratio": ratio(read_bytes, write_bytes),
        "read_iops": sum(tier.read.ops for tier in result.tiers.values()),
        "write_iops": sum(tier.write.ops for tier in result.tiers.values()),
        "storage_tokens_processed": int((storage.read.bytes + storage.write.bytes) / token_bytes),
        "storage_health": _health(details.health),
    }
    for name in TIER_NAMES:
        tier, flow = result.tiers.get(name), flows.get(name)
        stats[f"{name}_entries"] = flow.entries if flow else 0
        if name != "storage":
            stats[f"{name}_memory_used_gb"] = _gib(tier.used_bytes) if tier else 0
        if name != "gpu":
            stats[f"offloads_{name}"] = flow.demotions_in + flow.prefill_writes if flow else 0
        stats |= _traffic(name, "read", "read", tier.read if tier else None)
        stats |= _traffic(name, "write", "written", tier.write if tier else None)
    for direction in ("read", "write"):
        side = details.storage.get(direction)
        for part in ("device", "host"):
            latency = getattr(side, f"{part}_seconds", None)
            stats |= _percentiles_ms(latency, f"storage_{direction}_{part}_{{}}_ms")
    return stats


def _traffic(tier: str, direction: str, moved: str, traffic: Traffic | None) -> dict[str, Any]:
    return {
        f"tier_{tier}_kv_bytes_{moved}_gb": traffic.bytes / GIB if traffic else 0,
        f"tier_{tier}_{direction}_bandwidth_gbps": traffic and _gib(traffic.bytes_per_second),
        **_percentiles_ms(
            traffic.latency_seconds if traffic else None, f"{tier}_{direction}_{{}}_ms"
        ),
    }


def _health(health: Health | None) -> dict[str, Any]:
    judged = health.criteria if health and health.status else []
    criteria = [criterion for criterion in judged if criterion.passed is not None]
    return {
        "overall_status": health.status if health else None,
        "passed_count": sum(bool(criterion.passed) for criterion in criteria),
        "total_count": len(criteria),
        "criteria": [criterion.model_dump() for criterion in criteria],
    }
