"""Two simulated hosts on loopback, under the real `mpiexec` of the mpich wheel."""

import sys
from pathlib import Path

import pytest

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="the mpich extra is not installed")

HOSTS = ("localhost", "127.0.0.2")


def two_hosts(ranks_each=1):
    """Settings for `run_workload`."""
    return {"exec_type": "mpi", "hosts": [f"{host}:{ranks_each}" for host in HOSTS]}


def two_hosts_flags(ranks_each=1):
    """The same, for `command` and `start`."""
    return ["--hosts", *two_hosts(ranks_each)["hosts"], "--exec-type", "mpi"]
