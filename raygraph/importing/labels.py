"""The label and split columns."""

import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Column
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, TARGET, UNLABELLED

_MOST_PLAUSIBLE_CLASSES = 1000


def read_target(nodes: Table, column: str, task: str | None) -> Column:
    """Classes from strings, booleans and whole numbers, and float32 values from other numbers.

    Lists of names, or of 0 and 1, are several labels for each node. An empty cell, NaN, and the
    class -1 mean that a node has no label.
    """
    kind = cells.plain(nodes.sample[column]).type
    of_names = pa.types.is_nested(kind) and cells.is_text(getattr(kind, "value_type", kind))
    if holds_vectors(nodes, column) and not (task == "multilabel" and _are_sets(nodes, column)):
        remedy = "Give every node a list of one length, or see --task multilabel."
        values = Matrix(nodes, [column], remedy, fill=np.nan, dtype=np.float32).whole()
        return numeric_target(values, column, task)
    if task == "multilabel" or of_names:
        return _sets_of_labels(nodes.read(column), column)
    labels = nodes.read(column)
    if nodes.is_text:
        labels = _parsed(nodes, column, labels)
    if pa.types.is_null(labels.type):
        labels = labels.cast(pa.int64())
    if not (cells.is_text(labels.type) or cells.is_number(labels.type)):
        raise InputError(
            f'{nodes.name}: column "{column}" has type {labels.type}, which cannot be a label. '
            "Name another column with --label."
        )
    if cells.is_text(labels.type) and task != "regression":
        return _classes(nodes, column, pc.if_else(pc.equal(labels, ""), None, labels))

    numbers = Matrix(
        nodes, [column], "Mend it, or leave it empty.", fill=np.nan, dtype=np.float64
    ).whole()[:, 0]
    if task == "regression" or (task is None and np.any(numbers % 1 > 0)):
        return numeric_target(numbers.astype(np.float32), column, "regression")
    known = ~np.isnan(numbers) & (numbers != UNLABELLED)
    distinct = len(np.unique(numbers[known]))
    if task is None and (distinct > _MOST_PLAUSIBLE_CLASSES or distinct > max(20, known.sum() / 2)):
        raise InputError(
            f'{nodes.name}: column "{column}" has {distinct:,} different whole numbers, which '
            "could be classes or quantities. Say which with --task multiclass or --task regression."
        )
    labels = labels.cast(pa.float64()) if pa.types.is_decimal(labels.type) else labels
    return _classes(nodes, column, pc.if_else(known, labels, None))


def numeric_target(values: np.ndarray, column: str, task: str | None) -> Column:
    known = values[~np.isnan(values)]
    binary = values.ndim == 2 and bool(np.all((known == 0) | (known == 1)))
    if task not in (None, "regression", "multilabel" if binary else "regression"):
        raise InputError(f'The values of "{column}" do not fit --task {task}.')
    target = Column.whole(TARGET, values, column)
    task = task or ("multilabel" if binary else "regression")
    return replace(target, attribute=replace(target.attribute, task=task))


def random_splits(
    labelled: np.ndarray, shares: tuple[float, float], seed: int
) -> dict[str, np.ndarray]:
    order = labelled[np.argsort(np.random.PCG64(seed).random_raw(len(labelled)), kind="stable")]
    val, test = (int(len(order) * share) for share in shares)
    parts = np.split(order, [len(order) - val - test, len(order) - test])
    return {name: members for name, members in zip(SPLITS, parts, strict=True) if len(members)}


def _parsed(nodes: Table, column: str, text: pa.Array) -> pa.Array:
    numbers = cells.numbers_if_all_are(nodes.numbers(text))
    if not cells.is_text(numbers.type):
        return numbers
    trimmed = pc.utf8_trim_whitespace(text)
    if (
        cells.mostly(text, cells.WITH_COMMAS)
        and (row := cells.first_true(cells.matches(trimmed, cells.WITH_COMMAS))) is not None
    ):
        raise InputError(
            f'{nodes.at(row)}: "{column}" holds "{text[row]}". Pass --decimal comma if that is a '
            "number, or --task multilabel if it is a list."
        )
    if cells.mostly(text, r"^[+-]?\d*\.\d+$") and (row := cells.first_non_number(text)) is not None:
        raise InputError(f'{nodes.at(row)}: "{column}" holds "{text[row]}" among numbers. Mend it.')
    return text


def _classes(nodes: Table, column: str, labels: pa.Array) -> Column:
    if cells.is_text(labels.type):
        labels = pc.if_else(
            pc.is_in(labels, pa.array(["-1", "NaN", "nan"], labels.type)), None, labels
        )
    places, classes = cells.categorize(labels)
    if cells.is_text(classes.type):
        _warn_of_lookalikes(nodes, classes.to_pylist())
    return Column.whole(TARGET, places, column, classes)


def _are_sets(nodes: Table, column: str) -> bool:
    """Whether lists of numbers name classes, and do not have a 0 or a 1 for each."""
    lists = _as_lists(nodes.read(column)).drop_null()
    flags = pc.is_in(
        lists.flatten().cast(pa.string()), pa.array(["0", "1", "0.0", "1.0", "true", "false"])
    )
    return (
        len(pc.unique(pc.list_value_length(lists))) > 1
        or not pc.all(pc.or_(flags, lists.flatten().is_null())).as_py()
    )


def _as_lists(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return values
    text = pc.replace_substring_regex(values.cast(pa.string()), r"""[\[\]'"]""", "")
    return pc.split_pattern_regex(pc.utf8_trim_whitespace(text), r"\s*[,;|]\s*")


def _sets_of_labels(values: pa.Array, column: str) -> Column:
    lists = _as_lists(values)
    names = lists.flatten()
    if cells.is_text(names.type):
        names = cells.integers_if_lossless(pc.if_else(pc.equal(names, ""), None, names))
    places, classes = cells.categorize(names)
    if not len(classes):
        raise InputError(f'No node has a label in "{column}". Name another column with --label.')
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    flags = np.zeros((len(lists), len(classes)), np.float32)
    flags[rows[places >= 0], places[places >= 0]] = 1
    flags[np.asarray(lists.is_null())] = np.nan
    return replace(numeric_target(flags, column, "multilabel"), categories=classes)


def _warn_of_lookalikes(nodes: Table, classes: list[str]) -> None:
    first_like: dict[str, str] = {}
    for name in classes:
        key = unicodedata.normalize("NFKC", name).casefold().strip(" \t.\0")
        if (other := first_like.setdefault(key, name)) != name:
            progress.warn(f"{nodes.name}: the labels {other!a} and {name!a} are two classes.")
            return


def read_splits(nodes: Table, column: str) -> dict[str, np.ndarray]:
    """The rows of each split that has any."""
    values = nodes.read(column)
    if values.type.num_fields:
        raise InputError(
            f'{nodes.name}: column "{column}" has type {values.type}, but a split is train, val '
            "or test. Name another column with --split."
        )
    places, spellings = cells.categorize(values.cast(pa.large_string()))
    names = [spelling.strip().lower() for spelling in spellings.to_pylist()]
    names = [
        "" if absent else name
        for name, absent in zip(names, cells.is_missing(spellings), strict=True)
    ]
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
