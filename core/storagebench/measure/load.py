"""The kernel's own view of a rank and its host, to set beside what the run counted.

A probe is a function that gives cumulative counters. None needs root. One that this system
cannot answer gives nothing, so that its figures are unknown rather than zero.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from storagebench.measure.meters import (
    CORE_BUSY_MS,
    CORE_TOTAL_MS,
    HOST_BUSY_MS,
    HOST_TOTAL_MS,
    INTERPRETER_CPU_NS,
    RANK_MEMORY,
)

SYSFS = Path("/sys")
PROCFS = Path("/proc")
# Counters that start with these are a whole host's, and are kept by host.
HOST_COUNTERS = ("host.", "load.")
# The time that a rank's threads were ready to run, but had no core.
CPU_WAIT_NS = "cpu_wait_ns"
PRESSURES = ("cpu", "io", "memory")
_SECTOR_BYTES = 512
_INFINIBAND_WORD_BYTES = 4
# Reading every thread of a rank that has hundreds would cost too much.
_SAMPLED_THREADS = 32
_NVME_NAMESPACE = re.compile(r"(nvme\d+)(n\d+)(?:p\d+)?")
# A line of mountstats: calls, transmissions, timeouts, bytes out and in, queue and round-trip ms.
_NFS_OPERATION = re.compile(r"^\s*[A-Z_]+: (\d+) (\d+) \d+ \d+ \d+ \d+ (\d+)", re.MULTILINE)

Counters = dict[str, int]
Probe = Callable[[], Counters]


class LoadProbe:
    """Reads a list of probes and reports how far their counters moved.

    One rank a machine reads the host's, given the targets' block `devices` as `major:minor`,
    the names of its network `links`, and the targets' `nfs_mounts`.
    """

    def __init__(
        self,
        *,
        whole_host: bool,
        devices: Sequence[str] = (),
        links: Sequence[str] = (),
        nfs_mounts: Sequence[str] = (),
    ) -> None:
        self._process = psutil.Process()
        self._whole_host = whole_host
        # The core that the rank is bound to, which other programs may use as well.
        self.core: int | None = None
        self._probes: list[Probe] = [
            lambda: {"cpu_ns": time.process_time_ns()},
            lambda: {} if self.core is None else _core_counters(self.core),
            self._process_io,
            _CpuWait(),
        ]
        if sys.platform == "linux":
            clock = time.pthread_getcpuclockid(threading.get_ident())
            self._probes.append(lambda: {INTERPRETER_CPU_NS: time.clock_gettime_ns(clock)})
        if whole_host:
            self._probes += [
                lambda: {"load.clock_us": time.monotonic_ns() // 1000},
                _cpu_counters,
                partial(_device_counters, _stat_files(devices)),
                *(partial(_pressure_counters, resource) for resource in PRESSURES),
                partial(_link_counters, links),
                *(partial(_infiniband_counters, link) for link in links if "/" in link),
                _tcp_counters,
                *([partial(_nfs_counters, nfs_mounts)] if nfs_mounts else []),
            ]
        self._last = self._read_counters()

    def counters(self) -> Counters:
        """The change since the last call. A counter that this system lacks is left out."""
        last, self._last = self._last, self._read_counters()
        return {name: max(now - last[name], 0) for name, now in self._last.items() if name in last}

    def gauges(self) -> dict[str, float]:
        gauges: dict[str, float] = {RANK_MEMORY: self._process.memory_info().rss}
        if self._whole_host:
            gauges["max.host_memory_share"] = psutil.virtual_memory().percent / 100
        return gauges

    def _read_counters(self) -> Counters:
        counters: Counters = {}
        for probe in self._probes:
            # A missing file, or one in a form that we do not know, must not end a run.
            with suppress(
                OSError, ValueError, LookupError, AttributeError, RuntimeError, psutil.Error
            ):
                counters |= probe()
        return counters

    def _process_io(self) -> Counters:
        io = self._process.io_counters()
        return {"kernel.read.bytes": io.read_bytes, "kernel.write.bytes": io.write_bytes}


class _CpuWait:
    """The time that this process's threads waited for a core, scaled up from a sample of them."""

    def __init__(self) -> None:
        self._by_thread: Counters = {}
        self._total_ns = 0

    def __call__(self) -> Counters:
        tasks = f"{PROCFS}/self/task"
        threads, now = os.listdir(tasks), {}
        for thread in threads[:: -(-len(threads) // _SAMPLED_THREADS)]:
            with suppress(OSError), open(f"{tasks}/{thread}/schedstat", "rb", 0) as file:
                now[thread] = int(file.read(128).split()[1])
        if not now:
            return {}
        waited_ns = sum(ns - self._by_thread.get(thread, ns) for thread, ns in now.items())
        self._total_ns += waited_ns * len(threads) // len(now)
        self._by_thread = now
        return {CPU_WAIT_NS: self._total_ns}


def _cpu_counters() -> Counters:
    times = psutil.cpu_times()._asdict()
    # Guest time is counted in user time as well.
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    busy = total - times["idle"] - times.get("iowait", 0)
    return {HOST_BUSY_MS: round(busy * 1000), HOST_TOTAL_MS: round(total * 1000)}


def _core_counters(core: int) -> Counters:
    """Read the CPU time of single cores. psutil's list is unnumbered and skips offline ones."""
    for name, *ticks in map(str.split, (PROCFS / "stat").read_text().splitlines()):
        if name == f"cpu{core}":
            # From user time to stolen time; the fourth and fifth are idle.
            times_ms = [int(n) * 1000 // os.sysconf("SC_CLK_TCK") for n in ticks[:8]]
            busy_ms = sum(times_ms) - sum(times_ms[3:5])
            return {CORE_BUSY_MS: busy_ms, CORE_TOTAL_MS: sum(times_ms)}
    return {}


def _pressure_counters(resource: str) -> Counters:
    """The time in which at least one task was stalled for the resource."""
    some = (PROCFS / "pressure" / resource).read_text().splitlines()[0]
    return {f"load.pressure.{resource}_us": int(some.rpartition("total=")[2])}


def _link_counters(links: Sequence[str]) -> Counters:
    by_name = psutil.net_io_counters(pernic=True)
    counters = {
        "host.network_in_bytes": sum(link.bytes_recv for link in by_name.values()),
        "host.network_out_bytes": sum(link.bytes_sent for link in by_name.values()),
    }
    for name in by_name.keys() & links:
        counters[f"load.link.{name}.in_bytes"] = by_name[name].bytes_recv
        counters[f"load.link.{name}.out_bytes"] = by_name[name].bytes_sent
    return counters


def _infiniband_counters(link: str) -> Counters:
    """RDMA bypasses the network stack, so only the port counts it."""
    adapter, port = link.split("/")
    folder = SYSFS / "class/infiniband" / adapter / "ports" / port / "counters"
    return {
        f"load.link.{link}.{way}_bytes": int((folder / file).read_text()) * _INFINIBAND_WORD_BYTES
        for way, file in (("in", "port_rcv_data"), ("out", "port_xmit_data"))
    }


def _tcp_counters() -> Counters:
    lines = (PROCFS / "net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    tcp = dict(zip(names, values, strict=True))
    return {"load.tcp.sent": int(tcp["OutSegs"]), "load.tcp.resent": int(tcp["RetransSegs"])}


def _nfs_counters(mount_points: Sequence[str]) -> Counters:
    text = (PROCFS / "self/mountstats").read_text(errors="surrogateescape")
    # The kernel writes a space in a path as its octal code.
    headings = [" mounted on {} with ".format(at.replace(" ", r"\040")) for at in mount_points]
    rows = [
        [int(number) for number in row]
        for mount in text.split("\ndevice ")
        if any(heading in mount for heading in headings)
        for row in _NFS_OPERATION.findall(mount)
    ]
    names = ("load.nfs.calls", "load.nfs.transmissions", "load.nfs.round_trip_ms")
    return {name: sum(row[column] for row in rows) for column, name in enumerate(names) if rows}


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


def _device_counters(stat_files: set[Path]) -> Counters:
    counters: Counters = {}
    for path in stat_files:
        # The columns are described in the kernel's Documentation/block/stat.rst.
        stat = [int(number) for number in path.read_text().split()]
        for name, sectors in (("device.read.bytes", stat[2]), ("device.write.bytes", stat[6])):
            counters[name] = counters.get(name, 0) + sectors * _SECTOR_BYTES
        own = {
            "requests": stat[0] + stat[4],
            "wait_ms": stat[3] + stat[7],
            "busy_ms": stat[9],
            "queue_ms": stat[10],
        }
        counters |= {f"load.device.{path.parent.name}.{name}": n for name, n in own.items()}
    return counters
