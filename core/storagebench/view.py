"""What a report shows, as plain data. The app draws it for the terminal, a screen or HTML."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from storagebench.checks import Finding
from storagebench.units import format_bytes, format_rate, format_seconds, format_share

Tone = Literal["plain", "heading", "dim", "good", "warning", "bad"]
Direction = Literal["read", "write"]
MetricUnit = Literal[
    "bytes_per_second", "seconds", "per_second", "share", "percent", "count", "ratio", "slowdown"
]
_FORMATS: dict[MetricUnit, Callable[[float], str]] = {
    "bytes_per_second": format_rate,
    "seconds": format_seconds,
    "per_second": lambda rate: f"{rate:,.{0 if rate >= 100 else 1}f}/s",
    "share": format_share,
    "percent": "{:.1f}%".format,
    "count": "{:,.0f}".format,
    "ratio": "{:.2f}x".format,
    "slowdown": "{:.2f}x".format,
}


class Metric(NamedTuple):
    """A figure by which runs are listed, compared, gated and exported."""

    # Released: scripts name it in `--figure` and read it as a column.
    key: str
    label: str
    unit: MetricUnit
    # Whether a list shows it, a sweep charts it and the gate judges it.
    headline: bool = False
    direction: Direction = "read"

    @property
    def higher_is_better(self) -> bool:
        return self.unit not in ("seconds", "slowdown")

    def format(self, value: float | None) -> str:
        return "-" if value is None else _FORMATS[self.unit](value)


# A metric and its value; None is "not measured".
Reading = tuple[Metric, float | None]


class Note(NamedTuple):
    """A sentence or a heading."""

    text: str
    tone: Tone = "plain"


class Headline(NamedTuple):
    """The answer, with which a report begins."""

    text: str
    tone: Tone = "heading"


class Verbatim(NamedTuple):
    """A path or a command. It is printed on one line however long, so that it can be copied."""

    text: str
    tone: Tone = "plain"


# Text in a table. A list is one text in several tones.
Cell = str | Note | list[Note]


class Pairs(NamedTuple):
    """A label and a value on each line. A value that is no `Cell` is shown as `str` gives it."""

    rows: Sequence[tuple[Cell, object]]
    # The spaces after the longest label.
    gap: int = 2


class Table(NamedTuple):
    """Formatted cells. The first `labels` columns hold words, and the rest figures."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1
    # So many of the first columns hold names, which are never broken across lines.
    unbroken: int = 0


class Findings(NamedTuple):
    """Worst first, each with its remedy, unless it is a warning that the preset expects."""

    findings: Sequence[Finding]
    expected_warnings: Collection[str] = ()


class Bar(NamedTuple):
    """Drawn at the median of its values, which `figure` and `spread` give as text."""

    label: str
    values: Sequence[float]
    figure: str
    spread: str = ""
    remark: Cell = ""


class Bars(NamedTuple):
    """Bars that are measured from zero."""

    title: str
    bars: Sequence[Bar]
    direction: Direction = "read"


@dataclass(frozen=True)
class Curve:
    """A chart. Each series' points ascend in x, and a y of None is a gap."""

    title: str
    series: Mapping[str, Sequence[tuple[float, float | None]]]
    format_x: Callable[[float], str] = format_bytes
    format_y: Callable[[float], str] = format_share
    log_x: bool = False
    # Upright lines, by x, with their labels.
    marks: Mapping[float, str] = field(default_factory=dict)
    # Level lines, by y, with their labels. Only a page has room to draw them.
    levels: Mapping[float, str] = field(default_factory=dict)
    # Where the y axis begins. No point may lie below it.
    y_low: float = 0
    when_empty: str = "Nothing to chart."
    # In an area, a point covers the span up to its x.
    kind: Literal["line", "area"] = "line"
    log_y: bool = False
    # Where the x axis begins and ends, if not at the first and last point.
    x_range: tuple[float, float] | None = None
    # Spans of x that are no part of the result. They are shaded.
    untimed: Sequence[tuple[float, float]] = ()


class Section(NamedTuple):
    """Blocks with no blank line between them. A `detail` is folded, or needs --verbose."""

    blocks: "Sequence[Block]"
    detail: bool = False
    title: str = ""
    # Its lines of text and its pairs are moved right by so many characters.
    indent: int = 0


Block = Headline | Note | Verbatim | Pairs | Table | Findings | Bars | Curve | Section


def folded(title: str, *blocks: Block) -> Section:
    """A part that a short report leaves out."""
    return Section(blocks, detail=True, title=title)


def is_detail(block: Block) -> bool:
    return isinstance(block, Section) and block.detail


class _Latency(Protocol):
    @property
    def percentiles(self) -> Mapping[float, float | None]: ...


PERCENTILE_COLUMNS = ("p50", "p95", "p99")


def percentile_cells(latency: _Latency) -> Iterable[str]:
    """A latency's cells under `PERCENTILE_COLUMNS`."""
    return (format_seconds(latency.percentiles[percent]) for percent in (50, 95, 99))


class LiveRow(NamedTuple):
    label: str
    figure: str
    note: str = ""
    tone: Tone = "plain"


class LivePanes(NamedTuple):
    """The top of the Live screen: the work on the left, and who does it on the right."""

    title: str = "Phases"
    note: str = ""
    # On the left: a bar for each step, or for how full each tier is.
    bars: Literal["steps", "tiers"] = "steps"
    # On the right: the slowest ranks, unless there are rows.
    side_title: str = "Slowest first"
    side_rows: Sequence[LiveRow | Note] = ()
    # Whether operations a second are shown even on a narrow screen.
    shows_ops: bool = False
