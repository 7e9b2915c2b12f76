"""Rules 2.1.11 to 2.1.26: a workload's folders, and the files in each run."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.mlperf.editions import TRAINING_MODELS_IN_ROUND, Edition
from storagebench.mlperf.rulebook import (
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    known,
    or_pass,
    passes_if_clean,
    require,
)
from storagebench.mlperf.training import TIMED_RUNS, TRAINING_MODELS
from storagebench.submission.dlio_runs import (
    STATISTICS_SUFFIX,
    CheckpointRun,
    DatagenRun,
    DatasizeRun,
    DlioRun,
    TrainingRun,
)
from storagebench.submission.fields import PRUNED_MARK, FieldSet
from storagebench.submission.records import HydraSettings, TrainingStatistics
from storagebench.submission.rules.shared import (
    RESTORE,
    file_errors,
    misnamed_runs,
    missing_evidence_severity,
    missing_folders,
    required_file_errors,
    unexpected_entries,
)
from storagebench.submission.workloads import CheckpointDir, TrainingDir, WorkloadDir

RULES = Rulebook()
SERIES_RUNS = TIMED_RUNS + 1
_CONFIG_FILES = ("config.yaml", "hydra.yaml", "overrides.yaml")
_ENDS_BYTES = 64
_REPORT = "Write it with mlpstorage reports reportgen."


@RULES.add(
    "2.1.11",
    "The training model is in the round.",
    Scope.TRAINING,
    "Submit one of the round's models, in a folder of exactly that name.",
)
def training_model(workload: TrainingDir) -> Rulings:
    """v2.0 has unet3d, resnet50 and cosmoflow; v3.0 has unet3d and retinanet. The drafts dlrm and
    flux draw a warning: their runs are judged by their own figures, but cannot be published."""
    in_round = TRAINING_MODELS_IN_ROUND[workload.edition]
    model = TRAINING_MODELS.get(workload.model)
    if model and model.is_draft and workload.edition is Edition.V3:
        problem = "This draft workload is not in the round, so its result cannot be published."
        yield Ruling(Outcome.WARNING, problem, in_round, workload.model)
    elif not workload.model:
        yield Ruling(Outcome.UNCHECKED, "No file names the model.", remedy=RESTORE)
    else:
        problem = "The training model is not in this round."
        yield require(workload.model in in_round, problem, in_round, workload.model)


@RULES.add(
    "2.1.12",
    "The training workload has its phases.",
    Scope.TRAINING_FOLDER,
    "Keep datagen and run, and in v3.0 datasize, directly in the model's folder.",
)
@passes_if_clean
def training_phases(workload: TrainingDir) -> Rulings:
    """A training model's folder holds `datagen` and `run`, and in v3.0 `datasize`. The review let
    a missing `datasize` through, so it fails only for runs with a provenance stamp."""
    folder, is_v3 = workload.folder, workload.edition is Edition.V3
    required = ["datagen", "training" if workload.is_nested else "run"]
    yield from missing_folders(folder, required)
    yield from unexpected_entries(folder, required + ["datasize"] * is_v3)
    if workload.is_nested:
        problem = "The runs are a level too deep."
        outcome = Outcome.FAIL if is_v3 else Outcome.WARNING
        yield Ruling(outcome, problem, "run/", "training/run/")
    if is_v3 and not workload.datasizes:
        outcome = missing_evidence_severity(any(run.has_provenance for run in workload.runs))
        remedy = "Run mlpstorage's datasize command and include it: the tool now requires it."
        path = folder.path_of("datasize")
        yield Ruling(outcome, "There is no datasize run.", "datasize/", "nothing", path, remedy)


@RULES.add(
    "2.1.13",
    "There is exactly one datagen run.",
    Scope.TRAINING_FOLDER,
    "Keep only the datagen run that made the dataset which was read.",
)
def one_datagen(workload: TrainingDir) -> Rulings:
    """`datagen` holds exactly one timestamped folder."""
    folder, count = workload.phase_folder("datagen"), len(workload.datagens)
    yield from misnamed_runs(folder)
    yield require(count == 1, "There is not exactly one datagen run.", 1, count, path=folder.path)


def _missing_logs(run: DlioRun, command: str) -> Rulings:
    for name in (f"{command}.stdout.log", f"{command}.stderr.log", "dlio.log"):
        if name not in run.folder.files:
            path = run.folder.path_of(name)
            yield Ruling(Outcome.FAIL, "A log file is missing.", name, "nothing", path)
    yield from missing_folders(run.folder, [] if run.config_folder.exists else ["dlio_config"])


@RULES.add("2.1.14", "The datagen run has its files.", Scope.DATAGEN, RESTORE)
def datagen_files(run: DatagenRun) -> Rulings:
    """A datagen run holds its stdout and stderr logs, `dlio.log` and `dlio_config`, and in v3.0 its
    metadata. The rules list three more JSON files, which datagen never writes."""
    metadata = required_file_errors if run.edition is Edition.V3 else file_errors
    yield from or_pass((*_missing_logs(run, "training_datagen"), *metadata(run.metadata)))


@RULES.add("2.1.14", "The datasize run has its metadata.", Scope.DATASIZE, RESTORE, only=Edition.V3)
def datasize_files(run: DatasizeRun) -> Rulings:
    """A datasize run holds the metadata file that rule 3.3.1 reads."""
    yield from or_pass(required_file_errors(run.metadata))


@RULES.add("2.1.15", "The datagen run has its configuration.", Scope.DATAGEN, RESTORE)
@RULES.add("2.1.20", "The training run has its configuration.", Scope.TRAINING_RUN, RESTORE)
@RULES.add("2.1.26", "The checkpoint run has its configuration.", Scope.CHECKPOINT_RUN, RESTORE)
@passes_if_clean
def config_files(run: DlioRun) -> Rulings:
    """`dlio_config` holds exactly `config.yaml`, `hydra.yaml` and `overrides.yaml`. v2.0 also
    accepts the name `.hydra_config` for the folder."""
    folder = run.config_folder
    yield from required_file_errors(run.config)
    yield from required_file_errors(run.override_file)
    hydra = HydraSettings.read(folder, HydraSettings.label)
    yield from required_file_errors(hydra, Outcome.WARNING)
    for name in (*sorted(folder.files), *folder.folder_names):
        if name not in _CONFIG_FILES and not name.startswith("."):
            problem = "dlio_config holds something else."
            path = folder.path_of(name)
            yield Ruling(Outcome.FAIL, problem, _CONFIG_FILES, name, path, "Remove it.")
    if folder.name != "dlio_config" and run.edition is Edition.V3:
        problem = "The configuration folder has its v2.0 name."
        yield Ruling(Outcome.FAIL, problem, "dlio_config", folder.name, folder.path)


@RULES.add("2.1.16", "The training runs have results.json.", Scope.TRAINING_SERIES, _REPORT)
@RULES.add("2.1.22", "The checkpoint runs have results.json.", Scope.CHECKPOINT_FOLDER, _REPORT)
def result_table(workload: WorkloadDir) -> Rulings:
    """The `results.json` that mlpstorage's report command writes lies beside the run folders."""
    yield from or_pass(required_file_errors(workload.result_table, Outcome.WARNING))


@RULES.add(
    "2.1.17",
    "There is a warm-up and five timed runs.",
    Scope.TRAINING_SERIES,
    "Keep six consecutive runs with the same accelerators, and remove the rest.",
)
def run_count(workload: TrainingDir) -> Rulings:
    """A training result is six runs with the same type and number of accelerators; the earliest is
    the warm-up. v3.0 wants exactly six. Published v2.0 folders hold several series, and some only
    the five timed runs: each series is counted apart, five is left to a person, and spare runs
    only warn."""
    folder = workload.phase_folder("run")
    yield from misnamed_runs(folder)
    counts = [len(series) for series in workload.series]
    problem = "There are not six runs of one kind."
    if workload.edition is Edition.V3 or max(counts, default=0) < TIMED_RUNS:
        found = counts if len(counts) > 1 else sum(counts)
        yield require(counts == [SERIES_RUNS], problem, SERIES_RUNS, found, path=folder.path)
        return
    for series in workload.series:
        found, first = len(series), series[0].path
        if found == TIMED_RUNS:
            remedy = "Confirm that a warm-up run came just before these five."
            problem = "Five timed runs are here, but no warm-up run."
            yield Ruling(Outcome.UNCHECKED, problem, SERIES_RUNS, found, first, remedy)
        else:
            problem = "The series that starts here has too many or too few runs."
            holds = found == SERIES_RUNS
            yield require(holds, problem, SERIES_RUNS, found, otherwise=Outcome.WARNING, path=first)


@RULES.add(
    "2.1.18",
    "The runs follow one another without a pause.",
    Scope.TRAINING_SERIES,
    "Run the six back to back, as --loops does.",
)
def run_gap(workload: TrainingDir) -> Rulings:
    """The idle time between two runs must be shorter than a run. It is the distance between the
    folders' names less the earlier run's length, and is compared with the shortest run. MLCommons'
    checker takes the shortest length for both; where only that reading objects, this warns."""
    last_runs = [series[-SERIES_RUNS:] for series in workload.series if len(series) > 1]
    yield from check_each(_pauses, last_runs)


@passes_if_clean
def _pauses(runs: list[TrainingRun]) -> Rulings:
    lengths = [(run.summary.end - run.summary.start).total_seconds() for run in runs]
    shortest = min(lengths)
    expected = f"under {shortest:.0f} s"
    for (earlier, later), length in zip(pairwise(runs), lengths, strict=False):
        apart = (later.named_time - earlier.named_time).total_seconds()
        if apart - length >= shortest:
            problem = "The pause before this run is longer than a run."
            yield Ruling(Outcome.FAIL, problem, expected, f"{apart - length:.0f} s", later.path)
        elif apart - shortest >= shortest:
            problem = "MLCommons' checker will take the long run before this one for a pause."
            yield Ruling(
                Outcome.WARNING, problem, expected, f"{apart - shortest:.0f} s", later.path
            )


def _output_files(run: DlioRun) -> Rulings:
    """Warns of truncated output.json files. They can be huge, so only their ends are read."""
    for name in run.folder.files_ending("output.json"):
        head, tail = (
            end.strip(b" \t\r\n\0") for end in run.folder.head_and_tail(name, _ENDS_BYTES)
        )
        if not tail.endswith(b"}"):
            found = PRUNED_MARK if head.startswith(PRUNED_MARK.encode()) else "no closing bracket"
            problem = "A rank's output.json is empty, cut short or pruned."
            yield Ruling(Outcome.WARNING, problem, "whole JSON", found, run.folder.path_of(name))


def _run_files(
    run: TrainingRun | CheckpointRun, command: str, ranks: Iterable[FieldSet]
) -> Rulings:
    yield from _missing_logs(run, command)
    for suffix in ("output.json", STATISTICS_SUFFIX):
        if not any(name.endswith(suffix) for name in run.folder.files):
            problem = f"The ranks' {suffix} files are missing."
            yield Ruling(Outcome.FAIL, problem, f"*{suffix}", "nothing")
    yield from required_file_errors(run.summary)
    yield from file_errors(run.metadata)
    yield from _output_files(run)
    for record in ranks:
        yield from file_errors(record, Outcome.WARNING)


@RULES.add("2.1.19", "The training run has its files.", Scope.TRAINING_RUN, RESTORE)
def training_files(run: TrainingRun) -> Rulings:
    """A training run holds its stdout and stderr logs, `dlio.log`, `summary.json`, the ranks'
    `output.json` and `per_epoch_stats.json` files, and `dlio_config`. A summary or metadata file
    that cannot be read fails; a rank's file only warns, as review staff pruned many."""
    names = run.folder.files_ending(STATISTICS_SUFFIX)
    ranks = (TrainingStatistics.read(run.folder, name) for name in names)
    yield from or_pass(_run_files(run, "training_run", ranks))


@RULES.add(
    "2.1.21",
    "The checkpoint folder is named for a model.",
    Scope.CHECKPOINT_FOLDER,
    "Name the folder exactly as the model that ran.",
)
def checkpoint_model(workload: CheckpointDir) -> Rulings:
    """`checkpointing` holds folders named llama3-8b, llama3-70b, llama3-405b or llama3-1t, each
    with runs of that model."""
    name = workload.model
    yield require(
        name in CHECKPOINT_MODELS, "The folder names no model.", [*CHECKPOINT_MODELS], name
    )
    for run in workload.runs:
        if run.model_name != name:
            problem = "The run is in another model's folder."
            yield Ruling(Outcome.FAIL, problem, name, run.model_name, run.path)


@RULES.add(
    "2.1.23",
    "The checkpoint result has one or two runs.",
    Scope.CHECKPOINT_FOLDER,
    "Keep the one run, or the write run and the read run, and remove the rest.",
)
def checkpoint_count(workload: CheckpointDir) -> Rulings:
    """A model's folder holds one or two timestamped runs in v3.0, and at least one in v2.0."""
    count, is_v3 = len(workload.runs), workload.edition is Edition.V3
    yield from misnamed_runs(workload.folder)
    holds = count in (1, 2) if is_v3 else count > 0
    expected = "1 or 2" if is_v3 else "at least 1"
    yield require(holds, "There are too many or too few checkpoint runs.", expected, count)


@RULES.add("2.1.25", "The checkpoint run has its files.", Scope.CHECKPOINT_RUN, RESTORE)
@passes_if_clean
def checkpoint_files(run: CheckpointRun) -> Rulings:
    """A checkpoint run holds the same files as a training run does under rule 2.1.19. A summary
    with no figures for a phase that was to run warns."""
    yield from _run_files(run, "checkpointing_run", run.statistics.values())
    for operation in run.operations if run.summary.has("metrics") else ():
        if not known(partial(run.summary.speed, operation)):
            problem = "The summary has no figures for a phase that was to run."
            expected, remedy = f"{operation}_checkpoint_*", "Check that the run came to its end."
            path = run.summary.path
            yield Ruling(Outcome.WARNING, problem, expected, "nothing", path, remedy)
