"""The label column."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import categorical
from raygraph.importing.distinct import distinct, places_among, sources_of
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.importing.numbers import TextNumbers
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Column
from raygraph.store.schema import TARGET, UNLABELLED

_MOST_PLAUSIBLE_CLASSES = 1000
_MOST_CLASSES_TO_COMPARE = 100_000


def read_target(nodes: Table, column: str, task: str | None) -> Column:
    """Classes from strings, booleans and whole numbers, and float32 values from other numbers.

    Lists of names, or of 0 and 1, are several labels for each node. An empty cell and NaN mean
    that a node has no label. So does the class -1, unless there is a lower one or a "+1".
    """
    kind = nodes.type(column)
    of_names = pa.types.is_nested(kind) and cells.is_text(getattr(kind, "value_type", kind))
    is_list = holds_vectors(nodes, column, bare=False)
    if is_list and not (task == "multilabel" and _are_sets(nodes, column)):
        remedy = "Give every node a list of one length, or see --task multilabel."
        return matrix_target(nodes, [column], column, task, remedy)
    if task == "multilabel" or of_names:
        return _sets_of_labels(nodes, column)
    text = _checked_text(nodes, column) if nodes.is_text else None
    kind = text.type if text else pa.int64() if pa.types.is_null(kind) else kind
    if not (cells.is_text(kind) or cells.is_number(kind)):
        raise InputError(
            f'{nodes.name}: column "{column}" has type {kind}, which cannot be a label. '
            "Name another column with --label."
        )
    if cells.is_text(kind) and task != "regression":
        return _named_classes(nodes, column, kind)

    remedy = "Mend it, or leave it empty."
    matrix = Matrix(nodes, [column], remedy, fill=np.nan, dtype=np.float64)

    def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
        numbers = matrix.of(chunk, first)[0][:, 0]
        known = ~np.isnan(numbers) & (numbers != UNLABELLED)
        return {"fraction": numbers % 1 > 0, "known": known, "lower": numbers < UNLABELLED}

    answers = nodes.survey([column], questions)
    if task == "regression" or (task is None and answers["fraction"].rows):
        values = Column.of(
            TARGET, column, lambda *rows: (m[:, 0] for m in matrix(*rows)), np.float32
        )
        return with_task(values, "regression", binary=False)
    is_signed = answers["lower"].rows or (text is not None and text.answers["plus"].rows)
    kind = pa.float64() if pa.types.is_decimal(kind) else kind

    def parse(values: pa.Array) -> pa.Array:
        labels = text.parse(values) if text else values.cast(kind)
        numbers = labels.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        absent = np.isnan(numbers) | (numbers == (np.nan if is_signed else UNLABELLED))
        return pc.if_else(absent, None, labels)

    target = categorical(nodes, column, TARGET, parse, kind)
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
    matrix = Matrix(nodes, columns, remedy, fill=np.nan, dtype=np.float32)
    other = nodes.survey(columns, lambda *chunk: {"": not_flags(matrix.of(*chunk)[0])})[""]
    target = Column.of(TARGET, source, matrix, np.float32, [matrix.width])
    return with_task(target, task, binary=not other.rows)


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


def _named_classes(nodes: Table, column: str, kind: pa.DataType) -> Column:
    def parse(labels: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(labels, pa.array(["", "-1", "NaN", "nan"], kind)), None, labels)

    target = categorical(nodes, column, TARGET, parse, kind)
    if target.categories and target.categories.count <= _MOST_CLASSES_TO_COMPARE:
        first_like: dict[str, str] = {}
        for name in target.categories.whole().to_pylist():
            key = unicodedata.normalize("NFKC", name).casefold().strip(" \t.\0")
            if (other := first_like.setdefault(key, name)) != name:
                progress.warn(f"{nodes.name}: the labels {other!a} and {name!a} are two classes.")
                break
    return target


def _are_sets(nodes: Table, column: str) -> bool:
    """Whether lists of numbers name classes, and do not have a 0 or a 1 for each."""

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        lists = _as_lists(chunk[0]).drop_null()
        names = lists.flatten().cast(pa.string()).drop_null()
        lengths = pc.list_value_length(lists).to_numpy()
        other = ~cells.matches(names, r"^([01](\.0)?|true|false)$")
        return {"other": other} | {f"length {n}": lengths == n for n in np.unique(lengths)}

    answers = nodes.survey([column], questions)
    return "other" in answers or len(answers) > 1


def _as_lists(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return values
    text = pc.replace_substring_regex(values.cast(pa.string()), r"""[\[\]'"]|^\{|\}$""", "")
    return pc.split_pattern_regex(pc.utf8_trim_whitespace(text), r"\s*[,;|]\s*")


def _sets_of_labels(nodes: Table, column: str) -> Column:
    def names_in(values: pa.Array) -> pa.Array:
        names = _as_lists(values).flatten()
        return pc.if_else(pc.equal(names, ""), None, names) if cells.is_text(names.type) else names

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        return {"": ~cells.is_valid(cells.exact_integers(names_in(chunk[0]).drop_null()))}

    kind = names_in(pa.nulls(0, nodes.type(column))).type
    if cells.is_text(kind) and not nodes.survey([column], questions)[""].rows:
        kind = pa.int64()
    sources = sources_of(nodes, column, lambda values, _: names_in(values))
    classes = distinct(nodes.workspace, sources, kind)
    if not classes.count:
        raise InputError(f'No node has a label in "{column}". Name another column with --label.')

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        step = nodes.workspace.chunk_bytes // (4 * classes.count) + 1
        for chunk in nodes.chunks([column], start, stop, rows=step):
            lists, places = _as_lists(chunk[0]), places_among(classes, names_in(chunk[0]))
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            flags = np.zeros((len(lists), classes.count), np.float32)
            flags[np.repeat(np.arange(len(lists)), lengths)[places >= 0], places[places >= 0]] = 1
            flags[~cells.is_valid(lists)] = np.nan
            yield flags

    target = Column.of(TARGET, column, read, np.float32, [classes.count])
    return replace(with_task(target, "multilabel", binary=True), categories=classes)
