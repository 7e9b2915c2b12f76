"""The kernel's own view of a rank and its host, to set beside what the run counted."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from storagebench.measure.meters import INTERPRETER_CPU_NS

SYSFS = Path("/sys")
_SECTOR_BYTES = 512
_NVME_NAMESPACE = re.compile(r"(nvme\d+)(n\d+)(?:p\d+)?")


class LoadProbe:
    """Reads cumulative counters and reports how far they moved. One rank a host reads the host's.

    `devices` are the targets' block devices, as `major:minor`.
    """

    def __init__(self, *, whole_host: bool, devices: Sequence[str] = ()) -> None:
        self._process = psutil.Process()
        self._whole_host = whole_host
        self._stat_files = _stat_files(devices)
        # The core that the rank is bound to, which other programs may use as well.
        self.core: int | None = None
        self._main_clock = None
        if sys.platform == "linux":
            self._main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self._last = self._read_counters()

    def counters(self) -> dict[str, int]:
        """The change since the last call. A counter that this system lacks is left out."""
        last, self._last = self._last, self._read_counters()
        return {name: max(now - last[name], 0) for name, now in self._last.items() if name in last}

    def gauges(self) -> dict[str, float]:
        gauges: dict[str, float] = {"max.rank_memory_bytes": self._process.memory_info().rss}
        if self._whole_host:
            gauges["max.host_memory_share"] = psutil.virtual_memory().percent / 100
        return gauges

    def _read_counters(self) -> dict[str, int]:
        counters = {"cpu_ns": time.process_time_ns()}
        if self._main_clock is not None:
            counters[INTERPRETER_CPU_NS] = time.clock_gettime_ns(self._main_clock)
        with suppress(AttributeError, OSError, ValueError, RuntimeError, psutil.Error):
            process_io = self._process.io_counters()
            counters["kernel.read.bytes"] = process_io.read_bytes
            counters["kernel.write.bytes"] = process_io.write_bytes
        if self._whole_host:
            counters |= _host_counters() | _device_counters(self._stat_files)
        if self.core is not None:
            counters |= _core_counters(self.core)
        return counters


def _host_counters() -> dict[str, int]:
    times = psutil.cpu_times()._asdict()
    # Guest time is counted in user time as well.
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    busy = total - times["idle"] - times.get("iowait", 0)
    counters = {"host.cpu_busy_ms": round(busy * 1000), "host.cpu_total_ms": round(total * 1000)}
    with suppress(OSError):
        if network := psutil.net_io_counters():
            counters["host.network_in_bytes"] = network.bytes_recv
            counters["host.network_out_bytes"] = network.bytes_sent
    return counters


def _core_counters(core: int) -> dict[str, int]:
    """Not through psutil, whose list has no numbers and skips cores that are offline."""
    with suppress(OSError):
        for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines()):
            if name == f"cpu{core}":
                # From user time to stolen time; the fourth and fifth are idle.
                times_ms = [int(n) * 1000 // os.sysconf("SC_CLK_TCK") for n in ticks[:8]]
                busy_ms = sum(times_ms) - sum(times_ms[3:5])
                return {"core.cpu_busy_ms": busy_ms, "core.cpu_total_ms": sum(times_ms)}
    return {}


def _stat_files(devices: Sequence[str]) -> set[Path]:
    """The sysfs files that count the devices' I/O. Empty unless every device is counted."""
    files: set[Path] = set()
    for device in devices:
        folder = (SYSFS / "dev/block" / device).resolve()
        own = [folder / "stat"]
        # With NVMe multipath, older kernels count I/O only on the paths: nvme0c1n1 for nvme0n1.
        if not _has_counted(own[0]) and (name := _NVME_NAMESPACE.fullmatch(folder.name)):
            own = list(SYSFS.glob(f"block/{name[1]}c*{name[2]}/stat"))
        if not any(map(_has_counted, own)):
            return set()
        files.update(own)
    return files


def _has_counted(stat_file: Path) -> bool:
    """Whether any I/O was ever counted. Mounting reads a device, so zeros mean no accounting."""
    with suppress(OSError):
        return any(map(int, stat_file.read_text().split()))
    return False


def _device_counters(stat_files: Iterable[Path]) -> dict[str, int]:
    try:
        stats = [path.read_text().split() for path in stat_files]
    except OSError:
        return {}
    columns = {"device.read.bytes": 2, "device.write.bytes": 6} if stats else {}
    return {
        name: sum(int(stat[column]) for stat in stats) * _SECTOR_BYTES
        for name, column in columns.items()
    }
