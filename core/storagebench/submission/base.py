"""The base class of every folder that rules apply to, from the root down to a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from storagebench.mlperf.editions import LATEST_EDITION, Division, Edition
from storagebench.mlperf.rulebook import MissingInput, Scope
from storagebench.submission.folders import Folder
from storagebench.submission.submitted_tables import ResultTable, read_table

DIVISIONS = tuple(Division)

AnyDir = TypeVar("AnyDir", bound="TreeDir")


@dataclass
class Context:
    """State shared by the whole check. The edition is set after sampling some runs."""

    root: Folder | None
    """The folder that holds `closed` and `open`, when the checked path is inside one."""
    edition: Edition = LATEST_EDITION
    edition_basis: Literal["given", "detected", "assumed"] = "assumed"
    recorded_division: Division | None = None
    """The division in the runs' metadata. Used only outside a `closed` or `open` folder."""
    tables: dict[str, ResultTable] = field(default_factory=dict)

    def table(self, folder: Folder, name: str) -> ResultTable:
        """A result table, read once however many workloads it lists."""
        location = folder.location_of(name)
        if location not in self.tables:
            self.tables[location] = read_table(folder, name)
        return self.tables[location]


class TreeDir:
    """A folder of a submission. The rules of each of its `scopes` are applied to it."""

    scopes: tuple[Scope, ...] = ()

    def __init__(self, folder: Folder, context: Context) -> None:
        self.folder = folder
        self.context = context
        self.path = folder.path

    @property
    def edition(self) -> Edition:
        return self.context.edition

    @cached_property
    def division(self) -> Division:
        name = self.path.partition("/")[0].lower()
        if self.context.root and name in DIVISIONS:
            return Division(name)
        if self.context.recorded_division is None:
            raise MissingInput(
                "Neither the path nor the metadata says whether this is CLOSED or OPEN.",
                remedy="Check it where it lies, under closed/ or open/.",
            )
        return self.context.recorded_division

    @property
    def children(self) -> Sequence["TreeDir"]:
        return ()

    def walk(self) -> Iterator["TreeDir"]:
        """Yields this folder and all below it, children first."""
        for child in self.children:
            yield from child.walk()
        yield self

    def find_all(self, kind: type[AnyDir]) -> list[AnyDir]:
        return [each for each in self.walk() if isinstance(each, kind)]
