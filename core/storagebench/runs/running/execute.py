"""One planned run, from making its folder to saving its result."""

import os
import secrets
import socket
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from storagebench.cluster.placement import start_job
from storagebench.errors import Refused, RunFailed, Stopped, StorageBenchError
from storagebench.harness.labels import parse_labels
from storagebench.harness.result import Result
from storagebench.runs.record import events
from storagebench.runs.record.event_log import EventWriter
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.rank import RankTask, run_rank
from storagebench.runs.running.run_data import (
    Marker,
    clean_up,
    data_places,
    folder_marker,
    open_for_clean_up,
)
from storagebench.runs.running.stopping import CancelToken
from storagebench.runs.running.supervisor import Supervisor
from storagebench.runs.setup.planning import PlannedRun
from storagebench.runs.setup.presets import preset_text
from storagebench.storage.backends import preflight
from storagebench.storage.target import missing_folders
from storagebench.version import __version__
from storagebench.workloads import find_workload


def execute(
    planned: PlannedRun,
    folder: RunFolder,
    stop: CancelToken,
    *,
    next_folder: RunFolder | None = None,
    dashboard_pid: int | None = None,
) -> Result:
    """Execute a run. Raises `Refused` before any I/O; a later failure gives a partial result."""
    planned.refuse_if_blocked()
    plan = planned.plan
    access = preflight(plan.locations, plan.spec, writes=plan.key_pattern is not None)
    _refuse_second_writer(planned)
    task = RankTask(
        folder.id,
        planned.request.workload,
        plan,
        secrets.token_hex(16),
        _marker(planned, folder),
        planned.on_this_host,
        access,
    )
    with closing(_open_folder(planned, folder, next_folder)) as log:
        new_folders = [path for location in plan.locations for path in missing_folders(location)]
        supervisor = Supervisor(log, plan.spec.stall_timeout, stop, dashboard_pid)
        try:
            _run_job(task, folder, supervisor)
        finally:
            error = supervisor.error
            kept = task.keeps_data(completed=error is None)
            if error and task.marker:
                elsewhere = supervisor.lost_ranks and not task.on_this_host
                if left := clean_up(plan, task.marker, stop, kept=kept, on_other_hosts=elsewhere):
                    log.append(events.FindingEvent(t=supervisor.t, finding=left))
            for path in new_folders:
                with suppress(OSError):
                    path.rmdir()
        log.append(
            events.Ended(
                t=supervisor.t,
                status=_status(error),
                error=str(error) if error else None,
                kept_data=data_places(plan, task.marker) if kept else [],
                dashboard_cpu_seconds=supervisor.dashboard.seconds,
            )
        )
        result = build_result(log.state)
        try:
            folder.save_result(result)
        except OSError as fault:
            if isinstance(fault, FileNotFoundError):
                raise folder.deleted() from None
            message = f"Cannot save {folder.result_path}: {fault.strerror}. {error or ''}"
            raise RunFailed(message.strip(), "Choose another --results-dir.") from None
    if isinstance(error, Refused) and not result.phases:
        # A host turned the run down at the start, as planning would have.
        raise error
    find_workload(planned.request.workload).workload.write_outputs(plan.spec, result)
    return result


def _refuse_second_writer(planned: PlannedRun) -> None:
    """Two runs must not write to one named folder at once."""
    plan = planned.plan
    if plan.data_folder is None:
        return
    with closing(open_for_clean_up(plan.locations[0], plan.spec)) as store:
        other = folder_marker(store, plan.data_folder)
    if other and RunFolder(Path(other.run_folder)).is_live():
        message = f"Run {other.id} is still writing to {store.location.describe(other.prefix)}."
        raise Refused(message, f"Wait for it, or end it: storagebench-tui runs stop {other.id}")


def _status(error: StorageBenchError | None) -> Literal["completed", "stopped", "failed"]:
    if error is None:
        return "completed"
    return "stopped" if isinstance(error, Stopped) else "failed"


def _run_job(task: RankTask, folder: RunFolder, supervisor: Supervisor) -> None:
    plan = task.plan
    with folder.log_path.open("ab", buffering=0) as text_log:
        try:
            job = start_job(plan.spec, plan.ranks, partial(run_rank, task), text_log)
        except StorageBenchError as error:
            supervisor.error = error
        else:
            try:
                supervisor.watch(job)
            finally:
                job.kill()
        with suppress(OSError):
            text_log.write(f"{supervisor.error or 'The run completed.'}\n".encode(errors="replace"))


def _marker(planned: PlannedRun, folder: RunFolder) -> Marker | None:
    if planned.plan.key_pattern is None:
        return None
    supervisor = psutil.Process()
    return Marker(
        id=folder.id,
        workload=planned.request.workload,
        supervisor_host=socket.gethostname(),
        run_folder=str(folder.path),
        key_pattern=planned.plan.key_pattern,
        folder=planned.plan.data_folder,
        user=supervisor.username(),
        supervisor_pid=supervisor.pid,
        supervisor_started_at=supervisor.create_time(),
    )


def _open_folder(
    planned: PlannedRun, folder: RunFolder, following: RunFolder | None
) -> EventWriter:
    request = replace(planned.request, spec=planned.plan.spec)
    started = events.Started(
        id=folder.id,
        version=__version__,
        started_at=datetime.now().astimezone().isoformat(timespec="milliseconds"),
        workload=request.workload,
        preset=request.preset,
        hardware=request.hardware,
        labels=request.labels | parse_labels(request.spec.label),
        expected_warnings=list(request.expected_warnings),
        spec=request.spec.to_values(),
        plan=planned.document,
        supervisor_host=socket.gethostname(),
        supervisor_pid=os.getpid(),
        next_folder=str(following.path) if following else None,
    )
    try:
        folder.path.mkdir(parents=True)
        text = preset_text([request], f"Run {folder.id}", changed_only=False)
        folder.spec_path.write_text(text, encoding="utf-8")
        folder.log_path.write_text(f"storagebench-tui {__version__}, run {folder.id}\n")
        return EventWriter(folder.events_path, started)
    except OSError as error:
        message = f"Cannot create the run folder {folder.path}: {error.strerror}."
        raise Refused(message, "Choose another --results-dir.") from None
