"""Applies MLPerf's checkpoint rules to a plan, for `--closed` and `--open`."""

import math
from collections.abc import Iterator

import psutil

from storagebench.checks import Outcome
from storagebench.cluster.placement import place_ranks
from storagebench.harness.compliance import (
    mlpstorage_phrases,
    require_real_storage,
    with_compliance,
)
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.mlperf.checkpoint_rules import RULES, Counts, SettingChange
from storagebench.mlperf.dlio import SECONDS_BETWEEN_CHECKPOINTS
from storagebench.mlperf.editions import LATEST_EDITION, Division, Edition
from storagebench.mlperf.rulebook import MissingInput, known
from storagebench.units import GIB, format_bytes
from storagebench.workloads.checkpoint.formats import total_bytes
from storagebench.workloads.checkpoint.plan import CheckpointPlan


class PlannedCommand:
    """Adapts a plan to the rules' `Invocation` and `CheckpointSeries` protocols."""

    path = None
    accelerator = None
    has_provenance = False
    is_complete = False

    def __init__(self, plan: CheckpointPlan) -> None:
        self.plan = plan
        spec = self.spec = plan.spec
        model = plan.model
        self.location = plan.locations[0]
        self.placement = place_ranks(spec, plan.ranks)
        self.runs = [self]
        self.edition = Edition(spec.edition or LATEST_EDITION)
        self.division = Division.CLOSED if spec.closed else Division.OPEN
        is_official = CHECKPOINT_MODELS.get(model.name, model) == model
        self.model_name = model.name if is_official else f"{model.name}, redefined"
        self.ranks = plan.ranks
        self.rank_counts = {plan.ranks}
        self.hosts = len(self.placement.ranks_by_host)
        self.counts = Counts(spec.writes, spec.num_checkpoints_read or 0)
        self.is_subset = model.is_subset(plan.ranks)
        self.checkpoint_gib = total_bytes(plan.files) / GIB
        self.data_and_results_folders = str(self.location), spec.results_dir or "the default"

    @property
    def fsync(self) -> bool:
        require_real_storage(self.plan)
        return True

    @property
    def total_memory_gib(self) -> float:
        if stated := self.spec.client_host_memory_in_gb:
            return stated * self.hosts
        if not self.placement.on_this_host:
            raise MissingInput(
                "The hosts' memory is unknown.", remedy="Give --client-host-memory-in-gb."
            )
        return psutil.virtual_memory().total / GIB

    @property
    def changes(self) -> Iterator[SettingChange]:
        """Settings that differ from the template. They only warn, as mlpstorage lacks them."""
        if size := self.spec.checkpoint_size:
            yield SettingChange(
                "--checkpoint-size", "the full size", format_bytes(size), Outcome.WARNING
            )
        if (pause := self.spec.time_between_checkpoints) != SECONDS_BETWEEN_CHECKPOINTS:
            flag = "--time-between-checkpoints"
            yield SettingChange(flag, SECONDS_BETWEEN_CHECKPOINTS, pause, Outcome.WARNING)

    def mlpstorage_command(self, counts: Counts) -> list[str]:
        """The official command in shell-quoted phrases, with capitals for the user to fill in."""
        memory_gib = known(lambda: math.ceil(self.total_memory_gib / self.hosts))
        is_object = self.location.kind.is_remote
        folder = str(self.location) if is_object else self.location.path
        if self.edition is Edition.V2:
            start, end = ["checkpointing", "run"], [f"--{self.division}"]
        else:
            start = [self.division, "checkpointing", "run", "object" if is_object else "file"]
            end = ["--systemname", "SYSTEM_NAME"]
        flags = {
            "--model": self.model_name,
            "--num-processes": self.ranks,
            "--client-host-memory-in-gb": memory_gib or "MEMORY_GIB",
            "--num-checkpoints-write": counts.writes,
            "--num-checkpoints-read": counts.reads,
            "--checkpoint-folder": folder or "CHECKPOINT_FOLDER",
            "--results-dir": "RESULTS_DIR",
        }
        pairs = ([flag, str(value)] for flag, value in flags.items())
        return mlpstorage_phrases(self.plan, start, [*pairs, end])


def check_compliance(plan: CheckpointPlan) -> CheckpointPlan:
    """Adds the rules' findings and the mlpstorage command to a plan that names a division."""
    if not (plan.spec.closed or plan.spec.open):
        return plan
    planned = PlannedCommand(plan)
    findings = [finding for rule in RULES for finding in rule.apply(planned)]
    writes, reads = planned.counts
    commands = [planned.mlpstorage_command(planned.counts)]
    if writes and any(f.rule == "4.3.1" and f.outcome is Outcome.WARNING for f in findings):
        commands = [
            [*planned.mlpstorage_command(Counts(writes, 0)), "&&"],
            ["CLEAR_CACHES_ON_EVERY_HOST", "&&"],
            planned.mlpstorage_command(Counts(0, reads)),
        ]
    return with_compliance(plan, planned.edition, planned.division, findings, commands)
