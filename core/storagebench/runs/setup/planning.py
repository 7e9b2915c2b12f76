"""A workload's plan, with the checks that every run gets before any I/O."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from storagebench.bounded import Progress, run_bounded
from storagebench.checks import Check, Finding, failures, worst_first
from storagebench.cluster.placement import place_ranks, runs_on_this_host
from storagebench.engine.library import has_native_engine, not_built
from storagebench.errors import Refused, RunFailed
from storagebench.harness.base import Environment
from storagebench.harness.plan import Plan, PlanDocument
from storagebench.runs.checks import MEMORY, RESULTS_ACCESS, RESULTS_ON_TARGET
from storagebench.runs.setup.files import guard_run_outputs, input_fingerprints
from storagebench.runs.setup.request import RunRequest
from storagebench.storage.checks import CHUNK_SIZE, SPACE, TARGET_ACCESS, TARGET_IN_MEMORY
from storagebench.storage.location import Location
from storagebench.storage.target import (
    TargetInfo,
    check_new_targets,
    inspect_target,
    nearest_existing,
)
from storagebench.units import MIB, count_of, format_bytes
from storagebench.user_folders import NO_HOME
from storagebench.workloads import find_workload

# A rank's interpreter and libraries, before it holds any data.
RANK_BASE_BYTES = 56 * MIB
MPI_BYTES = 20 * MIB
# --stall-timeout is kept within these for the first look at a folder.
_FOLDER_ANSWER_SECONDS = (5, 60)


@dataclass(frozen=True)
class PlannedRun:
    request: RunRequest
    plan: Plan[Any]
    document: PlanDocument
    on_this_host: bool = True

    @property
    def blockers(self) -> list[Finding]:
        return failures(self.document.findings)

    def refuse_if_blocked(self) -> None:
        if blockers := self.blockers:
            message = " ".join(finding.message for finding in blockers)
            raise Refused(message, " ".join(finding.remedy or "" for finding in blockers).strip())


def plan_run(request: RunRequest) -> PlannedRun:
    """Plan a run without writing. Raises `Refused`, or returns a plan that may have blockers."""
    environment = Environment(on_this_host=runs_on_this_host(request.spec))
    _refuse_silent_folders(request, environment)
    guard_run_outputs([request])
    plan = find_workload(request.workload).workload.plan(request.spec, environment)
    _refuse_what_null_ignores(plan)
    placement = place_ranks(plan.spec, plan.ranks)
    targets = [environment.target(location) for location in plan.locations]
    rank_bytes, launch = _rank_bytes(plan), placement.launch
    findings = [
        *plan.findings,
        *placement.findings,
        *check_host(plan, environment, placement.most_ranks_on_a_machine),
        *check_space(plan.space_needed_bytes, targets),
        *_check_targets(plan, targets, request),
        *_check_new_targets(plan, environment),
    ]
    document = PlanDocument(
        workload=request.workload,
        title=plan.title,
        summary=list(plan.summary),
        ranks=plan.ranks,
        ranks_by_host=placement.ranks_by_host,
        launch_command=list(launch.command) if launch else None,
        targets=targets,
        io=plan.io,
        phases=list(plan.phases),
        tiers=list(plan.tiers),
        latency_of=plan.latency_of,
        keeps_data=plan.key_pattern is not None and (plan.keeps_data or plan.spec.keep_data),
        space_needed_bytes=plan.space_needed_bytes,
        memory_needed_bytes=rank_bytes * placement.most_ranks_on_a_machine,
        memory_per_rank_bytes=rank_bytes,
        input_fingerprints=input_fingerprints(plan.spec),
        findings=worst_first(findings),
        **plan.figures,
    )
    return PlannedRun(request, plan, document, environment.on_this_host)


def _refuse_silent_folders(request: RunRequest, environment: Environment) -> None:
    """Refuse folders that do not answer in time, as planning would hang on a dead mount."""
    targets = request.targets if environment.on_this_host else []
    least_seconds, most_seconds = _FOLDER_ANSWER_SECONDS
    seconds = min(max(request.spec.stall_timeout, least_seconds), most_seconds)
    for place in (*targets, str(request.results_dir)):
        try:
            run_bounded(partial(_look_at, Location.parse(place)), seconds, place)
        except RunFailed as silence:
            raise Refused(silence.message, "Check that its file system is up.") from None


def _look_at(location: Location, _: Progress) -> None:
    inspect_target(location)


def _refuse_what_null_ignores(plan: Plan[Any]) -> None:
    if plan.locations and all(not location.kind.keeps_data for location in plan.locations):
        reason = "on null://, which holds no data"
        plan.spec.refuse_changed("keep_data", reason=reason)
        checks_memory = any(tier.name != "storage" and not tier.modelled for tier in plan.tiers)
        if plan.spec.verify == "full" and not checks_memory:
            plan.spec.refuse_changed("verify", reason=reason)


def check_host(plan: Plan[Any], environment: Environment, ranks: int) -> Iterator[Finding]:
    """Check the targets and memory of this host for that many ranks."""
    yield from _check_access(plan, environment)
    targets = [environment.target(location) for location in plan.locations]
    for target in targets:
        if target.in_memory:
            yield TARGET_IN_MEMORY.flag(
                f"The target is {target.file_system}: this measures memory, not storage.",
                path=target.location,
            )
    # Data written to tmpfs is memory too.
    in_memory_bytes = (
        plan.space_needed_bytes * sum(t.in_memory for t in targets) // (len(targets) or 1)
    )
    needed_bytes = _rank_bytes(plan) * ranks + in_memory_bytes * ranks // plan.ranks
    scope = count_of(ranks, "rank") + " and data in tmpfs" * bool(in_memory_bytes)
    yield _check_memory(
        needed_bytes, environment.available_memory_bytes(), scope, plan.memory_remedy
    )


def _rank_bytes(plan: Plan[Any]) -> int:
    pool_bytes = plan.io.memory_bytes if plan.locations else 0
    mpi_bytes = MPI_BYTES if plan.spec.uses_mpi else 0
    return RANK_BASE_BYTES + mpi_bytes + plan.rank_memory_bytes + pool_bytes


def _check_access(plan: Plan[Any], environment: Environment) -> Iterator[Finding]:
    if plan.spec.io_engine == "native" and environment.on_this_host and not has_native_engine():
        raise not_built("this host")
    if plan.key_pattern is not None and environment.on_this_host:
        for location in plan.locations:
            if location.kind.is_local_path:
                yield from _check_writable(TARGET_ACCESS, location.path, "target")


def _check_new_targets(plan: Plan[Any], environment: Environment) -> Iterator[Finding]:
    """Warn of targets that the run must create. Other hosts do this as they create them."""
    if plan.key_pattern is not None and environment.on_this_host:
        yield from check_new_targets(plan.locations, environment.default_location())


def _why_unusable(path: str) -> str | None:
    """Why a path cannot be used: a link loop, too long a name or a broken link; else None."""
    for place in (Path(path), *Path(path).parents):
        try:
            place.stat()
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(place):
                return f"{place} is a link to nothing"
        except OSError as error:
            return error.strerror
        else:
            break
    return None


def _check_writable(check: Check, path: str, role: str) -> Iterator[Finding]:
    place = nearest_existing(path)
    if Path(path).is_relative_to(NO_HOME):
        cause = "this user has no home folder, and HOME is not set"
    elif unusable := _why_unusable(path):
        cause = unusable
    elif not place.is_dir():
        cause = f"{place} is a file, not a folder"
    elif not os.access(place, os.W_OK | os.X_OK):
        cause = f"{place} is read-only for this user"
    else:
        return
    yield check.flag(
        f"The {role} cannot be written: {cause}.", path=path, remedy=f"Choose another {role}."
    )


def check_space(needed_bytes: int, targets: list[TargetInfo]) -> Iterator[Finding]:
    by_file_system: dict[object, list[TargetInfo]] = defaultdict(list)
    for target in targets if needed_bytes else ():
        by_file_system[target.file_system_id or target.location].append(target)
    for sharing in by_file_system.values():
        target, share_bytes = sharing[0], needed_bytes * len(sharing) // len(targets)
        needs = f"Needs {format_bytes(share_bytes)}"
        facts = {"path": target.location, "expected": share_bytes, "found": target.free_bytes}
        if target.free_bytes is None:
            yield SPACE.unchecked(f"{needs}; free space is unknown from here.", **facts)
        else:
            free = f"{format_bytes(target.free_bytes)} is free"
            message = f"{needs} of space; {free} on {target.mount_point} ({target.file_system})."
            yield SPACE.require(share_bytes <= target.free_bytes, message, **facts)


def _check_memory(
    needed_bytes: int, available_bytes: int | None, scope: str, remedy: str | None
) -> Finding:
    needs = f"Needs {format_bytes(needed_bytes)} of memory for {scope}"
    facts = {"expected": needed_bytes, "found": available_bytes}
    if available_bytes is None:
        return MEMORY.unchecked(f"{needs} on a host; not checked from here.", **facts)
    message = f"{needs}; {format_bytes(available_bytes)} is available on the host."
    if remedy and needed_bytes > available_bytes:
        return MEMORY.flag(message, remedy=remedy, **facts)
    return MEMORY.require(needed_bytes <= available_bytes, message, **facts)


def _check_targets(
    plan: Plan[Any], targets: list[TargetInfo], request: RunRequest
) -> Iterator[Finding]:
    results = str(request.results_dir)
    yield from _check_writable(RESULTS_ACCESS, results, "--results-dir")
    results_file_system = inspect_target(Location("file", results)).file_system_id
    if any(target.file_system_id == results_file_system for target in targets):
        yield RESULTS_ON_TARGET.flag(
            "Results are saved on the file system under test.", path=results
        )
    if plan.locations and plan.spec.chunk_size not in (None, plan.io.chunk_bytes):
        yield CHUNK_SIZE.flag(
            f"Chunks are rounded up to {plan.io.chunk_bytes:,} bytes, a whole block.",
            expected=plan.spec.chunk_size,
            found=plan.io.chunk_bytes,
            remedy=None,
        )
