"""The checkpointing commands that start no run."""

from storagebench.harness.command import PRESET_OPTIONS, Answer, Command, Question
from storagebench.workloads.checkpoint.advice.spec import CheckpointAdviceSpec
from storagebench.workloads.checkpoint.spec import CheckpointSpec


def _datasize(question: Question) -> Answer:
    from storagebench.workloads.checkpoint.report import datasize_report

    # Sizes are asked for in order to find a target, so one that is too small refuses nothing.
    assert question.plan
    return Answer(question.plan, [datasize_report(question.plan)])


def _advise(question: Question) -> Answer:
    from storagebench.workloads.checkpoint.advice.advise import advise
    from storagebench.workloads.checkpoint.advice.report import records, report

    spec = CheckpointAdviceSpec.parse(question.values)
    advice = advise(spec, spec.measured_result(question))
    return Answer(advice, report(advice), records(advice))


COMMANDS = (
    Command(
        ("checkpointing", "datasize"),
        "Show the bytes, files, space and memory of a run.",
        CheckpointSpec,
        _datasize,
        options=(*PRESET_OPTIONS, "sweep", "target", "target-kind"),
        workload="checkpointing",
        run_flags=CheckpointSpec.fields(),
        needs_plan=True,
    ),
    Command(
        ("checkpointing", "advise"),
        "Work out what checkpoints cost a training job, and the storage speed that it needs.",
        CheckpointAdviceSpec,
        _advise,
        options=("sweep", "output"),
        title="What checkpoints cost the training job",
    ),
)
