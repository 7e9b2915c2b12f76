"""The checks of the regression gate."""

from storagebench.checks import Check

TOPIC = "Comparing runs"
FAIL_BELOW = Check(
    TOPIC,
    "fail-below",
    "Figures against the baseline",
    "a figure is below `--fail-below` times the baseline's, or a run or figure is missing",
    "Find what changed since the baseline.",
    "fails",
)
SAME_RUN = Check(
    TOPIC,
    "same-run",
    "A run other than the baseline",
    "the run is the baseline itself, or a copy of it",
    "Make a new run, and check that it is not refused.",
    "fails",
)
DIFFERENT_WORK = Check(
    TOPIC,
    "different-work",
    "Same work as the baseline",
    "settings that define the work differ; a warning with `--allow-changes`",
    "Run the baseline's settings, or add --allow-changes.",
    "fails",
)
UNREAL_TARGET = Check(
    TOPIC,
    "unreal-target",
    "Real storage",
    "the run went to `null://` or to memory; a warning if both runs were in memory, or only the "
    "baseline was unreal",
    "Give the run a --target on the storage that you want to measure.",
    "fails",
)
OLD_RUN = Check(
    TOPIC,
    "old-run",
    "Age of the run",
    "the run is older than `--max-age`, or `latest` is older than the baseline or than a refused "
    "run; without `--max-age`, a warning after a day",
    "Make a new run, or name this one by its id if it is the one to judge.",
    "fails",
)
SHORT_HISTORY = Check(
    TOPIC,
    "short-history",
    "Enough earlier runs",
    "`last:N` finds fewer than N earlier runs of the same work on the same storage",
    "Keep the results folder from one job to the next.",
)
