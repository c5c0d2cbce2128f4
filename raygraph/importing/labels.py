"""The label and split columns."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.store.graph_writer import Column
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, TARGET, UNLABELLED
from raygraph.store.tables import TableFile


def read_target(nodes: TableFile, column: str) -> Column:
    """Classes from strings, booleans and whole numbers; float32 values from anything else.

    An empty cell, NaN, and the class -1 mean that a node has no label.
    """
    if holds_vectors(nodes, column):
        matrix = Matrix(nodes, [column], "Give every node a label list of one length.")
        return Column.whole(TARGET, np.concatenate(list(matrix), dtype=np.float32), column)
    labels = cells.plain(nodes.read([column])[column])
    if nodes.is_text:
        labels = cells.numbers_if_all_are(labels)
    if pa.types.is_null(labels.type):
        labels = labels.cast(pa.int64())

    if cells.is_text(labels.type):
        labels = pc.if_else(pc.equal(labels, ""), None, labels)
    elif pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type):
        labels = labels.cast(pa.float64())
        numbers = labels.to_numpy(zero_copy_only=False)
        if (row := cells.first_true(np.isinf(numbers))) is not None:
            raise InputError(
                f'{nodes.at(row)}: "{column}" is infinite. Mend it, or leave it empty.'
            )
        if np.any(numbers % 1 > 0):
            return Column.whole(TARGET, numbers.astype(np.float32), column)
        labels = pc.if_else(np.isnan(numbers) | (numbers == UNLABELLED), None, labels)
    elif pa.types.is_signed_integer(labels.type):
        labels = pc.if_else(pc.equal(labels, UNLABELLED), None, labels)
    elif not cells.is_number(labels.type):
        raise InputError(
            f'{nodes.name}: column "{column}" has type {labels.type}, which cannot be a label. '
            "Name another column with --label."
        )
    places, classes = cells.categorize(labels)
    if cells.is_text(classes.type):
        _warn_of_lookalikes(nodes, classes.to_pylist())
    return Column.whole(TARGET, places, column, classes)


def _warn_of_lookalikes(nodes: TableFile, classes: list[str]) -> None:
    first_like: dict[str, str] = {}
    for name in classes:
        key = unicodedata.normalize("NFKC", name).casefold().strip(" \t.\0")
        if (other := first_like.setdefault(key, name)) != name:
            progress.warn(f"{nodes.name}: the labels {other!a} and {name!a} are two classes.")
            return


def read_splits(nodes: TableFile, column: str) -> dict[str, np.ndarray]:
    """The rows of each split that has any."""
    values = cells.plain(nodes.read([column])[column])
    if values.type.num_fields:
        raise InputError(
            f'{nodes.name}: column "{column}" has type {values.type}, but a split is train, val '
            "or test. Name another column with --split."
        )
    places, spellings = cells.categorize(values.cast(pa.large_string()))
    names = [spelling.strip().lower() for spelling in spellings.to_pylist()]
    unknown = [place for place, name in enumerate(names) if name and name not in SPLIT_SPELLINGS]
    if (row := cells.first_true(np.isin(places, unknown))) is not None:
        raise InputError(
            f'{nodes.at(row)}: {column} "{values[row]}" is not train, val or test. Leave the cell '
            "empty for a node in no split, or name another column with --split."
        )
    splits = {}
    for split in SPLITS:
        spelled = [place for place, name in enumerate(names) if SPLIT_SPELLINGS.get(name) == split]
        if spelled:
            splits[split] = np.flatnonzero(np.isin(places, spelled))
    return splits
