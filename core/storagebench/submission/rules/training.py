"""Rules 3.1 to 3.6: training."""

from collections import Counter
from statistics import fmean

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_rules import distinct_folders
from storagebench.mlperf.editions import ACCELERATORS_IN_ROUND, Division, Edition
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    known,
    or_pass,
    require,
)
from storagebench.mlperf.training import DatasetMinimum, may_change
from storagebench.submission.dlio_runs import (
    DatagenRun,
    DatasetRun,
    DatasizeRun,
    TrainingRun,
    changed_settings,
)
from storagebench.submission.fields import count, same_setting
from storagebench.submission.rules.shared import missing_evidence_severity, separate_filesystems
from storagebench.submission.workloads import TrainingDir

RULES = Rulebook()
_MIN_SINGLE_HOST_ACCELERATORS = 4
_MAX_HOST_RATIO = 1.5
_AU_TOLERANCE_PERCENT = 0.01
_STEP_KEYS = ("reader.batch_size", "train.computation_time")
_DATASIZE_KEYS = ("num_files_train", "num_subfolders_train", "total_disk_bytes")


@RULES.add(
    "3.1.1",
    "The run records its dataset.",
    Scope.TRAINING_RUN,
    "Size the dataset with mlpstorage's datasize command, and keep the metadata unedited.",
    only=Edition.V3,
)
def dataset_is_recorded(run: TrainingRun) -> Rulings:
    """The dataset is to be sized with the `datasize` command. What files can show is that the
    run's metadata has a `dataset` block."""
    keys = [key for key in run.metadata.v3_parameters if key.startswith("dataset.")]
    yield require(keys, "The metadata has no dataset block.", "dataset settings", len(keys))


@RULES.add(
    "3.1.2",
    "The dataset is large enough.",
    Scope.TRAINING_RUN,
    "Generate and read a larger dataset; storagebench-tui training datasize gives the minimum.",
)
def dataset_size(run: TrainingRun) -> Rulings:
    """The dataset must hold 500 steps of samples for every accelerator, and five times the summed
    memory of all hosts. v2.0 rounds the file count down. v3.0 rounds up, but its review accepted
    one file fewer. With no stated sample size, only the first bound can be applied."""
    sample_bytes = known(lambda: run.sample_bytes)
    memory_gib = known(lambda: run.summary.total_memory_gib)
    minimum = DatasetMinimum.of(
        batch_size=run.setting("reader.batch_size", count),
        accelerators=run.summary.accelerators,
        samples_per_file=run.samples_per_file,
        sample_bytes=sample_bytes,
        total_memory_gib=memory_gib,
    )
    files, least = run.files, minimum.accepted_files(run.edition)
    if files < least:
        is_memory = minimum.by_memory > minimum.by_steps
        bound = "five times the hosts' memory" if is_memory else "500 steps an epoch"
        problem = f"The dataset has too few files for {bound}."
        yield Ruling(Outcome.FAIL, problem, minimum.files(run.edition), files)
    elif sample_bytes is None:
        problem = (
            "The steps bound holds, but the memory bound is unchecked: no sample size is stated."
        )
        remedy = "Confirm that the dataset is five times the hosts' summed memory."
        yield Ruling(Outcome.WARNING, problem, least, files, run.config.path, remedy)
    else:
        # This raises MissingInput if the hosts' memory is unknown, leaving the rule unchecked.
        yield require(run.summary.total_memory_gib, "", least, files)


def _latest_datagen(workload: TrainingDir) -> DatagenRun:
    if not workload.datagens:
        raise MissingInput("There is no datagen run to compare with.", remedy="See rule 2.1.13.")
    return workload.datagens[-1]


@RULES.add(
    "3.2.1",
    "Datagen wrote as much data as datasize asked for.",
    Scope.TRAINING_FOLDER,
    "Generate at least what datasize asks for, and include that datagen run.",
    only=Edition.V3,
)
def generated_enough(workload: TrainingDir) -> Rulings:
    """Files times samples times sample size of the datagen run must be at least that of the
    datasize run for its data folder. Without a datasize run, each training run stands in for it."""
    datagen = _latest_datagen(workload)
    sizing = _datasize_for(datagen, workload)

    def check(run: DatasetRun) -> Rulings:
        needed, generated = round(run.dataset_bytes), round(datagen.dataset_bytes)
        source = "datasize asked for" if sizing else "the run reads"
        problem = f"Datagen wrote fewer bytes than {source}."
        yield require(generated >= needed, problem, f"at least {needed}", generated, path=run.path)

    yield from check_each(check, [sizing] if sizing else workload.runs)


def _datasize_for(run: DatasetRun, workload: TrainingDir) -> DatasizeRun | None:
    """The latest datasize run for the same data folder, or else the latest of all."""
    same = [sizing for sizing in workload.datasizes if sizing.data_folder == run.data_folder]
    return next(reversed(same or workload.datasizes), None)


@RULES.add(
    "3.3.1",
    "The run's file count lies between datasize's and datagen's.",
    Scope.TRAINING_FOLDER,
    "Read at least the files that datasize asks for, and no more than datagen made.",
    only=Edition.V3,
)
def file_counts_agree(workload: TrainingDir) -> Rulings:
    """A run reads at least as many files as `datasize` asked for, and at most as many as the latest
    `datagen` made, from the same number of subfolders. There is one datasize run for each data
    folder, and it records the files, subfolders and bytes. Missing evidence fails only for runs
    with a provenance stamp."""
    lenient = missing_evidence_severity(any(run.has_provenance for run in workload.runs))
    folders = [sizing.data_folder for sizing in workload.datasizes]
    sizings = dict(zip(folders, workload.datasizes, strict=True))
    remedy = "Keep one run of mlpstorage's datasize command for the dataset: the tool requires it."
    if not sizings or len(sizings) < len(folders):
        found = max(Counter(folders).values(), default=0)
        problem = "There is not exactly one datasize run for the data folder."
        yield Ruling(lenient, problem, 1, found, remedy=remedy)

    def check_record(sizing: DatasizeRun) -> Rulings:
        recorded = {key.removeprefix("dataset.") for key in sizing.settings}
        if absent := [key for key in _DATASIZE_KEYS if key not in recorded]:
            problem = "The datasize run does not record all that it should."
            yield Ruling(lenient, problem, absent, "nothing", sizing.path, remedy)

    yield from check_each(check_record, sizings.values())
    yield from check_each(lambda run: _compare_with_dataset(run, workload), workload.runs)


def _compare_with_dataset(run: TrainingRun, workload: TrainingDir) -> Rulings:
    sizing = _datasize_for(run, workload)
    if sizing and known(lambda: run.files < sizing.files):
        problem = "The run reads fewer files than datasize asked for."
        yield Ruling(Outcome.FAIL, problem, sizing.files, run.files, run.path)
        return
    datagen = _latest_datagen(workload)
    if run.files > datagen.files:
        problem = "The run reads more files than datagen made."
        yield Ruling(Outcome.FAIL, problem, datagen.files, run.files, run.path)
    elif run.subfolders != datagen.subfolders:
        problem = "The run's num_subfolders_train is not the dataset's."
        remedy = "Run with the dataset.num_subfolders_train that datagen had."
        yield Ruling(Outcome.FAIL, problem, datagen.subfolders, run.subfolders, run.path, remedy)
    elif run.dataset_bytes > datagen.dataset_bytes:
        problem = "The run reads more bytes than datagen wrote."
        yield Ruling(Outcome.FAIL, problem, datagen.dataset_bytes, run.dataset_bytes, run.path)
    elif sizing:
        yield Ruling(Outcome.PASS, "", f"{sizing.files} to {datagen.files}", run.files, run.path)


@RULES.add(
    "3.3.2",
    "Accelerator utilisation reaches the workload's floor.",
    Scope.TRAINING_RUN,
    "Run fewer accelerators, or tune reader.read_threads, until every run reaches the floor.",
)
def au_floor(run: TrainingRun) -> Rulings:
    """In every run, the warm-up too, the mean of `train_au_percentage` must reach the workload's
    own floor, and DLIO's verdict must be success. The floor is 90% for unet3d, resnet50 and flux,
    85% for retinanet, and 70% for cosmoflow and dlrm. The summary's own mean is cross-checked."""
    summary, floor = run.summary, run.model.au_floor_percent
    stated = known(lambda: summary.au_mean)
    computed = known(lambda: fmean(summary.au_by_epoch))
    means = [mean for mean in (computed, stated) if mean is not None]
    disagree = len(means) == 2 and max(means) - min(means) > _AU_TOLERANCE_PERCENT
    verdict = known(lambda: summary.au_verdict) or "success"
    if means and min(means) < floor:
        problem = "Mean accelerator utilisation is below the floor."
        yield Ruling(Outcome.FAIL, problem, floor, min(means))
    elif verdict.lower() != "success":
        yield Ruling(Outcome.FAIL, "DLIO's own verdict on AU is not success.", "success", verdict)
    elif not disagree:
        # Without the per-epoch figures this raises MissingInput: a stated mean alone never passes.
        yield Ruling(Outcome.PASS, "", floor, fmean(summary.au_by_epoch))
    if disagree:
        problem = "The summary's mean AU disagrees with its own per-epoch figures."
        remedy = "Restore summary.json as DLIO wrote it."
        yield Ruling(Outcome.WARNING, problem, computed, stated, summary.path, remedy)


@RULES.add(
    "3.3.3",
    "A single host runs at least four accelerators.",
    Scope.TRAINING_RUN,
    "Run more accelerators if the storage can feed them.",
    only=Edition.V3,
    worst=Outcome.WARNING,
)
def small_single_host(run: TrainingRun) -> Rulings:
    """A result from one host with fewer than four accelerators is flagged for the reviewers."""
    if run.summary.hosts == 1:
        found = run.summary.accelerators
        problem = "A single host runs very few accelerators."
        holds = found >= _MIN_SINGLE_HOST_ACCELERATORS
        yield require(holds, problem, _MIN_SINGLE_HOST_ACCELERATORS, found)


@RULES.add(
    "3.3.4",
    "A single-host run names one client.",
    Scope.TRAINING_RUN,
    "Give --hosts only the host that runs, or spread the accelerators over all of them.",
    only=Edition.V3,
)
def one_client(run: TrainingRun) -> Rulings:
    """When the summary counts one host, the command must have named exactly one."""
    if run.summary.hosts == 1:
        hosts = run.metadata.hosts
        yield require(len(hosts) == 1, "One host ran, but not one was named.", 1, hosts)


RULES.add_manual(
    "3.3.5",
    "Every host sees all of the data.",
    Scope.TRAINING,
    "In a run on several hosts, each must be able to read the whole dataset.",
)
RULES.add_manual(
    "3.6.1",
    "The benchmark's code is unchanged.",
    Scope.TRAINING,
    "CLOSED runs use the benchmark as released; v2.0 also permits DLIO's pull request 299. "
    "MLCommons pins no digest to compare with.",
    division=Division.CLOSED,
)
RULES.add_manual(
    "v2.0-8",
    "The most accelerators that hold the floor were run.",
    Scope.TRAINING,
    "Sections 8 and 9 of v2.0 ask for the largest number of accelerators that still passes.",
    only=Edition.V2,
)


@RULES.add(
    "3.3.6",
    "Every host runs the same number of accelerators.",
    Scope.TRAINING_RUN,
    "Use a number of accelerators that the hosts divide.",
)
def even_hosts(run: TrainingRun) -> Rulings:
    """The number of accelerators must be a multiple of the number of hosts."""
    found, hosts = run.summary.accelerators, run.summary.hosts
    yield require(
        found % hosts == 0, "The hosts run unequal shares.", f"a multiple of {hosts}", found
    )


@RULES.add(
    "3.3.7",
    "The hosts are alike.",
    Scope.TRAINING_RUN,
    "Use like clients, or explain the difference in the system description.",
    only=Edition.V3,
    worst=Outcome.WARNING,
)
def similar_hosts(run: TrainingRun) -> Rulings:
    """Hosts whose memory or cores differ by more than a factor of 1.5 are flagged."""
    if run.summary.hosts == 1:
        return
    metadata = run.metadata
    if len(metadata.host_sizes) < 2:
        raise MissingInput("The metadata does not describe the hosts.", metadata.path)
    memories, cores = map(list, zip(*metadata.host_sizes, strict=True))
    extremes = (lambda: metadata.min_memory_bytes, lambda: metadata.max_memory_bytes)
    memories.extend(filter(None, map(known, extremes)))
    ratio = max(max(sizes) / min(sizes) for sizes in (memories, cores))
    yield require(
        ratio <= _MAX_HOST_RATIO,
        "The hosts differ widely in memory or cores.",
        f"at most {_MAX_HOST_RATIO}x",
        f"{ratio:.2f}x",
    )


@RULES.add(
    "3.4.1",
    "Data and results go to different folders.",
    Scope.TRAINING_RUN,
    "Give --data-dir and --results-dir different folders.",
    only=Edition.V3,
)
def training_paths(run: TrainingRun) -> Rulings:
    """The data folder and the results folder must both be set, and differ."""
    yield distinct_folders(run.metadata.argument("data_dir"), run.metadata.argument("results_dir"))


@RULES.add(
    "3.4.2",
    "Data and results are on different file systems.",
    Scope.TRAINING_RUN,
    "Put --results-dir on another file system than the one under test.",
    only=Edition.V3,
)
def training_filesystems(run: TrainingRun) -> Rulings:
    """Results must not be written to the storage under test. The evidence is `fs_separation.json`,
    or else `df` output in the stdout log; object storage needs none. Missing evidence fails only
    for runs with a provenance stamp."""
    yield from separate_filesystems(run, "data_dir")


def _forbidden_overrides(run: TrainingRun) -> Rulings:
    division = run.division.upper()
    for key, value in run.overrides.items():
        if not may_change(key, run.edition, run.division):
            problem = f"{division} does not allow a change of {key[:120]}."
            yield Ruling(Outcome.FAIL, problem, "the template's value", value)
    settings = run.settings | run.overrides
    if same_setting(True, settings.get("reader.odirect")) and run.workload.model != "unet3d":
        yield Ruling(Outcome.FAIL, "reader.odirect is for unet3d only.", False, True)
    if str(prefetch := settings.get("reader.prefetch_size", 0)) not in ("0", "1", "2"):
        yield Ruling(Outcome.FAIL, "reader.prefetch_size is out of range.", [0, 1, 2], prefetch)


def _template_edits(run: TrainingRun) -> Rulings:
    model = run.model
    accelerator = known(lambda: run.accelerator)
    step = model.steps.get(accelerator or "")
    overrides = known(lambda: run.overrides) or {}
    template = model.template(accelerator or "")
    for key, expected, found, _ in changed_settings(template, run.settings):
        if may_change(key, run.edition, run.division) or key in overrides:
            continue
        is_unconfirmed_step = key in _STEP_KEYS and step and not step.confirmed
        is_confirmed = not (model.is_draft or is_unconfirmed_step)
        if found is not None:
            outcome = Outcome.FAIL if is_confirmed else Outcome.WARNING
            problem = f"{key} is not the template's, though no override shows it."
            remedy = "Run with the workload's template as it was released."
            yield Ruling(outcome, problem, expected, found, run.config.path, remedy)
        elif is_confirmed:
            problem = f"config.yaml has no usable {key}."
            yield Ruling(Outcome.UNCHECKED, problem, expected, "nothing", run.config.path)
    in_round = ACCELERATORS_IN_ROUND[run.edition]
    if run.accelerator not in in_round:
        problem = "The accelerator is not in this round."
        yield Ruling(Outcome.WARNING, problem, in_round, accelerator, remedy="Run one that is.")
    elif step is None:
        problem = "This accelerator's batch size and step time are not published."
        yield Ruling(Outcome.UNCHECKED, problem, remedy="Compare config.yaml with the template.")


@RULES.add(
    "3.6.2",
    "Only settings that CLOSED allows were changed.",
    Scope.TRAINING_RUN,
    "Run without that change; OPEN allows a few more (rule 3.6.3).",
    division=Division.CLOSED,
)
def closed_overrides(run: TrainingRun) -> Rulings:
    """CLOSED may set the dataset's file count, subfolders and place; the reader's threads, transfer
    size, prefetch size (0 to 2) and, for unet3d, O_DIRECT; and the storage's root and type. v3.0
    adds the prefetch window. The settings that ran are compared with the template too, since one
    edited in place leaves no override."""
    yield from or_pass(
        check_each(lambda check: check(run), (_forbidden_overrides, _template_edits))
    )


@RULES.add(
    "3.6.3",
    "Only settings that OPEN allows were changed.",
    Scope.TRAINING_RUN,
    "Run without that change.",
    division=Division.OPEN,
)
def open_overrides(run: TrainingRun) -> Rulings:
    """OPEN may change what CLOSED may under rule 3.6.2, and also the framework, the data loader,
    the file format and the samples in a file."""
    yield from closed_overrides(run)
