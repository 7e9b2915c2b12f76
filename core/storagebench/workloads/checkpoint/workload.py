"""Saving checkpoints and restoring them, one timed step each."""

from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import ClassVar

from storagebench.harness.base import Environment, Measured, Summary, Workload
from storagebench.harness.context import RankContext
from storagebench.harness.plan import data_prefix
from storagebench.harness.result import Result
from storagebench.measure.payload import Payload
from storagebench.workloads.checkpoint import report as views
from storagebench.workloads.checkpoint.compliance import check_compliance
from storagebench.workloads.checkpoint.formats import (
    WRITE_PHASE,
    Checkpointer,
    WholeFiles,
    checkpoint_folder,
)
from storagebench.workloads.checkpoint.manifest import CheckpointManifest
from storagebench.workloads.checkpoint.mlperf_export import mlperf_files
from storagebench.workloads.checkpoint.plan import CheckpointPlan, plan_checkpointing
from storagebench.workloads.checkpoint.pytorch.plan import require_torch, summarize_torch
from storagebench.workloads.checkpoint.reshard.figures import summarize_resharding
from storagebench.workloads.checkpoint.reshard.shards import ShardFiles
from storagebench.workloads.checkpoint.spec import CheckpointSpec


class Checkpointing(Workload[CheckpointSpec, CheckpointPlan, views.CheckpointDetails]):
    details_type = views.CheckpointDetails
    exports: ClassVar = {"mlperf": mlperf_files}
    metrics = staticmethod(views.metrics)
    answer = staticmethod(views.answer)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: CheckpointSpec, environment: Environment) -> CheckpointPlan:
        return check_compliance(plan_checkpointing(spec, environment))

    def run(self, plan: CheckpointPlan, context: RankContext) -> None:
        with _open_checkpointer(plan, context) as checkpointer:
            manifest = plan.source or _save_all(plan, context, checkpointer)
            _restore_all(plan, context, checkpointer, manifest)

    def summarize(self, spec: CheckpointSpec, result: Result, measured: Measured) -> Summary:
        summary = summarize_resharding(result, measured) if spec.sharded else Summary()
        if spec.framework == "pytorch":
            summary.details.update(summarize_torch(spec, result, measured))
        return summary


WORKLOAD = Checkpointing()


def _open_checkpointer(
    plan: CheckpointPlan, context: RankContext
) -> AbstractContextManager[Checkpointer]:
    payload = Payload(plan.source.nonce, plan.spec.seed) if plan.source else context.payload
    if plan.spec.framework == "pytorch":
        require_torch(plan.locations[0], host=context.group.host)
        from storagebench.workloads.checkpoint.pytorch.checkpointer import torch_checkpointer

        return torch_checkpointer(plan, context, payload)
    if plan.resharding:
        return nullcontext(ShardFiles(plan.resharding, context, payload))
    shift_restore = plan.spec.shift_restore
    return nullcontext(WholeFiles(plan.files, context, payload, shift_restore=shift_restore))


def _pause(plan: CheckpointPlan, context: RankContext) -> None:
    context.untimed("pause")
    context.pause(plan.spec.time_between_checkpoints)


def _save_all(
    plan: CheckpointPlan, context: RankContext, checkpointer: Checkpointer
) -> CheckpointManifest:
    for number in range(1, plan.spec.writes + 1):
        if number > 1:
            _pause(plan, context)
        checkpointer.save(context.data_prefix + checkpoint_folder(number), number)
    manifest = CheckpointManifest(
        run_id=context.run_id,
        written_at=datetime.now(UTC),
        nonce=context.payload.nonce,
        model=plan.model,
        checkpoints=plan.spec.writes,
        scaled_bytes=plan.spec.checkpoint_size,
        files=plan.files,
        save_layout=plan.spec.save_layout,
        framework=plan.spec.framework,
    )
    # Only data that stays gets one, so that no other run picks what is about to be removed.
    if context.group.first_on_host and (plan.keeps_data or plan.spec.keep_data):
        manifest.write(context.stores[0], context.data_prefix)
    return manifest


def _restore_all(
    plan: CheckpointPlan,
    context: RankContext,
    checkpointer: Checkpointer,
    manifest: CheckpointManifest,
) -> None:
    phases = [phase for phase in plan.phases if phase.name != WRITE_PHASE]
    steps = [(phase.name, step) for phase in phases for step in range(phase.steps)]
    for done, (phase, step) in enumerate(steps):
        number = step % manifest.checkpoints + 1
        folder = data_prefix(manifest.run_id) + checkpoint_folder(number)
        if done or plan.spec.writes:
            _pause(plan, context)
        checkpointer.restore(phase, folder, number)
