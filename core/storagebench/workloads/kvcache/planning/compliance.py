"""Applies MLPerf's KV-cache rules to a plan, for `--closed` and `--open`."""

from collections.abc import Iterable
from functools import partial
from typing import TypeVar

from storagebench.checks import Outcome
from storagebench.harness.base import Environment
from storagebench.harness.compliance import (
    mlpstorage_phrases,
    require_real_storage,
    with_compliance,
)
from storagebench.harness.plan import Plan
from storagebench.harness.spec import RunSpec
from storagebench.mlperf.editions import (
    KV_OPTION_DELAY_SECONDS,
    KV_OPTIONS,
    KV_SEED,
    KV_TRIALS,
    Division,
    Edition,
)
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    format_value,
    or_pass,
    require,
)
from storagebench.settings import OutputFile, Tuning, flag_name
from storagebench.storage.location import Location
from storagebench.workloads.kvcache.checks import STORAGE_OUT_OF_REACH
from storagebench.workloads.kvcache.serving_engines import PARTS, IoProfile
from storagebench.workloads.kvcache.spec import KvCacheSpec

_OPTION_FLAGS = tuple(KV_OPTIONS["1"].flags())
# What an OPEN command may set, in the order in which it is printed.
_OPEN_FLAGS = (
    *(flag for flag in _OPTION_FLAGS if flag != "max-concurrent-allocs"),
    *("seed", "config", "enable-rag", "rag-num-docs", "use-burst-trace", "burst-trace-path"),
)
# The values that these have when they are left out.
_IMPLIED = {"pattern": "mlperf"} | {flag_name(part): getattr(IoProfile, part) for part in PARTS}
_USE_PRESET = "Use --preset mlperf-kv-1, -2 or -3 as it is, or rehearse with --open."

AnyPlan = TypeVar("AnyPlan", bound=Plan[KvCacheSpec])
RULES = Rulebook()
add = partial(RULES.add, scope=Scope.KV_RUN)


class PlannedTrial:
    """A plan as the rules see it: one trial of one option."""

    path = None
    edition = Edition.V3

    def __init__(self, plan: Plan[KvCacheSpec], environment: Environment) -> None:
        self.plan = plan
        self.spec = spec = plan.spec
        self.environment = environment
        self.division = Division.CLOSED if spec.closed else Division.OPEN
        self.values = spec.to_values() | {"duration": spec.window_seconds}

    def differences(self, option: str) -> list[Ruling]:
        return [
            Ruling(Outcome.FAIL, f"Option {option}, the nearest, fixes --{flag}.", value, found)
            for flag, value in KV_OPTIONS[option].flags().items()
            if (found := self.values[flag]) != value
        ]

    def changed_flags(self, besides: Iterable[str] = ()) -> list[str]:
        """The settings off their default that change the work, not just how or where it is done."""
        spec = self.spec
        free = {*RunSpec.fields(), *spec.marked(Tuning), *spec.marked(OutputFile), *besides}
        changed = spec.to_values(changed_only=True).items()
        return [f"--{f}" for f, value in changed if f not in free and value != _IMPLIED.get(f)]

    def mlpstorage_command(self) -> list[str]:
        """The official command in shell-quoted phrases, with capitals for the user to fill in."""
        plan, changed = self.plan, self.spec.to_values(changed_only=True)
        arguments = [["--num-processes", str(plan.ranks)]]
        for flag in _OPEN_FLAGS if self.division is Division.OPEN else ():
            if (flag in _OPTION_FLAGS or flag in changed) and self.values[flag] is not None:
                value = self.values[flag]
                arguments.append([f"--{flag}", *([] if value is True else [format_value(value)])])
        location = plan.locations[0]
        arguments += [
            ["--cache-dir", location.path if location.kind.is_local_path else "CACHE_DIR"],
            ["--results-dir", "RESULTS_DIR"],
            ["--systemname", "SYSTEM_NAME"],
        ]
        return mlpstorage_phrases(plan, [self.division, "kvcache", "run"], arguments)


@add(
    "6.3.1.1", "The run is one of the three options.", remedy=_USE_PRESET, division=Division.CLOSED
)
def _fixed_option(run: PlannedTrial) -> Rulings:
    from_nearest = min(map(run.differences, KV_OPTIONS), key=len)
    yield from or_pass(from_nearest)


@add(
    "6.3.2.1",
    "The seed and configuration are MLPerf's.",
    remedy=_USE_PRESET,
    division=Division.CLOSED,
)
def _fixed_sequence(run: PlannedTrial) -> Rulings:
    yield require(run.spec.seed == KV_SEED, "CLOSED fixes the seed.", KV_SEED, run.spec.seed)
    if run.spec.config:
        yield Ruling(Outcome.FAIL, "CLOSED takes no --config.")
    yield Ruling(
        Outcome.UNCHECKED,
        f"This is one trial of one option. A submission has {KV_TRIALS} trials of each, and "
        f"{KV_OPTION_DELAY_SECONDS} s between options.",
        remedy=f"Rehearse each option with --repeat {KV_TRIALS}.",
    )


@add("6.3.2.2", "Autoscaling is off.", remedy=_USE_PRESET, division=Division.CLOSED)
def _no_autoscaling(run: PlannedTrial) -> Rulings:
    yield require(not run.spec.enable_autoscaling, "CLOSED takes no --enable-autoscaling.")


@add("6.3.4.4", "The traffic reaches storage.", remedy="Shrink the GPU and CPU tiers.")
def _storage_is_used(run: PlannedTrial) -> Rulings:
    is_missed = any(finding.rule == STORAGE_OUT_OF_REACH.id for finding in run.plan.findings)
    problem = "An option must put entries on storage, and this one probably will not."
    yield require(not is_missed, problem, otherwise=Outcome.WARNING)


@add(
    "6.4.1",
    "Cache and results are on different file systems.",
    remedy="Give a --results-dir on another file system than --cache-dir.",
)
def _separate_file_systems(run: PlannedTrial) -> Rulings:
    if not run.spec.results_dir:
        raise MissingInput("No results folder was named.", remedy="Give --results-dir.")
    places = (Location.parse(run.spec.results_dir), *run.plan.locations)
    results, *caches = (run.environment.target(place).file_system_id for place in places)
    if results is None or None in caches:
        remedy = "Check on the hosts that cache and results do not share one."
        raise MissingInput("The file systems are not known here.", remedy=remedy)
    problem = "The cache and the results share a file system."
    yield require(results not in caches, problem, otherwise=Outcome.WARNING)


@add("6.4.2", "Each entry is flushed.", remedy="Leave out --serving-engine and --flush end.")
def _io_model(run: PlannedTrial) -> Rulings:
    yield require(run.plan.io.flushes, "MLPerf flushes each entry as it is written.")


@add("6.5.1", "The storage is one mounted folder.", remedy="Give one mount as --cache-dir.")
def _mounted(run: PlannedTrial) -> Rulings:
    require_real_storage(run.plan)
    kind = run.plan.locations[0].kind
    if len(run.plan.locations) > 1:
        yield Ruling(Outcome.WARNING, "mlpstorage takes one --cache-dir.")
    else:
        yield require(kind.is_local_path, "MLPerf reaches object storage only through a mount.")


@add(
    "6.6.1", "Only what CLOSED leaves free is chosen.", remedy=_USE_PRESET, division=Division.CLOSED
)
def _closed_freedom(run: PlannedTrial) -> Rulings:
    extras = run.changed_flags(besides=(*_OPTION_FLAGS, "config", "enable-autoscaling"))
    yield require(not extras, "The run has flags that CLOSED does not allow.", "none", extras)


@add(
    "6.6.2",
    "Only what OPEN leaves free is changed.",
    remedy="Leave them out, or ask the reviewers; the printed command lacks them.",
    division=Division.OPEN,
)
def _open_freedom(run: PlannedTrial) -> Rulings:
    extras = run.changed_flags(besides=_OPEN_FLAGS)
    usual_caps = {0, *(option.max_concurrent_allocs for option in KV_OPTIONS.values())}
    if run.spec.max_concurrent_allocs not in usual_caps:
        extras.append("--max-concurrent-allocs")
    problem = "The run has flags that OPEN does not list."
    yield require(not extras, problem, "none", extras, otherwise=Outcome.WARNING)


def check_compliance(plan: AnyPlan, environment: Environment) -> AnyPlan:
    """Adds the rules' findings and the mlpstorage command to a plan that names a division."""
    if not (plan.spec.closed or plan.spec.open):
        return plan
    run = PlannedTrial(plan, environment)
    findings = (finding for rule in RULES for finding in rule.apply(run))
    return with_compliance(plan, run.edition, run.division, findings, [run.mlpstorage_command()])
