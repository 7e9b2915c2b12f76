"""Answering a workload's command that starts no run, with presets, sweeps and output files."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from storagebench.errors import BadSetting, suggest
from storagebench.formats.outputs import guard_outputs
from storagebench.harness.command import Answer, Command, Question
from storagebench.harness.result import Result
from storagebench.runs.setup.files import input_files
from storagebench.runs.setup.hardware import load_profile
from storagebench.runs.setup.options import RunOptions, resolve_runs
from storagebench.runs.setup.request import existing_results_dir
from storagebench.runs.setup.series import MAX_RUNS, parse_sweep, swept_values

# A point of a sweep: each swept flag's value, as typed.
SweepPoint = dict[str, str]


def answers(
    command: Command, flags: Mapping[str, Any], output: Path | None = None
) -> Iterator[tuple[SweepPoint, Answer]]:
    """An answer for each run of the preset, at each point of the sweep.

    `output` is a file that the caller will write: it is refused if it would replace an input.
    """
    questions = list(_questions(command, flags))
    if output:
        inputs = {path: f"the --{flag}" for *_, read in questions for path, flag in read.items()}
        guard_outputs([("output", output)], inputs)
    return ((point, command.answer(question)) for point, question, _ in questions)


def _questions(
    command: Command, flags: Mapping[str, Any]
) -> Iterator[tuple[SweepPoint, Question, dict[Path, str]]]:
    """Each question with its point, and the files that it reads with their flags."""
    fields = command.settings_type.fields()
    for flag in flags:
        if flag not in (known := [*fields, *(o for o in command.options if o != "output")]):
            raise BadSetting(flag, f"There is no setting {flag}.", suggest(flag, known))
    options = {flag: value for flag, value in flags.items() if flag not in fields}
    given = {flag: value for flag, value in flags.items() if flag in fields}
    swept = parse_sweep(RunOptions.parse({"sweep": options.pop("sweep", ())}).sweep)
    _check_sweep(command, swept, flags)
    # Settings of the run are swept as a run's are, and the command's own around them.
    own = {f: values for f, values in swept.items() if f in fields and f not in command.run_flags}
    options["sweep"] = [f"{f}={value}" for f in swept if f not in own for value in swept[f]]
    for values in itertools.product(*own.values()):
        point = dict(zip(own, values, strict=True))
        for run_point, question, sources in _about_runs(command, given | point, options):
            files = input_files(command.settings_type, question.values)
            read = {path: flag for flag, paths in files.items() for path in paths}
            yield point | run_point, question, sources | read


def _check_sweep(command: Command, swept: dict[str, list[str]], flags: Mapping[str, Any]) -> None:
    known = [*command.settings_type.fields(), *{"hardware", "target"} & {*command.options}]
    for flag in swept:
        if flag not in known:
            raise BadSetting("sweep", f"There is no --{flag} to sweep.", suggest(flag, known))
        if flag in flags:
            raise BadSetting("sweep", f"--{flag} is both given and swept.", "Leave one out.")
    if (count := math.prod(map(len, swept.values()))) > MAX_RUNS:
        message = f"That is {count:,} points; a sweep holds at most {MAX_RUNS:,}."
        raise BadSetting("sweep", message, "Split it.")


def _about_runs(
    command: Command, flags: dict[str, Any], options: dict[str, Any]
) -> Iterator[tuple[SweepPoint, Question, dict[Path, str]]]:
    question = Question(flags, flags, _stored_results, profile={})
    if command.workload is None:
        yield {}, question, {}
        return
    of_the_run = {flag: value for flag, value in flags.items() if flag in command.run_flags}
    parsed, requests = resolve_runs(options | of_the_run, command.workload)
    asked: list[tuple[Any, Any]] = [(request, None) for request in requests]
    if command.needs_plan:
        from storagebench.runs.running.batch import plan_all

        asked = [(planned.request, planned.document) for planned in plan_all(requests)]
    fields = command.settings_type.fields()
    for request, plan in asked:
        run, point = request.spec, swept_values(request.labels)
        profile = load_profile(request.hardware).values if request.hardware else {}
        # The run has settled what it takes from the profile, which --unset may have removed.
        saved = {flag: value for flag, value in profile.items() if flag not in run.fields()}
        saved |= {flag: value for flag, value in run.to_values().items() if flag in profile}
        saved |= run.to_values(changed_only=True)
        typed = flags | {flag: value for flag, value in point.items() if flag in fields}
        values = {flag: value for flag, value in saved.items() if flag in fields} | typed
        about = replace(question, values=values, flags=typed, profile=profile, run=run, plan=plan)
        yield point, replace(about, preset=parsed.preset), request.sources


def _stored_results(name: str, results_dir: str | None) -> list[Result]:
    from storagebench.runs.stored.history import select

    return select(name, [existing_results_dir(results_dir)]).results
