"""Run folders with chosen figures, the same on every machine."""

from dataclasses import replace
from functools import cache

from storagebench.cluster.inventory import Host
from storagebench.harness.heartbeat import Stage
from storagebench.measure.meters import Totals
from storagebench.runs.record import events
from storagebench.runs.record.event_log import EventWriter
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.merger import Merger
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset, preset_text
from storagebench.storage.target import TargetInfo
from storagebench.units import GIB
from tests.runs.synthetic import heartbeat

STEPS = 4
STEP_BYTES = 16 * GIB
HOST = Host(name="node1", system="Linux", kernel="6.8", cpus=32, allowed_cpus=32, memory_bytes=GIB)
TINY = {
    "checkpoint_size": "2MiB",
    "num_processes": 1,
    "num_checkpoints_write": 1,
    "time_between_checkpoints": 0,
}
TINY_COMMAND = [
    *("checkpointing", "run"),
    *(f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()),
]


def run_id(minute, number=None):
    return f"20260301-10{minute:02}00-c0de{minute:02}" + (f"-{number}" if number else "")


@cache
def _planned(io_threads):
    flags = {"num-processes": 1, "checkpoint-size": STEP_BYTES, "num-checkpoints-write": STEPS}
    flags |= {"io-threads": io_threads, "target": "/mnt/nvme"}
    planned = plan_run(Preset.of_workload("checkpointing").requests(flags)[0])
    fixed = {"targets": [TargetInfo(location="/mnt/nvme", file_system="xfs")], "findings": []}
    return replace(planned.request, spec=planned.plan.spec), planned.document.model_copy(
        update=fixed
    )


def store_run(results_dir, name, gibps=2.0, *, status="completed", io_threads=4, **started):
    """Writes at `gibps` and reads at twice that. A partial run ends after its writes."""
    folder = RunFolder(results_dir / name)
    folder.path.mkdir(parents=True)
    request, plan = _planned(io_threads)
    folder.spec_path.write_text(preset_text([request]))
    fields = {
        "id": name,
        "version": "1.0.0",
        "started_at": f"2026-03-01T10:{name[11:13]}:00.000+00:00",
        "workload": "checkpointing",
        "preset": None,
        "hardware": None,
        "labels": {},
        "expected_warnings": ["too-short", "few-samples"],
        "spec": request.spec.to_values(),
        "plan": plan,
        "supervisor_host": HOST.name,
        "supervisor_pid": 1,
        "next_folder": None,
    }
    log = EventWriter(folder.events_path, events.Started(**fields | started))
    log.append(events.HostsJoined(t=0, hosts=[HOST]))
    rates = {"write": gibps, "read": 2 * gibps} if status == "completed" else {"write": gibps}
    _measure(log, rates)
    if status != "lost":
        error = None if status == "completed" else "The run was stopped."
        ending = {"error": error, "kept_data": [], "dashboard_cpu_seconds": None}
        log.append(events.Ended(t=log.state.t, status=status, **ending))
        folder.save_result(build_result(log.state))
    log.close()
    return folder


def _measure(log, gibps_by_phase):
    merger, t = Merger(1), 0.0
    merger.host_of[0] = HOST.name
    for phase, gibps in gibps_by_phase.items():
        seconds = STEP_BYTES / GIB / gibps
        for step in range(STEPS):
            totals = Totals({f"storage.{phase}.bytes": STEP_BYTES})
            totals.counters["verified_bytes"] = STEP_BYTES * (phase == "read")
            for sample in range(50):
                totals.histogram(f"storage.{phase}.request").record(
                    int((80 + sample) * 1e5 / gibps)
                )
            t += seconds
            one = replace(heartbeat(0, step, seconds, {}), stage=Stage(phase, step), totals=totals)
            ended = merger.add(one, t)
            log.append(merger.sample(t))
            log.append(ended)


def store_repeats(results_dir, minute, rates):
    """A rate of None is a stopped run, and a very fast one."""
    for number, gibps in enumerate(rates, 1):
        status = "completed" if gibps else "stopped"
        labels = {"repeat": f"{number}/{len(rates)}"}
        store_run(results_dir, run_id(minute, number), gibps or 64, status=status, labels=labels)
    return run_id(minute)


def store_sweep(results_dir, minute, rates_by_threads):
    runs = [
        (threads, rates[turn], f"{turn + 1}/{len(rates)}")
        for turn in range(len(next(iter(rates_by_threads.values()))))
        for threads, rates in rates_by_threads.items()
    ]
    for number, (threads, gibps, repeat) in enumerate(runs, 1):
        labels = {"sweep.io-threads": str(threads), "repeat": repeat}
        store_run(results_dir, run_id(minute, number), gibps, io_threads=threads, labels=labels)
    return run_id(minute)
