"""Writes run folders as mlpstorage and DLIO do."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from storagebench.formats.outputs import write_atomically
from storagebench.mlperf import dlio
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.mlperf.editions import (
    ACCELERATORS_IN_ROUND,
    KV_OPTION_DELAY_SECONDS,
    KV_OPTIONS,
    KV_SEED,
    KV_TRIALS,
    Division,
    Edition,
)
from storagebench.mlperf.training import TRAINING_MODELS, DatasetMinimum
from storagebench.units import GIB, MIB

HOST_MEMORY_GIB = 32
_START_UP = timedelta(seconds=5)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def write_files(folder: Path, files: Mapping[str, object]) -> None:
    """Writes files by relative name. Values other than text become JSON or YAML."""
    for name, content in files.items():
        if not isinstance(content, str):
            is_yaml = name.endswith(".yaml")
            content = (
                yaml.dump(content, Dumper=_Dumper, sort_keys=False)
                if is_yaml
                else json.dumps(content, indent=2)
            )
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def _nested(settings: Mapping[str, object]) -> dict[str, Any]:
    top: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        level = top
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = value
    return top


@dataclass
class RunWriter:
    """Writes one system's runs, each starting as the one before it ends."""

    system: Path
    edition: Edition
    division: Division
    code_image: str
    clock: datetime

    def _write_run(
        self,
        place: str,
        arguments: dict[str, Any],
        seconds: float,
        files: dict[str, Any],
        **more: Any,
    ) -> Path:
        category = place.partition("/")[0]
        start, name = self.clock, f"{self.clock:%Y%m%d_%H%M%S}"
        end = start + timedelta(seconds=seconds) + 2 * _START_UP
        self.clock = end + _START_UP
        metadata = {"benchmark_type": category, "run_datetime": name, "runtime": seconds}
        arguments = {"command": "run", "results_dir": "/home/user/results", **arguments}
        if self.edition is Edition.V2:
            arguments["closed"] = self.division is Division.CLOSED
            metadata["combined_params"] = more.pop("parameters", {})
            metadata["params_dict"] = more.pop("override_parameters", {})
        else:
            arguments["mode"] = str(self.division)
            host = {"memory": {"total": HOST_MEMORY_GIB * GIB}, "cpu": {"num_cores": 16}}
            metadata |= {
                "parameters": {},
                "override_parameters": {},
                "system_info": {"hosts": [host] * len(arguments.get("hosts", ()))},
                "invocation_start_time": start.isoformat(),
                "invocation_end_time": end.isoformat(),
            }
            files[".mlps-code-image"] = f"{self.code_image}\n"
            files["fs_separation.json"] = {"same_filesystem": False}
        files[f"{category}_{name}_metadata.json"] = metadata | more | {"args": arguments}
        write_files(self.system / place / name, files)
        return self.system / place / name

    def _write_dlio_run(
        self,
        place: str,
        arguments: dict[str, Any],
        template: tuple[str, dict[str, object]],
        overrides: dict[str, object],
        seconds: float,
        files: dict[str, Any],
    ) -> Path:
        name, settings = template[0], _nested(template[1] | overrides)
        command = f"{place.partition('/')[0]}_{arguments.get('command', 'run')}"
        lines = [f"workload={name}", *(f"++workload.{k}={v}" for k, v in overrides.items())]
        files |= {
            "dlio_config/config.yaml": {"workload": settings},
            "dlio_config/overrides.yaml": lines,
            "dlio_config/hydra.yaml": {"hydra": {"output_subdir": "dlio_config"}},
            **dict.fromkeys(("dlio.log", f"{command}.stdout.log", f"{command}.stderr.log"), ""),
        }
        recorded = {key: str(value) for key, value in overrides.items()}
        return self._write_run(
            place, arguments, seconds, files, parameters=settings, override_parameters=recorded
        )

    def _dlio_results(
        self, statistics: object, ranks: int, hosts: int, seconds: float, **summary: object
    ) -> dict[str, Any]:
        start = self.clock + _START_UP
        files: dict[str, Any] = {
            "summary.json": {
                "start": start.isoformat(),
                "end": (start + timedelta(seconds=seconds)).isoformat(),
                "num_accelerators": ranks,
                "num_hosts": hosts,
                "host_cpuinfo": {"model name": "Example CPU"},
                # DLIO can credit all hosts' memory to the first.
                "host_memory_GB": [HOST_MEMORY_GIB * hosts] + [0] * (hosts - 1),
                **summary,
            }
        }
        text = json.dumps(statistics, indent=2)
        for rank in range(ranks):
            files[f"{rank}_per_epoch_stats.json"] = text
            files[f"{rank}_output.json"] = '{"1": {"compute": {"block1": []}}}'
        return files

    def training(
        self, name: str, *, accelerators: int = 4, hosts: int = 1, au: tuple[float, ...] = (96,) * 6
    ) -> list[Path]:
        """Writes the datasize and datagen runs, then a run for each `au` percentage."""
        model = TRAINING_MODELS[name]
        accelerator = next(a for a in ACCELERATORS_IN_ROUND[self.edition] if a in model.steps)
        step = model.steps[accelerator]
        files = DatasetMinimum.of(
            batch_size=step.batch_size,
            accelerators=accelerators,
            samples_per_file=model.samples_per_file,
            sample_bytes=model.sample_bytes,
            total_memory_gib=HOST_MEMORY_GIB * hosts,
        ).files(self.edition)
        template = f"{name}_{accelerator}", {"model.name": name, **model.template(accelerator)}
        overrides: dict[str, object] = {"dataset.num_files_train": files}
        arguments = {
            "model": name,
            "accelerator_type": accelerator,
            "hosts": [f"client{number}" for number in range(hosts)],
            "data_dir": "/mnt/storage/data",
        }
        size = {"dataset.num_subfolders_train": 0, "dataset.total_disk_bytes": 1 << 40}
        for phase in ("datasize", "datagen")[self.edition is Edition.V2 :]:
            recorded = overrides | (size if phase == "datasize" else {})
            place = f"training/{name}/{phase}"
            self._write_dlio_run(place, arguments | {"command": phase}, template, recorded, 60, {})

        runs = []
        for mean_au in au:
            by_epoch = [mean_au + (n - (model.epochs - 1) / 2) / 5 for n in range(model.epochs)]
            samples = [a / 100 * accelerators * step.batch_size / step.seconds for a in by_epoch]
            metric = {
                "train_au_percentage": by_epoch,
                "train_au_mean_percentage": fmean(by_epoch),
                "train_au_meet_expectation": "success"
                if mean_au >= model.au_floor_percent
                else "fail",
                "train_throughput_samples_per_second": samples,
                "train_throughput_mean_samples_per_second": fmean(samples),
                "train_io_mean_MB_per_second": fmean(samples) * model.sample_bytes / MIB,
            }
            epochs = {str(n + 1): {"duration": "120.00"} for n in range(model.epochs)}
            results = self._dlio_results(
                epochs, accelerators, hosts, 600, metric=metric, num_files_train=files
            )
            place = f"training/{name}/run"
            runs.append(self._write_dlio_run(place, arguments, template, overrides, 600, results))
        write_files(self.system, {f"training/{name}/run/results.json": []})
        return runs

    def checkpointing(
        self,
        name: str,
        writes: int = dlio.CHECKPOINTS,
        reads: int = dlio.CHECKPOINTS,
        *,
        ranks: int | None = None,
        hosts: int = 1,
        fsync: bool = True,
    ) -> Path:
        model = CHECKPOINT_MODELS[name]
        ranks = ranks or model.closed_ranks
        size_gib = model.checkpoint_bytes(ranks) / GIB
        seconds: dict[dlio.Operation, list[float]] = {
            "save": [size_gib / (8 + n / 20) for n in range(writes)],
            "load": [size_gib / (11 + n / 20) for n in range(reads)],
        }
        total = sum(map(sum, seconds.values()))
        statistics = {"1": dlio.checkpoint_statistics(size_gib, seconds)}
        metric = dlio.checkpoint_metrics(size_gib, seconds)
        overrides: dict[str, object] = {
            "checkpoint.num_checkpoints_write": writes,
            "checkpoint.num_checkpoints_read": reads,
            "checkpoint.checkpoint_folder": f"/mnt/storage/checkpoints/{name}",
        }
        if ranks < model.closed_ranks:
            overrides |= {
                "checkpoint.mode": "subset",
                "model.parallelism.data": model.data_parallel,
            }
        arguments = {
            "model": name,
            "num_processes": ranks,
            "checkpoint_folder": "/mnt/storage/checkpoints",
        }
        settings = dlio.checkpoint_template(model) | {"checkpoint.fsync": fsync}
        files = self._dlio_results(statistics, ranks, hosts, total, metric=metric)
        place = f"checkpointing/{name}"
        write_files(self.system, {f"{place}/results.json": []})
        template = name.replace("-", "_"), settings
        return self._write_dlio_run(place, arguments, template, overrides, total, files)

    def kv_cache(self, ranks: int = 2) -> Path:
        rank_figures = {
            "tier_storage_read_bandwidth_gbps": 4.5,
            "tier_storage_write_bandwidth_gbps": 1.25,
            "tier_storage_kv_bytes_read_gb": 4.5 * 300,
            "tier_storage_kv_bytes_written_gb": 1.25 * 300,
            "storage_read_p50_ms": 90.0,
            "storage_read_p95_ms": 180.0,
            "storage_read_p99_ms": 260.0,
            "storage_read_device_p95_ms": 170.0,
            "storage_write_device_p95_ms": 240.0,
            "storage_entries": 500,
        }
        result = {
            "summary": {
                "total_tokens": 75_000,
                "elapsed_time": 300.0,
                "total_storage_io_time": 3750.0,
                "avg_throughput_tokens_per_sec": 250.0,
                "storage_throughput_tokens_per_sec": 20.0,
                "cache_stats": rank_figures,
            }
        }
        aggregates = {
            "aggregated_read_bandwidth_gbps": 4.5 * ranks,
            "aggregated_write_bandwidth_gbps": 1.25 * ranks,
            "aggregated_avg_throughput_tokens_per_sec": 250.0 * ranks,
            "aggregated_storage_throughput_tokens_per_sec": 20.0 * ranks,
            "aggregated_device_read_p95_ms": 170.0,
            "aggregated_device_write_p95_ms": 240.0,
            "rank_count": ranks,
            "trial_count": KV_TRIALS,
            "missing_files": [],
            "cpu_tier_ranks": [],
        }
        summary = {
            "npernode": ranks,
            "host_count": 1,
            "total_ranks": ranks,
            "trials_per_option": KV_TRIALS,
            "options": dict.fromkeys(KV_OPTIONS, aggregates),
            "partial_failure": False,
        }
        files: dict[str, Any] = {"summary.json": summary}
        commands = []
        for number, option in KV_OPTIONS.items():
            for trial in (f"option_{number}/trial_{n}" for n in range(KV_TRIALS)):
                flags = {"rank-output-base": trial, "seed-base": KV_SEED, **option.flags()}
                words = " ".join(f"--{flag} {value}" for flag, value in flags.items())
                commands.append({"command": f"mpirun -n {ranks} python3 mlperf_wrapper.py {words}"})
                for rank in range(ranks):
                    files[
                        f"{trial}/rank_{rank}/kvcache_results_{self.clock:%Y%m%d_%H%M%S}.json"
                    ] = result
        arguments = {
            "model": "llama3.1-8b",
            "seed": KV_SEED,
            "trials": KV_TRIALS,
            "inter_option_delay": KV_OPTION_DELAY_SECONDS,
        }
        place = "kv_cache/llama3.1-8b/run"
        return self._write_run(place, arguments, 5400, files, command_output_files=commands)

    def vector_database(self) -> list[Path]:
        place = "vector_database/milvus/DISKANN"
        arguments = {"model": "milvus_DISKANN", "storage_root": "/mnt/storage/vectors"}
        loaded = {
            "num_vectors": 1_000_000,
            "dimension": 1536,
            "inserted_vectors": 1_000_000,
            "index_type": "DISKANN",
            "database": {"database": "milvus"},
        }
        self._write_run(
            f"{place}/datagen", arguments | {"command": "datagen"}, 600, {"summary.json": loaded}
        )
        latencies = {"mean": 6.0, "p95": 12.0, "p99": 20.0, "p999": 45.0}
        summary = loaded | {
            "throughput_qps": 9000.0,
            "total_time_seconds": 60.0,
            "query_count": 540_000,
            **{f"{kind}_latency_ms": value for kind, value in latencies.items()},
            "recall": 0.95,
            "disk_io": {
                "total_bytes_read_per_sec": 2 * GIB,
                "total_bytes_read": 60 * 2 * GIB,
                "read_iops": 400_000,
                "write_iops": 50,
            },
        }
        files = {
            "summary.json": summary,
            "statistics.json": {key: summary[key] for key in summary if key not in loaded},
            "result_verdict.json": {"flat_setup": {"ok": True, "coverage": 1.0}},
        }
        return [self._write_run(f"{place}/run", arguments, 60, dict(files)) for _ in range(5)]
