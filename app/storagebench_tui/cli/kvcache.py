"""`kvcache run`, `datasize`, `replay` and `export-fio`."""

from cyclopts import App

from storagebench.errors import ExitCode
from storagebench.runs.setup.hardware import load_profile
from storagebench.workloads.kvcache.settings import CacheSettings, TrafficSettings
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench.workloads.kvcache.spec import KvCacheSpec
from storagebench.workloads.replay.spec import FioExportSpec
from storagebench_tui.cli.flags import Flags, settings_command
from storagebench_tui.cli.run_command import add_workload_command
from storagebench_tui.cli.run_options import RunOptions, resolve_runs
from storagebench_tui.cli.terminal import Terminal


def _datasize(flags: Flags, terminal: Terminal) -> int:
    from storagebench.workloads.kvcache.sizing.checks import left_out_of
    from storagebench.workloads.kvcache.sizing.estimate import size_cache
    from storagebench_tui.report.sizing import sizing_report

    of_a_run = {*CacheSettings.fields(), *TrafficSettings.fields(), "seed"}
    own_names = SizingSpec.fields().keys() - of_a_run
    own = {flag: value for flag, value in flags.items() if flag in own_names}
    # The rest describes a run, so profiles and presets apply to it as they do to one.
    options, requests = resolve_runs({f: v for f, v in flags.items() if f not in own}, "kvcache")
    for request in requests:
        assert isinstance(request.spec, KvCacheSpec)
        # A preset is sized as it would run; otherwise the question is about real engines.
        pattern = request.spec.pattern or (None if options.preset else "paged")
        spec = SizingSpec.of_run(request.spec, own | {"pattern": pattern})
        profile = load_profile(request.hardware).values if request.hardware else {}
        sizing = size_cache(spec.on_drives_of(profile, flags), flags)
        sizing.findings.extend(left_out_of(request.spec))
        terminal.show(sizing, sizing_report(sizing))
    return ExitCode.DONE


def _export_fio(flags: Flags, terminal: Terminal) -> int:
    from storagebench.workloads.replay.fio_export import export_fio
    from storagebench_tui.report.replay import export_report

    export = export_fio(FioExportSpec.parse(flags))
    terminal.show(export, export_report(export))
    return ExitCode.DONE


app = App(name="kvcache", help="KV-cache tiering over GPU, CPU and storage.")
add_workload_command(app, "kvcache", "Serve requests through the tiers, or trace that without I/O.")
app.command(
    settings_command(
        _datasize,
        [SizingSpec, RunOptions],
        "Show how much cache and storage bandwidth the traffic needs.",
        omit=RunOptions.fields().keys() - {"preset", "hardware", "unset"},
    ),
    name="datasize",
    sort_key=1,
)
add_workload_command(
    app, "kvcache-replay", "Play an I/O trace's storage tier against a real target.", sort_key=2
)
app.command(
    settings_command(
        _export_fio, [FioExportSpec], "Write an I/O trace as an fio job.", positional=["trace"]
    ),
    name="export-fio",
    sort_key=3,
)
