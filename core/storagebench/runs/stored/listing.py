"""A stored run in one line. Any folder gives one, however damaged."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from storagebench.checks import Outcome
from storagebench.errors import Refused
from storagebench.harness.labels import has_label
from storagebench.harness.result import Result
from storagebench.runs.record.answer import why_untrusted
from storagebench.runs.record.figures import headline_figures
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.series import describe_place
from storagebench.runs.stored.history import read_with_details
from storagebench.view import Metric

DAMAGED = "damaged"


@dataclass(frozen=True)
class Listing:
    folder: RunFolder
    # A result's status, or `DAMAGED`.
    status: str
    error: str | None
    started_at: str | None = None
    workload: str | None = None
    title: str | None = None
    preset: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    failed_rules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Empty for a partial run, whose figures must not stand in a column with whole ones.
    headline: dict[Metric, float] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: RunFolder) -> "Listing":
        try:
            result, details = read_with_details(folder)
        except Refused as error:
            return cls(folder, DAMAGED, str(error))
        return cls(
            folder,
            result.status,
            result.error,
            started_at=result.started_at,
            workload=result.workload,
            title=result.plan.title,
            preset=result.preset,
            labels=result.labels,
            targets=tuple(target.location for target in result.plan.targets),
            failed_rules=failed_rules(result),
            warnings=unexpected_warnings(result),
            headline=headline_figures(result, details) if is_complete(result) else {},
        )

    def matches(self, words: str | Iterable[str]) -> bool:
        """Whether each word is in its id, status, workload, title, preset, labels or targets.

        KEY=VALUE with the key of a label must be that label in full: rack=a1 is not rack=a10.
        """
        if not words:
            return True
        parts = (
            *(self.folder.id, self.status, self.started_at, self.workload, self.title, self.preset),
            *(describe_place(self.labels), *self.labels.values(), *self.targets),
            *self.failed_rules,
            *self.warnings,
        )
        text = " ".join(filter(None, parts)).casefold()
        keys = {key.casefold() for key in self.labels}

        def fits(word: str) -> bool:
            if has_label(self.labels, word):
                return True
            if len(several := word.split()) > 1:
                return all(map(fits, several))
            key, equals, _ = word.partition("=")
            return not (equals and key in keys) and word.strip() in text

        return all(fits(word.casefold()) for word in ([words] if isinstance(words, str) else words))

    def document(self) -> dict[str, object]:
        own = {name: value for name, value in vars(self).items() if name != "folder"}
        return {
            "id": self.folder.id,
            "path": str(self.folder.path),
            "partial": self.status != "completed",
            **own,
            "headline": {figure.key: value for figure, value in self.headline.items()},
        }


class ListingCache:
    """Caches run listings, and rereads a folder only if it may have changed."""

    def __init__(self) -> None:
        self._known: dict[RunFolder, tuple[object, Listing]] = {}

    def listings(self, folders: Iterable[RunFolder]) -> list[Listing]:
        return [self._listing(folder) for folder in folders]

    def _listing(self, folder: RunFolder) -> Listing:
        stamp = _stamp(folder)
        known = self._known.get(folder)
        # A run that is killed changes no file.
        if known is None or known[0] != stamp or known[1].status == "running":
            known = self._known[folder] = stamp, Listing.of(folder)
        return known[1]


def _stamp(folder: RunFolder) -> object:
    for path in (folder.result_path, folder.events_path):
        try:
            status = os.stat(path)
        except OSError:
            continue
        return path.name, status.st_mtime_ns, status.st_size
    return None


def is_complete(result: Result) -> bool:
    return result.status == "completed" and not result.partial


def is_comparable(result: Result) -> bool:
    """Whether the run's figures may count in a median, a trend or a gate."""
    return is_complete(result) and not why_untrusted(result)


def failed_rules(result: Result) -> tuple[str, ...]:
    return tuple(sorted({f.rule for f in result.findings if f.outcome is Outcome.FAIL}))


def unexpected_warnings(result: Result) -> tuple[str, ...]:
    rules = {finding.rule for finding in result.findings if finding.outcome is Outcome.WARNING}
    return tuple(sorted(rules - set(result.expected_warnings)))
