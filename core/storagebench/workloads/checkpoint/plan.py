"""What a checkpointing run will write and read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from storagebench.checks import Finding
from storagebench.cluster.placement import default_ranks, place_ranks
from storagebench.harness.base import Environment
from storagebench.harness.plan import PhasePlan, Plan
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS, WEIGHT_BYTES, CheckpointModel
from storagebench.storage.location import Location
from storagebench.storage.store import align_up
from storagebench.units import GIB, count_of, format_bytes, format_seconds
from storagebench.workloads.checkpoint.checks import MANIFEST, SCALED
from storagebench.workloads.checkpoint.formats import (
    FILE_PATTERN,
    WRITE_PHASE,
    FilesByRank,
    FormatPlan,
    lay_out_files,
    plan_files,
)
from storagebench.workloads.checkpoint.manifest import CheckpointManifest, find_manifest
from storagebench.workloads.checkpoint.own_model import OwnModel, model_findings
from storagebench.workloads.checkpoint.pytorch.plan import (
    MEMORY_REMEDY,
    TORCH_FILE_PATTERN,
    plan_for_torch,
    settle_for_torch,
)
from storagebench.workloads.checkpoint.reshard.index import INDEX_NAME, SHARD_FILE_PATTERN
from storagebench.workloads.checkpoint.reshard.plan import Resharding, plan_shards
from storagebench.workloads.checkpoint.spec import DEFAULT_MODEL, CheckpointSpec

_FILE_PATTERNS = {"native": f"{FILE_PATTERN}|{SHARD_FILE_PATTERN}", "pytorch": TORCH_FILE_PATTERN}


@dataclass(frozen=True, kw_only=True)
class CheckpointPlan(Plan[CheckpointSpec]):
    model: CheckpointModel
    # A checkpoint is either MLPerf's files or, with `resharding`, named tensors.
    files: FilesByRank
    resharding: Resharding | None
    # What a read-only run reads.
    source: CheckpointManifest | None


def plan_checkpointing(spec: CheckpointSpec, environment: Environment) -> CheckpointPlan:
    folder = spec.checkpoint_folder
    location = Location.parse(folder) if folder else environment.default_location()
    source, faults = (None, []) if spec.writes else find_manifest(location, spec)
    spec = _settle(spec, location, source)
    model = spec.architecture
    if spec.sharded:
        resharding = Resharding.of(spec, source.read_index(location, spec) if source else None)
        files: FilesByRank = ()
        format_plan = plan_shards(spec, location, resharding)
        if spec.framework == "pytorch":
            format_plan = plan_for_torch(spec, location, resharding, format_plan)
    else:
        spec.refuse_changed("merge_gap", reason="on checkpoints that were saved without a layout")
        ranks = len(source.files) if source else default_ranks(spec, model.closed_ranks)
        resharding = None
        files = source.files if source else lay_out_files(model, ranks, spec.checkpoint_size)
        format_plan = plan_files(spec, location, files)

    spec = spec.model_copy(update={"num_processes": format_plan.processes})
    reads = spec.num_checkpoints_read or 0
    checkpoint_bytes = sum(format_plan.file_sizes)
    steps = [(WRITE_PHASE, spec.writes, checkpoint_bytes)]
    steps += [(phase, reads, size_bytes) for phase, size_bytes in format_plan.read_bytes.items()]
    stored_bytes = sum(map(align_up, format_plan.file_sizes)) + align_up(format_plan.note_bytes)
    return CheckpointPlan(
        spec=spec,
        title=format_plan.title + (", scaled" if spec.checkpoint_size else ""),
        summary=tuple(_summary(spec, format_plan, source)),
        ranks=format_plan.processes,
        locations=(location,),
        io=format_plan.io,
        phases=tuple(
            PhasePlan(name=name, steps=count, planned_bytes=count * size_bytes)
            for name, count, size_bytes in steps
            if count
        ),
        latency_of="request",
        key_pattern=_key_pattern(spec) if spec.writes else None,
        keeps_data=reads == 0,
        needs_shared_target=spec.shift_restore or spec.sharded,
        space_needed_bytes=spec.writes * stored_bytes if location.kind.keeps_data else 0,
        rank_memory_bytes=format_plan.rank_memory_bytes,
        memory_remedy=MEMORY_REMEDY if spec.framework == "pytorch" else None,
        figures={
            "model": model.name,
            "parameters": model.parameters,
            "checkpoint_bytes": checkpoint_bytes,
            "files": len(format_plan.file_sizes),
            "scaled": bool(spec.checkpoint_size),
            "from_run": spec.from_run,
            **format_plan.figures,
        },
        findings=(
            *model_findings(model),
            *_findings(spec, format_plan, faults),
            *format_plan.findings,
        ),
        model=model,
        files=files,
        resharding=resharding,
        source=source,
    )


def _key_pattern(spec: CheckpointSpec) -> str:
    files = f"{_FILE_PATTERNS[spec.framework]}|{re.escape(INDEX_NAME)}"
    return rf"global_epoch1_step\d+/(?:{files})|{re.escape(CheckpointManifest.file_name)}"


def _settle(
    spec: CheckpointSpec, location: Location, source: CheckpointManifest | None
) -> CheckpointSpec:
    """The spec with the defaults that depend on the model or the kept run filled in."""
    reads = spec.num_checkpoints_read
    settled: dict[str, object] = {
        "checkpoint_folder": str(location),
        "num_checkpoints_write": spec.writes,
        "num_checkpoints_read": spec.writes if reads is None else reads,
        "model": spec.model or DEFAULT_MODEL,
        "save_layout": str(spec.layouts[0]) if spec.sharded else None,
    }
    if source:
        settled |= {
            "num_checkpoints_read": reads or source.checkpoints,
            "model": _name_if_bundled(source.model),
            "checkpoint_size": source.scaled_bytes,
            "save_layout": source.save_layout,
            "from_run": source.run_id,
        }
    if spec.framework == "pytorch":
        settled |= settle_for_torch(spec, location)
    # Parsed again, since the kept run may rule out a setting.
    return CheckpointSpec.parse(dict(spec) | settled)


def _name_if_bundled(model: CheckpointModel) -> str | CheckpointModel:
    return model.name if CHECKPOINT_MODELS.get(model.name) == model else model


def _summary(
    spec: CheckpointSpec, format_plan: FormatPlan, source: CheckpointManifest | None
) -> Iterator[str]:
    checkpoint_bytes = sum(format_plan.file_sizes)
    each = f"{format_bytes(checkpoint_bytes)} in {count_of(len(format_plan.file_sizes), 'file')}"
    reads = spec.num_checkpoints_read or 0
    if source:
        yield f"Read {reads} x {each}, cold, that run {source.run_id} kept."
    elif reads:
        yield f"Write {spec.writes} x {each} until durable, then read {reads} back cold."
    else:
        yield f"Write {spec.writes} x {each} until durable, for a later run to read."
    if isinstance(model := spec.architecture, OwnModel):
        experts = f", with {model.num_experts:,} experts" if model.num_experts else ""
        yield (
            f"{model.name} has {model.parameters:,} parameters{experts}; each takes "
            f"{WEIGHT_BYTES} bytes of weights and {model.optimizer_bytes} of optimizer state."
        )
    yield from format_plan.summary
    if spec.writes + reads * len(format_plan.read_bytes) > 1 and spec.time_between_checkpoints:
        yield f"Pause {format_seconds(spec.time_between_checkpoints)} between steps, untimed."
    if spec.client_host_memory_in_gb:
        hosts = len(place_ranks(spec, spec.num_processes or 1).ranks_by_host)
        host_bytes = checkpoint_bytes / hosts
        share = host_bytes / (spec.client_host_memory_in_gb * GIB)
        yield (
            f"A host's part of a checkpoint is {format_bytes(host_bytes)}, "
            f"{share:,.2f}x its stated memory"
            + ("; under 3x, MLPerf wants caches cleared, as we do." if share < 3 else ".")
        )


def _findings(
    spec: CheckpointSpec, format_plan: FormatPlan, faults: list[str]
) -> Iterator[Finding]:
    for fault in faults:
        yield MANIFEST.flag(f"Passed over: {fault}", remedy=None)
    if spec.checkpoint_size:
        full_bytes, checkpoint_bytes = format_plan.unscaled_bytes, sum(format_plan.file_sizes)
        yield SCALED.flag(
            f"Checkpoints are scaled from {format_bytes(full_bytes)} "
            f"to {format_bytes(checkpoint_bytes)}.",
            expected=full_bytes,
            found=checkpoint_bytes,
        )
