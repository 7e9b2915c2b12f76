"""The checks that only the ranks' own hosts can make: access, memory, space and a shared target."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from storagebench.checks import Finding, Outcome, failures, worst_first
from storagebench.cluster.checks import SHARED_TARGET
from storagebench.cluster.group import Group
from storagebench.cluster.host_list import some_of
from storagebench.errors import Refused, StorageBenchError
from storagebench.harness.base import Environment
from storagebench.harness.context import RankContext
from storagebench.harness.plan import Plan
from storagebench.runs.running.run_data import MARKER_NAME, Marker
from storagebench.runs.setup.planning import check_host, check_space
from storagebench.storage.store import Store
from storagebench.storage.target import check_new_targets, inspect_target, missing_folders

# A network file system may take a moment to show another host's new file.
VISIBLE_SECONDS = 10.0
_LOOK_SECONDS = 0.25


def check_access_and_memory(plan: Plan[Any], context: RankContext) -> None:
    _check_on_each_host(context, partial(check_host, plan, Environment()))


def check_free_space(plan: Plan[Any], context: RankContext, *, shared: bool) -> None:
    """Check for space: for all data on a shared target, else for each host's own ranks."""

    def check(ranks_here: int) -> Iterator[Finding]:
        part_bytes = plan.space_needed_bytes * (plan.ranks if shared else ranks_here) // plan.ranks
        return check_space(part_bytes, [inspect_target(location) for location in plan.locations])

    _check_on_each_host(context, check)


def _check_on_each_host(context: RankContext, check: Callable[[int], Iterator[Finding]]) -> None:
    group = context.group
    ranks_here = context.gather(group.host).count(group.host)
    own = [
        finding.model_copy(update={"message": f"On {group.host}: {finding.message}"})
        for finding in (check(ranks_here) if group.first_on_host else ())
    ]
    findings = worst_first(finding for found in context.gather(own) for finding in found)
    if failed := failures(findings):
        more = f" Checks that failed besides: {len(failed) - 1}." * (len(failed) > 1)
        raise Refused(failed[0].message + more, failed[0].remedy or "")
    if group.rank == 0:
        # One finding a rule: that of the host that fared worst.
        for finding in {finding.rule: finding for finding in reversed(findings)}.values():
            context.report(finding)


@contextmanager
def target_created_first(plan: Plan[Any], group: Group) -> Iterator[None]:
    """Have rank 0 create the target before another host looks it up. Removes it again if empty.

    An NFS client remembers a failed lookup for up to a minute, so a host that looked too early
    would take a shared target for unshared.
    """
    writes_here = plan.key_pattern is not None and group.first_on_host
    locations = [
        location for location in plan.locations if writes_here and location.kind.is_local_path
    ]
    new_folders: list[Path] = []
    try:
        if group.rank:
            group.barrier()
            for location in locations:
                _refresh_lookups(location.path)
        warnings = (
            list(check_new_targets(locations, Environment().default_location()))
            if locations
            else []
        )
        new_folders = [path for location in locations for path in missing_folders(location)]
        if group.rank == 0:
            for folder in sorted(new_folders):
                # The access check that follows names the cause.
                with suppress(OSError):
                    folder.mkdir()
            group.barrier()
        _report_with_hosts(warnings, group)
        yield
    finally:
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def _report_with_hosts(findings: list[Finding], group: Group) -> None:
    """Gather every rank's findings, and report each once with the hosts that had it."""
    alike: dict[str, tuple[Finding, list[str]]] = {}
    for host, found in group.gather((group.host, findings)):
        for finding in found:
            alike.setdefault(finding.message, (finding, []))[1].append(host)
    for finding, hosts in alike.values() if group.rank == 0 else ():
        message = f"On {some_of(hosts)}: {finding.message}"
        group.send(finding.model_copy(update={"message": message}))


def _refresh_lookups(path: str) -> None:
    """Open each folder on the way to `path`, which makes an NFS client drop outdated misses."""
    for folder in (*reversed(Path(path).parents), Path(path)):
        with suppress(OSError):
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def mark_target(plan: Plan[Any], marker: Marker | None, context: RankContext) -> bool:
    """Write the run's marker on each host's target, and return whether all hosts share it.

    Rank 0 writes first and the other hosts look for its marker. That works on any file system.
    """
    group = context.group
    stores = [store for store in context.stores if store.location.kind.keeps_data]
    on_folders = any(store.location.kind.is_local_path for store in stores)
    if not (marker or (plan.needs_shared_target and on_folders)):
        return True
    key = marker.key if marker else context.data_prefix + MARKER_NAME
    try:
        written = context.broadcast(group.rank == 0 and _write_marker(stores, marker, key))
        hidden: list[Store] = []
        if written and group.first_on_host and group.rank:
            # That all endpoints see one bucket is checked before the ranks start.
            folders = [store for store in stores if store.location.kind.is_local_path]
            hidden = _hidden(folders, key, context, wait_long=plan.needs_shared_target)
        hidden_by_host = context.gather((group.host, [str(store.location) for store in hidden]))
    finally:
        if group.rank == 0 and marker is None:
            _remove_probe(stores, key, context.data_prefix)
    findings = list(_sharing_findings(plan, hidden_by_host, written=written)) if on_folders else []
    if failed := failures(findings):
        raise Refused(failed[0].message, failed[0].remedy or "")
    for finding in findings if group.rank == 0 else ():
        context.report(finding)
    if marker:
        _write_marker(hidden, marker, key)
    return not any(locations for _, locations in hidden_by_host)


def _write_marker(stores: Sequence[Store], marker: Marker | None, key: str) -> bool:
    if marker:
        for store in stores:
            marker.write(store)
        return True
    # A run that only reads may do so from a target that it cannot write.
    try:
        for store in stores:
            store.put_metadata(key, b"{}")
    except StorageBenchError:
        return False
    return True


def _remove_probe(stores: Sequence[Store], key: str, prefix: str) -> None:
    for store in stores:
        if store.size(key) is not None:
            store.delete(key)
            store.prune(prefix)


def _hidden(stores: list[Store], key: str, context: RankContext, *, wait_long: bool) -> list[Store]:
    deadline = time.monotonic() + (VISIBLE_SECONDS if wait_long else 4 * _LOOK_SECONDS)
    while (stores := [s for s in stores if s.size(key) is None]) and time.monotonic() < deadline:
        context.pause(_LOOK_SECONDS)
        for store in stores:
            _refresh_lookups(os.path.join(store.location.path, os.path.dirname(key)))
    return stores


def _sharing_findings(
    plan: Plan[Any], hidden_by_host: list[tuple[str, list[str]]], *, written: bool
) -> Iterator[Finding]:
    hosts = list(dict.fromkeys(host for host, _ in hidden_by_host))
    if len(hosts) == 1:
        return
    unseen = {host: locations[0] for host, locations in hidden_by_host if locations}
    if not written:
        yield SHARED_TARGET.unchecked("The target is read-only, so it may not be shared.")
    elif not unseen:
        yield SHARED_TARGET.passed(f"All {len(hosts)} hosts see the same target.")
    else:
        outcome = Outcome.FAIL if plan.needs_shared_target else Outcome.WARNING
        message = (
            f"{next(iter(unseen.values()))} is not shared: {some_of(list(unseen))} cannot see "
            f"what {hosts[0]} wrote there"
        ) + (
            ", and ranks of this run read each other's files."
            if plan.needs_shared_target
            else ", so the figures add up separate stores."
        )
        yield SHARED_TARGET.flag(message, outcome=outcome)
