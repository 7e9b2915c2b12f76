"""Checks data that was read back, for every tier, store and engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from storagebench.errors import RunFailed
from storagebench.measure.meters import MISMATCHES, VERIFIED_BYTES, Meters

if TYPE_CHECKING:
    from storagebench.measure.payload import Content

Verify = Literal["sampled", "full", "off"]


@dataclass(frozen=True)
class Verifier:
    mode: Verify
    meters: Meters
    # A key's full name, for the message.
    name_of: Callable[[str], str]
    likely_cause: str = "The storage lost or changed data, or something else wrote to it"

    def check(self, key: str, content: "Content", offset: int, data: memoryview) -> None:
        if self.mode == "off":
            return
        wrong_offset = content.first_mismatch(data, offset, sampled=self.mode == "sampled")
        if wrong_offset is not None:
            raise self.mismatch(key, content, wrong_offset)
        self.meters.add(VERIFIED_BYTES, content.checked_bytes(data, offset))

    def mismatch(self, key: str, content: "Content", offset: int) -> RunFailed:
        """Count a wrong byte, and give the error that names it."""
        self.meters.add(MISMATCHES)
        return RunFailed(
            f"Wrong data read back from {self.name_of(key)} at {content.describe(offset)}.",
            f"{self.likely_cause}; do not trust this run's figures.",
        )
