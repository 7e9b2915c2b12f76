"""The command that runs a workload or a preset: plan, then dry run, dashboard or headless."""

from collections.abc import Callable, Sequence
from functools import partial

from storagebench.errors import ExitCode
from storagebench.runs.setup.options import Flags, RunOptions, resolve_runs
from storagebench.runs.setup.presets import load_preset
from storagebench.runs.setup.request import RunRequest
from storagebench.runs.setup.series import describe_sweep, is_first_repeat
from storagebench.settings import Settings
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.terminal import Terminal


def value_in(tokens: Sequence[str], flag: str) -> str | None:
    """A flag's value, read before the command line is parsed."""
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        if token == flag or token.startswith(f"{flag}="):
            return token.partition("=")[2] or following
    return None


def preset_spec_types(tokens: Sequence[str]) -> list[type[Settings]]:
    """A preset takes the flags of each workload in it, so it is read before they are."""
    name = value_in(tokens, "--preset")
    return [run.entry.spec_type for run in load_preset(name).runs] if name else []


def preset_command(spec_types: Sequence[type[Settings]]) -> Callable[..., int]:
    return settings_command(partial(launch, None), [RunOptions, *spec_types], "Run a preset.")


def launch(workload: str | None, flags: Flags, terminal: Terminal) -> int:
    options, requests = resolve_runs(flags, workload)
    if options.dry_run:
        return _dry_run(requests, terminal)
    # The engine and the app are imported only now, to keep --help quick.
    if terminal.interactive:
        from storagebench_tui.cli.interactive import run_with_dashboard

        return run_with_dashboard(requests, terminal)
    from storagebench_tui.cli.headless import run_headless

    return run_headless(requests, terminal)


def _dry_run(requests: Sequence[RunRequest], terminal: Terminal) -> int:
    from storagebench.runs.running.batch import plan_all, refuse_if_blocked
    from storagebench_tui.report.plan import plan_section

    plans = plan_all(requests)
    shown = [planned for planned in plans if is_first_repeat(planned.request.labels)]
    for planned in shown:
        if place := describe_sweep(planned.request.labels):
            terminal.tell(f"With {place}:")
        section = plan_section(planned.document, planned.request.expected_warnings)
        terminal.show(planned.document, [section])
    if len(shown) < len(plans):
        terminal.err.print(f"{len(requests)} runs in all; repeats have the same plan.")
    if len(plans) < len(requests):
        terminal.err.print("Runs that read what an earlier one writes are planned when it has.")
    refuse_if_blocked(plans)
    return ExitCode.DONE
