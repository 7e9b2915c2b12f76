"""DLIO's checkpoint template settings and output formats."""

from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any, Literal

from storagebench.mlperf.checkpoint_models import CheckpointModel

Operation = Literal["save", "load"]
OPERATIONS: tuple[Operation, ...] = ("save", "load")
VERBS: Mapping[Operation, str] = {"save": "write", "load": "read"}
CHECKPOINTS = 10
SECONDS_BETWEEN_CHECKPOINTS = 5
# Marks the files that we write in this shape; DLIO has no such key.
IMITATION_KEY = "generated_by"


def checkpoint_template(model: CheckpointModel) -> dict[str, object]:
    """The settings that a CLOSED run must keep, keyed as in DLIO's config."""
    return {
        "framework": "pytorch",
        "model.name": model.name.replace("llama3-", "llama_"),
        "model.type": "transformer",
        "model.num_layers": model.num_layers,
        "model.model_datatype": "fp16",
        "model.optimizer_datatype": "fp32",
        "model.parallelism.tensor": model.tensor_parallel,
        "model.parallelism.pipeline": model.pipeline_parallel,
        "model.parallelism.zero_stage": model.zero_stage,
        "model.transformer.vocab_size": model.vocab_size,
        "model.transformer.hidden_size": model.hidden_size,
        "model.transformer.ffn_hidden_size": model.ffn_hidden_size,
        "model.transformer.num_attention_heads": model.num_attention_heads,
        "model.transformer.num_kv_heads": model.num_kv_heads,
        "checkpoint.time_between_checkpoints": SECONDS_BETWEEN_CHECKPOINTS,
    }


def checkpoint_metrics(
    size_gib: float, seconds: Mapping[Operation, Sequence[float]]
) -> dict[str, float]:
    """A summary's `metric` block from rank 0's time for each checkpoint. Its "GB" are GiB."""
    metrics: dict[str, float] = {}
    for operation, durations in seconds.items():
        if durations:
            rates = [size_gib / duration for duration in durations]
            metrics |= {
                f"{operation}_checkpoint_io_mean_GB_per_second": fmean(rates),
                f"{operation}_checkpoint_io_stdev_GB_per_second": pstdev(rates),
                f"{operation}_checkpoint_duration_mean_seconds": fmean(durations),
                f"{operation}_checkpoint_duration_stdev_seconds": pstdev(durations),
            }
    return metrics | {"checkpoint_size_GB": size_gib}


def checkpoint_statistics(
    size_gib: float, seconds: Mapping[Operation, Sequence[float]]
) -> dict[str, Any]:
    """One rank's entries for epoch "1". Each rank divides the whole checkpoint by its own time."""
    return {
        f"{operation}_ckpt{number}": {"duration": duration, "throughput": size_gib / duration}
        for operation, durations in seconds.items()
        for number, duration in enumerate(durations, start=1)
    }
