"""The app's screen as an SVG picture.

Blocks, braille and box lines are drawn as shapes, as terminals draw them. Textual's own export
leaves them to a web font, which a README does not load.
"""

from collections import defaultdict
from html import escape

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from textual.app import App

WIDTH, HEIGHT, MARGIN = 9, 19, 12
FONTS = "ui-monospace,'SF Mono',Menlo,'Cascadia Mono',Consolas,'DejaVu Sans Mono',monospace"
_BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
# From a cell's top left corner.
_THIN = {
    "─": "m0 9.5h9",
    "│": "m4.5 0v19",
    "┤": "m4.5 0v19m0 -9.5h-4.5",
    "├": "m4.5 0v19m0 -9.5h4.5",
    "└": "m4.5 0v9.5h4.5",
    "┊": "m4.5 2v5m0 4.5v5",
    "╭": "m9 9.5q-4.5 0 -4.5 4.5v5",
    "╮": "m0 9.5q4.5 0 4.5 4.5v5",
    "╰": "m4.5 0v5q0 4.5 4.5 4.5",
    "╯": "m4.5 0v5q0 4.5 -4.5 4.5",
}
_HEAVY = {
    "━": "m0 9.5h9",
    "┃": "m4.5 0v19",
    "┏": "m9 9.5h-4.5v9.5",
    "┓": "m0 9.5h4.5v9.5",
    "┗": "m4.5 0v9.5h4.5",
    "┛": "m4.5 0v9.5h-4.5",
}
_PAINTS = {
    "block": 'fill="{}" shape-rendering="crispEdges"',
    "thin": 'fill="none" stroke="{}"',
    "heavy": 'fill="none" stroke="{}" stroke-width="2.5"',
    "dots": 'fill="none" stroke="{}" stroke-width="3" stroke-linecap="round"',
}


def screen_rows(app: App) -> list[list[Segment]]:
    console = Console(width=app.size.width, force_terminal=True, color_system="truecolor")
    update = app.screen._compositor.render_update(
        full=True, screen_stack=app._background_screens, simplify=True
    )
    return list(Segment.split_lines(Segment.filter_control(console.render(update))))


def _shape(sign: str) -> tuple[str, str] | None:
    if sign in _THIN:
        return "thin", _THIN[sign]
    if sign in _HEAVY:
        return "heavy", _HEAVY[sign]
    if "▁" <= sign <= "█":
        height = round((ord(sign) - ord("▁") + 1) * HEIGHT / 8)
        return "block", f"m0 {HEIGHT - height}h{WIDTH}v{height}h-{WIDTH}z"
    if "⠀" <= sign <= "⣿":
        path, at = "", (0.0, 0.0)
        for bit, (column, row) in enumerate(_BRAILLE_DOTS):
            if ord(sign) >> bit & 1:
                dot = (2.25 + 4.5 * column, 2.4 + 4.75 * row)
                path, at = f"{path}m{dot[0] - at[0]:g} {dot[1] - at[1]:.2f}h0", dot
        return "dots", path
    return None


def to_svg(rows: list[list[Segment]], background: str, title: str) -> str:
    backs: defaultdict[str, str] = defaultdict(str)
    shapes: defaultdict[tuple[str, str], str] = defaultdict(str)
    texts = []
    for row, segments in enumerate(rows):
        x, y = 0, row * HEIGHT
        for text, style, _ in segments:
            fore = style.color.get_truecolor().hex if style and style.color else "#888888"
            back = style.bgcolor.get_truecolor().hex if style and style.bgcolor else background
            fore, back = (back, fore) if style and style.reverse else (fore, back)
            if back != background:
                span = cell_len(text) * WIDTH
                backs[back] += f"M{x} {y}h{span}v{HEIGHT}h-{span}z"
            for word in text.replace(" ", "\0 \0").split("\0"):
                letters = "".join(sign for sign in word if not _shape(sign))
                if letters.strip():
                    texts.append(_text(word, x, y, fore, bool(style and style.bold)))
                for sign in word:
                    if shape := _shape(sign):
                        shapes[shape[0], fore] += f"M{x} {y}{shape[1]}"
                    x += cell_len(sign) * WIDTH
    width = max(sum(segment.cell_length for segment in row) for row in rows) * WIDTH + 2 * MARGIN
    height = len(rows) * HEIGHT + 2 * MARGIN
    layers = [
        *(f'<path {_PAINTS["block"].format(colour)} d="{d}"/>' for colour, d in backs.items()),
        *(
            f'<path {_PAINTS[kind].format(colour)} d="{d}"/>'
            for (kind, colour), d in shapes.items()
        ),
        *texts,
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}"><title>{escape(title)}</title>',
            f'<rect width="{width}" height="{height}" rx="10" fill="{background}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONTS}" font-size="15">',
            *layers,
            "</g></svg>\n",
        ]
    )


def _text(word: str, x: int, y: int, colour: str, bold: bool) -> str:
    """Each word is placed by itself, so that any monospaced font keeps the columns."""
    shown = "".join("\N{NO-BREAK SPACE}" if _shape(sign) else sign for sign in word)
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x}" y="{y + 14.5}" fill="{colour}"{weight}>{escape(shown)}</text>'
