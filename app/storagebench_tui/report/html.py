"""One self-contained HTML page, made of the same blocks that the terminal shows."""

import re
from collections.abc import Iterable, Sequence

from storagebench.harness.result import NOTICE
from storagebench.runs.setup.series import describe_place
from storagebench.runs.stored.comparison import Comparison
from storagebench.runs.stored.history import Selection, StoredRun
from storagebench.units import count_of
from storagebench.version import APP_NAME, __version__
from storagebench.view import (
    Bars,
    Block,
    Cell,
    Curve,
    Findings,
    Headline,
    Note,
    Pairs,
    Section,
    Table,
    Verbatim,
)
from storagebench_tui.report.comparison import comparison_blocks
from storagebench_tui.report.findings import finding_rows
from storagebench_tui.report.stored_run import stored_run_blocks
from storagebench_tui.report.svg import bar_svg, chart_svg, text
from storagebench_tui.report.text import DIRECTION_COLOURS, notes_of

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
h1 { font-size: 1.1em; margin: 0 }
h2 { font-size: 1.35em; line-height: 1.3; margin: .3em 0 }
h3 { font-size: 1em; margin: 0 0 .2em }
section, details { border-top: 1px solid var(--rule); margin-top: 1.2em; padding-top: .6em }
details.detail { margin-top: .5em; padding-top: .4em }
section > .block:first-child > p.heading { font-size: 1.2em }
summary { cursor: pointer }
details[open] > summary { margin-bottom: .6em }
p { margin: .15em 0; overflow-wrap: anywhere }
.block { margin: .4em 0 1em }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.1em .15em 0; text-align: left; vertical-align: top }
td { white-space: pre-wrap }
td:last-child { overflow-wrap: anywhere }
th { border-bottom: 1px solid var(--rule); vertical-align: bottom; overflow-wrap: anywhere }
.right { text-align: right }
td.right, .whole { white-space: pre }
.label { white-space: pre; color: var(--dim) }
.heading { color: var(--ink) }
.heading, .bad { font-weight: 600 }
.dim, .white { color: var(--dim) } .bad { color: var(--red) } .good, .green { color: var(--green) }
.warning, .yellow { color: var(--yellow) }
.cyan { color: var(--cyan) } .magenta { color: var(--magenta) }
figure { margin: 0; break-inside: avoid }
figcaption span { margin-right: 1em; font-size: .9em }
svg text { font-size: 12px; fill: var(--dim) }
svg circle, svg rect { fill: currentColor }
svg rect { opacity: .7 }
svg.bar { width: 320px; vertical-align: middle }
.shade { fill: var(--dim); fill-opacity: .13 }
.grid { stroke: var(--rule) }
.mark { stroke: var(--dim); stroke-dasharray: 4 3 }
.range { stroke: currentColor }
.line { fill: none; stroke: currentColor; stroke-width: 1.6 }
.area { fill: currentColor; fill-opacity: .22; stroke: currentColor; stroke-width: 1.3 }
@page { margin: 10mm }
@media print {
  body { font-size: 8pt; line-height: 1.2; max-width: none; margin: 0; padding: 0 }
  .scroll { overflow: visible }
  .block { margin: .2em 0 .5em }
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
    workloads = ", ".join(dict.fromkeys(run.result.workload for run in runs))
    systems = dict.fromkeys(filter(None, (run.result.labels.get("system") for run in runs)))
    title = f"Storage benchmark: {workloads}" + (f" on {', '.join(systems)}" if systems else "")
    if comparison:
        body = [f"<section>{_blocks(comparison_blocks(comparison))}</section>"]
    else:
        body = [_html(Note(fault, "bad")) for one in selections for fault in one.faults]
    is_folded = bool(comparison) or len(runs) > _MAX_OPEN_RUNS
    body += [_run(run, is_folded=is_folded) for run in runs]
    about = f"{count_of(len(runs), 'run')}, reported by {APP_NAME} {__version__}. {NOTICE}"
    return _page(title, about, body)


def blocks_page(title: str, reports: Sequence[tuple[str, Sequence[Block]]]) -> str:
    """Each report comes with its place in a sweep. Several are folded under their first lines."""
    body = []
    for place, blocks in reports:
        if len(reports) == 1:
            body.append(f"<section>{_blocks(blocks)}</section>")
        elif blocks and isinstance(blocks[0], Note | Headline):
            body.append(_fold(place, blocks[0].text, blocks[1:]))
        else:
            body.append(f"<section><h3>{text(place)}</h3>{_blocks(blocks)}</section>")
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


def _run(run: StoredRun, *, is_folded: bool) -> str:
    result, blocks = run.result, stored_run_blocks(run)
    if not is_folded:
        return f"<section>{_blocks(blocks)}</section>"
    about = (result.id, result.workload, describe_place(result.labels))
    return _fold(" · ".join(filter(None, about)), result.answer, blocks)


def _fold(name: str, answer: str, blocks: Sequence[Block]) -> str:
    summary = f'<summary><span class="heading">{text(name)}</span><p>{text(answer)}</p></summary>'
    return f"<details>{summary}{_blocks(blocks)}</details>"


def _blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(
        _detail(block)
        if isinstance(block, Section) and block.detail
        else f'<div class="block">{_html(block)}</div>'
        for block in blocks
    )


def _detail(section: Section) -> str:
    """Without a title of its own, it is folded under its chart's."""
    match section:
        case Section([Curve() as curve], title=""):
            title, content = curve.title, chart_svg(curve)
        case _:
            title, content = section.title or "More figures", "".join(map(_html, section.blocks))
    return f'<details class="detail"><summary>{text(title)}</summary>{content}</details>'


def _html(block: Block) -> str:
    match block:
        case Headline():
            return f'<h2 class="{block.tone}">{_inline(block.text)}</h2>'
        case Note() | Verbatim():
            return f'<p class="{block.tone}">{_inline(block.text)}</p>'
        case Pairs():
            return _pairs(block.rows)
        case Table():
            return _figures(block)
        case Findings():
            return _pairs(finding_rows(*block))
        case Bars():
            return f"<h3>{text(block.title)}</h3>{_bars(block)}"
        case Curve():
            return f"<h3>{text(block.title)}</h3>{chart_svg(block)}"
        case Section():
            title = f"<h3>{text(block.title)}</h3>" if block.title else ""
            return title + "".join(map(_html, block.blocks))


def _inline(cell: object) -> str:
    pieces = []
    for words, tone in notes_of(cell):
        escaped = _FLAG.sub(r'<span class="whole">\g<0></span>', text(words))
        pieces.append(escaped if tone == "plain" else f'<span class="{tone}">{escaped}</span>')
    return "".join(pieces)


def _table(rows: Iterable[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table>{body}</table></div>'


def _pairs(rows: Iterable[tuple[Cell, object]]) -> str:
    return _table(f'<td class="label">{_inline(a)}</td><td>{_inline(b)}</td>' for a, b in rows)


def _figures(table: Table) -> str:
    def row(tag: str, cells: Sequence[Cell]) -> str:
        return "".join(
            f'<{tag} class="{"left" if at < table.labels else "right"}">{_inline(cell)}</{tag}>'
            for at, cell in enumerate(cells)
        )

    return _table([row("th", table.columns), *(row("td", cells) for cells in table.rows)])


def _bars(bars: Bars) -> str:
    top = max((value for one in bars.bars for value in one.values), default=0)
    colour = DIRECTION_COLOURS[bars.direction]
    return _table(
        f"<td>{text(one.label)}</td><td>{bar_svg(one.values, top, colour)}</td>"
        f'<td class="right">{text(one.figure)}</td><td class="dim">{text(one.spread)}</td>'
        f"<td>{_inline(one.remark)}</td>"
        for one in bars.bars
    )
