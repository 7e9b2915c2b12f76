"""The syntax of --sweep, and the labels that give a run's place in a repeat or a sweep."""

from collections.abc import Mapping, Sequence

from storagebench.errors import BadSetting
from storagebench.settings import flag_name

MAX_RUNS = 1000
# The labels of a result: "2/3" for the first two, and under "sweep.<flag>" the value as typed.
REPEAT_LABEL = "repeat"
PART_LABEL = "part"
SWEEP_LABEL_START = "sweep."

USE_REPEAT = "Leave one out; --repeat runs it again."


def swept_values(labels: Mapping[str, str]) -> dict[str, str]:
    """A run's place in a sweep: its value of each swept setting."""
    return {
        name.removeprefix(SWEEP_LABEL_START): value
        for name, value in labels.items()
        if name.startswith(SWEEP_LABEL_START)
    }


def describe_sweep(labels: Mapping[str, str]) -> str:
    """`io-threads=4`, or nothing outside a sweep."""
    return " ".join(f"{flag}={value}" for flag, value in swept_values(labels).items())


def describe_place(labels: Mapping[str, str]) -> str:
    """`io-threads=4, repeat 2/3`, or nothing outside a series."""
    repeat = f"repeat {labels[REPEAT_LABEL]}" if REPEAT_LABEL in labels else ""
    return ", ".join(filter(None, (describe_sweep(labels), repeat)))


def is_first_repeat(labels: Mapping[str, str]) -> bool:
    return labels.get(REPEAT_LABEL, "1/1").startswith("1/")


def in_series(labels: Mapping[str, str]) -> bool:
    return REPEAT_LABEL in labels or bool(swept_values(labels))


def parse_sweep(texts: Sequence[str]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for text in texts:
        flag, equals, value = text.partition("=")
        if not equals:
            remedy = "Write it like --sweep io-threads=1,2,4,8."
            raise BadSetting("sweep", f"--sweep {text} names no values.", remedy)
        given.setdefault(flag_name(flag.strip().lstrip("-").lower()), []).append(value.strip())
    return {flag: _values(flag, typed) for flag, typed in given.items()}


def _values(flag: str, typed: list[str]) -> list[str]:
    values = typed if len(typed) > 1 else [value.strip() for value in typed[0].split(",")]
    if not all(values):
        raise BadSetting("sweep", f"--sweep {flag} has an empty value.", "Remove the extra comma.")
    if len(values) == 1:
        remedy = f"Give two or more, with commas between them, or use --{flag} {values[0]}."
        raise BadSetting("sweep", f"--sweep {flag} has only one value.", remedy)
    if len(set(values)) < len(values):
        raise BadSetting("sweep", f"--sweep {flag} has a value twice.", USE_REPEAT)
    # tp=4,pp=2 is one layout, not the two layouts tp=4 and pp=2.
    if len(typed) == 1 and len({value.partition("=")[0] for value in values if "=" in value}) > 1:
        remedy = f"Repeat the flag with a value each: --sweep {flag}=A --sweep {flag}=B"
        raise BadSetting("sweep", f"The values of --sweep {flag} hold commas.", remedy)
    return values
