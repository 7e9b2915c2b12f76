"""One rank's life: set up, run the workload, clean up, and say how it went."""

import gc
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from storagebench.cluster.binding import Cores, bind_to_core, place_among_peers
from storagebench.cluster.group import STOP_GRACE_SECONDS, Group
from storagebench.cluster.inventory import Host, allowed_cpu_numbers
from storagebench.cluster.membership import RankInfo
from storagebench.engine.library import has_native_engine, not_built
from storagebench.engine.opening import open_engines
from storagebench.errors import Refused, RunFailed, Stopped, StorageBenchError, shortages_explained
from storagebench.harness.context import RankContext
from storagebench.harness.heartbeat import STORE_FACT, Reporter
from storagebench.harness.plan import Plan, data_prefix
from storagebench.measure.load import LoadProbe
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.runs.running.host_checks import (
    check_access_and_memory,
    check_free_space,
    mark_target,
    target_created_first,
)
from storagebench.runs.running.host_inventory import describe_this_host
from storagebench.runs.running.packing import Packer
from storagebench.runs.running.run_data import Marker, remove_run_data
from storagebench.storage.backends import open_store
from storagebench.storage.store import StoreContext
from storagebench.storage.target import inspect_target
from storagebench.workloads import find_workload

CLEAN_UP = "clean-up"


@dataclass(frozen=True)
class RankTask:
    """All that a rank needs: it reads no preset and inherits no settings."""

    run_id: str
    workload: str
    plan: Plan[Any]
    nonce: str
    # None for a run that writes nothing.
    marker: Marker | None
    # False if planning could not check the ranks' hosts, so that they must.
    on_this_host: bool = True
    # What reaches an object store. It holds keys, so a task is never stored or logged.
    access: Any = None

    def keeps_data(self, *, completed: bool) -> bool:
        return bool(self.plan.spec.keep_data) or (completed and self.plan.keeps_data)


class Finished(NamedTuple):
    rank: int
    completed: bool


def run_rank(task: RankTask, group: Group) -> None:
    with nullcontext() if task.on_this_host else target_created_first(task.plan, group):
        _run_rank(task, group)


def _run_rank(task: RankTask, group: Group) -> None:
    locations = task.plan.locations
    host = describe_this_host(group.host, locations) if group.first_on_host else None
    group.send(RankInfo(group.rank, group.host, host, allowed_cpu_numbers()))
    meters = Meters()
    reporter = Reporter(group, meters, _load_probe(task.plan, group, host), Packer())
    context = RankContext(
        run_id=task.run_id,
        data_prefix=data_prefix(task.run_id),
        group=group,
        meters=meters,
        payload=Payload(task.nonce, task.plan.spec.seed),
        reporter=reporter,
        access=task.access,
    )
    completed = _attempt(_work, task, context)
    context.untimed(CLEAN_UP)
    # After a failure no rank can know that the others have stopped writing, so all sweep.
    sweeps = group.first_on_host or not completed
    if sweeps and not task.keeps_data(completed=completed):
        _attempt(_remove_data, task, context)
    _attempt(_close_io, task, context)
    reporter.close()
    group.send(Finished(group.rank, completed))


def _attempt(
    part: Callable[[RankTask, RankContext], None], task: RankTask, context: RankContext
) -> bool:
    group = context.group
    try:
        with shortages_explained(f"Rank {group.rank}"):
            part(task, context)
    except Stopped:
        return False
    except StorageBenchError as error:
        group.send(error)
    except Exception as error:
        logging.getLogger(__name__).exception("Rank %d failed", group.rank)
        message = f"Rank {group.rank} hit a fault of ours: {error!r}."
        group.send(RunFailed(message, "Please report it, with run.log."))
    else:
        return True
    # Let the others stop first, or they would fail on the files that this rank removes.
    group.stopping.wait(STOP_GRACE_SECONDS)
    return False


def _load_probe(plan: Plan[Any], group: Group, host: Host | None) -> LoadProbe:
    if host is None or not group.first_on_machine:
        return LoadProbe(whole_host=False)
    devices = [inspect_target(location).block_device for location in plan.locations]
    known = [device for device in devices if device]
    return LoadProbe(
        whole_host=True,
        devices=known if known == devices else (),
        links=[link.name for link in host.links],
        nfs_mounts=[m.mount_point or "" for m in host.mounts if m.file_system in ("nfs", "nfs4")],
    )


def _work(task: RankTask, context: RankContext) -> None:
    workload = find_workload(task.workload).workload
    if not task.on_this_host:
        check_access_and_memory(task.plan, context)
    native = _runs_native(task.plan, context)
    _bind(task.plan, context, native=native)
    _open_io(task, context, native=native)
    # Now for the clean-up of a killed run, and again once it is known how I/O was really done.
    _record_store(context)
    shared = mark_target(task.plan, task.marker, context)
    if not task.on_this_host:
        check_free_space(task.plan, context, shared=shared)
    context.barrier()
    try:
        workload.run(task.plan, context)
    finally:
        # Nothing may be written once the clean-up has begun.
        for engine in context.engines:
            engine.cancel()
        _record_store(context)
    context.barrier()


def _runs_native(plan: Plan[Any], context: RankContext) -> bool:
    """Whether to use the native engine. All ranks use the same, so one result has one engine."""
    asked = plan.spec.io_engine
    if asked == "threads" or not any(at.kind.has_native_engine for at in plan.locations):
        return False
    lacking = list(
        filter(None, context.gather(None if has_native_engine() else context.group.host))
    )
    if lacking and asked == "native":
        raise not_built(lacking[0])
    return not lacking


def _bind(plan: Plan[Any], context: RankContext, *, native: bool) -> None:
    """Bind the rank to a core, before any I/O thread starts, so that all of them inherit it."""
    asked = plan.spec.cpu_binding
    if asked == "none" or (asked == "auto" and (native or not plan.io.suits_one_core)):
        return
    rank = context.group.rank
    place = place_among_peers(context.gather(Cores.allowed()), rank)
    # A network file system's client may compute a lot within a call, and so use more cores.
    if asked == "auto" and not all(inspect_target(at).block_device for at in plan.locations):
        return
    context.reporter.probe.core = core = None if place is None else bind_to_core(place)
    if core is None and asked == "core":
        raise Refused(
            f"Rank {rank} cannot have a core of its own on {context.group.host}.",
            "Use no more ranks a host than it has cores, or drop --cpu-binding core.",
        )


def _record_store(context: RankContext) -> None:
    if context.engines and context.group.rank == 0:
        binding = {} if context.reporter.probe.core is None else {"cpu_binding": "core"}
        engine = {"io_engine": context.engines[0].name}
        described = {**context.stores[0].describe(), **engine, **binding}
        context.record(STORE_FACT, described | context.external_store)


def _open_io(task: RankTask, context: RankContext, *, native: bool) -> None:
    plan, rank = task.plan, context.group.rank
    if not plan.locations:
        return
    store_context = StoreContext(
        plan.io, context.meters, rank, context.report, task.access, plan.spec.stall_timeout
    )
    context.stores = tuple(open_store(at, plan.spec, store_context) for at in plan.locations)
    engines = open_engines(context.stores, store_context, plan.spec.verify, native=native)
    context.engines = tuple(engines)


def _close_io(task: RankTask, context: RankContext) -> None:
    """Release threads and buffers, since under the user's own launcher this process is reused."""
    for engine in context.engines:
        engine.close()
    for store in context.stores:
        store.close()
    context.engines = context.stores = ()
    gc.unfreeze()
    gc.collect()


def _remove_data(task: RankTask, context: RankContext) -> None:
    group, marker = context.group, task.marker
    if marker is None:
        return
    for store, engine in zip(context.stores, context.engines, strict=False):
        if store.location.kind.is_remote:
            # A bucket throttles many listings, and each rank has aborted its own uploads.
            if group.rank:
                continue
            # No sweep follows this one, so the others' last uploads must have arrived.
            if group.orphaned and group.size > 1:
                time.sleep(STOP_GRACE_SECONDS)
        remove_run_data(store, engine, marker, context.mark_progress)
