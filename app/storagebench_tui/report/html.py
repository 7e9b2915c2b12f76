"""One self-contained HTML page, made of the same reports that the terminal shows."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Console, Group
from rich.style import Style
from rich.table import Table
from rich.text import Text

from storagebench.harness.result import NOTICE
from storagebench.runs.setup.series import describe_place
from storagebench.runs.stored.compare import Comparison
from storagebench.runs.stored.history import Selection, StoredRun
from storagebench.units import count_of
from storagebench.version import APP_NAME, __version__
from storagebench.view import Block, Note
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.chart import Chart
from storagebench_tui.report.comparison import Bars, comparison_report, spread_text
from storagebench_tui.report.stored_run import stored_run_report
from storagebench_tui.report.svg import bar_svg, chart_svg, text

# With more runs than this, each is folded away under its name.
_MAX_OPEN_RUNS = 2
# A browser would break a line after a flag's dashes.
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]{1,40}")
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6778; --rule: #dde1e8; --paper: #fff;
  --red: #c0272d; --green: #1a7a3c; --yellow: #9a6200; --cyan: #0c7f9c; --magenta: #a13fb5 }
@media screen and (prefers-color-scheme: dark) { :root {
  --ink: #e3e7ee; --dim: #9aa4b5; --rule: #333b49;
  --paper: #161a21; --red: #ff7b7b; --green: #62d088; --yellow: #e9b44c; --cyan: #4cc3e0;
  --magenta: #d58be6 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 880px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin: 0 }
h3 { font-size: 1em; margin: 1em 0 .2em }
section, details { border-top: 1px solid var(--rule); margin-top: 1.2em; padding-top: .6em }
section > h3:first-child, summary + h3 { font-size: 1.2em; margin-top: .4em }
summary { cursor: pointer }
details[open] > summary { margin-bottom: .6em }
p { margin: .15em 0; overflow-wrap: anywhere }
.gap { height: .8em }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.1em .15em 0; text-align: left; vertical-align: top }
td { white-space: pre-wrap }
td:last-child { overflow-wrap: anywhere }
th { border-bottom: 1px solid var(--rule) }
.right { text-align: right }
.right, .whole { white-space: pre }
.fixed { min-width: 6.5em }
.bold { font-weight: 600 }
.dim { color: var(--dim) } .red { color: var(--red) } .green { color: var(--green) }
.yellow { color: var(--yellow) } .cyan { color: var(--cyan) } .magenta { color: var(--magenta) }
figure { margin: 0; break-inside: avoid }
figcaption span { margin-right: 1em; font-size: .9em }
svg text { font-size: 12px; fill: var(--dim) }
svg circle, svg rect { fill: currentColor }
svg rect { opacity: .7 }
svg.bar { width: 320px; vertical-align: middle }
.grid { stroke: var(--rule) }
.mark { stroke: var(--dim); stroke-dasharray: 4 3 }
.range { stroke: currentColor }
.line { fill: none; stroke: currentColor; stroke-width: 1.6 }
.area { fill: currentColor; fill-opacity: .22; stroke: currentColor; stroke-width: 1.3 }
@page { margin: 10mm }
@media print {
  body { font-size: 8pt; line-height: 1.2; max-width: none; margin: 0; padding: 0 }
  .scroll { overflow: visible }
  .gap { height: .5em }
  tr { break-inside: avoid }
  th, td { padding-block: .08em }
  section { margin-top: .5em; padding-top: 0 }
  h3 { margin-top: .4em; break-after: avoid }
  figure svg { max-height: 42mm }
  /* Without colour, the second series differs by its dashes. */
  .magenta .line { stroke-dasharray: 7 3 }
}
"""


def html_page(selections: Sequence[Selection], comparison: Comparison | None) -> str:
    runs = [run for selection in selections for run in selection.runs]
    title = f"Storage benchmark: {', '.join(selection.name for selection in selections)}"
    body = [f"<section>{_html(comparison_report(comparison))}</section>"] if comparison else []
    if not comparison:
        body += [f'<p class="red">{text(f)}</p>' for one in selections for f in one.faults]
    body += [_run(run, folded=len(runs) > _MAX_OPEN_RUNS, named=len(runs) > 1) for run in runs]
    about = f"{count_of(len(runs), 'run')}, reported by {APP_NAME} {__version__}. {NOTICE}"
    return _page(title, about, body)


def blocks_page(title: str, reports: Sequence[tuple[str, Sequence[Block]]]) -> str:
    """Each report comes with its place in a sweep. Several are folded under their first lines."""
    body = []
    for place, blocks in reports:
        content = _html(draw_all(blocks))
        if len(reports) == 1:
            body.append(f"<section>{content}</section>")
            continue
        lead = f"<p>{text(blocks[0].text)}</p>" if blocks and isinstance(blocks[0], Note) else ""
        is_open = "" if lead else " open"
        summary = f'<summary><span class="bold">{text(place)}</span>{lead}</summary>'
        details = _html(draw_all(blocks[1:])) if lead else content
        body.append(f"<details{is_open}>{summary}{details}</details>")
    return _page(title, f"Worked out by {APP_NAME} {__version__}.", body)


def _page(title: str, about: str, body: Sequence[str]) -> str:
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{text(title)}</title><style>{_STYLE}</style></head>
<body><h1>{text(title)}</h1><p class="dim">{text(about)}</p>
{"".join(body)}
</body></html>
"""


def _run(run: StoredRun, *, folded: bool, named: bool) -> str:
    result = run.result
    content = _html(stored_run_report(run))
    if not named:
        return f"<section>{content}</section>"
    about = (result.id, result.workload, describe_place(result.labels), result.status)
    summary = f"<summary>{text(' · '.join(filter(None, about)))}</summary>"
    return f"<details{'' if folded else ' open'}>{summary}{content}</details>"


def _html(part: object) -> str:
    match part:
        case Group():
            return "\n".join(map(_html, part.renderables))
        case Table():
            return _table(part)
        case Chart():
            return chart_svg(part)
        case Bars():
            return _bars(part)
        case Text() if part.style == "bold":
            return f"<h3>{_inline(part)}</h3>"
        case Text() if not part.plain:
            return '<div class="gap"></div>'
        case Text() | str():
            return f"<p>{_inline(part)}</p>"
    console = Console(width=100, markup=False, color_system=None)
    with console.capture() as capture:
        console.print(part)
    return f"<pre>{text(capture.get())}</pre>"


def _classes(style: Style | str | None) -> Iterator[str]:
    style = Style.parse(style) if isinstance(style, str) else style or Style()
    yield from (name for name, is_on in (("bold", style.bold), ("dim", style.dim)) if is_on)
    if style.color:
        yield style.color.name


def _inline(cell: object) -> str:
    if not isinstance(cell, Text):
        return text(cell) if isinstance(cell, str) else _html(cell)
    console = Console()
    base = console.get_style(cell.style)
    pieces = []
    for segment in cell.render(console):
        classes = " ".join(_classes(base + segment.style))
        words = _FLAG.sub(r'<span class="whole">\g<0></span>', text(segment.text))
        pieces.append(f'<span class="{classes}">{words}</span>' if classes and words else words)
    return "".join(pieces)


def _table(table: Table) -> str:
    classes = [
        " ".join([column.justify, *["whole"] * column.no_wrap, *_classes(column.style)])
        + " fixed" * bool(column.width)
        for column in table.columns
    ]

    def row(tag: str, cells: Sequence[object]) -> str:
        pairs = zip(classes, cells, strict=True)
        return f"<tr>{''.join(f'<{tag} class={c!r}>{_inline(v)}</{tag}>' for c, v in pairs)}</tr>"

    rows = [row("th", [column.header for column in table.columns])] if table.show_header else []
    rows += [row("td", cells) for cells in zip(*(c.cells for c in table.columns), strict=True)]
    return f'<div class="scroll"><table>{"".join(rows)}</table></div>'


def _bars(bars: Bars) -> str:
    top = max((one.spread.max for one in bars.bars if one.spread), default=0)
    rows = [
        f"<tr><td>{text(one.label)}</td><td>{bar_svg(one.spread, top, bars.colour)}</td>"
        f'<td class="right">{bars.figure.format(one.spread.median if one.spread else None)}</td>'
        f'<td class="dim">{spread_text(one.spread)}</td><td>{_inline(one.remark)}</td></tr>'
        for one in bars.bars
    ]
    return f'{_html(bars.title)}<div class="scroll"><table>{"".join(rows)}</table></div>'
