"""What a label column holds: classes, quantities, or several labels for each node."""

import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.attributes import Parse, categorical
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.importing.meaning.label_lists import (
    are_sets,
    holds_lists_of_names,
    joined_name,
    sets_of_labels,
)
from raygraph.importing.meaning.nulls import is_minus_one_null, settle_label_nulls
from raygraph.importing.names import is_called
from raygraph.importing.numbers import TextNumbers
from raygraph.importing.options import USUAL_NAMES, TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.splits import Splits
from raygraph.store.columns import Column
from raygraph.store.graph import GraphStore
from raygraph.store.schema import TARGET, UNLABELLED, Attribute, EdgeType

_MOST_PLAUSIBLE_CLASSES = 1000
_MOST_CLASSES_TO_COMPARE = 100_000
_YES_OR_NO = [{"1", "0"}, {"1", "-1"}, {"true", "false"}, {"t", "f"}, {"yes", "no"}]
_LARGEST_OFFSET_IN_FLOAT32 = 1000  # times the labels' range, of which rounding is then 0.006%


def read_target(nodes: Table, column: str, options: TableOptions, splits: Splits | None) -> Column:
    """Classes from strings, booleans and whole numbers, and quantities from other numbers.

    Lists of names, or of 0 and 1, are several labels for each node. `splits` are the table's own,
    which can tell whether a value such as NA or -1 means no label.
    """
    settle_label_nulls(nodes, column, options.null, splits)
    kind, task = nodes.type(column), options.task
    if holds_vectors(nodes, column, bare=False):
        if task == "multilabel" and are_sets(nodes, column):
            return sets_of_labels(nodes, column)
        remedy = "Give every node a list of one length, or see --task multilabel."
        return matrix_target(nodes, [column], column, task, remedy)
    if task == "multilabel" or holds_lists_of_names(nodes, column, task):
        return sets_of_labels(nodes, column)
    if nodes.is_text and task != "regression" and _are_truths(nodes, column):
        return categorical(
            nodes, column, TARGET, lambda text: pc.equal(_folded(text), "true"), pa.bool_()
        )
    text = _checked_text(nodes, column) if nodes.is_text else None
    kind = text.type if text else pa.int64() if pa.types.is_null(kind) else kind
    if not (cells.is_text(kind) or cells.is_number(kind)):
        raise InputError(
            f'{nodes.name}: column "{column}" has type {kind}, which cannot be a label. '
            "Name another column with --label."
        )
    if cells.is_text(kind) and task != "regression":
        target = _classes(nodes, column, options, splits, _names, kind)
        if task is None:
            _check_names(nodes, column, target)
        return target

    remedy = "Mend it, or leave it empty."
    matrix = Matrix(nodes, [column], remedy, fill=np.nan, dtype=np.float64)

    def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
        numbers = matrix.of(chunk, first)[0][:, 0]
        known = ~np.isnan(numbers) & (numbers != UNLABELLED)
        return {"fraction": numbers % 1 > 0, "known": known, "lower": numbers < UNLABELLED}

    answers = nodes.survey([column], questions)
    if task == "regression" or (task is None and answers["fraction"].rows):
        values = Column.of(
            TARGET, column, lambda *rows: (m[:, 0] for m in matrix(*rows)), np.float64
        )
        return with_task(_narrowed(nodes, values), "regression", binary=False)
    kind = pa.float64() if pa.types.is_decimal(kind) else kind

    def parse(values: pa.Array) -> pa.Array:
        labels = text.parse(values) if text else values.cast(kind)
        return pc.if_else(labels.is_null(nan_is_null=True), None, labels)

    is_signed = answers["lower"].rows or (text is not None and text.answers["plus"].rows)
    target = _classes(nodes, column, options, splits, parse, kind, is_signed=bool(is_signed))
    count = target.categories.count if target.categories else 0
    if task is None and count > min(_MOST_PLAUSIBLE_CLASSES, max(20, answers["known"].rows / 2)):
        raise InputError(
            f'{nodes.name}: column "{column}" has {count:,} different whole numbers, which '
            "could be classes or quantities. Say which with --task multiclass or --task regression."
        )
    return target


def matrix_target(
    nodes: Table, columns: list[str], source: str, task: str | None, remedy: str
) -> Column:
    matrix = Matrix(nodes, columns, remedy, fill=np.nan, dtype=np.float64)
    other = nodes.survey(columns, lambda *chunk: {"": not_flags(matrix.of(*chunk)[0])})[""]
    target = Column.of(TARGET, source, matrix, np.float64, [matrix.width])
    return with_task(_narrowed(nodes, target), task, binary=not other.rows)


def may_label_links(store: GraphStore, edges: EdgeType, attribute: Attribute) -> bool:
    """Whether a column may say which rows are no links: it is a label, or says only yes or no."""
    if attribute.categorical:
        values = [str(name).lower() for name in store.categories(edges, attribute.name)[:3]]
    else:
        found = np.empty(0) if attribute.shape else np.unique(store.whole(edges, attribute.name))
        values = [f"{value:g}" for value in found[found == found][:3].astype(float)]
    is_named = is_called(attribute.name, USUAL_NAMES["label"])
    return set(values) in _YES_OR_NO or (is_named and len(values) > 1)


def not_flags(values: np.ndarray) -> np.ndarray:
    """The rows that hold anything but 0, 1 and NaN."""
    return ~(np.isnan(values) | (values == 0) | (values == 1)).all(axis=1)


def with_task(target: Column, task: str | None, *, binary: bool) -> Column:
    """For a target of numbers. It is `binary` if each node has a list of 0 and 1."""
    if task not in (None, "regression", "multilabel" if binary else "regression"):
        raise InputError(f'The values of "{target.attribute.columns[0]}" do not fit --task {task}.')
    task = task or ("multilabel" if binary else "regression")
    return replace(target, attribute=replace(target.attribute, task=task))


def _checked_text(nodes: Table, column: str) -> TextNumbers:
    text = TextNumbers.of(nodes, column)
    if text.answers["comma"].rows and text.mostly("comma"):
        raise InputError(
            f"{text.first('comma')}. Pass --decimal comma if that is a number, or --task "
            "multilabel if it is a list."
        )
    if text.answers["other"].rows and text.mostly("fraction"):
        raise InputError(f"{text.first('other')} among numbers. Mend it.")
    return text


def _narrowed(nodes: Table, target: Column) -> Column:
    """As float32, unless that would blur the labels' differences, as among epoch times."""

    def is_narrow_enough() -> bool:
        low, high, start = np.inf, -np.inf, 0
        for y in target.read(0, nodes.num_rows):
            y = y.reshape(len(y), -1)
            if (row := cells.first_true((np.abs(y) > np.finfo(np.float32).max).any(1))) is not None:
                raise InputError(
                    f'{nodes.at(start + row)}: column "{target.attribute.columns[0]}" holds '
                    f"{np.nanmax(np.abs(y[row])):g}, which is too large for a label. Mend it, or "
                    "if it stands for no label, name it with --null."
                )
            low, high = np.fmin(low, np.fmin.reduce(y)), np.fmax(high, np.fmax.reduce(y))
            start += len(y)
        size, spread = np.maximum(np.abs(low), np.abs(high)), high - low
        return not np.any((spread > 0) & (size > _LARGEST_OFFSET_IN_FLOAT32 * spread))

    if not nodes.workspace.run("Checking the labels", is_narrow_enough):
        return target
    return Column(
        replace(target.attribute, dtype="float32"),
        lambda *rows: (y.astype(np.float32) for y in target.read(*rows)),
    )


def _classes(
    nodes: Table,
    column: str,
    options: TableOptions,
    splits: Splits | None,
    parse: Parse,
    kind: pa.DataType,
    *,
    is_signed: bool = False,
) -> Column:
    """-1 may mean no label, unless the labels are signed or --null says what does."""
    target = categorical(nodes, column, TARGET, parse, kind)
    if is_signed or options.null is not None or (classes := target.categories) is None:
        return target

    def marked(values: pa.Array) -> np.ndarray:
        return cells.is_among(parse(values), ["-1"])

    has_it = nodes.workspace.run(
        "Checking the labels",
        lambda: any(cells.is_among(c, ["-1"]).any() for c in classes.chunks()),
    )
    if not has_it or not is_minus_one_null(nodes, column, marked, splits, classes.count - 1):
        return target
    return categorical(nodes, column, TARGET, lambda v: pc.if_else(marked(v), None, parse(v)), kind)


def _names(labels: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(labels, pa.array(["", "NaN", "nan"], labels.type)), None, labels)


def _are_truths(nodes: Table, column: str) -> bool:
    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        text = _folded(chunk[0])
        is_truth = cells.is_among(text, ["true", "false"])
        return {"truth": is_truth, "other": cells.is_valid(text) & ~is_truth}

    return nodes.survey([column], questions).keys() == {"truth"}


def _folded(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(_names(cells.trimmed(text)))


def _check_names(nodes: Table, column: str, target: Column) -> None:
    """Refuses classes that may be spellings of one, or lists of several."""
    if not target.categories or target.categories.count > _MOST_CLASSES_TO_COMPARE:
        return
    names = target.categories.whole().to_pylist()
    first_like: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().strip(" \t.\0")
        if (other := first_like.setdefault(key, name)) != name:
            raise InputError(
                f'{nodes.name}: column "{column}" holds {other!a} and {name!a}. Write them alike '
                "if they are one class, or pass --task multiclass if they are two."
            )
    if (joined := joined_name(names)) is not None:
        raise InputError(
            f'{nodes.name}: column "{column}" holds "{joined[:60]}", which could be one class or a '
            "list of several. Say which with --task multiclass or --task multilabel."
        )
