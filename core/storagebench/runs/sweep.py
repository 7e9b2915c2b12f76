"""The supervisor's own clean-up after a failed run, for what dead ranks could not remove."""

import threading
import time
from contextlib import closing

from storagebench.errors import StorageBenchError
from storagebench.findings import Finding, Outcome
from storagebench.runs.rank import Assignment
from storagebench.runs.run_data import remove_run_data
from storagebench.storage.backends import open_store

# The target may be what hung the ranks.
SWEEP_STALL_SECONDS = 15


def data_places(assignment: Assignment) -> list[str]:
    marker = assignment.marker
    locations = [place for place in assignment.plan.locations if place.scheme != "null"]
    return [place.describe(marker.prefix).rstrip("/") for place in locations] if marker else []


def sweep_from_here(assignment: Assignment, *, kept: bool) -> Finding | None:
    """Of `kept` data only open uploads go. Returns a finding if something may be left."""
    marker, plan = assignment.marker, assignment.plan
    if marker is None:
        return None
    progress_at = time.monotonic()
    fault: str | None = "the target does not answer"

    def note_progress() -> None:
        nonlocal progress_at
        progress_at = time.monotonic()

    def sweep() -> None:
        nonlocal fault
        try:
            for location in plan.locations:
                with closing(open_store(location, plan.spec)) as store:
                    if kept:
                        store.prune(marker.prefix)
                    else:
                        remove_run_data(store, marker, note_progress)
            fault = None
        except StorageBenchError as error:
            fault = error.message.rstrip(".")

    thread = threading.Thread(target=sweep, name="sweep", daemon=True)
    thread.start()
    limit_seconds = min(SWEEP_STALL_SECONDS, max(plan.spec.stall_timeout, 5))
    while thread.is_alive() and time.monotonic() - progress_at < limit_seconds:
        thread.join(0.1)
    if fault is None:
        return None
    return Finding(
        rule="leftovers",
        outcome=Outcome.WARNING,
        path=", ".join(data_places(assignment)),
        message=f"The run's data may not all be removed: {fault}.",
        remedy="Once the target is back, use: storagebench-tui runs clean",
    )
