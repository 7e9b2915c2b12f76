"""`kvcache export-fio`."""

import shlex

from storagebench.harness.command import Answer, Command, Question
from storagebench.units import count_of, format_bytes, format_seconds
from storagebench.view import Findings, Note, Pairs, Section
from storagebench.workloads.replay.spec import FioExportSpec


def _export_fio(question: Question) -> Answer:
    from storagebench.formats.clock import describe_times
    from storagebench.workloads.replay.fio_export import export_fio

    export = export_fio(FioExportSpec.parse(question.values))
    scheduled = export.scheduled_seconds
    rows = [
        ("Job", f"{export.job}, with {count_of(len(export.iologs), 'iolog')} beside it"),
        ("Trace", describe_times(export.time_unit, export.time_unit_basis)),
        ("Writes", format_bytes(export.write_bytes)),
        ("Reads", format_bytes(export.read_bytes)),
        ("Beforehand", format_bytes(export.bytes_made_beforehand)),
        ("Pace", "flat out" if scheduled is None else f"over {format_seconds(scheduled)}"),
        ("Space", f"{format_bytes(export.space_needed_bytes)} in {export.cache_dir}"),
    ]
    how = Note(f"Run it with: fio {shlex.quote(export.job)}")
    warnings = [Findings(export.findings)] if export.findings else []
    return Answer(export, [Section([Pairs(rows), how]), *warnings])


COMMANDS = (
    Command(
        ("kvcache", "export-fio"),
        "Write an I/O trace as an fio job.",
        FioExportSpec,
        _export_fio,
        positional=("trace",),
    ),
)
