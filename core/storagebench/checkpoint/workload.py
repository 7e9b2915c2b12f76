"""Saving checkpoints and restoring them, one timed step each."""

from collections import Counter
from datetime import UTC, datetime

from storagebench.checkpoint.files import checkpoint_folder
from storagebench.checkpoint.manifest import Manifest
from storagebench.checkpoint.outline import WRITE_PHASE
from storagebench.checkpoint.plan import CheckpointPlan, plan_checkpointing
from storagebench.checkpoint.rehearsal import rehearse
from storagebench.checkpoint.reshard.conclusion import conclude_resharding
from storagebench.checkpoint.reshard.shards import Shards
from storagebench.checkpoint.share import Share
from storagebench.checkpoint.spec import CheckpointSpec
from storagebench.checkpoint.whole_files import WholeFiles
from storagebench.measure.payload import Payload
from storagebench.workload.context import RankContext
from storagebench.workload.plan import data_prefix
from storagebench.workload.result import Result
from storagebench.workload.seam import Conclusion, Measured, Workload
from storagebench.workload.site import Site


class Checkpointing(Workload[CheckpointSpec, CheckpointPlan]):
    def plan(self, spec: CheckpointSpec, site: Site) -> CheckpointPlan:
        return rehearse(plan_checkpointing(spec, site))

    def run(self, plan: CheckpointPlan, context: RankContext) -> None:
        payload = Payload(plan.source.nonce, plan.spec.seed) if plan.source else context.payload
        share: Share = (
            Shards(plan.resharding, context, payload)
            if plan.resharding
            else WholeFiles(plan.files, context, payload, shift_restore=plan.spec.shift_restore)
        )
        manifest = plan.source or _save_all(plan, context, share)
        _restore_all(plan, context, share, manifest)

    def conclude(self, spec: CheckpointSpec, result: Result, measured: Measured) -> Conclusion:
        return conclude_resharding(result, measured) if spec.sharded else Conclusion()


WORKLOAD = Checkpointing()


def _pause(plan: CheckpointPlan, context: RankContext) -> None:
    context.untimed("pause")
    context.pause(plan.spec.time_between_checkpoints)


def _save_all(plan: CheckpointPlan, context: RankContext, share: Share) -> Manifest:
    mover = context.movers[0]
    for number in range(1, plan.spec.writes + 1):
        folder = context.data_prefix + checkpoint_folder(number)
        files, notes = share.writes(number), share.notes()
        if number > 1:
            _pause(plan, context)
        with context.step(WRITE_PHASE, idle=not files):
            for file in files:
                mover.write(folder + file.name, file.size_bytes, file.content)
            for name, content in notes.items():
                mover.store.write_note(folder + name, content)
    manifest = Manifest(
        run_id=context.run_id,
        written_at=datetime.now(UTC),
        nonce=context.payload.nonce,
        model=plan.spec.architecture,
        checkpoints=plan.spec.writes,
        scaled_bytes=plan.spec.checkpoint_size,
        files=plan.files,
        save_layout=plan.spec.save_layout,
    )
    # Only data that stays gets one, so that no other run picks what is about to be removed.
    if context.group.first_on_host and (plan.keeps_data or plan.spec.keep_data):
        manifest.write(mover.store)
    return manifest


def _restore_all(
    plan: CheckpointPlan, context: RankContext, share: Share, manifest: Manifest
) -> None:
    mover = context.movers[0]
    phases = [phase for phase in plan.phases if phase.name != WRITE_PHASE]
    steps = [(phase.name, step) for phase in phases for step in range(phase.steps)]
    for done, (phase, step) in enumerate(steps):
        number = step % manifest.checkpoints + 1
        folder = data_prefix(manifest.run_id) + checkpoint_folder(number)
        if done or plan.spec.writes:
            _pause(plan, context)
        files = share.reads(phase, folder, number)
        context.untimed("eviction")
        # Ranks that take turns in one process may each read a part of the same file.
        for name, reads in Counter(file.name for file in files).items():
            mover.evict(folder + name, reads=reads)
            context.beat()
        with context.step(phase, idle=not files):
            for name, size_bytes, ranges, check in files:
                mover.read_ranges(folder + name, size_bytes, ranges, check, readers=plan.io.threads)
