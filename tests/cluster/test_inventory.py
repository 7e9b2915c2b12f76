from types import SimpleNamespace

import psutil
import pytest

from storagebench.cluster.inventory import (
    Host,
    Link,
    Mount,
    compare_hosts,
    describe_host,
    mount_options,
    total_memory_bytes,
)
from tests.product import command
from tests.simulated_hosts import HOSTS, needs_mpi

MOUNT = Mount(
    location="/mnt/pfs",
    file_system="nfs",
    mount_point="/mnt/pfs",
    source="filer:/",
    options="rw,nconnect=8",
    device=None,
    free_bytes=1,
)


def host(name, **changes):
    usual = {"machine": name, "memory_bytes": 512 << 30, "mounts": [MOUNT]}
    return describe_host(name).model_copy(update=usual | changes)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"memory_bytes": 256 << 30}, "memory: 256 GiB on c; 512 GiB on a, b"),
        ({"cpus": 999}, "number of CPUs: 999 on c"),
        ({"kernel": "2.6"}, "kernel"),
        ({"links": [Link(name="ib0", bits_per_second=25e9, mtu=9)]}, "25 Gbit/s, MTU 9 on c"),
        ({"mounts": [MOUNT.model_copy(update={"file_system": "ext4"})]}, "system: ext4 on c"),
        ({"mounts": [MOUNT.model_copy(update={"options": "rw"})]}, "options: rw on c"),
    ],
)
def test_the_odd_host_is_named(change, words):
    (finding,) = compare_hosts([host("a"), host("b"), host("c", **change)])
    assert finding.outcome == "warning"
    assert words in finding.message


def test_what_firmware_keeps_is_no_difference():
    (finding,) = compare_hosts([host("a"), host("b", memory_bytes=511 << 30)])
    assert finding.outcome == "pass"


def test_memory_is_summed_over_machines():
    hosts = [host("a"), host("b", memory_bytes=1 << 30), host("also-a", machine="a")]
    assert total_memory_bytes(hosts) == 513 << 30


def test_secrets_in_mount_options_are_not_recorded(monkeypatch):
    mount = SimpleNamespace(mountpoint="/m", opts="rw,password=x,secret=y,clientaddr=z,vers=3")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    assert mount_options("/m") == "rw,vers=3"


def test_a_host_as_first_recorded_is_still_read():
    stored = '{"name":"a","system":"L","kernel":"6","cpus":2,"allowed_cpus":2,"memory_bytes":9}'
    assert total_memory_bytes([Host.model_validate_json(stored)]) == 9


@needs_mpi
def test_the_hosts_command(tmp_path):
    outcome = command("hosts", "--hosts", *HOSTS, "--target", tmp_path / "new", "--json")
    survey = outcome.document
    assert [host["name"] for host in survey["hosts"]] == list(HOSTS)
    assert survey["memory_bytes"] == psutil.virtual_memory().total
    assert all(host["mounts"][0]["file_system"] for host in survey["hosts"])
    assert {f["rule"] for f in survey["findings"]} == {"hosts-alike", "simulated-hosts"}
    assert not list(tmp_path.iterdir())


def test_the_hosts_command_describes_this_host_without_mpi(tmp_path):
    outcome = command("hosts", "--target", tmp_path)
    assert outcome.code == 0
    assert all(label in outcome.stdout for label in ("Memory", "CPUs", "Kernel", "Mount", "1 host"))
