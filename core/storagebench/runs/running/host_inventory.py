"""Short jobs with one rank on each host: describing the hosts, and cleaning up after a run."""

import tempfile
import time
from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from storagebench.checks import Finding, Outcome, worst_first
from storagebench.cluster.group import START_SECONDS, Group, Work
from storagebench.cluster.host_list import some_of
from storagebench.cluster.inventory import (
    Host,
    Mount,
    compare_hosts,
    describe_host,
    device_name,
    mount_options,
    total_memory_bytes,
)
from storagebench.cluster.membership import check_placement
from storagebench.cluster.placement import (
    SCHEDULERS_CHOICE,
    Placement,
    default_ranks,
    host_names,
    place_ranks,
    start_job,
)
from storagebench.cluster.settings import RankSettings
from storagebench.errors import RunFailed, Stopped, StorageBenchError
from storagebench.runs.running.stopping import CancelToken
from storagebench.storage.location import Location
from storagebench.storage.target import inspect_target


class HostInventory(BaseModel, frozen=True):
    hosts: list[Host]
    # Summed over real machines.
    memory_bytes: int | None
    findings: list[Finding]


def describe_this_host(name: str, locations: Sequence[Location]) -> Host:
    targets = [inspect_target(location) for location in locations if location.kind.is_local_path]
    mounts = [
        Mount(
            location=target.location,
            file_system=target.file_system,
            mount_point=target.mount_point,
            source=target.source,
            options=mount_options(target.mount_point),
            device=device_name(target.block_device),
            free_bytes=target.free_bytes,
        )
        for target in targets
    ]
    return describe_host(name, mounts)


def inventory_hosts(
    settings: RankSettings, locations: Sequence[Location], stop: CancelToken
) -> HostInventory:
    """Describe and compare the hosts, without writing on any of them."""
    placement = one_rank_a_host(settings)[1]
    answers = ask_each_host(settings, partial(_describe, locations), stop)
    by_name = {answer.name: answer for answer in answers if isinstance(answer, Host)}
    hosts = [by_name.pop(name) for name in placement.ranks_by_host if name in by_name]
    hosts += by_name.values()
    findings = [*compare_hosts(hosts), *placement.findings]
    if placement.launch and SCHEDULERS_CHOICE not in placement.ranks_by_host:
        placed = check_placement(placement.ranks_by_host, [host.name for host in hosts])
        findings += [] if placed.outcome is Outcome.PASS else [placed]
    return HostInventory(
        hosts=hosts, memory_bytes=total_memory_bytes(hosts), findings=worst_first(findings)
    )


def one_rank_a_host(settings: RankSettings) -> tuple[RankSettings, Placement]:
    """Settings and placement for one rank a host, or for all ranks of the user's launcher."""
    settings = settings.model_copy(update={"hosts": host_names(settings), "num_processes": None})
    return settings, place_ranks(settings, default_ranks(settings, 1))


def ask_each_host(
    settings: RankSettings, work: Work, stop: CancelToken, *, count_to_stop: int = 1
) -> list[object]:
    """Run `work` on each host and return its messages. Raises on an error or a timeout."""
    settings, placement = one_rank_a_host(settings)
    answers: list[object] = []
    with tempfile.TemporaryFile() as log:
        job = start_job(settings, sum(placement.ranks_by_host.values()), work, log)
        try:
            heard_at = time.monotonic()
            while job.running:
                for answer in job.receive(0.1):
                    if isinstance(answer, StorageBenchError):
                        raise answer
                    answers.append(answer)
                    heard_at = time.monotonic()
                if stop.count >= count_to_stop:
                    raise Stopped
                if time.monotonic() - heard_at > START_SECONDS:
                    raise _silence(placement, answers)
        finally:
            job.kill()
    return answers


def _silence(placement: Placement, answers: list[object]) -> RunFailed:
    answered = {answer.name for answer in answers if isinstance(answer, Host)}
    silent = some_of([name for name in placement.ranks_by_host if name not in answered])
    return RunFailed(
        f"No answer came from {silent or 'the launcher'} within {START_SECONDS} s.",
        "Check that the target's mount responds there, and that no firewall blocks MPI.",
    )


def _describe(locations: Sequence[Location], group: Group) -> None:
    if group.first_on_host:
        group.send(describe_this_host(group.host, locations))
