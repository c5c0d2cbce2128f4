"""Tables and charts as HTML and SVG. All text passes through `escape` here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

_COLOURS = ("#1f6feb", "#d1600f", "#8b949e")
_WIDTH, _HEIGHT, _LEFT, _BELOW, _MARGIN = 440, 270, 58, 44, 14
_TICKS = 5

Line = tuple[Any, Any]  # its x and its y


def section(title: str, about: str, *parts: str) -> str:
    heading = f"<h2>{escape(title)}</h2><p>{escape(about)}</p>"
    return f"<section>{heading}<div>{''.join(parts)}</div></section>"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(_as_text(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def code(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def chart(x_title: str, y_title: str, lines: Mapping[str, Line], *, dots: bool = False) -> str:
    """With `dots`, the first of the lines is drawn as those."""
    xs, ys = (
        _ticks(np.concatenate([line[axis] for line in lines.values()], dtype=float))
        for axis in (0, 1)
    )
    right, bottom = _WIDTH - _MARGIN, _HEIGHT - _BELOW

    def place(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.interp(x, xs[[0, -1]], [_LEFT, right]), np.interp(
            y, ys[[0, -1]], [bottom, 2 * _MARGIN]
        )

    def text(x: float, y: float, words: str, more: str = 'text-anchor="middle"') -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'

    parts = [text((_LEFT + right) / 2, _HEIGHT - 6, x_title), text(4, _MARGIN, y_title, "")]
    parts += [
        text(at, bottom + 16, f"{tick:.5g}") for tick, at in zip(xs, place(xs, ys)[0], strict=True)
    ]
    for tick, at in zip(ys, place(xs, ys)[1], strict=True):
        parts.append(f'<path d="M{_LEFT} {at:.0f}H{right}" stroke="#8884"/>')
        parts.append(text(_LEFT - 6, at + 4, f"{tick:.5g}", 'text-anchor="end"'))
    for number, ((name, line), colour) in enumerate(zip(lines.items(), _COLOURS, strict=False)):
        points = [f"{x:.1f} {y:.1f}" for x, y in zip(*place(*line), strict=True)]
        is_dotted = (dots and not number) or len(points) == 1
        path = "".join(f"M{point}h0" for point in points) if is_dotted else f"M{'L'.join(points)}"
        style = f'stroke="{colour}" stroke-width="{4 if is_dotted else 2}" stroke-linecap="round"'
        parts.append(f'<path d="{path}" fill="none" {style}/>')
        if len(lines) > 1:
            parts.append(
                text(
                    right - 80 * (len(lines) - 1 - number),
                    _MARGIN,
                    name,
                    f'text-anchor="end" style="fill:{colour}"',
                )
            )
    label = escape(f"{y_title} against {x_title}")
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def _as_text(cell: Any) -> str:
    return format(cell, {int: ",", float: ".4g"}.get(type(cell), ""))


def _ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers, from at most the least to at least the greatest."""
    low, high = values.min(), values.max()
    rough = (high - low or abs(high) or 1) / _TICKS
    power = 10 ** np.floor(np.log10(rough))
    step = power * next(each for each in (1, 2, 5, 10) if each * power >= rough * (1 - 1e-9))
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step + 0.0
