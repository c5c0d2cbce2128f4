"""A table's columns in brief, and how far those of a newer table have moved from them."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.encoders.rows import QUANTITIES, parser
from raygraph.importing.node_features import Chosen
from raygraph.importing.readers import cells

Profile = dict[str, Any]  # `empty`, and `quantiles` with their `ranks`, or hashed `words`

_SPANS, _ROWS_IN_A_SPAN, _MOST_COLUMNS, _MOST_VALUES = 8, 256, 512, 1 << 16
_QUANTILES, _MOST_WORDS, _LETTERS_READ = 11, 48, 200
_FEWEST_ROWS, _LEAST_FILLED, _LEAST_COVERED, _NEARLY_ALL = 20, 0.05, 0.3, 0.9
_SHOWN, _LEAST_SHIFT = 5, 0.1


def profiles_of(
    chosen: Chosen, names: Sequence[str], earlier: Mapping[str, Profile], accepted: Collection[str]
) -> dict[str, Profile]:
    """By `names`, from a sample. It lists the largest shifts, and refuses a break."""
    table, columns = chosen.table, chosen.columns[:_MOST_COLUMNS]
    if not columns:
        return {}
    with progress.redirected(lambda _: None, stages=False):  # Encoding it will say the same.
        values = table.workspace.run("", lambda: _sampled(chosen, columns))
    profiles, shifts = {}, []
    for name, own in zip(names, values, strict=False):
        profiles[name] = _profile(*own)
        if name in earlier and table.num_rows >= _FEWEST_ROWS:
            shift, change, is_broken = _compared(earlier[name], *own)
            if is_broken and name not in accepted:
                raise InputError(
                    f'{table.name}: "{name}" is not what was trained on: {change}. Mend it, or if '
                    f'that is meant, pass --accept "{name}".'
                )
            shifts.append((shift, f'"{name}" by {shift:.0%}: {change}'))
    least = max(_LEAST_SHIFT, 2 / max(table.num_rows, 1) ** 0.5)  # Few rows differ by chance.
    if largest := [line for shift, line in sorted(shifts, reverse=True)[:_SHOWN] if shift >= least]:
        progress.warn(f"The largest shifts in {table.name}: {'; '.join(largest)}.")
    return profiles


def _sampled(chosen: Chosen, columns: list[str]) -> list[tuple[float, np.ndarray | Counter[str]]]:
    """For each column, its share of empty cells, and its sorted numbers or its words' counts."""
    table, size = chosen.table, _ROWS_IN_A_SPAN
    found: list[tuple[float, np.ndarray | Counter[str]]] = []
    spans = [(0, table.num_rows)]
    if table.num_rows > _SPANS * size:
        spans = [
            (at, at + size)
            for at in np.linspace(0, table.num_rows - size, _SPANS).astype(int).tolist()
        ]
    chunks = [(chunk, first) for span in spans for chunk, first in table.numbered(columns, *span)]
    encoders = list(chosen.fitted.values())
    for place, column in enumerate(columns):
        kind, how = (encoders[place].kind, encoders[place].settings) if encoders else ("plain", {})
        parse = parser(table, column, kind, how, np.nan)
        parts = [parse(chunk[column], first) for chunk, first in chunks]
        if kind in (*QUANTITIES, "plain"):
            numbers = np.concatenate(parts).astype(np.float64).ravel()
            numbers = numbers[:: len(numbers) // _MOST_VALUES | 1]
            found.append((float(np.isnan(numbers).mean()), np.sort(numbers[np.isfinite(numbers)])))
        else:
            found.append(_words(parts, is_whole=kind == "category"))
    return found


def _words(parts: list[pa.Array], *, is_whole: bool) -> Any:
    filled = [
        cell
        for part in parts
        for cell in (cells.present(part) if cells.is_text(part.type) else part).to_pylist()
    ]
    texts = [
        str(cell)[:_LETTERS_READ].strip().casefold().removesuffix(".0")
        for cell in filled
        if cell not in (None, [])
    ]
    words = texts if is_whole else [word for text in texts for word in re.findall(r"\w+", text)]
    return 1 - len(texts) / len(filled), Counter(
        str(zlib.crc32(word.encode(errors="replace"))) for word in words
    )


def _profile(empty: float, values: np.ndarray | Counter[str]) -> Profile:
    if isinstance(values, Counter):
        total = values.total()
        return {
            "empty": empty,
            "words": {word: round(n / total, 4) for word, n in values.most_common(_MOST_WORDS)},
        }
    places = np.linspace(0, len(values) - 1, _QUANTILES if len(values) else 0).round().astype(int)
    quantiles = np.unique(values[places])
    ranks = values.searchsorted(quantiles, "right") / max(len(values), 1)
    return {"empty": empty, "quantiles": quantiles.tolist(), "ranks": ranks.round(4).tolist()}


def _compared(
    earlier: Profile, empty: float, values: np.ndarray | Counter[str]
) -> tuple[float, str, bool]:
    """The share of the rows that has moved, how, and whether that is a break."""
    change = f"{empty:.0%} of it is empty, and {earlier['empty']:.0%} was"
    of_gaps = (
        abs(empty - earlier["empty"]),
        change,
        empty == 1 and earlier["empty"] <= 1 - _LEAST_FILLED,
    )
    if not len(values) or not (earlier.get("words") or earlier.get("quantiles")):
        return of_gaps
    if isinstance(values, Counter):
        was, now = np.array(
            [(share, values[word] / values.total()) for word, share in earlier["words"].items()]
        ).T
        shift = (np.abs(was - now).sum() + abs(was.sum() - now.sum())) / 2
        change = f"its commonest values had {was.sum():.0%}, and have {now.sum():.0%}"
        change = (
            change if abs(was.sum() - now.sum()) > shift / 2 else "its values have other shares"
        )
        own = float(shift), change, bool(was.sum() >= _LEAST_COVERED and not now.any())
    else:
        quantiles, ranks = np.array(earlier["quantiles"]), np.array(earlier["ranks"])
        slack = 1e-6 * np.abs(quantiles)  # The same numbers may come as float32 or as text.
        shift = np.abs(values.searchsorted(quantiles + slack, "right") / len(values) - ranks).max()
        own_values = values[values != 0] if np.count_nonzero(values) >= _FEWEST_ROWS else values
        outside = np.mean(
            (own_values < quantiles[0] - slack[0]) | (own_values > quantiles[-1] + slack[-1])
        )
        change = (
            f"it runs from {values[0]:.4g} to {values[-1]:.4g}, and ran from {quantiles[0]:.4g} to "
            f"{quantiles[-1]:.4g}"
        )
        own = float(shift), change, bool(outside >= _NEARLY_ALL and len(quantiles) > 1)
    return max(own, of_gaps, key=lambda each: (each[2], each[0]))
