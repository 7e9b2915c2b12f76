"""The smallest training dataset, and the two bounds behind it."""

from rich.console import Group

from storagebench.mlperf.datasize import Datasize
from storagebench.mlperf.training import MEMORY_MULTIPLE, MINIMUM_STEPS
from storagebench.units import count_of, format_bytes
from storagebench_tui.report.common import heading, pairs_table
from storagebench_tui.report.findings import findings_table


def datasize_report(size: Datasize) -> Group:
    memory = f"{MEMORY_MULTIPLE} x {size.total_memory_gib:,.1f} GiB of host memory"
    figures = (
        (
            "Minimum",
            f"{count_of(size.num_files_train, 'file')}, {format_bytes(size.dataset_bytes)}",
        ),
        ("By steps", f"{size.files_by_steps:,.2f} files, for {MINIMUM_STEPS} steps an epoch"),
        ("By memory", f"{size.files_by_memory:,.2f} files, for {memory}"),
        ("mlpstorage", f"--params dataset.num_files_train={size.num_files_train}"),
    )
    hardware = f"{size.accelerators:,} x {size.accelerator}, {count_of(size.hosts, 'host')}"
    return Group(
        heading(f"{size.model} on {hardware} (MLPerf Storage {size.edition})"),
        pairs_table(figures),
        *([findings_table(size.findings)] if size.findings else []),
    )
