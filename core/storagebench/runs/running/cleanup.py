"""The clean-up after a failed run, for what dead ranks could not remove."""

from contextlib import closing
from functools import partial
from itertools import count

from storagebench.bounded import Progress, run_bounded
from storagebench.checks import Finding
from storagebench.cluster.group import Group
from storagebench.cluster.placement import SCHEDULERS_CHOICE, place_ranks
from storagebench.errors import RunFailed, StorageBenchError
from storagebench.runs.running.host_inventory import ask_each_host
from storagebench.runs.running.rank import RankTask
from storagebench.runs.running.run_data import open_for_clean_up, remove_left_data
from storagebench.runs.running.stopping import CancelToken
from storagebench.storage.checks import LEFTOVERS
from storagebench.storage.location import Location

# The target may be what hung the ranks.
_STALL_SECONDS = 15
_REMOVALS_A_REPORT = 100


def data_places(task: RankTask) -> list[str]:
    marker = task.marker
    locations = [place for place in task.plan.locations if place.kind.keeps_data]
    return [place.describe(marker.prefix).rstrip("/") for place in locations] if marker else []


def clean_up(task: RankTask, stop: CancelToken, *, kept: bool, lost_ranks: bool) -> Finding | None:
    """Remove a failed run's data (only open uploads if `kept`); a finding if some may be left."""
    locations = task.plan.locations
    folders = tuple(location for location in locations if location.kind.is_local_path)
    remedy = LEFTOVERS.remedy
    try:
        _clean_from_this_host(task, locations, kept, lambda: None)
        if task.marker and folders and lost_ranks and not (kept or task.on_this_host):
            remedy = "On each host with a target of its own, use: storagebench-tui runs clean"
            _clean_other_hosts(task, folders, stop)
    except StorageBenchError as error:
        return LEFTOVERS.flag(
            f"The run's data may not all be removed: {error.message}",
            path=", ".join(data_places(task)),
            remedy=remedy,
        )
    return None


def _clean_from_this_host(
    task: RankTask, locations: tuple[Location, ...], kept: bool, on_progress: Progress
) -> None:
    marker, spec = task.marker, task.plan.spec
    if marker is None:
        return

    def remove(note_progress: Progress) -> None:
        def removed_one() -> None:
            note_progress()
            on_progress()

        for location in locations:
            if kept:
                with closing(open_for_clean_up(location, spec)) as store:
                    store.prune(marker.prefix, removed_one)
            else:
                remove_left_data(location, spec, marker, removed_one)

    run_bounded(remove, min(_STALL_SECONDS, max(spec.stall_timeout, 5)), "the target")


def _clean_other_hosts(task: RankTask, folders: tuple[Location, ...], stop: CancelToken) -> None:
    """Clean up on each host with a short second job, since targets may be local to a host."""
    plan = task.plan
    placement = place_ranks(plan.spec, plan.ranks)
    if stop.count > 1 or placement.launch is None or SCHEDULERS_CHOICE in placement.ranks_by_host:
        raise RunFailed("ranks on other hosts ended before they could clean up.")
    ask_each_host(plan.spec, partial(_clean_as_rank, task, folders), stop, count_to_stop=2)


def _clean_as_rank(task: RankTask, folders: tuple[Location, ...], group: Group) -> None:
    removals = count(1)

    def show_life() -> None:
        if next(removals) % _REMOVALS_A_REPORT == 0:
            group.send(None)

    try:
        _clean_from_this_host(task, folders, False, show_life)
    except StorageBenchError as error:
        group.send(RunFailed(f"on {group.host}, {error.message}"))
