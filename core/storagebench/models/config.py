"""A `config.json`'s values, with its family's defaults filled in and its unknown keys noted."""

import re
from pathlib import Path
from typing import Any

from storagebench.errors import Refused
from storagebench.formats.text import read_text
from storagebench.models.families import ANY_FAMILY, FAMILIES, SHAPE_KEYS, SPELLINGS
from storagebench.units import MIB

MAX_CONFIG_BYTES = 4 * MIB
_NESTING_KEYS = ("text_config", "llm_config", "language_config")
_MAX_KEYS_NAMED = 12


class NotUnderstood(Refused):
    """A config that may be sound but cannot be sized. The caller adds its own way out."""


def read_json(path: Path, limit_bytes: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    # Imported late: the settings import this module, and that one brings in the YAML library.
    from storagebench.formats.documents import parse_json

    text = read_text(path, limit_bytes)
    # What pasting and editing by hand leave: code fences, comment lines and a last comma.
    text = re.sub(r"(?m)^[ \t]*(?:```|//).*$|,(?=[ \t]*\n[ \t]*[}\]])", "", text)
    document = parse_json(text, str(path))
    if not isinstance(document, dict):
        raise Refused(f"{path} is not a model's config.json.", "Check that it is the right file.")
    return document


def shown(value: object) -> str:
    """A value from the file, cut to fit in a message."""
    return repr(str(value)[:40])


def whole_number(key: str, value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,12}(\.0*)?", str(value)):
        raise Refused(f"{key} is {shown(value)}.", "It should be a whole number.")
    return int(float(str(value)))


class Config:
    """The language model's values. A multimodal model nests them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        outer = read_json(path)
        nested = (outer[key] for key in _NESTING_KEYS if isinstance(outer.get(key), dict))
        inner: dict[str, Any] = next(nested, {})
        self._fields: dict[str, Any] = outer | inner
        stated_type = str(self._fields.get("model_type") or "")
        self.model_type = stated_type.strip().lower().removesuffix("_text")
        self.family = FAMILIES.get(self.model_type, ANY_FAMILY)
        self._defaults = {
            key: value
            for key, value in self.family.defaults.items()
            if inner or key not in SHAPE_KEYS
        }
        self.warnings: list[str] = []
        """What may make the model's sizes wrong, a sentence each."""
        if not stated_type:
            self.warn("It has no model_type, so defaults that it leaves out are not known.")
        elif self.model_type not in FAMILIES:
            self.warn(f"Its model_type, {shown(stated_type)}, is not a known family.")
        self._warn_of_unknown_keys()

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def spelling(self, key: str) -> str:
        """The name under which the file has a key, for look-ups and messages."""
        names = (key, *SPELLINGS.get(key, ()))
        return next((name for name in names if self._fields.get(name) is not None), key)

    def get(self, key: str) -> Any:
        """A key's value. An explicit null turns the family's default off."""
        return self._fields.get(self.spelling(key), self._defaults.get(key))

    def number(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key)) is not None:
            return whole_number(self.spelling(key), value)
        if default is None:
            raise NotUnderstood(f"It has no {key}.", "Name the config.json of a language model.")
        return default

    def switch(self, key: str, *, default: bool = False) -> bool:
        if (value := self.get(key)) is None:
            return default
        if (word := str(value).lower()) not in ("true", "false", "1", "0"):
            raise Refused(f"{key} is {shown(value)}.", "It should be true or false.")
        return word in ("true", "1")

    def per_layer(self, key: str, layers: int) -> list[Any]:
        """A list or string with an entry for each layer, or [] if there is none."""
        if not (entries := self.get(key)):
            return []
        name = self.spelling(key)
        if not isinstance(entries, list | str):
            raise Refused(f"{name} is {shown(entries)}.", "It should have an entry for each layer.")
        mismatch = f"{name} has {len(entries)} entries for {layers} layers."
        if len(entries) < layers:
            raise NotUnderstood(mismatch)
        # Draft layers for speculative decoding may follow the model's own.
        if len(entries) > layers + max(1, self.number("num_nextn_predict_layers", 0)):
            self.warn(mismatch)
        return list(entries[:layers])

    def _warn_of_unknown_keys(self) -> None:
        keys = [
            key
            for key, value in self._fields.items()
            if value and self.family.is_unknown_size_key(key)
        ]
        if not self.switch("use_sliding_window", default=True):
            keys = [key for key in keys if key != "sliding_window"]
        if keys:
            named = ", ".join(key[:40] for key in keys[:_MAX_KEYS_NAMED])
            more = " and more" if len(keys) > _MAX_KEYS_NAMED else ""
            self.warn(f"It has keys that are not known for its family: {named}{more}.")


def mapping(key: str, value: object) -> dict[str, Any]:
    """A nested object of the file; null counts as an empty one."""
    if value is not None and not isinstance(value, dict):
        raise Refused(f"{key} is {shown(value)}.", "It should be an object, in braces.")
    return value or {}


def numbers(key: str, value: object) -> set[int]:
    """A list of layer numbers; null counts as an empty one."""
    if value is not None and not isinstance(value, list):
        raise Refused(f"{key} is {shown(value)}.", "It should be a list of layer numbers.")
    return {whole_number(f"An entry of {key}", entry) for entry in value or ()}
