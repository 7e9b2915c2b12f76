"""The training command that starts no run."""

from storagebench.harness.command import Answer, Command, Question
from storagebench.workloads.training.datasize import DatasizeSettings, datasize_report, size_dataset


def _datasize(question: Question) -> Answer:
    size = size_dataset(DatasizeSettings.parse(question.values))
    return Answer(size, [datasize_report(size)])


COMMANDS = (
    Command(
        ("training", "datasize"),
        "Show the smallest dataset that the rules allow.",
        DatasizeSettings,
        _datasize,
    ),
)
