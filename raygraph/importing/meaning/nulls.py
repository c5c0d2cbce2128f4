"""Which cells of a label or a key stand for no value.

An empty cell always does. Words such as NA and NULL do among numbers. Among other words, NA may as
well be North America, so there something else has to tell.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.ids import Ids
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.splits import Splits
from raygraph.progress import counted

# What R, databases, spreadsheets and pandas write into a text file.
_MARKS = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null")
_NO_WORD = rf"{cells.NUMBER}|^(true|false)$|(?s)^[\[{{].*[\]}}]$"

Marked = Callable[[pa.Array], np.ndarray]  # for each cell, whether it has some value


def settle_label_nulls(
    table: Table, column: str, given: Sequence[str] | None, splits: Splits | None
) -> None:
    """Makes the table read them as null. `given` are those of --null."""

    def has_no_split(mark: str) -> bool:
        return splits is not None and not _splits_of(table, column, _is(mark), splits)

    _settle(table, column, given, "a class", lambda mark: has_no_split(mark) or None)


def settle_key_nulls(
    table: Table, column: str, given: Sequence[str] | None, known: Ids | None = None
) -> bool:
    """Returns whether there are any. `known` are the ids of the table that the key refers to."""

    def is_null(mark: str) -> bool | None:
        if known is None or not cells.is_text(known.type):
            return None if known is None else True
        chunks = known.chunks
        return table.workspace.run(
            "Checking ids", lambda: not any(_is(mark)(c).any() for c in chunks())
        )

    return _settle(table, column, given, "an id", is_null)


def is_minus_one_null(
    table: Table, column: str, marked: Marked, splits: Splits | None, num_others: int
) -> bool:
    """For classes among which -1 is the lowest, beside `num_others`."""
    judged = table.judged.setdefault("null", {}).setdefault(column, {})
    if "-1" not in judged:
        is_trained = splits is not None and "train" in _splits_of(table, column, marked, splits)
        judged["-1"] = not is_trained and num_others != 1
    count = table.survey([column], lambda chunk, _: {"": marked(chunk[0])})[""].rows
    progress.say(
        f"The label -1 of {counted(count, 'row')} "
        + (
            "means no label. If it is a class, pass --null ''."
            if judged["-1"]
            else "is a class. If it means no label, pass --null -1."
        )
    )
    return bool(judged["-1"])


def _settle(
    table: Table,
    column: str,
    given: Sequence[str] | None,
    noun: str,
    is_null: Callable[[str], bool | None],
) -> bool:
    """`is_null` is asked about each mark among words, and gives None if it cannot tell."""
    marks = _marks_in(table, column) if table.is_text else {}
    has_words, has_numbers = (marks.pop(kind, None) for kind in ("word", "number"))
    judged = table.judged.setdefault("null", {}).setdefault(column, {})
    nulls = list(given or ())
    for mark, hits in marks.items():
        if has_numbers and not has_words:
            judged[mark] = True
        elif given is not None:
            judged[mark] = mark in given
        elif (answer := judged.get(mark, is_null(mark) if has_words else True)) is not None:
            judged[mark] = answer
        else:
            raise InputError(
                f'{table.at(hits.first)}: column "{column}" holds "{mark}" '
                f"({counted(hits.rows, 'such row')}), which could be {noun} or stand for none. "
                f"Pass --null '{mark}' if it stands for none, or --null '' if it is {noun}."
            )
        nulls += [mark] * judged[mark]
    table.read_as_null(column, nulls)
    return bool(nulls)


def _marks_in(table: Table, column: str) -> dict[str, Hits]:
    """The rows with each mark, with any other "word", and with a "number", a truth or a list."""

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        encoded = pc.dictionary_encode(cells.trimmed(chunk[0]))
        values, places = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        masks = {mark: _is(mark)(values) for mark in _MARKS}
        masks["number"] = cells.matches(values, _NO_WORD)
        masks["word"] = ~np.any([*masks.values()], axis=0)
        return {name: np.append(mask, False)[places] for name, mask in masks.items() if mask.any()}

    return dict(table.survey([column], questions))


def _is(mark: str) -> Marked:
    return lambda text: cells.is_among(text, [mark])


def _splits_of(table: Table, column: str, marked: Marked, splits: Splits) -> set[str]:
    """Those that have any marked row."""

    def find() -> set[str]:
        mask = np.concatenate([marked(chunk[0]) for chunk in table.chunks([column])])
        return {name for name, read in splits.items() if any(mask[rows].any() for rows in read())}

    return table.workspace.run(f'Checking "{column}"', find)
