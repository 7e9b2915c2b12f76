"""Several runs, one after another, under one supervisor."""

import fcntl
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from storagebench.errors import NothingToRead, Refused, Stopped
from storagebench.harness.result import Result
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.execute import execute
from storagebench.runs.running.stopping import CancelToken
from storagebench.runs.setup.files import guard_run_outputs
from storagebench.runs.setup.planning import PlannedRun, plan_run
from storagebench.runs.setup.request import RunRequest, new_run_id
from storagebench.units import count_of, format_bytes

_STOP_POLL_SECONDS = 0.1


def plan_all(requests: Sequence[RunRequest]) -> list[PlannedRun]:
    """Plan each run, except those that read data which an earlier run has yet to write."""
    guard_run_outputs(requests)
    plans: list[PlannedRun] = []
    by_settings: dict[tuple[str, str], PlannedRun] = {}
    for request in requests:
        settings = request.workload, request.spec.model_dump_json()
        try:
            if settings not in by_settings:
                by_settings[settings] = plan_run(request)
            plans.append(replace(by_settings[settings], request=request))
        except NothingToRead:
            if not any(planned.document.keeps_data for planned in plans):
                raise
    return plans


def refuse_if_blocked(plans: Sequence[PlannedRun]) -> None:
    """Refuse the batch if any run cannot start, counting the data that earlier runs keep."""
    kept_bytes: Counter[int | None] = Counter()
    for number, planned in enumerate(plans, start=1):
        planned.refuse_if_blocked()
        plan = planned.document
        needed_bytes = kept_bytes.copy()
        for target in plan.targets:
            needed_bytes[target.file_system_id] += plan.space_needed_bytes // len(plan.targets)
            total_bytes = needed_bytes[target.file_system_id]
            if target.free_bytes is not None and total_bytes > target.free_bytes:
                raise Refused(
                    f"With the data that earlier runs keep, run {number} needs "
                    f"{format_bytes(total_bytes)}; {format_bytes(target.free_bytes)} is free "
                    f"on {target.mount_point}.",
                    "Make fewer or smaller runs, or do not keep their data.",
                )
        if plan.keeps_data:
            kept_bytes = needed_bytes


@dataclass(frozen=True)
class Batch:
    """Runs to execute in order. Their folders are named in advance, for a dashboard to watch."""

    requests: tuple[RunRequest, ...]
    folders: tuple[RunFolder, ...]

    @classmethod
    def of(cls, requests: Sequence[RunRequest]) -> "Batch":
        stem, count = new_run_id(), len(requests)
        ids = [f"{stem}-{n + 1:0{len(str(count))}}" for n in range(count)] if count > 1 else [stem]
        folders = (RunFolder(r.results_dir / name) for r, name in zip(requests, ids, strict=True))
        return cls(tuple(requests), tuple(folders))

    def run(
        self, stop: CancelToken, dashboard_pid: int | None = None
    ) -> Generator[Result, None, None]:
        """Execute the runs until one does not complete. Refuses first if any is blocked."""
        with stop.interruptible(self._stopped_before(self.folders[0])):
            plans = plan_all(self.requests)
        refuse_if_blocked(plans)
        following = (*self.folders[1:], None)
        with ExitStack() as resources:
            for address in {request.spec.metrics_listen for request in self.requests}:
                if address:
                    from storagebench.runs.record.metrics import serve_metrics

                    resources.enter_context(serve_metrics(address, self.folders))
            if len(self.folders) > 1:
                _lock_while_running(self.folders[0], resources)
            for request, folder, next_folder in zip(
                self.requests, self.folders, following, strict=True
            ):
                _pause(request.pause_seconds, stop)
                # Later runs are planned again, as earlier ones may have changed the target.
                with stop.interruptible(self._stopped_before(folder)):
                    planned = plans[0] if folder is self.folders[0] else plan_run(request)
                result = execute(
                    planned, folder, stop, next_folder=next_folder, dashboard_pid=dashboard_pid
                )
                yield result
                if result.partial:
                    return

    def _stopped_before(self, folder: RunFolder) -> Stopped:
        done = f"{self.folders.index(folder)} of {count_of(len(self.folders), 'run')}"
        return Stopped(f"Stopped after {done}.")


def _pause(seconds: float, stop: CancelToken) -> None:
    until = time.monotonic() + seconds
    while not stop.count and (left_seconds := until - time.monotonic()) > 0:
        time.sleep(min(left_seconds, _STOP_POLL_SECONDS))


def _lock_while_running(folder: RunFolder, resources: ExitStack) -> None:
    """Lock the batch's file, so that it can be watched and stopped between runs too."""
    with suppress(OSError):
        folder.path.parent.mkdir(parents=True, exist_ok=True)
        lock = resources.enter_context(folder.batch_lock_path.open("wb"))
        resources.callback(folder.batch_lock_path.unlink, missing_ok=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
