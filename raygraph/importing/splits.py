"""Which nodes are for training, validation and testing, as a table says."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.features import Matrix
from raygraph.importing.options import NONE, TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Questions, Table
from raygraph.progress import listed
from raygraph.store.graph_writer import Chunks
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS

Splits = dict[str, Chunks]  # only those that have members


def given_splits(
    nodes: Table, column: str | None, options: TableOptions, taken: Collection[str | None] = ()
) -> tuple[Splits | None, list[str]]:
    """From `column`, or else from masks that are not `taken`. It also returns those columns."""
    if column is not None:
        return read_splits(nodes, column), [column]
    masks = {split: c for split, c in mask_columns(nodes).items() if c not in taken}
    if not masks or options.split == NONE:
        return None, []
    progress.say(f"Splits: from {listed(list(masks.values()))}.")
    return read_masks(nodes, masks), list(masks.values())


def read_splits(nodes: Table, column: str) -> Splits:
    if nodes.type(column).num_fields:
        raise InputError(
            f'{nodes.name}: column "{column}" has type {nodes.type(column)}, but a split is train, '
            "val or test. Name another column with --split."
        )

    def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
        encoded = pc.dictionary_encode(chunk[0].cast(pa.large_string()).fill_null(""))
        spelled = zip(
            encoded.dictionary.to_pylist(), cells.is_missing(encoded.dictionary), strict=True
        )
        names = [
            "" if absent else SPLIT_SPELLINGS.get(s.strip().lower(), "?") for s, absent in spelled
        ]
        masks = {name: (np.array(names) == name)[encoded.indices] for name in (*SPLITS, "?")}
        if (row := cells.first_true(masks.pop("?"))) is not None:
            raise InputError(
                f'{nodes.at(first + row)}: {column} "{chunk[0][row]}" is not train, val or test. '
                "Leave the cell empty for a node in no split, or name another column with --split."
            )
        return masks

    return _splits(nodes, [column], questions)


def mask_columns(nodes: Table) -> dict[str, str]:
    """By split, such as `{"train": "train_mask"}`."""
    return {
        split: column
        for spelling, split in SPLIT_SPELLINGS.items()
        if (column := nodes.find([f"{spelling}_mask"], "--split"))
    }


def read_masks(nodes: Table, columns: Mapping[str, str]) -> Splits:
    remedy = "A mask is true or false. Mend it, or name a column with --split."
    names = list(columns.values())
    matrix = Matrix(nodes, names, remedy, fill=np.nan)

    def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
        flags = np.nan_to_num(matrix.of(chunk, first)[0])
        wrong = ((flags != 0) & (flags != 1)).any(axis=1) | (flags.sum(axis=1) > 1)
        if (row := cells.first_true(wrong | (matrix.width > len(names)))) is not None:
            raise InputError(
                f"{nodes.at(first + row)}: the masks {names} must be true or false, and true for "
                "one split at most. Mend them, or name a column with --split."
            )
        return dict(zip(columns, flags.T == 1, strict=True))

    return _splits(nodes, names, questions)


def in_memory(splits: Mapping[str, np.ndarray]) -> Splits:
    return {name: partial(list, [np.sort(members)]) for name, members in splits.items()}


def _splits(nodes: Table, columns: Sequence[str], questions: Questions) -> Splits:
    def members(split: str) -> Iterator[np.ndarray]:
        for chunk, first in nodes.numbered(columns):
            yield first + np.flatnonzero(questions(chunk, first)[split])

    answers = nodes.survey(columns, questions)
    return {split: partial(members, split) for split in SPLITS if answers[split].rows}
