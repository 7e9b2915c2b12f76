"""Reports as arrays, so that a thousand ranks' worth is added up at once and not entry by entry.

An entry is one 64-bit word: a name's number, a slot, and a value. A rank numbers its names as it
meets them and sends each once. What does not fit a word travels as it is.
"""

from array import array
from typing import Any, NamedTuple

import numpy as np

from storagebench.harness.heartbeat import RankReport, Stage
from storagebench.measure.histogram import Histogram
from storagebench.measure.load import HOST_COUNTERS
from storagebench.measure.meters import ERRORS, HIDDEN_REQUESTS, HIDDEN_RETRIES, RETRIES, Totals

_NAME_BITS, _SLOT_BITS, _VALUE_BITS = 12, 12, 40
_SLOTS = 1 << _SLOT_BITS
_VALUE_LIMIT = 1 << _VALUE_BITS
# The slots below these are a histogram's buckets.
_COUNTER, _SUM, _MAX = range(_SLOTS - 3, _SLOTS)
# Arrays of this many reports stay in the processor's cache.
_REPORTS_IN_CACHE = 24
# The merger follows these rank by rank, so they stay in the report.
_RANK_COUNTERS = frozenset(
    {f"storage.{way}.{what}" for way in ("read", "write") for what in ("bytes", "requests")}
    | {RETRIES, ERRORS, HIDDEN_REQUESTS, HIDDEN_RETRIES}
)


class PackedReport(NamedTuple):
    """A rank's report as plain types, which unpickle several times faster than classes."""

    rank: int
    stage: tuple[str, int | None]
    interval_ns: int
    counters: dict[str, int]
    histograms: dict[str, Histogram]
    # The report's fields from `gauges` on.
    rest: tuple[Any, ...]
    new_names: list[str]
    words: bytes


class Packer:
    """Packs one rank's reports. They must all be unpacked, in order."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, heartbeat: RankReport) -> PackedReport:
        known, words, unpacked = len(self._numbers), array("Q"), Totals()
        for name, amount in heartbeat.totals.counters.items():
            by_rank = name in _RANK_COUNTERS or name.startswith(("reader.", *HOST_COUNTERS))
            if by_rank or not self._add(words, name, {_COUNTER: amount}):
                unpacked.counters[name] = amount
        for name, histogram in heartbeat.totals.histograms.items():
            values = histogram.counts | {_SUM: histogram.sum_ns, _MAX: histogram.max_ns}
            if not self._add(words, name, values):
                unpacked.histograms[name] = histogram
        timing = (
            heartbeat.started_ns,
            heartbeat.clock_ns,
            heartbeat.done,
            heartbeat.idle,
            heartbeat.last,
        )
        return PackedReport(
            heartbeat.rank,
            (heartbeat.stage.name, heartbeat.stage.step),
            heartbeat.interval_ns,
            unpacked.counters,
            unpacked.histograms,
            (heartbeat.gauges, heartbeat.progressing, *timing),
            list(self._numbers)[known:],
            words.tobytes(),
        )

    def _add(self, words: "array[int]", name: str, values: dict[int, int]) -> bool:
        fits = all(type(value) is int and 0 <= value < _VALUE_LIMIT for value in values.values())
        has_number = name in self._numbers or len(self._numbers) < 1 << _NAME_BITS
        if not (fits and has_number and min(values) >= 0):
            return False
        first_slot = self._numbers.setdefault(name, len(self._numbers)) << _SLOT_BITS
        words.extend((first_slot | int(slot)) << _VALUE_BITS | n for slot, n in values.items())
        return True


class Unpacker:
    def __init__(self, size: int) -> None:
        self._numbers: dict[str, int] = {}
        # By rank and that rank's number for a name: our number for it.
        self._translation = np.zeros((size, 1 << _NAME_BITS), np.uint32)
        self._names_known = [0] * size
        self._waiting: dict[str, list[tuple[int, bytes]]] = {}

    def unpack(self, packed: PackedReport) -> RankReport:
        """The report without its packed entries, which `drain` gives."""
        rank, stage, interval_ns, counters, histograms, rest, new_names, words = packed
        for name in new_names:
            number = self._numbers.setdefault(name, len(self._numbers))
            self._translation[rank, self._names_known[rank]] = number
            self._names_known[rank] += 1
        if words:
            self._waiting.setdefault(stage[0], []).append((rank, words))
        return RankReport(rank, Stage(*stage), interval_ns, Totals(counters, histograms), *rest)

    def drain(self) -> dict[str, Totals]:
        """Take the totals of the packed entries so far, by stage."""
        waiting, self._waiting = self._waiting, {}
        return {stage: self._add_up(heartbeats) for stage, heartbeats in waiting.items()}

    def _add_up(self, heartbeats: list[tuple[int, bytes]]) -> Totals:
        sums = np.zeros(len(self._numbers) * _SLOTS, np.int64)
        # A counter of 0 says that it was measured, so presence is kept apart from the sum.
        present = np.zeros(len(sums), bool)
        for start in range(0, len(heartbeats), _REPORTS_IN_CACHE):
            ranks, blocks = zip(*heartbeats[start : start + _REPORTS_IN_CACHE], strict=True)
            words = np.frombuffer(b"".join(blocks), np.uint64)
            rows = np.repeat(np.array(ranks) << _NAME_BITS, [len(block) // 8 for block in blocks])
            values = (words & (_VALUE_LIMIT - 1)).view(np.int64)
            own_keys = (words >> _VALUE_BITS).view(np.int64)
            slots = own_keys & (_SLOTS - 1)
            keys = self._translation.take(rows | own_keys >> _SLOT_BITS) << _SLOT_BITS | slots
            maxima = np.flatnonzero(slots == _MAX)
            np.maximum.at(sums, keys[maxima], values[maxima])
            values[maxima] = 0
            np.add.at(sums, keys, values)
            present[keys] = True
        used = np.flatnonzero(present)
        totals, names = Totals(), list(self._numbers)
        for key, value in zip(used.tolist(), sums[used].tolist(), strict=True):
            name, slot = names[key >> _SLOT_BITS], key & (_SLOTS - 1)
            if slot == _COUNTER:
                totals.counters[name] = value
            elif slot == _SUM:
                totals.histogram(name).sum_ns = value
            elif slot == _MAX:
                totals.histogram(name).max_ns = value
            else:
                totals.histogram(name).counts[slot] = value
        return totals
