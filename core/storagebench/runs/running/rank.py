"""One rank's life: set up, run the workload, clean up, and say how it went."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from storagebench.cluster.binding import Cores, bind_to_core, place_among_peers
from storagebench.cluster.group import STOP_GRACE_SECONDS, Group
from storagebench.cluster.inventory import allowed_cpu_numbers
from storagebench.cluster.roll_call import Joined
from storagebench.errors import Refused, RunFailed, Stopped, StorageBenchError
from storagebench.measure.load import LoadProbe
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.runs.running.host_checks import check_access_and_memory, check_free_space
from storagebench.runs.running.packing import Packer
from storagebench.runs.running.run_data import Marker, remove_run_data
from storagebench.runs.running.shared_target import mark_target, target_created_first
from storagebench.runs.running.survey import describe_this_host
from storagebench.runs.setup.registry import find_workload
from storagebench.storage.backends import open_store
from storagebench.storage.buffers import BufferPool
from storagebench.storage.data_wait import DataWait
from storagebench.storage.mover import Mover
from storagebench.storage.s3.access import Access
from storagebench.storage.store import StoreContext
from storagebench.storage.target import inspect_target
from storagebench.workload.context import RankContext
from storagebench.workload.plan import Plan, data_prefix
from storagebench.workload.pulse import STORE_FACT, Pulser

CLEAN_UP = "clean-up"


@dataclass(frozen=True)
class Assignment:
    """All that a rank needs: it reads no preset and inherits no settings."""

    run_id: str
    workload: str
    plan: Plan[Any]
    nonce: str
    # None for a run that writes nothing.
    marker: Marker | None
    # False if planning could not check the ranks' hosts, so that they must.
    on_this_host: bool = True
    # What reaches an object store. It holds keys, so an assignment is never stored or logged.
    access: Access | None = None

    def keeps_data(self, *, completed: bool) -> bool:
        return bool(self.plan.spec.keep_data) or (completed and self.plan.keeps_data)


class Finished(NamedTuple):
    rank: int
    completed: bool


def run_rank(assignment: Assignment, group: Group) -> None:
    with nullcontext() if assignment.on_this_host else target_created_first(assignment.plan, group):
        _run_rank(assignment, group)


def _run_rank(assignment: Assignment, group: Group) -> None:
    locations = assignment.plan.locations
    host = describe_this_host(group.host, locations) if group.first_on_host else None
    group.send(Joined(group.rank, group.host, host, allowed_cpu_numbers()))
    meters = Meters()
    pulser = Pulser(group, meters, _load_probe(assignment.plan, group), Packer())
    context = RankContext(
        run_id=assignment.run_id,
        data_prefix=data_prefix(assignment.run_id),
        group=group,
        meters=meters,
        payload=Payload(assignment.nonce, assignment.plan.spec.seed),
        movers=(),
        pulser=pulser,
    )
    completed = _attempt(_work, assignment, context)
    context.untimed(CLEAN_UP)
    # After a failure no rank can know that the others have stopped writing, so all sweep.
    sweeps = group.first_on_host or not completed
    if sweeps and not assignment.keeps_data(completed=completed):
        _attempt(_remove_data, assignment, context)
    pulser.close()
    group.send(Finished(group.rank, completed))


def _attempt(
    part: Callable[[Assignment, RankContext], None], assignment: Assignment, context: RankContext
) -> bool:
    group = context.group
    try:
        part(assignment, context)
    except Stopped:
        return False
    except StorageBenchError as error:
        group.send(error)
    except MemoryError:
        group.send(RunFailed(f"Rank {group.rank} ran out of memory.", "Make the run smaller."))
    except Exception as error:
        logging.getLogger(__name__).exception("Rank %d failed", group.rank)
        message = f"Rank {group.rank} hit a fault of ours: {error!r}."
        group.send(RunFailed(message, "Please report it, with run.log."))
    else:
        return True
    # Let the others stop first, or they would fail on the files that this rank removes.
    group.stopping.wait(STOP_GRACE_SECONDS)
    return False


def _load_probe(plan: Plan[Any], group: Group) -> LoadProbe:
    if not group.first_on_machine:
        return LoadProbe(whole_host=False)
    devices = [inspect_target(location).block_device for location in plan.locations]
    known = [device for device in devices if device]
    return LoadProbe(whole_host=True, devices=known if known == devices else ())


def _work(assignment: Assignment, context: RankContext) -> None:
    workload = find_workload(assignment.workload).workload
    if not assignment.on_this_host:
        check_access_and_memory(assignment.plan, context)
    _bind(assignment.plan, context)
    context.movers = _open_movers(assignment, context)
    # Now for the clean-up of a killed run, and again once it is known how I/O was really done.
    _record_store(context)
    shared = mark_target(assignment.plan, assignment.marker, context)
    if not assignment.on_this_host:
        check_free_space(assignment.plan, context, shared=shared)
    context.barrier()
    try:
        workload.run(assignment.plan, context)
    finally:
        _record_store(context)
    context.barrier()


def _bind(plan: Plan[Any], context: RankContext) -> None:
    """Before any I/O thread is started, so that all of them inherit it."""
    asked = plan.spec.cpu_binding
    if asked == "none" or (asked == "auto" and not plan.io.suits_one_core):
        return
    rank = context.group.rank
    place = place_among_peers(context.gather(Cores.allowed()), rank)
    # A network file system's client may compute a lot within a call, and so use more cores.
    if asked == "auto" and not all(inspect_target(at).block_device for at in plan.locations):
        return
    context.pulser.probe.core = core = None if place is None else bind_to_core(place)
    if core is None and asked == "core":
        raise Refused(
            f"Rank {rank} cannot have a core of its own on {context.group.host}.",
            "Use no more ranks a host than it has cores, or drop --cpu-binding core.",
        )


def _record_store(context: RankContext) -> None:
    if context.movers and context.group.rank == 0:
        binding = {} if context.pulser.probe.core is None else {"cpu_binding": "core"}
        context.record(STORE_FACT, {**context.movers[0].store.describe(), **binding})


def _open_movers(assignment: Assignment, context: RankContext) -> tuple[Mover, ...]:
    plan = assignment.plan
    if not plan.locations:
        return ()
    shape, meters, group = plan.io, context.meters, context.group
    pool = BufferPool(shape.buffers, shape.chunk_bytes)
    data_wait = DataWait(shape.threads, meters)
    store_context = StoreContext(
        shape, meters, group.rank, context.report, assignment.access, plan.spec.stall_timeout
    )
    stores = [open_store(location, plan.spec, store_context) for location in plan.locations]
    return tuple(
        Mover(store, shape, pool, data_wait, meters, plan.spec.verify, group.stopping)
        for store in stores
    )


def _remove_data(assignment: Assignment, context: RankContext) -> None:
    group, marker = context.group, assignment.marker
    if marker is None:
        return
    for store in (mover.store for mover in context.movers):
        if store.location.is_object_store:
            # A bucket throttles many listings, and each rank has aborted its own uploads.
            if group.rank:
                continue
            # No sweep follows this one, so the others' last uploads must have arrived.
            if group.orphaned and group.size > 1:
                time.sleep(STOP_GRACE_SECONDS)
        remove_run_data(store, marker, context.beat, assignment.plan.io.threads)
