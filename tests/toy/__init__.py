"""A whole workload outside the product. `ENTRY` is all that the registry needs to hold."""

from storagebench.workloads import WorkloadEntry

ENTRY = WorkloadEntry("toy", ("toy", "run"), "Write some bricks.", "tests.toy", "ToySpec")
