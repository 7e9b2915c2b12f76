"""What a checkpointing run will write and read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from storagebench.checkpoint.files import FilesByRank, lay_out_files, total_bytes
from storagebench.checkpoint.manifest import MANIFEST_NAME, Manifest, find_manifest
from storagebench.checkpoint.spec import DEFAULT_MODEL, CheckpointSpec
from storagebench.cluster.placement import default_ranks, place_ranks
from storagebench.findings import Finding, Outcome
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS, CheckpointModel
from storagebench.storage.backends import plan_io
from storagebench.storage.buffers import align_up
from storagebench.storage.location import Location
from storagebench.units import GIB, count_of, format_bytes, format_seconds
from storagebench.workload.plan import PhasePlan, Plan
from storagebench.workload.site import Site

_KEY_PATTERN = rf"global_epoch1_step\d+/[\w-]+_states\.pt|{re.escape(MANIFEST_NAME)}"


@dataclass(frozen=True, kw_only=True)
class CheckpointPlan(Plan[CheckpointSpec]):
    files: FilesByRank
    reads: int
    # What a read-only run reads.
    source: Manifest | None


def plan_checkpointing(spec: CheckpointSpec, site: Site) -> CheckpointPlan:
    folder = spec.checkpoint_folder
    location = Location.parse(folder) if folder else site.default_location()
    source, faults = (None, []) if spec.writes else find_manifest(location, spec)
    spec = _settle(spec, location, source)
    model, ranks, reads = spec.architecture, spec.num_processes or 1, spec.num_checkpoints_read or 0
    files = source.files if source else lay_out_files(model, ranks, spec.checkpoint_size)
    sizes = [file.size_bytes for own in files for file in own]
    checkpoint_bytes = sum(sizes)
    steps_by_phase = {"write": spec.writes, "read": reads}
    subset = ", subset" if ranks < model.closed_ranks else ""
    scaled = ", scaled" if spec.checkpoint_size else ""
    stores_data = location.scheme != "null"
    return CheckpointPlan(
        spec=spec,
        title=f"{model.name} on {count_of(ranks, 'rank')}{subset}{scaled}",
        summary=tuple(_summary(spec, checkpoint_bytes, len(sizes), source)),
        ranks=ranks,
        locations=(location,),
        io=plan_io(spec, location, max(sizes)),
        phases=tuple(
            PhasePlan(name=name, steps=steps, planned_bytes=steps * checkpoint_bytes)
            for name, steps in steps_by_phase.items()
            if steps
        ),
        latency_of="request",
        key_pattern=_KEY_PATTERN if spec.writes else None,
        keeps_data=reads == 0,
        needs_shared_target=spec.shift_restore,
        space_needed_bytes=spec.writes * sum(map(align_up, sizes)) if stores_data else 0,
        figures={
            "model": model.name,
            "checkpoint_bytes": checkpoint_bytes,
            "files": len(sizes),
            "model_bytes": sum(f.size_bytes for own in files for f in own if f.content == "model"),
            "largest_rank_bytes": max(total_bytes((own,)) for own in files),
            "subset": bool(subset),
            "scaled": bool(scaled),
            "from_run": spec.from_run,
        },
        findings=tuple(_findings(spec, checkpoint_bytes, faults)),
        files=files,
        reads=reads,
        source=source,
    )


def _settle(spec: CheckpointSpec, location: Location, source: Manifest | None) -> CheckpointSpec:
    """The spec with every default that depends on the model or the kept run filled in."""
    reads = spec.num_checkpoints_read
    settled: dict[str, object] = {
        "checkpoint_folder": str(location),
        "num_checkpoints_write": spec.writes,
        "num_checkpoints_read": spec.writes if reads is None else reads,
        "model": spec.model or DEFAULT_MODEL,
        "num_processes": default_ranks(spec, spec.architecture.closed_ranks),
    }
    if source:
        settled |= {
            "num_checkpoints_read": reads or source.checkpoints,
            "model": _name_if_bundled(source.model),
            "num_processes": len(source.files),
            "checkpoint_size": source.scaled_bytes,
            "from_run": source.run_id,
        }
    return spec.model_copy(update=settled)


def _name_if_bundled(model: CheckpointModel) -> str | CheckpointModel:
    return model.name if CHECKPOINT_MODELS.get(model.name) == model else model


def _summary(
    spec: CheckpointSpec, checkpoint_bytes: int, file_count: int, source: Manifest | None
) -> Iterator[str]:
    each = f"{format_bytes(checkpoint_bytes)} in {count_of(file_count, 'file')}"
    reads = spec.num_checkpoints_read or 0
    if source:
        yield f"Read {reads} x {each}, cold, that run {source.run_id} kept."
    elif reads:
        yield f"Write {spec.writes} x {each} until durable, then read {reads} back cold."
    else:
        yield f"Write {spec.writes} x {each} until durable, for a later run to read."
    if spec.writes + reads > 1 and spec.time_between_checkpoints:
        yield f"Pause {format_seconds(spec.time_between_checkpoints)} between steps, untimed."
    if spec.client_host_memory_in_gb:
        hosts = len(place_ranks(spec, spec.num_processes or 1).ranks_by_host)
        share = checkpoint_bytes / hosts / (spec.client_host_memory_in_gb * GIB)
        yield (
            f"A host's part of a checkpoint is {share:.2g}x its stated memory"
            + ("; under 3x, MLPerf wants caches cleared, as we do." if share < 3 else ".")
        )


def _findings(spec: CheckpointSpec, checkpoint_bytes: int, faults: list[str]) -> Iterator[Finding]:
    for fault in faults:
        yield Finding(rule="manifest", outcome=Outcome.WARNING, message=f"Passed over: {fault}")
    if spec.checkpoint_size:
        full_bytes = spec.architecture.checkpoint_bytes(spec.num_processes or 1)
        yield Finding(
            rule="scaled",
            outcome=Outcome.WARNING,
            message=f"Checkpoints are scaled from {format_bytes(full_bytes)} "
            f"to {format_bytes(checkpoint_bytes)}.",
            expected=full_bytes,
            found=checkpoint_bytes,
            remedy="Leave out --checkpoint-size for figures that compare with full-size runs.",
        )
