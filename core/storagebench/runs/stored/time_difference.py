"""Where the difference in time between two runs went."""

from collections.abc import Iterator, Sequence

from storagebench.harness.result import Phase, Record, Result
from storagebench.units import format_bytes, format_seconds

# A smaller difference, as a share of the baseline's time, is not explained.
SMALLEST_SHARE = 0.05
# A part that makes up less of the difference is left out of the sentence.
_MENTIONED_SHARE = 0.1
_PLACES = {
    "open": "opening",
    "data": "moving data",
    "flush": "flushing",
    "other": "other calls",
    "client": "making and checking data",
    "idle": "idle time",
}


class TimeDifference(Record):
    """A column's time in one phase, less the baseline's. The kinds add up to `seconds`."""

    column: str
    phase: str
    seconds: float
    seconds_by_kind: dict[str, float]
    message: str


def time_differences(
    baseline: Sequence[Result], name: str, results: Sequence[Result]
) -> Iterator[TimeDifference]:
    """Compare each phase of the two sides' median runs. Runs of earlier versions give nothing."""
    theirs = _median_phases(results)
    for phase, before in _median_phases(baseline).items():
        after = theirs.get(phase)
        if not (after and after.elapsed_seconds_by_kind and before.elapsed_seconds_by_kind):
            continue
        seconds = after.seconds - before.seconds
        if abs(seconds) <= SMALLEST_SHARE * before.seconds:
            continue
        by_kind = {
            kind: after.elapsed_seconds_by_kind[kind] - before.elapsed_seconds_by_kind[kind]
            for kind in _PLACES
        }
        parts = ", ".join(
            f"{_more_or_less(part)} in {_PLACES[kind]}"
            for kind, part in sorted(by_kind.items(), key=lambda pair: -pair[1] / seconds)
            if abs(part) >= _MENTIONED_SHARE * abs(seconds)
        )
        message = f"In {name}, the {phase} phase took {_more_or_less(seconds)}: {parts}."
        if after.bytes != before.bytes:
            message += f" It moved {format_bytes(after.bytes)}, not {format_bytes(before.bytes)}."
        yield TimeDifference(
            column=name, phase=phase, seconds=seconds, seconds_by_kind=by_kind, message=message
        )


def _more_or_less(seconds: float) -> str:
    return f"{format_seconds(abs(seconds))} {'more' if seconds > 0 else 'less'}"


def _median_phases(results: Sequence[Result]) -> dict[str, Phase]:
    by_name: dict[str, list[Phase]] = {}
    for phase in sorted((p for result in results for p in result.phases), key=lambda p: p.seconds):
        by_name.setdefault(phase.name, []).append(phase)
    in_order = (phase.name for result in results for phase in result.phases)
    return {name: by_name[name][len(by_name[name]) // 2] for name in in_order}
