"""A result as the sheets of MLPerf's KV-cache workbook."""

from typing import Any

from storagebench.formats.tables import Cell, Sheet
from storagebench.harness.result import Result
from storagebench.units import GIB
from storagebench.workloads.kvcache.outcome.mlperf_summary import PERCENTILE_KEYS
from storagebench.workloads.kvcache.spec import KvCacheSpec

_TIER_TITLES = {"gpu": "GPU", "cpu": "CPU", "storage": "Storage"}
_PERCENTILE_TITLES = dict(
    zip(PERCENTILE_KEYS, ("P50", "P95", "P99", "P99.9", "P99.99"), strict=True)
)
_QOS_COLUMNS = (
    *("QoS Level", "Total Requests", "Latency P95 (ms)", "Latency P99 (ms)"),
    *("SLA Met", "SLA Compliance"),
)


def mlperf_sheets(spec: KvCacheSpec, result: Result, summary: dict[str, Any]) -> list[Sheet]:
    parameters, metrics = _parameters(spec, result), _metrics(summary)
    about = [("Run", result.id), ("Status", result.status), ("Notice", result.notice)]
    qos_rows = [
        (
            *(name, row["total_requests"], row["latency_ms"]["p95"], row["latency_ms"]["p99"]),
            *(row["sla"]["met"], row["sla"]["compliance"]),
        )
        for name, row in summary["qos_metrics"].items()
        if "sla" in row
    ]
    return [
        Sheet.of_records("Summary", [parameters | metrics]),
        Sheet("Run Parameters", ("Parameter", "Value"), [*parameters.items(), *about]),
        Sheet("Performance Metrics", ("Metric", "Value"), list(metrics.items())),
        Sheet("QoS Metrics", _QOS_COLUMNS, qos_rows),
    ]


def _parameters(spec: KvCacheSpec, result: Result) -> dict[str, Cell]:
    capacity_bytes = result.tiers["storage"].capacity_bytes
    return {
        "Timestamp": result.started_at,
        "Model": spec.model,
        "Num Users": spec.num_users,
        "Duration (s)": spec.window_seconds,
        "GPU Memory per Card (GiB)": spec.gpu_mem_gb,
        "Num GPUs": spec.num_gpus,
        "Tensor Parallel": spec.tensor_parallel,
        "Total GPU Memory (GiB)": spec.num_gpus * spec.gpu_mem_gb,
        "CPU Memory (GiB)": spec.cpu_mem_gb,
        "Generation Mode": spec.generation_mode,
        "Performance Profile": spec.performance_profile,
        "Multi-turn": not spec.disable_multi_turn,
        "Prefix Caching": not spec.disable_prefix_caching,
        "RAG Enabled": spec.enable_rag,
        "Autoscaling": spec.enable_autoscaling,
        "Seed": spec.seed,
        "Max Concurrent Allocs": spec.max_concurrent_allocs,
        "Request Rate": spec.request_rate,
        "Max Requests": spec.max_requests,
        "Dataset Path": spec.trace_path,
        "Cache Dir": ", ".join(spec.cache_dir),
        "Storage Capacity (GiB)": None if capacity_bytes is None else capacity_bytes / GIB,
        "Precondition": spec.precondition,
        "Precondition Size (GiB)": spec.precondition_size_gb,
        "Precondition Threads": spec.precondition_threads,
        "Trace Speedup": spec.trace_speedup,
        "Replay Cycles": spec.cycles,
    }


def _metrics(summary: dict[str, Any]) -> dict[str, Cell]:
    stats = summary["cache_stats"]
    metrics: dict[str, Cell] = {
        "Total Requests": summary["total_requests"],
        "Total Tokens": summary["total_tokens"],
        "Elapsed Time (s)": summary["elapsed_time"],
        "Avg Throughput (tok/s)": summary["avg_throughput_tokens_per_sec"],
        "Storage Throughput (tok/s)": summary["storage_throughput_tokens_per_sec"],
        "Requests/sec": summary["requests_per_second"],
    }
    titles = {"mean": "Mean"} | _PERCENTILE_TITLES
    for title, key, columns in (
        ("E2E", "end_to_end", 6),
        ("Storage", "storage_io", 6),
        ("Gen", "generation", 4),
    ):
        for statistic in list(titles)[:columns]:
            value = summary[f"{key}_latency_ms"][statistic]
            metrics[f"{title} Latency {titles[statistic]} (ms)"] = value
    for direction in ("read", "write"):
        for part, infix in (("Total", ""), ("Device", "device_"), ("Host", "host_")):
            for key, title in _PERCENTILE_TITLES.items():
                value = stats[f"storage_{direction}_{infix}{key}_ms"]
                metrics[f"Storage Tier {direction.title()} {part} {title} (ms)"] = value
    metrics |= {
        "Cache Hit Rate": stats["cache_hit_rate"],
        "Read/Write Ratio": stats["read_write_ratio"],
        "Total Read (GiB)": stats["total_read_gb"],
        "Total Write (GiB)": stats["total_write_gb"],
    }
    return (
        metrics
        | _tier_metrics(stats)
        | {"Multi-turn Hit Rate": summary["multi_turn_stats"]["hit_rate"]}
    )


def _tier_metrics(stats: dict[str, Any]) -> dict[str, Cell]:
    tiers = _TIER_TITLES.items()
    moved = {
        f"Tier {title} KV Bytes {way.title()} (GiB)": stats[f"tier_{tier}_kv_bytes_{way}_gb"]
        for tier, title in tiers
        for way in ("written", "read")
    }
    rates = {
        f"Tier {title} {way.title()} Bandwidth (GiB/s)": stats[f"tier_{tier}_{way}_bandwidth_gbps"]
        for tier, title in tiers
        for way in ("read", "write")
    }
    return moved | rates | {f"{title} Entries": stats[f"{tier}_entries"] for tier, title in tiers}
