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


def write_script(path, body):
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)
    return path


class FarHosts:
    """Two hosts that the launcher logs in to, through a stand-in for ssh that stays here.

    Their ranks inherit nothing of our environment. `own_target` is one path that leads each
    host to a folder of its own, and that this process cannot see.
    """

    names = ("127.0.0.2", "127.0.0.3")
    own_target = "/proc/self/fd/77"

    def __init__(self, root):
        self.folders = [root / name for name in self.names]
        for folder in self.folders:
            folder.mkdir()
        login = write_script(
            root / "login",
            "while [[ $1 == -* ]]; do shift; done\n"
            f'exec 77<"{root}/$1"; shift\n'
            'exec env -i UCX_NET_DEVICES=lo HOME=/nonexistent /bin/bash --norc -c "$*"',
        )
        params = f"-launcher ssh -launcher-exec {login} -iface lo -genvnone"
        self.settings = {"hosts": list(self.names), "mpi_params": params}
        self.flags = ["--hosts", *self.names, "--mpi-params", params]

    def leftovers(self):
        return [path for folder in self.folders for path in folder.iterdir()]
