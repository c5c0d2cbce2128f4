"""A table's columns in brief, and how far those of a newer table have moved from them."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.encoders.rows import QUANTITIES, parser
from raygraph.importing.given import Given
from raygraph.importing.node_features import Chosen
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Column

Profile = dict[str, Any]  # `empty`, and `quantiles` with their `ranks`, or hashed `words`
# A column's share of empty cells, and its sorted numbers or its words' counts.
_Sample = tuple[float, np.ndarray | Counter[str]]

_SPANS, _ROWS_IN_A_SPAN, _MOST_COLUMNS, _MOST_VALUES = 8, 256, 512, 1 << 16
_QUANTILES, _MOST_WORDS, _LETTERS_READ = 11, 48, 200
_FEWEST_ROWS, _LEAST_FILLED, _LEAST_COVERED, _NEARLY_ALL = 20, 0.05, 0.3, 0.9
_SHOWN, _LEAST_SHIFT = 5, 0.1


def profiles_of_features(chosen: Chosen, names: Sequence[str], given: Given) -> dict[str, Profile]:
    """By `names`, which are those of the columns as they are stored."""
    table, columns = chosen.table, chosen.columns[:_MOST_COLUMNS]

    def sampled() -> list[_Sample]:
        kinds = [(each.kind, each.settings) for each in chosen.fitted.values()]
        kinds = kinds[: len(columns)] or [("plain", {})] * len(columns)
        parsers = [parser(table, c, *kind, np.nan) for c, kind in zip(columns, kinds, strict=True)]
        parts: list[list[Any]] = [[] for _ in columns]
        for span in _spans(table):
            for chunk, first in table.numbered(columns, *span):
                for column, parse, own in zip(columns, parsers, parts, strict=True):
                    own.append(_thinned(parse(chunk[column], first)))
        return [
            _numbers(own)
            if kind in (*QUANTITIES, "plain")
            else _words(own, is_whole=kind == "category")
            for (kind, _), own in zip(kinds, parts, strict=True)
        ]

    if not (columns and table.num_rows):
        return {}
    with progress.redirected(lambda _: None, stages=False):  # Encoding it will say the same.
        samples = table.workspace.run("", sampled)
    return _profiles(table, dict(zip(names, samples, strict=False)), given)


def profiles_of_columns(
    table: Table, columns: Sequence[Column], given: Given
) -> dict[str, Profile]:
    def sampled(column: Column) -> _Sample:
        parts = [_thinned(part) for span in _spans(table) for part in column.read(*span)]
        if column.categories is None:
            return _numbers(parts)
        names = column.categories.whole()
        return _words([names.take(pa.array(part, mask=part < 0)) for part in parts], is_whole=True)

    if not (columns and table.num_rows):
        return {}
    own = {column.attribute.name: column for column in columns[:_MOST_COLUMNS]}
    samples = table.workspace.run("", lambda: {name: sampled(each) for name, each in own.items()})
    return _profiles(table, samples, given)


def _profiles(table: Table, samples: Mapping[str, _Sample], given: Given) -> dict[str, Profile]:
    """It lists the largest shifts from the earlier ones, and refuses a break."""
    earlier, shifts = given.earlier.get("profiles", {}), []
    for name in (name for name in samples if name in earlier and table.num_rows >= _FEWEST_ROWS):
        shift, change, is_broken = _compared(earlier[name], *samples[name])
        if is_broken and name not in (given.options.accept or ()):
            raise InputError(
                f'{table.name}: "{name}" is not what was trained on: {change}. Mend it, or if '
                f'that is meant, pass --accept "{name}".'
            )
        shifts.append((shift, f'"{name}" by {shift:.0%}: {change}'))
    least = max(_LEAST_SHIFT, 2 / table.num_rows**0.5)  # Few rows differ by chance.
    if largest := [line for shift, line in sorted(shifts, reverse=True)[:_SHOWN] if shift >= least]:
        progress.warn(f"The largest shifts in {table.name}: {'; '.join(largest)}.")
    return {name: _profile(*sample) for name, sample in samples.items()}


def _spans(table: Table) -> list[tuple[int, int]]:
    if table.num_rows <= _SPANS * _ROWS_IN_A_SPAN:
        return [(0, table.num_rows)]
    starts = np.linspace(0, table.num_rows - _ROWS_IN_A_SPAN, _SPANS).astype(int).tolist()
    return [(start, start + _ROWS_IN_A_SPAN) for start in starts]


def _thinned(part: Any) -> Any:
    """Wide rows would take much memory. An odd stride goes through their columns."""
    if not isinstance(part, np.ndarray):
        return part
    return part.ravel()[:: part.size // _MOST_VALUES | 1].copy()


def _numbers(parts: list[np.ndarray]) -> _Sample:
    numbers = _thinned(np.concatenate(parts)).astype(np.float64)
    return float(np.isnan(numbers).mean()), np.sort(numbers[np.isfinite(numbers)])


def _words(parts: list[pa.Array], *, is_whole: bool) -> _Sample:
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
