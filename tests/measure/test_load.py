"""Device counters, read from a stand-in for sysfs."""

import pytest

from storagebench.measure import load


@pytest.fixture
def count(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "SYSFS", tmp_path)
    (tmp_path / "dev/block").mkdir(parents=True)
    (tmp_path / "dev/block/259:1").symlink_to(tmp_path / "block/nvme0n1")

    def count(**read_sectors):
        for name, sectors in read_sectors.items():
            (tmp_path / "block" / name).mkdir(parents=True, exist_ok=True)
            (tmp_path / "block" / name / "stat").write_text(f"0 0 {sectors} 0 0 0 0 0 0 0 0\n")

    return count


@pytest.mark.parametrize(("head_before", "head_after"), [(0, 0), (1, 31)], ids=["old", "new"])
def test_nvme_multipath_is_counted_once_on_any_kernel(count, head_before, head_after):
    count(nvme0n1=head_before, nvme0c0n1=1, nvme0c1n1=0, nvme0c0n11=1)
    probe = load.LoadProbe(whole_host=True, devices=["259:1"])
    count(nvme0n1=head_after, nvme0c0n1=11, nvme0c1n1=20, nvme0c0n11=500)
    assert probe.counters()["device.read.bytes"] == 30 * 512


def test_a_device_that_counts_nothing_has_no_counters(count):
    count(nvme0n1=0)
    assert "device.read.bytes" not in load.LoadProbe(whole_host=True, devices=["259:1"]).counters()


def moved(tmp_path, monkeypatch, path, before, after, **options):
    """The host's counters, over a change to one file of /proc or /sys."""
    monkeypatch.setattr(load, "PROCFS", tmp_path)
    monkeypatch.setattr(load, "SYSFS", tmp_path)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(before)
    probe = load.LoadProbe(whole_host=True, **options)
    (tmp_path / path).write_text(after)
    counters = probe.counters()
    del counters["load.clock_us"]
    return {name[5:]: n for name, n in counters.items() if name.startswith("load.")}


PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 total=1\n"
SNMP = "Ip: Forwarding\nIp: 1\nTcp: MaxConn InSegs OutSegs RetransSegs\nTcp: -1 5 {} {}\n"
MOUNTSTATS = """device /dev/sda mounted on / with fstype ext4
device nas:/a mounted on /mnt/my\\040data with fstype nfs4 statvers=1.1
\tevents:\t{0} {0} {0} {0} {0} {0} {0} {0}
\tper-op statistics
\t        READ: {0} {1} 0 100 200 7 {2} 90 0
\tSETCLIENTID_CONFIRM: {0} {0} 0 100 200 7 0 90

device nas:/b mounted on /mnt/my with fstype nfs4 statvers=1.1
\t       WRITE: {2} {2} 0 100 200 7 {2} 90 0
"""


@pytest.mark.parametrize(
    ("path", "before", "after", "options", "expected"),
    [
        ("pressure/io", PRESSURE.format(5), PRESSURE.format(12), {}, {"pressure.io_us": 7}),
        ("net/snmp", SNMP.format(9, 1), SNMP.format(99, 4), {}, {"tcp.sent": 90, "tcp.resent": 3}),
        (
            "self/mountstats",
            MOUNTSTATS.format(0, 0, 0),
            MOUNTSTATS.format(10, 12, 50),
            {"nfs_mounts": ["/mnt/my data"]},
            {"nfs.calls": 20, "nfs.transmissions": 22, "nfs.round_trip_ms": 50},
        ),
        (
            "dev/block/8:0/stat",
            "1 0 0 0 0 0 0 0 0 0 0",
            "4 0 8 10 5 0 8 20 2 70 300 0 0 0 0",
            {"devices": ["8:0"]},
            {
                f"device.8:0.{name}": n
                for name, n in {
                    "requests": 8,
                    "wait_ms": 30,
                    "busy_ms": 70,
                    "queue_ms": 300,
                }.items()
            },
        ),
        ("pressure/io", "", "other words", {}, {}),
        ("net/snmp", "Tcp: OutSegs\nTcp: 1\n", "Tcp:", {}, {}),
    ],
    ids=["pressure", "tcp", "nfs", "device", "odd pressure", "odd tcp"],
)
def test_a_probe_gives_only_what_it_can_read(
    tmp_path, monkeypatch, path, before, after, options, expected
):
    assert moved(tmp_path, monkeypatch, path, before, after, **options) == expected


def test_infiniband_counts_in_words_of_four_bytes(tmp_path, monkeypatch):
    folder = tmp_path / "class/infiniband/mlx5_0/ports/1/counters"
    folder.mkdir(parents=True)
    (folder / "port_rcv_data").write_text("1")
    counters = moved(tmp_path, monkeypatch, folder / "port_xmit_data", "1", "6", links=["mlx5_0/1"])
    assert counters == {"link.mlx5_0/1.in_bytes": 0, "link.mlx5_0/1.out_bytes": 20}
