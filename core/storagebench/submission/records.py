"""The files of a run folder, as typed records."""

import re
import shlex
from datetime import datetime
from statistics import fmean
from typing import Any, NamedTuple

from storagebench.mlperf.dlio import IMITATION_KEY, Operation
from storagebench.submission.fields import (
    BadValue,
    Field,
    FieldSet,
    boolean,
    count,
    dig,
    flatten,
    integer,
    list_of,
    mapping,
    number,
    positive,
    text,
    timestamp,
)
from storagebench.units import KIB, MIB

_MAX_COMMAND_CHARS = 256 * KIB
_KV_WRAPPER = "mlperf_wrapper.py"
_CHECKPOINT_KEY = re.compile(r"(save|load)_ckpt\d{1,6}")


def _nonempty_mapping(value: Any) -> dict[str, Any]:
    if content := mapping(value):
        return content
    raise BadValue("a mapping that is not empty")


def _total(value: Any) -> float:
    """Sums a per-host list. DLIO doubles some entries and zeroes others, but the sum is right."""
    return positive(sum(list_of(number)(value)))


def _series(value: Any) -> list[float]:
    if metrics := list_of(number)(value):
        return metrics
    raise BadValue("a list with a figure for each epoch")


class DlioSummary(FieldSet):
    label = "summary.json"
    metrics = Field(_nonempty_mapping, "metric", required=True)
    start = Field(timestamp, "start")
    end = Field(timestamp, "end")
    accelerators = Field(count, "num_accelerators", required=True)
    hosts = Field(count, "num_hosts", required=True)
    total_memory_gib = Field(_total, "host_memory_GB")
    cpu_model = Field(text, "host_cpuinfo.model name")


class TrainingSummary(DlioSummary):
    files = Field(integer, "num_files_train")
    potential_caching = Field(list_of(number), "potential_caching")
    au_by_epoch = Field(_series, "metric.train_au_percentage")
    au_mean = Field(number, "metric.train_au_mean_percentage")
    au_verdict = Field(text, "metric.train_au_meet_expectation")
    samples_by_epoch = Field(_series, "metric.train_throughput_samples_per_second")
    samples_mean = Field(number, "metric.train_throughput_mean_samples_per_second")
    mib_per_second = Field(number, "metric.train_io_mean_MB_per_second")


class Speed(NamedTuple):
    gib_per_second: float
    seconds: float


class CheckpointSummary(DlioSummary):
    generated_by = Field(text, f"{IMITATION_KEY}.tool")
    size_gib = Field(positive, "metric.checkpoint_size_GB")
    save_rate = Field(number, "metric.save_checkpoint_io_mean_GB_per_second")
    save_seconds = Field(number, "metric.save_checkpoint_duration_mean_seconds")
    load_rate = Field(number, "metric.load_checkpoint_io_mean_GB_per_second")
    load_seconds = Field(number, "metric.load_checkpoint_duration_mean_seconds")

    def speed(self, operation: Operation) -> Speed:
        if operation == "save":
            return Speed(self.save_rate, self.save_seconds)
        return Speed(self.load_rate, self.load_seconds)


def _checkpoint_speeds(epoch: Any) -> dict[str, list[Speed]]:
    speeds: dict[str, list[Speed]] = {"save": [], "load": []}
    for key, entry in mapping(epoch).items():
        if match := _CHECKPOINT_KEY.fullmatch(key):
            try:
                speed = Speed(positive(entry["throughput"]), number(entry["duration"]))
            except (BadValue, KeyError, TypeError):
                raise BadValue(f"a duration and a throughput under {key}") from None
            speeds[match[1]].append(speed)
    return speeds


class TrainingStatistics(FieldSet):
    label = "A rank's per_epoch_stats.json"


class RankStatistics(TrainingStatistics):
    speeds = Field(_checkpoint_speeds, "1")


class RunConfig(FieldSet):
    """The settings that DLIO ran with, by dotted key."""

    label = "config.yaml"
    values = Field(flatten, "workload", required=True)


def _override_lines(value: Any) -> dict[str, str]:
    """Parses Hydra's `++workload.key=value` lines. The key `workload` names the template."""
    lines = (line.lstrip("+~").partition("=") for line in list_of(text)(value))
    return {key.removeprefix("workload."): value for key, _, value in lines}


class Overrides(FieldSet):
    label = "overrides.yaml"
    values = Field(_override_lines, "")


def _host_names(value: Any) -> list[str]:
    entries = list_of(text)(value if isinstance(value, list) else [value])
    return [host for entry in entries for host in entry.replace(",", " ").split()]


def _host_sizes(value: Any) -> list[tuple[float, float]]:
    """Memory and cores of each host that states both."""
    sizes = [
        (dig(host, ("memory", "total")), dig(host, ("cpu", "num_cores")))
        for host in list_of(mapping)(value)
    ]
    return [(positive(memory), positive(cores)) for memory, cores in sizes if memory and cores]


def _latest_collection(snapshot: Any) -> datetime:
    hosts = mapping(snapshot).get("hosts")
    holders = [snapshot, *(hosts if isinstance(hosts, list) else [])]
    stamps = (dig(holder, ("collection_timestamp",)) for holder in holders)
    return max((timestamp(stamp) for stamp in stamps if stamp), default=datetime.min)


def _flags_of(arguments: str) -> dict[str, str]:
    try:
        words = shlex.split(arguments) if "'" in arguments or '"' in arguments else None
    except ValueError:
        raise BadValue("commands with balanced quotes") from None
    flags: dict[str, str] = {}
    name = ""
    for word in words or arguments.split():
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            flags[name] = value
        else:
            flags[name] = f"{flags.get(name, '')} {word}".strip()
    return flags


def _kv_commands(value: Any) -> list[dict[str, str]]:
    """The flags of each KV-cache command; the other recorded commands are the tool's probes."""
    commands = (text(entry.get("command", "")) for entry in list_of(mapping)(value))
    arguments = [line.rpartition(_KV_WRAPPER)[2] for line in commands if _KV_WRAPPER in line]
    if sum(map(len, arguments)) > _MAX_COMMAND_CHARS:
        raise BadValue("commands of an ordinary length")
    return [_flags_of(line) for line in arguments]


class Metadata(FieldSet):
    """mlpstorage's metadata for a run. In v3.0 it describes every host, so it can be large."""

    label = "The metadata file"
    limit_bytes = 64 * MIB
    category = Field(text, "benchmark_type")
    arguments = Field(mapping, "args", required=True)
    command = Field(text, "args.command", "command")
    model = Field(text, "args.model", "model")
    is_dry_run = Field(boolean, "args.dry_run", "args.what_if", confirmed=False)
    mode = Field(text, "args.mode")
    is_closed = Field(boolean, "args.closed")
    processes = Field(count, "args.num_processes", "num_processes")
    accelerator = Field(text, "args.accelerator_type", "accelerator")
    hosts = Field(_host_names, "args.hosts")
    v2_parameters = Field(flatten, "combined_params")
    v3_parameters = Field(flatten, "parameters")
    overrides = Field(flatten, "override_parameters", "params_dict")
    host_sizes = Field(
        _host_sizes, "system_info.hosts", "cluster_information.hosts", confirmed=False
    )
    min_memory_bytes = Field(number, "system_info.min_memory_bytes")
    max_memory_bytes = Field(number, "system_info.max_memory_bytes")
    started = Field(timestamp, "invocation_start_time")
    ended = Field(timestamp, "invocation_end_time")
    first_collection_utc = Field(timestamp, "system_info.collection_timestamp")
    last_collection_utc = Field(_latest_collection, "cluster_snapshots.end", confirmed=False)
    provenance_file = Field(text, "provenance_file", confirmed=False)
    kv_commands = Field(_kv_commands, "command_output_files")

    def argument(self, name: str) -> str | None:
        value = self.arguments.get(name)
        return None if value is None else str(value)


class Separation(FieldSet):
    label = "fs_separation.json"
    is_shared = Field(boolean, "same_filesystem", required=True)


class ImagePointer(FieldSet):
    label = ".mlps-code-image"
    limit_bytes = KIB
    line = Field(text, "")

    @classmethod
    def parse(cls, content: str, name: str) -> Any:
        return content.strip()


def _edition_number(value: Any) -> str:
    return text(value).lower().removeprefix("v")


class Provenance(FieldSet):
    label = "provenance.json"
    edition = Field(_edition_number, "rules_edition", confirmed=False)
    code_image = Field(text, "tool.code_image", confirmed=False)
    config_hash = Field(text, "core_config.hash", confirmed=False)
    dlio_commit = Field(text, "dlio.commit", confirmed=False)


class SubmittedManifest(FieldSet):
    label = "submission.yaml"
    edition = Field(_edition_number, "rules_edition", confirmed=False)
    leaves = Field(list_of(lambda run: text(mapping(run).get("leaf"))), "runs", confirmed=False)


class HydraSettings(FieldSet):
    label = "hydra.yaml"


class KvOptionSummary(FieldSet):
    label = "An option of summary.json"
    read_rate = Field(number, "aggregated_read_bandwidth_gbps")
    write_rate = Field(number, "aggregated_write_bandwidth_gbps")
    tokens_per_second = Field(number, "aggregated_avg_throughput_tokens_per_sec")
    storage_tokens_per_second = Field(number, "aggregated_storage_throughput_tokens_per_sec")
    read_p95_ms = Field(number, "aggregated_storage_read_p95_ms")
    device_read_p95_ms = Field(number, "aggregated_device_read_p95_ms")
    device_write_p95_ms = Field(number, "aggregated_device_write_p95_ms")
    ranks = Field(integer, "rank_count")
    trials = Field(integer, "trial_count")
    is_partial = Field(boolean, "partial_failure")
    missing_files = Field(list_of(str), "missing_files")
    cpu_tier_ranks = Field(list_of(str), "cpu_tier_ranks", confirmed=False)


class KvSummary(FieldSet):
    label = "summary.json"
    ranks_per_host = Field(count, "npernode")
    hosts = Field(count, "host_count")
    ranks = Field(count, "total_ranks", required=True)
    trials = Field(count, "trials_per_option")
    is_partial = Field(boolean, "partial_failure")
    has_trial_failures = Field(bool, "trial_failures")
    options = Field(_nonempty_mapping, "options", required=True)


class KvRankResult(FieldSet):
    label = "A rank's kvcache_results file"
    seconds = Field(positive, "summary.elapsed_time", confirmed=False)
    storage_seconds = Field(positive, "summary.total_storage_io_time", confirmed=False)
    tokens = Field(number, "summary.total_tokens")
    read_gib = Field(number, "summary.cache_stats.tier_storage_kv_bytes_read_gb")
    written_gib = Field(number, "summary.cache_stats.tier_storage_kv_bytes_written_gb")
    read_p50_ms = Field(number, "summary.cache_stats.storage_read_p50_ms")
    read_p99_ms = Field(number, "summary.cache_stats.storage_read_p99_ms")
    tokens_per_second = Field(number, "summary.avg_throughput_tokens_per_sec")
    storage_tokens_per_second = Field(number, "summary.storage_throughput_tokens_per_sec")
    read_rate = Field(number, "summary.cache_stats.tier_storage_read_bandwidth_gbps")
    write_rate = Field(number, "summary.cache_stats.tier_storage_write_bandwidth_gbps")
    read_p95_ms = Field(number, "summary.cache_stats.storage_read_p95_ms")
    device_read_p95_ms = Field(number, "summary.cache_stats.storage_read_device_p95_ms")
    device_write_p95_ms = Field(number, "summary.cache_stats.storage_write_device_p95_ms")
    storage_entries = Field(integer, "summary.cache_stats.storage_entries", required=True)


def _recall(value: Any) -> float:
    return number(value.get("mean_recall") if isinstance(value, dict) else value)


def _rank_queries(ranks: Any) -> int:
    return sum(list_of(lambda rank: integer(mapping(rank).get("total_queries")))(ranks))


def _mean_of_queries(block: Any) -> float:
    """The mean of a recall block's per-query list, provided that the list is complete."""
    recalls = list_of(number)(mapping(block).get("per_query_recall"))
    if not recalls or len(recalls) != block.get("num_queries_evaluated"):
        raise BadValue("a recall for each query")
    return fmean(recalls)


class VectorSummary(FieldSet):
    """A vector run's figures, under the keys of summary.json, statistics.json or its arguments."""

    label = "summary.json"
    vectors = Field(count, "num_vectors")
    dimension = Field(count, "dimension", "vector_dim")
    inserted_vectors = Field(integer, "inserted_vectors")
    index_type = Field(text, "index_type", "vdb_index")
    engine = Field(text, "database.database", "vdb_engine")
    queries_per_second = Field(number, "throughput_qps")
    seconds = Field(number, "total_time_seconds")
    queries = Field(integer, "query_count", "total_queries")
    rank_queries = Field(_rank_queries, "rank_summaries", confirmed=False)
    max_latency_ms = Field(number, "max_latency_ms")
    mean_latency_ms = Field(number, "mean_latency_ms")
    p95_latency_ms = Field(number, "p95_latency_ms")
    p99_latency_ms = Field(number, "p99_latency_ms")
    p999_latency_ms = Field(number, "p999_latency_ms")
    recall = Field(_recall, "recall")
    query_recall = Field(_mean_of_queries, "recall", confirmed=False)
    read_bytes = Field(number, "disk_io.total_bytes_read", confirmed=False)
    disk_seconds = Field(positive, "disk_io.duration_seconds", confirmed=False)
    read_bytes_per_second = Field(number, "disk_io.total_bytes_read_per_sec", confirmed=False)
    read_iops = Field(number, "disk_io.read_iops", confirmed=False)
    write_iops = Field(number, "disk_io.write_iops", confirmed=False)


class VectorStatistics(VectorSummary):
    label = "The benchmark's statistics file"


class RecallStatistics(FieldSet):
    label = "recall_stats.json"
    query_recall = Field(_mean_of_queries, "", confirmed=False)
    recall = Field(_recall, "mean_recall", "recall", confirmed=False)


class GroundTruth(FieldSet):
    label = "result_verdict.json"
    is_built = Field(boolean, "flat_setup.ok")
    coverage = Field(number, "flat_setup.coverage")
    recall = Field(_recall, "recall_summary", confirmed=False)
