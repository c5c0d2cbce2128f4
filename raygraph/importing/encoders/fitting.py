"""Choosing and fitting a table's encoders, on a sample whose size does not grow with the table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.encoders.bags import fit_bag
from raygraph.importing.encoders.choice import LeftOut, is_row_number, kind_of
from raygraph.importing.encoders.fitted import Encoder
from raygraph.importing.encoders.quantities import Extent, fit_quantity
from raygraph.importing.encoders.rows import QUANTITIES, Parse, notation_of, parser
from raygraph.importing.encoders.sentences import DEFAULT_MODEL, fit_sentences
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.importing.options import TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import is_month_first
from raygraph.importing.row_times import IsEarly
from raygraph.kernels.csr import offsets_of
from raygraph.progress import listed
from raygraph.store.columns import ranges

_MOST_ROWS = 50_000
_MOST_BYTES = 64 << 20


@dataclass
class _Found:
    encoders: list[Encoder] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # each column's reason


def fit_encoders(
    table: Table,
    columns: Sequence[str],
    kinds: Mapping[str, str],
    options: TableOptions,
    is_early: IsEarly | None,
) -> list[Encoder]:
    """`kinds` has the user's choices. With `is_early`, no other row has any part in them."""
    work = partial(_fit, table, columns, kinds, options, is_early)
    found = table.workspace.run("Fitting encoders", work)
    by_kind, by_reason = defaultdict(list), defaultdict(list)
    for each in found.encoders:
        by_kind[each.kind].append(each.column)
    for column, reason in found.left_out.items():
        by_reason[reason].append(column)
    for kind, names in by_kind.items() if set(by_kind) != {"plain"} else ():
        progress.say(f"Encoded as {kind}: {listed(names)}.")
    for reason, names in by_reason.items():
        progress.say(f"Left out, {reason}: {listed(names)}.")
    return found.encoders


def _fit(
    table: Table,
    columns: Sequence[str],
    chosen: Mapping[str, str],
    options: TableOptions,
    is_early: IsEarly | None,
) -> _Found:
    found = _Found()
    # A vector can be most of a table, and has nothing to fit.
    vectors = [c for c in columns if c not in chosen and holds_vectors(table, c)]
    sample = _sample(table, [c for c in columns if c not in vectors], is_early)
    sample |= {column: table.filled_sample(column) for column in vectors}
    named = {*chosen, *(columns if options.features else ())}
    kinds = {c: chosen.get(c) or kind_of(table, c, sample[c], is_named=c in named) for c in columns}
    if tags := [column for column in vectors if kinds[column] == "tags"]:
        return _fit(table, columns, {**chosen, **dict.fromkeys(tags, "tags")}, options, is_early)
    hows = {c: _how(table, c, kind, sample[c], options) for c, kind in kinds.items()}
    for column in columns if is_early else ():  # Later rows had no say in the kind.
        hows[column] |= {"words_are_gaps": True} if kinds[column] == "number" else {}
    with progress.redirected(lambda _: None, stages=False):  # Applying them will warn.
        parsers = {
            c: parser(table, c, kind.partition(":")[0], hows[c], options.fill_missing)
            for c, kind in kinds.items()
            if isinstance(kind, str)
        }
    quantities = {c: parse for c, parse in parsers.items() if kinds[c] in QUANTITIES}
    try:
        sample |= {column: parse(sample[column], 0) for column, parse in quantities.items()}
    except InputError:  # Only a pass over the table can name the cell's row.
        _extents(table, quantities, dict.fromkeys(quantities, np.empty(0)), is_early)
        raise
    extents = _extents(table, quantities, sample, is_early)
    for column, kind in kinds.items():
        values = sample[column]
        result = _fitted(table, column, kind, values, extents.get(column), hows[column], named)
        if isinstance(result, LeftOut):
            if column in named and result.reason.startswith("of type"):
                raise InputError(f'{table.name}: no encoder takes "{column}", {result.reason}.')
            found.left_out[column] = result.reason
            continue
        found.encoders.append(result)
    return found


def _fitted(
    table: Table,
    column: str,
    kind: str | LeftOut,
    sample: Any,
    extent: Extent | None,
    how: dict[str, Any],
    named: set[str],
) -> Encoder | LeftOut:
    if isinstance(kind, LeftOut):
        return kind
    if kind == "plain":
        return Encoder(column, kind, Matrix(table, [column], "Mend the values.").width)
    if kind.startswith("sentence"):
        return fit_sentences(column, kind.partition(":")[2] or DEFAULT_MODEL)
    if not len(sample):
        return LeftOut("empty")
    if extent is None:
        encoder = fit_bag(column, kind, sample)
        if (
            encoder.width == 1
            and cells.is_text(sample.type)
            and not cells.trimmed(sample).null_count
        ):
            return encoder if column in named else LeftOut("the same in every row")
        return encoder if encoder.width else LeftOut("empty")
    if extent.low > extent.high:
        return LeftOut("empty")
    if column not in named:
        if extent.low == extent.high and not extent.has_gaps:
            return LeftOut("the same in every row")
        if not extent.has_gaps and is_row_number(
            sample[np.isfinite(sample)], extent.high - extent.low, extent.num_rows
        ):
            return LeftOut("like a row number")
    return fit_quantity(column, kind, sample, extent, how)


def _how(
    table: Table, column: str, kind: str | LeftOut, sample: pa.Array, options: TableOptions
) -> dict[str, Any]:
    """How the cells are written, which a few newer rows may not show."""
    if kind != "date":
        return notation_of(table, sample) if kind == "number" else {}
    pattern = options.date_format
    return {"date_format": pattern, "month_first": is_month_first(table, column, pattern)}


def _sample(table: Table, columns: list[str], is_early: IsEarly | None) -> dict[str, Any]:
    """The cells of some rows, in a random order."""
    if not columns:
        return {}
    spans = ranges(0, table.num_rows)
    sizes = [int(is_early(*span).sum()) for span in spans] if is_early else [table.num_rows]
    count = min(sum(sizes), _MOST_ROWS, _MOST_BYTES // table.row_bytes(columns) + 1)
    rows = drawn = np.random.default_rng(0).choice(sum(sizes), count, replace=False)
    if is_early is not None:  # What was drawn are places among the early rows.
        rows, starts = drawn.copy(), offsets_of(np.array(sizes))
        for span, low, high in zip(spans, starts, starts[1:], strict=False):
            is_own = (drawn >= low) & (drawn < high)
            rows[is_own] = span[0] + np.flatnonzero(is_early(*span))[drawn[is_own] - low]
    return table.take(columns, rows)


def _extents(
    table: Table,
    parsers: Mapping[str, Parse],
    sample: Mapping[str, np.ndarray],
    is_early: IsEarly | None,
) -> dict[str, Extent]:
    extents = dict.fromkeys(parsers, Extent(np.inf, -np.inf, False, 0))
    known = {column: np.sort(sample[column][np.isfinite(sample[column])]) for column in parsers}
    medians = {column: own[len(own) // 2] if len(own) else 0 for column, own in known.items()}
    for chunk, first in table.numbered(list(parsers)) if parsers else ():
        counted = is_early(first, first + len(chunk)) if is_early else slice(None)
        for column, parse in parsers.items():
            values, before = parse(chunk[column], first)[counted], extents[column]
            finite = values[np.isfinite(values)]
            extents[column] = Extent(
                low=finite.min(initial=before.low),
                high=finite.max(initial=before.high),
                has_gaps=before.has_gaps or bool(np.isnan(values).any()),
                num_rows=before.num_rows + len(values),
                below=finite.max(initial=before.below, where=finite < medians[column]),
                above=finite.min(initial=before.above, where=finite > medians[column]),
            )
    return extents
