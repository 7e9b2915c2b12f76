"""The KV-cache commands that start no run."""

from storagebench.harness.command import PRESET_OPTIONS, Answer, Command, Question
from storagebench.workloads.kvcache.settings import CacheSettings, TrafficSettings
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench.workloads.kvcache.spec import KvCacheSpec

# These describe a run, so profiles and presets apply to them as they do to one.
RUN_FLAGS = {*CacheSettings.fields(), *TrafficSettings.fields(), "seed"}


def _datasize(question: Question) -> Answer:
    from storagebench.workloads.kvcache.sizing.checks import left_out_of
    from storagebench.workloads.kvcache.sizing.estimate import size_cache
    from storagebench.workloads.kvcache.sizing.report import sizing_report

    run, flags = question.run, question.flags
    assert isinstance(run, KvCacheSpec)
    own = {flag: value for flag, value in flags.items() if flag not in RUN_FLAGS}
    # A preset is sized as it would run; otherwise the question is about real engines.
    pattern = run.pattern or (None if question.preset else "paged")
    spec = SizingSpec.of_run(run, own | {"pattern": pattern})
    sizing = size_cache(spec.on_drives_of(question.profile, flags), flags)
    sizing.findings.extend(left_out_of(run))
    return Answer(sizing, sizing_report(sizing))


COMMANDS = (
    Command(
        ("kvcache", "datasize"),
        "Show how much cache and storage bandwidth the traffic needs.",
        SizingSpec,
        _datasize,
        options=PRESET_OPTIONS,
        workload="kvcache",
        run_flags=RUN_FLAGS,
    ),
)
