"""Applies the submission checker's training rules to a plan, for `--closed` and `--open`."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

import psutil

from storagebench.cluster.placement import place_ranks
from storagebench.errors import BadSetting
from storagebench.harness.compliance import with_compliance
from storagebench.mlperf.editions import TRAINING_MODELS_IN_ROUND, Division, Edition
from storagebench.mlperf.training import TRAINING_MODELS, edition_of
from storagebench.submission.rules.training import RULES
from storagebench.units import GIB
from storagebench.workloads.training.datagen import DatagenPlan
from storagebench.workloads.training.dataset import OurDataset
from storagebench.workloads.training.params import FLAG_OF_KEY
from storagebench.workloads.training.plan import TrainingPlan
from storagebench.workloads.training.shape import Shape
from storagebench.workloads.training.spec import DLIO_SEED, DatagenSpec

# Those that a plan can settle. The rest need the run's output, or a whole submission.
_OVERRIDE_RULES = ("3.6.2", "3.6.3")
_RUN_RULES = ("3.1.2", "3.3.3", "3.3.6", "3.4.1", *_OVERRIDE_RULES)

AnyPlan = TypeVar("AnyPlan", DatagenPlan, TrainingPlan)


class PlannedTraining:
    """A plan with the attributes that the rules read from a submitted `TrainingRun`."""

    path = None
    config = SimpleNamespace(path=None)

    def __init__(self, plan: DatagenPlan | TrainingPlan) -> None:
        spec, self.model = plan.spec, TRAINING_MODELS[plan.spec.model or ""]
        self.accelerator = getattr(spec, "accelerator_type", self.model.default_accelerator)
        self.edition = Edition(spec.edition or edition_of(self.accelerator))
        self.division = Division.CLOSED if spec.closed else Division.OPEN
        self.workload = SimpleNamespace(model=self.model.name)
        folders = {"data_dir": spec.data_dir, "results_dir": spec.results_dir or "the default"}
        self.metadata = SimpleNamespace(argument=folders.get)
        official = Shape.of(DatagenSpec(), self.model, 1).model_dump()
        official |= self._official_run_settings()
        ran = dict(spec) | {"seed": DLIO_SEED, "parquet_columns": None}
        if isinstance(plan, DatagenPlan):
            ran |= plan.shape.model_dump()
        else:
            ran |= self._read_by(plan)
        # A setting that is not the template's is an override, whether a flag or --params gave it.
        keys = FLAG_OF_KEY | {"dataset.parquet.columns": "parquet-columns"}
        names = {key: flag.replace("-", "_") for key, flag in keys.items()}
        self.overrides = {
            key: ran[name]
            for key, name in names.items()
            if name in official and ran.get(name) not in (None, official[name])
        }
        self.settings = self.model.template(self.accelerator) | self.overrides

    def _official_run_settings(self) -> dict[str, object]:
        model, step = self.model, self.model.steps[self.accelerator]
        return {
            "batch_size": step.batch_size,
            "computation_time": step.seconds,
            "epochs": model.epochs,
            "au_floor": model.au_floor_percent,
            "file_shuffle": "seed" if model.shuffles_files else "off",
            "seed": DLIO_SEED,
            "max_steps": None,
            "read_columns": (),
            "prefetch_size": 2,
            "prefetch_window": 64,
        }

    def _read_by(self, plan: TrainingPlan) -> dict[str, object]:
        dataset, placement = plan.dataset, place_ranks(plan.spec, plan.ranks)
        hosts, memory_gib = len(placement.ranks_by_host), plan.spec.client_host_memory_in_gb
        if not (memory_gib or placement.on_this_host):
            message = "MLPerf sizes the dataset by the hosts' memory, which is unknown from here."
            raise BadSetting(
                "client-host-memory-in-gb", message, "Give --client-host-memory-in-gb."
            )
        self.files, self.samples_per_file = dataset.files, dataset.samples_per_file
        self.sample_bytes = dataset.sample_bytes
        self.summary = SimpleNamespace(
            accelerators=plan.ranks,
            hosts=hosts,
            total_memory_gib=hosts * memory_gib
            if memory_gib
            else psutil.virtual_memory().total / GIB,
        )
        return (dataset.shape.model_dump() if isinstance(dataset, OurDataset) else {}) | {
            "file_format": dataset.file_format,
            "num_samples_per_file": dataset.samples_per_file,
            "record_length_bytes": dataset.sample_bytes,
            "seed": plan.spec.seed,
        }

    def setting(self, key: str, convert: Callable[[Any], Any]) -> Any:
        return convert(self.settings[key])


def check_compliance(plan: AnyPlan) -> AnyPlan:
    """Add the rules' findings to a plan that names a division."""
    run = PlannedTraining(plan)
    if run.model.name not in (models := TRAINING_MODELS_IN_ROUND[run.edition]):
        message = f"Rule 2.1.11: {run.model.name} is not in the {run.edition} round."
        raise BadSetting("model", message, f"Choose from {', '.join(models)}, or give no division.")
    if isinstance(plan, TrainingPlan):
        plan.spec.refuse_changed("find_max_accelerators", reason="in a division: search first")
    numbers = _RUN_RULES if isinstance(plan, TrainingPlan) else _OVERRIDE_RULES
    findings = [found for rule in RULES if rule.number in numbers for found in rule.apply(run)]
    spec: Any = plan.spec.model_copy(update={"edition": run.edition.value})
    return with_compliance(replace(plan, spec=spec), run.edition, run.division, findings)
