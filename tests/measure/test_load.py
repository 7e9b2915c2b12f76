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
