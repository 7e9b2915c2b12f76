"""Several runs, one after another, under one supervisor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from storagebench.errors import NothingToRead, Stopped
from storagebench.runs.execute import execute
from storagebench.runs.folder import RunFolder
from storagebench.runs.planning import PlannedRun, plan_run
from storagebench.runs.request import RunRequest, new_run_id
from storagebench.runs.stopping import StopSwitch
from storagebench.workload.result import Result


def plan_all(requests: Sequence[RunRequest]) -> list[PlannedRun]:
    """A plan for each, except a run that reads what an earlier one of them has yet to write."""
    plans: list[PlannedRun] = []
    for request in requests:
        try:
            plans.append(plan_run(request))
        except NothingToRead:
            if not any(planned.document.keeps_data for planned in plans):
                raise
    return plans


@dataclass(frozen=True)
class Batch:
    """The folders are named in advance, so that a dashboard knows where to look."""

    requests: tuple[RunRequest, ...]
    folders: tuple[RunFolder, ...]

    @classmethod
    def of(cls, requests: Sequence[RunRequest]) -> "Batch":
        stem, count = new_run_id(), len(requests)
        ids = [f"{stem}-{n + 1:0{len(str(count))}}" for n in range(count)] if count > 1 else [stem]
        folders = (RunFolder(r.results_dir / name) for r, name in zip(requests, ids, strict=True))
        return cls(tuple(requests), tuple(folders))

    def run(self, stop: StopSwitch, dashboard_pid: int | None = None) -> Iterator[Result]:
        """Refuses before the first run if any is blocked; ends after one that does not complete."""
        plans = plan_all(self.requests)
        for planned in plans:
            planned.refuse_if_blocked()
        following = (*self.folders[1:], None)
        for request, folder, next_folder in zip(
            self.requests, self.folders, following, strict=True
        ):
            # Later runs are planned again, as earlier ones may have changed the target.
            planned = plans[0] if folder is self.folders[0] else plan_run(request)
            if stop.presses:
                raise Stopped
            result = execute(
                planned, folder, stop, next_folder=next_folder, dashboard_pid=dashboard_pid
            )
            yield result
            if result.partial:
                return
