"""Removing a run's data from other hosts, after its ranks were lost before they could."""

from contextlib import closing
from functools import partial

from storagebench.cluster.group import Group
from storagebench.cluster.placement import SCHEDULERS_CHOICE, place_ranks
from storagebench.errors import StorageBenchError
from storagebench.findings import Finding, Outcome
from storagebench.runs.rank import Assignment
from storagebench.runs.run_data import remove_run_data
from storagebench.runs.stopping import StopSwitch
from storagebench.runs.survey import ask_each_host
from storagebench.storage.backends import open_store

# Removals between two signs of life.
_REPORT_EVERY = 100


def sweep_other_hosts(assignment: Assignment, stop: StopSwitch) -> Finding | None:
    """Returns a finding if data may be left on a target that this host may not see."""
    plan = assignment.plan
    folders = [str(location) for location in plan.locations if location.is_folder]
    if assignment.marker is None or assignment.on_this_host or not folders:
        return None
    placement = place_ranks(plan.spec, plan.ranks)
    if stop.presses > 1 or placement.launch is None or SCHEDULERS_CHOICE in placement.ranks_by_host:
        fault = "its ranks ended before they could clean up."
    else:
        try:
            ask_each_host(plan.spec, partial(_sweep, assignment), stop, presses_to_stop=2)
        except StorageBenchError as error:
            fault = error.message
        else:
            return None
    return Finding(
        rule="leftovers",
        outcome=Outcome.WARNING,
        path=", ".join(folders),
        message=f"Other hosts may still hold data of this run: {fault}",
        remedy="On each host with a target of its own, use: storagebench-tui runs clean",
    )


def _sweep(assignment: Assignment, group: Group) -> None:
    removed = 0

    def count() -> None:
        nonlocal removed
        removed += 1
        if removed % _REPORT_EVERY == 0:
            group.send(removed)

    try:
        for location in assignment.plan.locations:
            if assignment.marker and location.is_folder:
                with closing(open_store(location, assignment.plan.spec)) as store:
                    remove_run_data(store, assignment.marker, count)
    except StorageBenchError as error:
        group.send(error)
