"""Rules 6.3 to 6.6: the KV cache. What ran is read from the recorded commands, as the metadata's
`parameters` are defaults that no option uses."""

import math
import re
from collections.abc import Callable
from functools import partial

from storagebench.checks import Outcome
from storagebench.mlperf.editions import (
    KV_OPTION_DELAY_SECONDS,
    KV_OPTIONS,
    KV_SEED,
    KV_TRIALS,
    Division,
    Edition,
)
from storagebench.mlperf.rulebook import (
    NEEDS_PERSON,
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    each_known,
    known,
    or_pass,
    passes_if_clean,
    require,
)
from storagebench.submission.fields import State, same_setting
from storagebench.submission.rules.shared import RESTORE, file_errors, required_file_errors
from storagebench.submission.runs import RANK_FILES_MISSING, KvOptionRun, KvRun

RULES = Rulebook()
add = partial(RULES.add, only=Edition.V3)
add_manual = partial(RULES.add_manual, only=Edition.V3)

_OPTION_FOLDER = re.compile(r"option_(\d+)/trial_\d+")
_WRAPPER_FLAGS = (
    "rank-output-base",
    "rank-cache-base",
    "seed-base",
    "config",
    "enable-autoscaling",
)
_STOCK_CONFIG = "kv_cache_benchmark/config.yaml"
_RERUN = "Run mlpstorage's CLOSED kvcache command without that change, or submit in OPEN."
_TOLERANCE = 1e-6


def _commands(run: KvRun) -> list[dict[str, str]]:
    if not run.metadata.kv_commands:
        raise MissingInput("The metadata records no KV-cache command.", run.metadata.path)
    return run.metadata.kv_commands


def _option_of(flags: dict[str, str]) -> str:
    match = _OPTION_FOLDER.search(flags.get("rank-output-base", ""))
    return match[1] if match else ""


def _deduplicate(rulings: Rulings) -> Rulings:
    """Keeps the first ruling with each message, as trials repeat commands and share gaps."""
    messages = set()
    for ruling in rulings:
        if ruling.message not in messages:
            messages.add(ruling.message)
            yield ruling


@add("6.3.1.1", "The three fixed options ran.", Scope.KV_RUN, _RERUN, division=Division.CLOSED)
def fixed_options(run: KvRun) -> Rulings:
    """A CLOSED run does three options of 300 s, with no GPU tier and no generation time: 200 users
    of llama3.1-8b on storage alone; 100 users with 4 GiB of memory; and 70 users of
    llama3.1-70b-instruct. They allow 16, 16 and 4 allocations at once."""

    def problems() -> Rulings:
        commands = _commands(run)
        ran = list(dict.fromkeys(map(_option_of, commands)))
        if ran != list(KV_OPTIONS):
            yield Ruling(
                Outcome.FAIL, "The three options did not run in order.", [*KV_OPTIONS], ran
            )
        for flags in commands:
            number = _option_of(flags)
            for flag, value in KV_OPTIONS[number].flags().items() if number in KV_OPTIONS else ():
                if not same_setting(value, flags.get(flag)):
                    problem = f"Option {number} ran with another --{flag}."
                    yield Ruling(Outcome.FAIL, problem, value, flags.get(flag))

    yield from or_pass(_deduplicate(problems()))


@add("6.3.2.1", "The fixed sequence ran.", Scope.KV_RUN, _RERUN, division=Division.CLOSED)
def fixed_sequence(run: KvRun) -> Rulings:
    """CLOSED fixes the seed at 42, three trials of each option and 90 s between options, and takes
    no configuration file but the benchmark's own."""
    fixed = {"seed": KV_SEED, "trials": KV_TRIALS, "inter_option_delay": KV_OPTION_DELAY_SECONDS}

    def problems() -> Rulings:
        for name, value in fixed.items():
            if (found := run.metadata.argument(name)) is None:
                yield Ruling(Outcome.UNCHECKED, f"The metadata has no {name}.", remedy=RESTORE)
            elif not same_setting(value, found):
                yield Ruling(Outcome.FAIL, f"CLOSED fixes the {name}.", value, found)
        if known(lambda: run.summary.trials) not in (None, KV_TRIALS):
            problem = "CLOSED fixes the trials."
            yield Ruling(Outcome.FAIL, problem, KV_TRIALS, run.summary.trials)
        chosen = run.metadata.argument("config")
        for flags in _commands(run):
            config = chosen or flags.get("config", _STOCK_CONFIG)
            if not config.endswith(_STOCK_CONFIG):
                # With no --config from the user, it may be the stock file of another install.
                may_be_stock = config.endswith("/config.yaml") and not chosen
                outcome = Outcome.WARNING if may_be_stock else Outcome.FAIL
                problem = "The configuration file is not the benchmark's own."
                yield Ruling(outcome, problem, _STOCK_CONFIG, config)
            if not same_setting(KV_SEED, seed := flags.get("seed-base", KV_SEED)):
                yield Ruling(Outcome.FAIL, "CLOSED fixes the seed.", KV_SEED, seed)

    yield from or_pass(_deduplicate(problems()))


@add("6.3.2.2", "Autoscaling is off.", Scope.KV_RUN, _RERUN, division=Division.CLOSED)
def no_autoscaling(run: KvRun) -> Rulings:
    """No CLOSED command may carry `--enable-autoscaling`. The metadata's own `enable_autoscaling`
    is an unused default, and is ignored."""
    is_on = any("enable-autoscaling" in flags for flags in _commands(run))
    yield require(not is_on, "A command ran with --enable-autoscaling.", False, is_on)


@add("6.3.3.1", "The summary accounts for its clients.", Scope.KV_RUN, RESTORE)
def client_count(run: KvRun) -> Rulings:
    """A client is one rank. The run's summary must be there, and its total must be the ranks on a
    host times the hosts."""
    yield from required_file_errors(run.summary)
    summary = run.summary
    expected = summary.ranks_per_host * summary.hosts
    problem = "total_ranks is not npernode x host_count."
    yield require(summary.ranks == expected, problem, expected, summary.ranks)


@add("6.3.3.2", "Every client ran every option.", Scope.KV_RUN, "Run again with all clients.")
def full_load(run: KvRun) -> Rulings:
    """Any number of clients may run, but each carries an option's whole load. A CLOSED summary
    holds all three options."""
    if run.division is Division.CLOSED and sorted(run.options) != list(KV_OPTIONS):
        yield Ruling(Outcome.FAIL, "The summary lacks an option.", [*KV_OPTIONS], [*run.options])

    def check(number: str) -> Rulings:
        option = run.options[number].summary
        yield from file_errors(option)
        problem = f"Option {number[:8]} ran on another number of clients."
        yield require(option.ranks == run.summary.ranks, problem, run.summary.ranks, option.ranks)

    yield from check_each(check, run.options)


@add("6.3.3.3", "Each rank has its own result file.", Scope.KV_RUN, RESTORE)
@passes_if_clean
def rank_files(run: KvRun) -> Rulings:
    """Each rank of each trial writes one result file in a `rank_<n>` folder of its own. Files
    that the summary itself reports as missing are left to rule 6.3.3.4, and a file that review
    staff pruned only warns."""
    expected = run.summary.ranks * run.summary.trials
    for number, option in run.options.items():
        path = run.folder.path_of(f"option_{number[:8]}")
        files = [len(rank) for trial in option.trials.values() for rank in trial.values()]
        if max(files, default=0) > 1:
            yield Ruling(Outcome.FAIL, "A rank's folder has several results.", 1, max(files), path)
        if not expected - option.declared_missing <= (found := len(option.results)) <= expected:
            problem = (
                "Rank files are missing." if found < expected else "There are spare rank files."
            )
            yield Ruling(Outcome.FAIL, problem, expected, found, path)
        for result in option.results:
            is_pruned = result.state is State.PRUNED
            yield from file_errors(result, Outcome.WARNING if is_pruned else Outcome.FAIL)


@add(
    "6.3.3.4",
    "Every host could write to the results folder.",
    Scope.KV_RUN,
    "Mount the results folder on every host, and confirm it yourself.",
    worst=Outcome.WARNING,
    needs_person=True,
)
def shared_results(run: KvRun) -> Rulings:
    """The results folder must be visible on every host. A summary that lists missing rank files or
    failed trials suggests that it was not."""
    lists = each_known(lambda option: option.summary.missing_files, run.options.values())
    missing = [name for names in lists for name in names or ()]
    if not run.is_complete:
        problem = "The summary reports missing rank files or failed trials."
        yield Ruling(Outcome.WARNING, problem, "none", missing or "a partial failure")
    else:
        yield Ruling(Outcome.UNCHECKED, f"{NEEDS_PERSON} All hosts shared the results folder.")


def _recompute(
    run: KvRun,
    metrics: dict[str, str],
    combine: Callable[[KvOptionRun, list[float]], float],
) -> Rulings:
    """Compares each option's summary fields with the combined values of its rank files."""

    def compare(number: str, option: KvOptionRun, name: str) -> Rulings:
        # Without this figure in the summary, the result row takes it from the rank files.
        if name != "read_p95_ms" or option.summary.has(name):
            stated = getattr(option.summary, name)
            value = combine(option, [getattr(rank, name) for rank in option.every_result()])
            problem = f"Option {number[:8]}'s {metrics[name]} is not what its rank files give."
            yield require(math.isclose(stated, value, rel_tol=_TOLERANCE), problem, value, stated)

    for number, option in run.options.items():
        yield from _deduplicate(check_each(partial(compare, number, option), metrics))


def _mean_of_sums(option: KvOptionRun, values: list[float]) -> float:
    """Sums over ranks and averages over trials, counting those that the summary omits too."""
    return math.fsum(values) / max(option.summary.trials, len(option.trials), 1)


@add("6.3.4.1", "Bandwidth follows from the rank files.", Scope.KV_RUN, RESTORE)
def bandwidth(run: KvRun) -> Rulings:
    """An option's read and write bandwidth is the sum over its ranks, averaged over its trials."""
    metrics = {"read_rate": "read bandwidth", "write_rate": "write bandwidth"}
    yield from _recompute(run, metrics, _mean_of_sums)


@add("6.3.4.2", "Tokens a second follow from the rank files.", Scope.KV_RUN, RESTORE)
def tokens_per_second(run: KvRun) -> Rulings:
    """An option's tokens a second, by wall time and by storage time, are the sum over its ranks,
    averaged over its trials."""
    metrics = {"tokens_per_second": "throughput", "storage_tokens_per_second": "storage throughput"}
    yield from _recompute(run, metrics, _mean_of_sums)


@add(
    "6.3.4.3",
    "Device P95 follows from the rank files.",
    Scope.KV_RUN,
    RESTORE,
    worst=Outcome.WARNING,
)
def device_p95(run: KvRun) -> Rulings:
    """An option's read P95, and its device P95 for reads and writes, are the worst over ranks and
    trials. Published summaries do not all have these figures."""
    metrics = {
        "read_p95_ms": "read P95",
        "device_read_p95_ms": "device read P95",
        "device_write_p95_ms": "device write P95",
    }
    yield from _recompute(run, metrics, lambda _, values: max(values))


@add(
    "6.3.4.4",
    "Each option used the storage.",
    Scope.KV_RUN,
    "Check that --cache-dir is on the storage under test and can be written.",
)
def storage_was_used(run: KvRun) -> Rulings:
    """An option in which no rank put an entry on storage measured only memory. It fails in CLOSED,
    and warns in OPEN."""
    outcome = Outcome.FAIL if run.division is Division.CLOSED else Outcome.WARNING
    for number, option in run.options.items():
        entries = each_known(lambda rank: rank.storage_entries, option.results)
        in_memory = set(known(partial(getattr, option.summary, "cpu_tier_ranks")) or ())
        is_settled = known(option.every_result) and None not in entries
        if any(entries) or is_settled or len(in_memory) >= run.summary.ranks:
            problem = f"No rank of option {number[:8]} put an entry on storage."
            found = sum(filter(None, entries))
            yield require(found, problem, "entries on storage", found, otherwise=outcome)
        else:
            yield MissingInput(RANK_FILES_MISSING).ruling()


@add(
    "6.6.1",
    "Only what CLOSED leaves free was chosen.",
    Scope.KV_RUN,
    _RERUN,
    division=Division.CLOSED,
)
def closed_freedom(run: KvRun) -> Rulings:
    """CLOSED may choose the system's name, the cache and results folders, the hosts, the ranks and
    MPI's parameters. The commands may carry no other flag."""
    allowed = {*_WRAPPER_FLAGS, *KV_OPTIONS["1"].flags()}
    extras = sorted({flag for flags in _commands(run) for flag in flags} - allowed)
    yield require(not extras, "A command carries flags that CLOSED does not allow.", "none", extras)


add_manual(
    "6.3.4.5",
    "The headline figures are reported.",
    Scope.KV_CACHE,
    "A result states read bandwidth, both device P95s, tokens a second and the number of clients.",
)
add_manual(
    "6.4.1",
    "Cache and results are on different file systems.",
    Scope.KV_CACHE,
    "The cache folder and the results folder must not share a file system.",
)
add_manual(
    "6.4.2",
    "The I/O model is unchanged.",
    Scope.KV_CACHE,
    "Each entry is one .npy file, fsynced, and dropped from the page cache before a read.",
)
add_manual(
    "6.5.1",
    "Object storage is reached through a disclosed mount.",
    Scope.KV_CACHE,
    "Object storage needs a POSIX mount, whose software and options the PDF states.",
)
add_manual(
    "6.5.2",
    "A network file system's mount is disclosed.",
    Scope.KV_CACHE,
    "For NFS and its like, the PDF states the client software and the mount options.",
)
add_manual(
    "6.6.2",
    "Only what OPEN leaves free was changed.",
    Scope.KV_CACHE,
    "OPEN may change the configuration, RAG, BurstGPT, tracing, seed, trials, delay, model, users, "
    "duration, generation mode and tier sizes.",
    division=Division.OPEN,
)
add_manual(
    "6.6.3",
    "The exact OPEN command is recorded.",
    Scope.KV_CACHE,
    "An OPEN result comes with the command line that repeats it.",
    division=Division.OPEN,
)
