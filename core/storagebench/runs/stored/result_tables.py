"""Results as flat tables, for CSV and XLSX. Figures are raw: bytes and seconds."""

import json
from collections.abc import Iterator, Sequence

from storagebench.formats.tables import Cell, Sheet
from storagebench.harness.labels import user_labels
from storagebench.harness.result import Result
from storagebench.runs.record.figures import figures_of
from storagebench.runs.setup.series import PART_LABEL, REPEAT_LABEL
from storagebench.runs.stored.comparison import Comparison
from storagebench.runs.stored.listing import failed_rules, is_complete, unexpected_warnings

_Record = dict[str, Cell]


def result_tables(results: Sequence[Result], comparison: Comparison | None) -> list[Sheet]:
    """The results as tables. The first has a row for each run, and is complete by itself."""
    tables = [Sheet.of_records("Runs", _runs(results))]
    if comparison:
        tables.append(Sheet.of_records("Comparison", _comparison(comparison)))
    parts = {"Phases": _phases, "Steps": _steps, "Ranks": _ranks, "Tiers": _tiers}
    for title, records_of in (parts | {"Details": _details, "Findings": _findings}).items():
        records: list[_Record] = [
            {"id": result.id, "partial": not is_complete(result), **record}
            for result in results
            for record in records_of(result)
        ]
        if records:
            tables.append(Sheet.of_records(title, records))
    return tables


def _cell(value: object) -> Cell:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return json.dumps(value) if not isinstance(value, Cell) else value


def _runs(results: Sequence[Result]) -> list[_Record]:
    """The table of runs, with related columns kept together across workloads."""
    parts: list[list[_Record]] = [
        [_identity(result) for result in results],
        [_labels(result) for result in results],
        [{figure.key: v for figure, v in figures_of(result).items()} for result in results],
        [_caveats(result) for result in results],
        [{f"spec.{name}": _cell(v) for name, v in result.spec.items()} for result in results],
    ]
    records: list[_Record] = [{} for _ in results]
    for part in parts:
        blank = dict.fromkeys(name for values in part for name in values)
        for record, values in zip(records, part, strict=True):
            record |= blank | values
    return records


def _identity(result: Result) -> _Record:
    return {
        "id": result.id,
        "workload": result.workload,
        "status": result.status,
        "partial": not is_complete(result),
        "title": result.plan.title,
        "started_at": result.started_at,
        "preset": result.preset,
        "target": ", ".join(target.location for target in result.plan.targets),
        "ranks": result.plan.ranks,
    }


def _labels(result: Result) -> _Record:
    """A run's labels as cells. A repeat is not written 1/2, which spreadsheets read as a date."""
    given = user_labels(result.labels)
    cells: _Record = {
        name: value.partition("/")[0] if name in (REPEAT_LABEL, PART_LABEL) else value
        for name, value in result.labels.items()
        if name not in given
    }
    # The prefix keeps a label called status or id from replacing that column.
    return cells | {f"label.{key}": value for key, value in given.items()}


def _caveats(result: Result) -> _Record:
    return {
        "failed_checks": ", ".join(failed_rules(result)),
        "warnings": ", ".join(unexpected_warnings(result)),
        "error": result.error,
        "version": result.version,
        "notice": result.notice,
    }


def _comparison(comparison: Comparison) -> Iterator[_Record]:
    for section in comparison.sections:
        for row in section.rows:
            for column, cell in zip(section.columns, row.cells, strict=True):
                if spread := cell.spread:
                    yield {
                        "section": section.title,
                        "figure": row.key,
                        "column": column.name,
                        "source": column.source,
                        "runs": len(spread.values),
                        **spread.model_dump(exclude={"values"}),
                        "ratio": cell.ratio,
                        "judgement": cell.judgement,
                    }


def _phases(result: Result) -> Iterator[_Record]:
    for phase in result.phases:
        left_out = {"steps", "ranks", "kernel_bytes", "device_bytes"}
        yield dict(leaves(phase.model_dump(exclude=left_out)))


def _steps(result: Result) -> Iterator[_Record]:
    for phase in result.phases:
        for number, step in enumerate(phase.steps, start=1):
            yield {"phase": phase.name, "step": number, **step.model_dump()}


def _ranks(result: Result) -> Iterator[_Record]:
    for phase in result.phases:
        for rank in phase.ranks:
            yield {"phase": phase.name, **rank.model_dump(exclude={"readers"})}


def _tiers(result: Result) -> Iterator[_Record]:
    for name, tier in result.tiers.items():
        for direction, side in tier.by_direction.items():
            latency = side.latency_seconds.model_dump(exclude={"buckets", "count"})
            yield {
                "tier": name,
                "direction": direction,
                **tier.model_dump(exclude={"read", "write"}),
                **side.model_dump(exclude={"latency_seconds"}),
                **{f"{statistic}_seconds": value for statistic, value in latency.items()},
            }


def leaves(value: object, path: str = "") -> Iterator[tuple[str, Cell]]:
    """The values of a JSON document by their dotted paths, without histograms' buckets."""
    if not isinstance(value, dict | list):
        yield path, _cell(value)
        return
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if name != "buckets":
            yield from leaves(inner, f"{path}.{name}".lstrip("."))


def _details(result: Result) -> Iterator[_Record]:
    return ({"name": name, "value": value} for name, value in leaves(result.details))


def _findings(result: Result) -> Iterator[_Record]:
    for finding in result.findings:
        yield {name: _cell(value) for name, value in finding.model_dump(mode="json").items()}
