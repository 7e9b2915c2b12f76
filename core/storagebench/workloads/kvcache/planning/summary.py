"""Describes a KV-cache plan in sentences."""

import os
from collections.abc import Iterator, Sequence

from storagebench.settings import flag_name
from storagebench.units import count_of, format_bytes, format_seconds
from storagebench.workloads.kvcache.forecast import Forecast
from storagebench.workloads.kvcache.policy import CPU, GPU, STORAGE, UNBOUNDED_BYTES
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.serving_engines import SERVING_ENGINES, IoProfile, changed_parts
from storagebench.workloads.kvcache.settings import CacheSetup
from storagebench.workloads.kvcache.spec import KvCacheSpec


def hardware_line(setup: CacheSetup) -> str:
    """Describe the GPUs, as in `8x 141 GiB GPU (1128 GiB HBM) | TP=8`."""
    total_gib = setup.num_gpus * setup.gpu_mem_gb
    gpus = f"{setup.num_gpus}x {setup.gpu_mem_gb:g} GiB GPU ({total_gib:g} GiB HBM)"
    return f"{gpus if total_gib else 'no GPU tier'} | TP={setup.tensor_parallel}"


def summary_lines(
    spec: KvCacheSpec,
    scenario: Scenario,
    profile: IoProfile,
    capacities: Sequence[int],
    ranks: int,
    expected: Forecast,
) -> tuple[str, ...]:
    return (
        _traffic(spec, scenario, ranks, expected),
        *([f"Trace: {scenario.trace.reading.description}."] if scenario.trace else []),
        _pattern(spec, scenario),
        *_engine(spec, profile),
        _tiers(spec, capacities, ranks),
        *_modes(spec, scenario),
    )


def _traffic(spec: KvCacheSpec, scenario: Scenario, ranks: int, expected: Forecast) -> str:
    source = count_of(spec.num_users * ranks, "synthetic user")
    if scenario.trace:
        source = f"{os.path.basename(spec.trace_path or '')} ({scenario.trace.format})"
    if ranks > 1:
        source += f" {'on each of' if scenario.trace else 'over'} {ranks} ranks"
    pace = "as fast as requests are served"
    if expected.requests_per_second:
        pace = f"about {expected.requests_per_second * ranks:,.1f} requests a second"
    ends = [format_seconds(expected.seconds)] if expected.seconds else []
    if expected.seconds != spec.window_seconds:
        ends[0] += ", when the trace ends"
    if expected.request_limit and not spec.warm_up:
        ends.append(count_of(expected.request_limit * ranks, "request"))
    return f"Serve {source}, {pace}, for {' or '.join(ends)}."


def _pattern(spec: KvCacheSpec, scenario: Scenario) -> str:
    shards = f", in {scenario.shards} shards" if scenario.shards > 1 else ""
    if scenario.shards_per_file > 1:
        shards += " that share a file"
    if scenario.pattern == "paged":
        tokens, size = scenario.block_tokens, format_bytes(scenario.block_bytes)
        return f"Paged pattern, {spec.write_policy}: blocks of {tokens} tokens, {size}{shards}."
    size = format_bytes(scenario.stored_bytes_per_token)
    reads = "never decoded" if spec.prefill_only else "read again while decoding (a stress pattern)"
    return f"MLPerf pattern: an entry a turn, {size} a token{shards}, {reads}."


def _engine(spec: KvCacheSpec, profile: IoProfile) -> Iterator[str]:
    if spec.serving_engine:
        engine = SERVING_ENGINES[spec.serving_engine]
        changed = changed_parts(spec.serving_engine, profile)
        flags = ", ".join(f"--{flag_name(part)} {getattr(profile, part)}" for part in changed)
        but = f", but with {flags}" if flags else ""
        yield f"As {engine.title} {engine.version} does ({engine.backend}){but}."
    if spec.io_trace_log:
        return
    habits = {
        "flushed only at the end, which is timed": profile.flush == "end",
        "written under a temporary name and renamed": profile.publish == "rename",
        "kept in one folder": profile.folder_layout == "flat",
        "kept in hashed folders": profile.folder_layout == "hashed",
        "looked up before each read and write": profile.presence_check == "stat",
        f"read {profile.reads_per_request} at a time by each request": profile.reads_per_request,
    }
    if any(habits.values()):
        yield f"Entries are {'; '.join(habit for habit, applies in habits.items() if applies)}."


def _tiers(spec: KvCacheSpec, capacities: Sequence[int], ranks: int) -> str:
    tiers = []
    is_all_modelled = bool(spec.io_trace_log or spec.warm_up)
    if capacities[GPU]:
        kind = f"on torch's {spec.gpu_device} device" if spec.gpu_device else "modelled"
        tiers.append(f"GPU {format_bytes(capacities[GPU] * ranks)} ({kind})")
    if capacities[CPU]:
        tiers.append(
            f"CPU {format_bytes(capacities[CPU] * ranks)}{' (modelled)' * is_all_modelled}"
        )
    if capacities[STORAGE] == UNBOUNDED_BYTES:
        tiers.append(
            "storage " + ("unbounded" if is_all_modelled else "up to 80% of any free space")
        )
    else:
        source = "" if spec.storage_capacity_gb else " (80% of the free space)"
        tiers.append(f"storage {format_bytes(capacities[STORAGE] * ranks)}{source}")
    return f"Tiers: {' > '.join(tiers)}."


def _modes(spec: KvCacheSpec, scenario: Scenario) -> Iterator[str]:
    if spec.tensor_parallel > 1 and spec.tp_ranks == "one":
        yield f"One TP rank of {spec.tensor_parallel} is modelled, with its share of each tier."
    elif scenario.shards > 1 and scenario.pattern == "mlperf":
        shards = scenario.shards
        yield f"All shards count: {shards} times the bytes of MLPerf's tool, which logs one."
    if spec.warm_up:
        yield f"First warm the tiers with {format_seconds(spec.warm_up)} of traffic and no I/O."
    if spec.warm_up and not spec.io_trace_log:
        shorter = "" if spec.duration else "; the window is cut if space is short"
        yield f"Create only what the timed window reads{shorter}."
    if spec.precondition:
        size = f"{spec.precondition_size_gb:g} GiB" if spec.precondition_size_gb else None
        yield f"First write {size or 'twice the storage tier'}, untimed."
    if spec.decode_only:
        yield "First write ten entries a user, untimed; then only decode them."
    if spec.enable_rag:
        yield f"First ingest {count_of(spec.rag_num_docs, 'document')}, untimed."
    if spec.enable_autoscaling:
        interval = format_seconds(spec.autoscaler_interval)
        yield f"Change the number of users every {interval} ({spec.autoscaler_mode} mode)."
    if spec.io_trace_log:
        yield f"No I/O: the operations go to {spec.io_trace_log}, on a virtual clock."
