"""The `Workload` of `kvcache run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from storagebench.errors import RunFailed
from storagebench.formats.outputs import write_atomically
from storagebench.formats.tables import to_xlsx
from storagebench.harness.base import Environment, Measured, Summary, Workload
from storagebench.harness.result import Result
from storagebench.view import Curve
from storagebench.workloads.kvcache import report as views
from storagebench.workloads.kvcache.details import KvDetails
from storagebench.workloads.kvcache.outcome.checks import check_result
from storagebench.workloads.kvcache.outcome.metrics import build_details
from storagebench.workloads.kvcache.outcome.mlperf_summary import mlperf_document
from storagebench.workloads.kvcache.outcome.mlperf_workbook import mlperf_sheets
from storagebench.workloads.kvcache.planning.plan import KvPlan, plan_run
from storagebench.workloads.kvcache.spec import KvCacheSpec

if TYPE_CHECKING:
    from storagebench.harness.context import RankContext


class KvCacheWorkload(Workload[KvCacheSpec, KvPlan, KvDetails]):
    details_type = KvDetails
    is_paced = True
    preview_title = "Prompt tokens reused, by cache size"
    metrics = staticmethod(views.metrics)
    answer = staticmethod(views.answer)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: KvCacheSpec, environment: Environment) -> KvPlan:
        return plan_run(spec, environment)

    def run(self, plan: KvPlan, context: "RankContext") -> None:
        # Only ranks need numpy, which it brings.
        from storagebench.workloads.kvcache.serving.rank import RankRun

        RankRun(plan, context).run()

    def summarize(self, spec: KvCacheSpec, result: Result, measured: Measured) -> Summary:
        details = build_details(spec, result, measured)
        findings = tuple(check_result(spec, result, details))
        kept_up = details.verdict.kept_up if details.verdict else None
        return Summary(details.model_dump(mode="json"), findings, kept_up)

    def preview(self, spec: KvCacheSpec) -> Curve:
        from storagebench.workloads.kvcache.sizing.estimate import size_cache
        from storagebench.workloads.kvcache.sizing.report import hit_curve
        from storagebench.workloads.kvcache.sizing.spec import SizingSpec

        sizing = size_cache(SizingSpec.of_run(spec))
        return hit_curve(sizing, sizing.traffic.source)

    def write_outputs(self, spec: KvCacheSpec, result: Result) -> None:
        # A run that never got to its window must not replace an earlier run's figures.
        if not result.phases or not (spec.output or spec.xlsx_output):
            return
        document = mlperf_document(spec, result)
        if spec.output:
            _write(spec.output, json.dumps(document, indent=2) + "\n", result)
        if spec.xlsx_output:
            sheets = mlperf_sheets(spec, result, document["summary"])
            _write(spec.xlsx_output, to_xlsx(sheets), result)


def _write(path: str, content: str | bytes, result: Result) -> None:
    try:
        write_atomically(Path(path), content)
    except OSError as error:
        remedy = f"The result is safe: storagebench-tui runs show {result.id}"
        raise RunFailed(f"Cannot write {path}: {error.strerror}.", remedy) from None


WORKLOAD = KvCacheWorkload()
