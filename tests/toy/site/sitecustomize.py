"""On PYTHONPATH, this registers the toy workload in every process, ranks included."""

from storagebench.workloads import WORKLOADS
from tests.toy import ENTRY

WORKLOADS[ENTRY.name] = ENTRY
