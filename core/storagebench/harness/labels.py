"""The labels that users give their runs, as KEY=VALUE."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from storagebench.settings import Unit

MAX_LABELS = 32
MAX_VALUE_CHARACTERS = 256
LABEL = re.compile(r"([A-Za-z][A-Za-z0-9_.-]{0,62})=(.+)", re.DOTALL)
# A result's labels also hold its place in a series and its system's name.
_OWN_KEY = re.compile(r"repeat|part|system|sweep[_.-].*")
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def user_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Those of a result's labels that were given with --label."""
    return {key: value for key, value in labels.items() if not _OWN_KEY.fullmatch(key)}


def describe_labels(labels: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in user_labels(labels).items())


def has_label(labels: Mapping[str, str], text: str) -> bool:
    """Whether `text` is one of the labels in full, in any letter case."""
    return any(f"{key}={value}".casefold() == text.casefold() for key, value in labels.items())


def metric_key(key: str) -> str:
    """The key in the characters that Prometheus allows."""
    return re.sub(r"[^a-z0-9]", "_", key.lower())


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in texts:
        if not (match := LABEL.fullmatch(text)):
            raise ValueError(
                f"{text[:80]!r} is not KEY=VALUE, such as rack=a7; a key starts with a letter, "
                "and has up to 63 letters, digits, _, - and dots"
            )
        key, value = match.groups()
        if _OWN_KEY.fullmatch(key.lower()):
            hint = "use --system-name" if key.lower() == "system" else "choose another key"
            raise ValueError(f"results use the key {key} themselves; {hint}")
        if twin := next((known for known in labels if metric_key(known) == metric_key(key)), None):
            raise ValueError(f"{twin} and {key} are the same key; give it once")
        if _NOT_TEXT.search(value) or len(value) > MAX_VALUE_CHARACTERS:
            limit = f"at most {MAX_VALUE_CHARACTERS} characters"
            raise ValueError(f"the value of {key} must be one line of plain text, {limit}")
        labels[key] = value
        if len(labels) > MAX_LABELS:
            raise ValueError(f"a run has at most {MAX_LABELS} labels")
    return labels


def merge_labels(layers: Iterable[object]) -> list[object]:
    """The labels of all layers, not yet validated. A key in a later layer replaces its value."""
    merged: list[object] = []
    for texts in map(_as_list, layers):
        keys = {str(text).partition("=")[0] for text in texts}
        # No labels at all is what --unset label gives, and that clears the layers below.
        kept = [text for text in merged if texts and str(text).partition("=")[0] not in keys]
        merged = [*kept, *texts]
    return merged


def _as_list(given: object) -> list[object]:
    if isinstance(given, Mapping):
        # Anything but text and numbers is passed on, for validation to refuse.
        return [f"{k}={v}" if isinstance(v, str | int | float) else v for k, v in given.items()]
    return list(given) if isinstance(given, list | tuple) else [given]


def _checked(texts: tuple[str, ...]) -> tuple[str, ...]:
    parse_labels(texts)
    return texts


Labels = Annotated[
    tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_checked), Unit("KEY=VALUE")
]
