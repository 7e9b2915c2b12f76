"""The public functions. Settings are keyword arguments, named as the flags are with `_` for `-`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from storagebench.errors import BadSetting, suggest
from storagebench.harness.plan import PlanDocument
from storagebench.harness.result import Result
from storagebench.mlperf.editions import Edition
from storagebench.runs.commands import answers
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.running.batch import Batch
from storagebench.runs.running.stopping import stop_on_signals
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset, load_preset
from storagebench.runs.setup.request import RunRequest, existing_results_dir
from storagebench.runs.stored.gate import Gate, JudgedComparison
from storagebench.runs.stored.history import wrap_corrupt_run, wrap_report_fault
from storagebench.runs.stored.like_runs import select_compared
from storagebench.runs.stored.refusals import refusal_noted
from storagebench.runs.stored.trend import Trend, find_trend
from storagebench.settings import flag_name
from storagebench.submission.check import check_submission
from storagebench.submission.report import Report
from storagebench.workloads import find_command

AnyPath = str | os.PathLike[str]


def plan(workload: str, *, hardware: str | None = None, **settings: object) -> PlanDocument:
    """What `--dry-run` shows. A plan that could not run has a failed finding."""
    (request,) = Preset.of_workload(workload).requests(_flags(settings), hardware)
    return plan_run(request).document


def run(workload: str, *, hardware: str | None = None, **settings: object) -> Result:
    """Run one workload. A run that fails or is stopped returns a result marked `partial`."""
    with refusal_noted(settings.get("results_dir"), None):
        (result,) = _run_all(Preset.of_workload(workload).requests(_flags(settings), hardware))
    return result


def run_preset(preset: AnyPath, *, hardware: str | None = None, **settings: object) -> list[Result]:
    """Run a preset, by name or file, up to its first run that does not complete."""
    with refusal_noted(settings.get("results_dir"), os.fspath(preset)):
        return _run_all(load_preset(os.fspath(preset)).requests(_flags(settings), hardware))


def ask(command: str, **settings: object) -> list[Any]:
    """What a command that starts no run, such as `kvcache datasize`, prints with `--json`.

    There is a document for each run of its preset and each point of its sweep, or else one.
    """
    return [answer.document for _, answer in answers(find_command(command), _flags(settings))]


def read_result(run_folder: AnyPath) -> Result:
    """The result of a finished run, or of a running or lost one so far."""
    with wrap_corrupt_run(run_folder):
        return RunFolder(Path(os.path.expanduser(run_folder))).result()


def compare(
    *runs: AnyPath,
    fail_below: float | None = None,
    figures: Collection[str] = (),
    allow_changes: bool = False,
    max_age: float | str | None = None,
    junit: AnyPath | None = None,
    results_dir: AnyPath | None = None,
) -> JudgedComparison:
    """Compare stored runs with the first, as `runs compare` does; `fail_below` makes it a gate."""
    names = [os.fspath(run) for run in runs]
    selections = select_compared(names, [existing_results_dir(_plain(results_dir))])
    keys = [figures] if isinstance(figures, str) else figures
    with wrap_report_fault(" or ".join(names)):
        return Gate(fail_below, keys, allow_changes, max_age, _plain(junit)).check(selections)


def trend(
    *words: str,
    figure: str | None = None,
    like: AnyPath | None = None,
    results_dir: AnyPath | None = None,
) -> Trend:
    """A figure over time for like runs, with its shifts, as `runs trend` gives it."""
    folder = existing_results_dir(_plain(results_dir))
    with wrap_report_fault(folder):
        return find_trend(words, figure, _plain(like), [folder])


def validate(path: AnyPath, *, edition: str | None = None) -> Report:
    """Check an MLPerf Storage submission, or any part of one."""
    if edition is not None and edition not in list(Edition):
        raise BadSetting("edition", f"There is no edition {edition!r}.", suggest(edition, Edition))
    return check_submission(Path(path), Edition(edition) if edition else None)


def _flags(settings: dict[str, object]) -> dict[str, object]:
    return {flag_name(name): _plain(value) for name, value in settings.items()}


def _plain(value: object) -> Any:
    """The value with each path in it as text."""
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _run_all(requests: list[RunRequest]) -> list[Result]:
    with stop_on_signals() as stop:
        return list(Batch.of(requests).run(stop))
