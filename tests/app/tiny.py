"""Runs that are over in a second or two, and one that waits to be stopped."""

import tomli_w

CHECKPOINTING = {
    "checkpoint-size": "4MiB",
    "num-processes": 1,
    "num-checkpoints-write": 2,
    "time-between-checkpoints": 0.6,
}
KVCACHE = {
    "model": "tiny-1b",
    "context-scale": 0.005,
    "num-users": 4,
    "request-rate": 50,
    "duration": 1.5,
    "gpu-mem-gb": 0.002,
    "cpu-mem-gb": 0.004,
    "storage-capacity-gb": 0.05,
    "generation-mode": "none",
}
ENDLESS = CHECKPOINTING | {"time-between-checkpoints": 200}


def preset(**settings_by_workload):
    tables = ({"workload": name} | values for name, values in settings_by_workload.items())
    return "\n".join("[[run]]\n" + tomli_w.dumps(table) for table in tables)
