"""The KV-cache commands that start no run."""

from storagebench.harness.command import PRESET_OPTIONS, Answer, Command, Question
from storagebench.workloads.kvcache.advice.spec import KvAdviceSpec
from storagebench.workloads.kvcache.settings import CacheSettings, TrafficSettings
from storagebench.workloads.kvcache.sizing.spec import SizingSpec
from storagebench.workloads.kvcache.spec import KvCacheSpec

# These describe a run, so profiles and presets apply to them as they do to one.
RUN_FLAGS = {*CacheSettings.fields(), *TrafficSettings.fields(), "seed"}
# Advice on no stated traffic. Unpaced, MLPerf's users would keep hundreds of nodes busy.
EXAMPLE_LOAD = {"request-rate": 1, "duration": 1800}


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


def _advise(question: Question) -> Answer:
    from storagebench.workloads.kvcache.advice.advise import advise
    from storagebench.workloads.kvcache.advice.report import records, report
    from storagebench.workloads.kvcache.sizing.checks import left_out_of
    from storagebench.workloads.kvcache.sizing.estimate import size_cache

    run, flags = question.run, question.flags
    assert isinstance(run, KvCacheSpec)
    # A preset's traffic is taken as sizing takes it: its warm-up and its window together.
    sized = SizingSpec.of_run(run)
    saved = {**question.values, "duration": sized.duration, "request-trace": sized.request_trace}
    source = "the preset or its hardware" if question.preset else "the hardware profile"
    sources = dict.fromkeys(saved, source)
    # Such as a value of the profile that --unset has removed.
    at_default = run.fields().keys() - run.to_values(changed_only=True)
    sources |= dict.fromkeys(at_default & question.profile.keys(), "the default")
    if not (question.preset or sized.request_trace or {"num-users", "request-rate"} & {*flags}):
        saved |= EXAMPLE_LOAD
        sources |= dict.fromkeys(EXAMPLE_LOAD, "an example")
    spec = KvAdviceSpec.layered(saved, flags).on_drives_of(question.profile, flags)
    measured = spec.measured_result(question)
    sizing = size_cache(spec, flags)
    sizing.findings.extend(left_out_of(run))
    inherited = {flag: source for flag, source in sources.items() if flag not in flags}
    advice = advise(spec, sizing, measured, flags, inherited)
    return Answer(advice, report(advice, sizing), records(advice))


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
    Command(
        ("kvcache", "advise"),
        "Compare RAM and drives for KV offload, and say what to buy.",
        KvAdviceSpec,
        _advise,
        options=(*PRESET_OPTIONS, "sweep", "output"),
        workload="kvcache",
        run_flags=RUN_FLAGS,
        title="What to buy for KV-cache offload",
    ),
)
