"""Saving checkpoints and restoring them, one timed step each."""

from collections import Counter
from datetime import UTC, datetime

from storagebench.checkpoint.files import checkpoint_folder
from storagebench.checkpoint.manifest import Manifest
from storagebench.checkpoint.plan import CheckpointPlan, plan_checkpointing
from storagebench.checkpoint.spec import CheckpointSpec
from storagebench.findings import Finding, Outcome
from storagebench.measure.payload import Payload
from storagebench.workload.context import RankContext
from storagebench.workload.plan import data_prefix
from storagebench.workload.seam import Workload
from storagebench.workload.site import Site


class Checkpointing(Workload[CheckpointSpec, CheckpointPlan]):
    def plan(self, spec: CheckpointSpec, site: Site) -> CheckpointPlan:
        return plan_checkpointing(spec, site)

    def run(self, plan: CheckpointPlan, context: RankContext) -> None:
        manifest = plan.source or _save_all(plan, context)
        if plan.reads:
            _restore_all(plan, context, manifest)


WORKLOAD = Checkpointing()


def _pause(plan: CheckpointPlan, context: RankContext) -> None:
    context.untimed("pause")
    context.pause(plan.spec.time_between_checkpoints)


def _save_all(plan: CheckpointPlan, context: RankContext) -> Manifest:
    mover, rank = context.movers[0], context.group.rank
    for number in range(1, plan.spec.writes + 1):
        if number > 1:
            _pause(plan, context)
        with context.step("write"):
            for file in plan.files[rank]:
                key = context.data_prefix + checkpoint_folder(number) + file.name
                mover.write(key, file.size_bytes, context.payload.content(rank, file.name, number))
    manifest = Manifest(
        run_id=context.run_id,
        written_at=datetime.now(UTC),
        nonce=context.payload.nonce,
        model=plan.spec.architecture,
        checkpoints=plan.spec.writes,
        scaled_bytes=plan.spec.checkpoint_size,
        files=plan.files,
    )
    # Only data that stays gets one, so that no other run picks what is about to be removed.
    if context.group.first_on_host and (plan.keeps_data or plan.spec.keep_data):
        manifest.write(mover.store)
    return manifest


def _restore_all(plan: CheckpointPlan, context: RankContext, manifest: Manifest) -> None:
    mover = context.movers[0]
    writer = _rank_on_another_host(context) if plan.spec.shift_restore else context.group.rank
    payload = Payload(manifest.nonce, plan.spec.seed)
    for step in range(plan.reads):
        number = step % manifest.checkpoints + 1
        folder = data_prefix(manifest.run_id) + checkpoint_folder(number)
        if step or plan.spec.writes:
            _pause(plan, context)
        context.untimed("eviction")
        for file in plan.files[writer]:
            mover.evict(folder + file.name)
            context.beat()
        with context.step("read"):
            for file in plan.files[writer]:
                content = payload.content(writer, file.name, number)
                mover.read(folder + file.name, file.size_bytes, content, readers=plan.io.threads)


def _rank_on_another_host(context: RankContext) -> int:
    hosts = context.gather(context.group.host)
    by_host = sorted(range(len(hosts)), key=hosts.__getitem__)
    most_on_a_host = max(Counter(hosts).values())
    if 2 * most_on_a_host > len(hosts):
        context.report(
            Finding(
                rule="shift-restore",
                outcome=Outcome.WARNING,
                message="One host has most of the ranks, so some read what their own host wrote.",
                remedy="Spread the ranks evenly over two or more hosts.",
            )
        )
    shift = most_on_a_host if most_on_a_host < len(hosts) else 1
    return by_host[(by_host.index(context.group.rank) + shift) % len(hosts)]
