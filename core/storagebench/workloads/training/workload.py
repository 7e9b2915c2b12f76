"""The two training workloads: writing a dataset, and feeding accelerators from one."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from storagebench.harness.base import Environment, Exporter, Measured, Summary, Workload
from storagebench.harness.context import RankContext
from storagebench.harness.result import Result
from storagebench.workloads.training import datagen
from storagebench.workloads.training import report as views
from storagebench.workloads.training.datagen import DatagenPlan
from storagebench.workloads.training.details import (
    DatagenDetails,
    TrainingDetails,
    training_details,
    training_findings,
)
from storagebench.workloads.training.mlperf_export import mlperf_files
from storagebench.workloads.training.plan import TrainingPlan, plan_training
from storagebench.workloads.training.run import Training
from storagebench.workloads.training.spec import DatagenSpec, TrainingSpec

AnyPlan = TypeVar("AnyPlan", DatagenPlan, TrainingPlan)


class TrainingWorkload(Workload[TrainingSpec, TrainingPlan, TrainingDetails]):
    details_type = TrainingDetails
    write_phases = (datagen.PHASE,)
    exports: ClassVar[Mapping[str, Exporter]] = {"mlperf": mlperf_files}
    metrics = staticmethod(views.metrics)
    answer = staticmethod(views.answer)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: TrainingSpec, environment: Environment) -> TrainingPlan:
        return _held_to_rules(plan_training(spec, environment))

    def run(self, plan: TrainingPlan, context: RankContext) -> None:
        Training(plan, context).run()

    def summarize(self, spec: TrainingSpec, result: Result, measured: Measured) -> Summary:
        details = training_details(spec, result, measured)
        findings = tuple(training_findings(spec, result, details))
        au, floor = details.au_percent, details.au_floor_percent
        kept_up = au >= floor if au is not None and floor else None
        return Summary(details.model_dump(mode="json"), findings, kept_up, (datagen.PHASE,))


class DatagenWorkload(Workload[DatagenSpec, DatagenPlan, DatagenDetails]):
    details_type = DatagenDetails
    write_phases = (datagen.PHASE,)
    metrics = staticmethod(views.datagen_metrics)
    answer = staticmethod(views.datagen_answer)
    report = staticmethod(views.datagen_report)

    def plan(self, spec: DatagenSpec, environment: Environment) -> DatagenPlan:
        return _held_to_rules(datagen.plan_datagen(spec, environment))

    def run(self, plan: DatagenPlan, context: RankContext) -> None:
        datagen.run_datagen(plan, context)

    def summarize(self, spec: DatagenSpec, result: Result, measured: Measured) -> Summary:
        figures: dict[str, Any] = result.plan.model_extra or {}
        written = measured.timed["storage.write.ops"]
        seconds = sum(phase.seconds for phase in result.phases)
        details = DatagenDetails(
            dataset=figures["dataset"],
            files=figures["files"],
            files_written=written,
            files_per_second=written / seconds if written and seconds else None,
        )
        return Summary(details.model_dump(mode="json"))


def _held_to_rules(plan: AnyPlan) -> AnyPlan:
    if not (plan.spec.closed or plan.spec.open):
        return plan
    # The checker is slow to import, and ranks never need it.
    from storagebench.workloads.training.compliance import check_compliance

    return check_compliance(plan)


WORKLOAD = TrainingWorkload()
DATAGEN = DatagenWorkload()
