"""The checkpointing rules that apply to both submitted runs and plans."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS, CheckpointModel
from storagebench.mlperf.dlio import CHECKPOINTS
from storagebench.mlperf.editions import ACCELERATOR_MEMORY_GIB, SUBSET_MODELS, Division, Edition
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    Subject,
    or_pass,
    require,
)

SUBSET_RANKS = 8
MIN_RANKS_PER_HOST = 4
CACHE_MULTIPLE = 3
ASSUMED_ACCELERATOR_GIB = 80
SYNC_CLOCKS = "Give all hosts one clock and time zone, and read only after the writes have ended."

RULES = Rulebook()


class SettingChange(NamedTuple):
    setting: str
    template_value: object
    value: object
    outcome: Outcome = Outcome.FAIL


class Counts(NamedTuple):
    writes: int
    reads: int

    def __str__(self) -> str:
        return f"{self.writes} writes, {self.reads} reads"


class Invocation(Subject, Protocol):
    """One checkpointing command, planned or done. Any of these may raise `MissingInput`."""

    @property
    def model_name(self) -> str: ...
    @property
    def ranks(self) -> int: ...
    @property
    def rank_counts(self) -> set[int]:
        """The process counts in the command and in the summary; two if they disagree."""

    @property
    def hosts(self) -> int: ...
    @property
    def counts(self) -> Counts: ...
    @property
    def is_subset(self) -> bool: ...
    @property
    def fsync(self) -> bool: ...
    @property
    def checkpoint_gib(self) -> float: ...
    @property
    def total_memory_gib(self) -> float: ...
    @property
    def accelerator(self) -> str | None: ...
    @property
    def has_provenance(self) -> bool: ...
    @property
    def data_and_results_folders(self) -> tuple[str | None, str | None]: ...
    @property
    def changes(self) -> Iterable[SettingChange]: ...


class CheckpointSeries(Subject, Protocol):
    """The commands of one result, in order. More may follow unless it `is_complete`."""

    @property
    def runs(self) -> Sequence[Invocation]: ...
    @property
    def is_complete(self) -> bool: ...


def official_model(name: str) -> CheckpointModel:
    if name not in CHECKPOINT_MODELS:
        raise MissingInput("The model is not one of MLPerf's four.", remedy="See rule 4.3.3.")
    return CHECKPOINT_MODELS[name]


def distinct_folders(data: str | None, results: str | None) -> Ruling:
    expected = "two different folders"
    if not data or not results:
        return Ruling(Outcome.FAIL, "The data or results folder is not set.", expected, "unset")
    differ = posixpath.normpath(data) != posixpath.normpath(results)
    return require(differ, "Data and results share one folder.", expected, [data, results])


@RULES.add(
    "4.3.1",
    "Checkpoints are too large for the clients to cache.",
    Scope.CHECKPOINT_RUN,
    "Write and read in two commands, and clear the clients' caches between them.",
    worst=Outcome.WARNING,
)
def cache_pressure(run: Invocation) -> Rulings:
    """When a host's share of one checkpoint is under three times its memory, the clients' caches
    must be cleared before reading. Files cannot show that they were, so this is advice."""
    if run.counts.reads:
        multiple = run.checkpoint_gib / run.total_memory_gib
        yield require(
            multiple >= CACHE_MULTIPLE,
            "Reads could come from client memory unless the caches are cleared first.",
            f"a checkpoint of {CACHE_MULTIPLE}x host memory or more",
            f"{multiple:.2f}x",
        )


@RULES.add("4.3.2", "Writes end with fsync.", Scope.CHECKPOINT_RUN, "Run with fsync on.")
def fsync_is_on(run: Invocation) -> Rulings:
    """`checkpoint.fsync` must be true, so that a write is timed until its data is durable."""
    yield require(run.fsync, "Checkpoints are written without fsync.", True, run.fsync)


@RULES.add(
    "4.3.3",
    "The model is one of the four.",
    Scope.CHECKPOINT_RUN,
    "Run one of MLPerf's models with --model.",
)
def model_is_official(run: Invocation) -> Rulings:
    """The model that ran must be llama3-8b, llama3-70b, llama3-405b or llama3-1t."""
    is_official = run.model_name in CHECKPOINT_MODELS
    yield require(is_official, "The model is not MLPerf's.", [*CHECKPOINT_MODELS], run.model_name)


@RULES.add(
    "4.3.4",
    "The accelerators could hold the checkpoint.",
    Scope.CHECKPOINT_RUN,
    "Use more processes, or name an accelerator with more memory.",
)
def accelerator_memory(run: Invocation) -> Rulings:
    """Processes times accelerator memory must be at least one checkpoint. A run that names no
    accelerator is given 80 GiB, as in the v3.0 review, and only warns if a larger one would do. A
    run with a provenance stamp must name one."""
    name = run.accelerator
    if name not in ACCELERATOR_MEMORY_GIB and (name or run.has_provenance):
        problem = "The run names no accelerator that the rules know."
        remedy = "Run with --accelerator-type."
        yield Ruling(Outcome.FAIL, problem, [*ACCELERATOR_MEMORY_GIB], name, remedy=remedy)
        return
    memory_gib = run.ranks * ACCELERATOR_MEMORY_GIB.get(name or "", ASSUMED_ACCELERATOR_GIB)
    may_fit = not name and run.ranks * max(ACCELERATOR_MEMORY_GIB.values()) >= run.checkpoint_gib
    yield require(
        memory_gib >= run.checkpoint_gib,
        "The checkpoint is larger than the accelerators' memory.",
        f"at least {run.checkpoint_gib:,.1f} GiB",
        f"{memory_gib:,} GiB" + ("" if name else f", assuming {ASSUMED_ACCELERATOR_GIB} GiB each"),
        otherwise=Outcome.WARNING if may_fit else Outcome.FAIL,
    )


@RULES.add(
    "4.3.5",
    "A subset run has 8 processes and a model that allows it.",
    Scope.CHECKPOINT_RUN,
    "Run the model's full process count; a run with fewer is a subset run.",
)
def subset_mode(run: Invocation) -> Rulings:
    """A subset run stands for one host of a larger job and has exactly 8 processes. v2.0 allows it
    for 70b, 405b and 1t; v3.0 CLOSED for 8b only. The tool labels every undersized run a subset,
    so an OPEN run whose size rule 4.6.4 allows draws only a warning."""
    if not run.is_subset:
        return
    is_open = run.division is Division.OPEN
    is_open_size = is_open and run.ranks % official_model(run.model_name).replica_ranks == 0
    severity = Outcome.WARNING if is_open_size else Outcome.FAIL
    problem = "A subset run does not have exactly 8 processes."
    count = require(run.ranks == SUBSET_RANKS, problem, SUBSET_RANKS, run.ranks, otherwise=severity)
    allowed = SUBSET_MODELS[run.edition]
    if run.model_name in allowed or (is_open and run.edition is Edition.V3):
        yield count
        return
    problem = f"{run.edition} does not allow a subset run of this model."
    yield Ruling(severity, problem, allowed, run.model_name)
    if count.outcome is not Outcome.PASS:
        yield count


@RULES.add(
    "4.4.1",
    "Checkpoints and results go to different folders.",
    Scope.CHECKPOINT_RUN,
    "Give --checkpoint-folder and --results-dir different folders.",
    only=Edition.V3,
)
def checkpoint_paths(run: Invocation) -> Rulings:
    """The checkpoint folder and the results folder must both be set, and differ."""
    yield distinct_folders(*run.data_and_results_folders)


def _is_v2_subset(run: Invocation) -> bool:
    return (
        run.edition is Edition.V2
        and run.ranks == SUBSET_RANKS
        and run.model_name in SUBSET_MODELS[Edition.V2]
        and run.is_subset
    )


@RULES.add(
    "4.6.1",
    "A CLOSED run has the model's process count.",
    Scope.CHECKPOINT_RUN,
    "Run with the expected --num-processes, or in the OPEN division.",
    division=Division.CLOSED,
)
def closed_ranks(run: Invocation) -> Rulings:
    """CLOSED runs use 8, 64, 512 or 1024 processes for 8b, 70b, 405b or 1t. A v2.0 subset run
    uses 8."""
    expected = SUBSET_RANKS if _is_v2_subset(run) else official_model(run.model_name).closed_ranks
    found = min(run.rank_counts - {expected}, default=expected)
    yield require(
        found == expected,
        "The process count is not the one that CLOSED fixes for this model.",
        expected,
        found,
        remedy=f"Run with --num-processes {expected}, or in the OPEN division.",
    )


@RULES.add(
    "4.6.2",
    "Each host runs more than 4 processes.",
    Scope.CHECKPOINT_RUN,
    "Spread the processes over fewer hosts.",
    division=Division.CLOSED,
)
def ranks_per_host(run: Invocation) -> Rulings:
    """CLOSED runs need more than 4 processes a host. The rules' own table of options allows
    exactly 4, so that case is left to the reviewers."""
    each = run.ranks / run.hosts
    expected = f"more than {MIN_RANKS_PER_HOST}"
    if each == MIN_RANKS_PER_HOST:
        problem = "The rules disagree on whether exactly 4 processes a host are enough."
        yield Ruling(Outcome.UNCHECKED, problem, expected, each, remedy="Ask the review chairs.")
    else:
        yield require(each > MIN_RANKS_PER_HOST, "Hosts run too few processes.", expected, each)


@RULES.add(
    "4.6.3",
    "A CLOSED run keeps the workload's template.",
    Scope.CHECKPOINT_RUN,
    "An official CLOSED run must leave it as it is.",
    division=Division.CLOSED,
)
def closed_settings(run: Invocation) -> Rulings:
    """A CLOSED run may choose only where its checkpoints go. The tool itself sets the numbers of
    writes and reads, the subset keys and an object store's keys; any other storage key warns. The
    settings that ran are compared too, since a template edited in place leaves no override."""
    yield from or_pass(
        Ruling(outcome, f"CLOSED does not allow a change of {setting}.", expected, found)
        for setting, expected, found, outcome in run.changes
    )


@RULES.add(
    "4.6.4",
    "An OPEN run has whole copies of the model.",
    Scope.CHECKPOINT_RUN,
    "Run with a multiple of TP x PP as --num-processes.",
    division=Division.OPEN,
)
def open_ranks(run: Invocation) -> Rulings:
    """OPEN runs use a multiple of tensor times pipeline parallelism: of 1, 8, 256 or 512 for 8b,
    70b, 405b or 1t. A v2.0 subset run is judged by 4.3.5 instead."""
    if not _is_v2_subset(run):
        replica = official_model(run.model_name).replica_ranks
        problem = "The process count is not a multiple of TP x PP."
        found = max(run.rank_counts, key=lambda ranks: ranks % replica)
        yield require(found % replica == 0, problem, f"a multiple of {replica}", found)


@RULES.add(
    "4.7.1",
    "Ten checkpoints are written, then ten are read.",
    Scope.CHECKPOINTING,
    "Run 10 writes and 10 reads in one command, or 10 and 0 followed by 0 and 10.",
)
def ten_and_ten(series: CheckpointSeries) -> Rulings:
    """A result is 10 writes followed by 10 reads. v3.0 CLOSED takes them in one command, or as
    one command of writes and one of reads; v3.0 OPEN is free. v2.0 takes any split, in both
    divisions. Too few in a single command is a warning, as the other half may follow."""
    if series.edition is Edition.V3 and series.division is Division.OPEN:
        return
    counts = [run.counts for run in series.runs]
    full = Counts(CHECKPOINTS, CHECKPOINTS)
    total = Counts(sum(c.writes for c in counts), sum(c.reads for c in counts))
    if total != full:
        if series.is_complete or max(total) > CHECKPOINTS:
            yield Ruling(
                Outcome.FAIL, "There are not ten writes and ten reads.", str(full), str(total)
            )
        else:
            problem = "This command alone is short of ten writes and ten reads."
            yield Ruling(Outcome.WARNING, problem, str(full), str(total))
        return
    first_read = next(index for index, count in enumerate(counts) if count.reads)
    is_ordered = not any(count.writes for count in counts[first_read + 1 :])
    is_allowed_split = series.edition is Edition.V2 or counts in (
        [full],
        [(CHECKPOINTS, 0), (0, CHECKPOINTS)],
    )
    expected, found = "all writes, then all reads", "; then ".join(map(str, counts))
    if is_ordered:
        problem = "The writes and reads are split in a way that the rules do not allow."
        yield require(is_allowed_split, problem, expected, found)
    else:
        problem = "Reads are dated before writes: they ran first, or the hosts' clocks differ."
        yield Ruling(Outcome.FAIL, problem, expected, found, remedy=SYNC_CLOCKS)
