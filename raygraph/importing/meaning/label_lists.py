"""Several labels for each node: lists of names, in a typed table or spelled out in text."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.distinct import distinct, places_among, sources_of
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Column
from raygraph.store.schema import TARGET

_BRACKETED = r"(?s)^\s*(\[.*\]|\{.*\})\s*$"
_QUOTED_OR_BARE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,;|][^,;|]*""", re.DOTALL)
_SEPARATORS = "|;,"  # A column's is the first that it has. The others can be part of a name.

AsLists = Callable[[pa.Array], pa.Array]


def holds_lists_of_names(nodes: Table, column: str, task: str | None) -> bool:
    """In text, all must be in brackets, as JSON, Python, numpy and Postgres write them."""
    if pa.types.is_nested(kind := nodes.type(column)):
        return cells.is_text(getattr(kind, "value_type", kind))
    if task is not None or not cells.is_text(kind):
        return False

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        is_list = cells.matches(chunk[0], _BRACKETED)
        return {"list": is_list, "other": ~is_list & ~cells.is_missing(chunk[0])}

    return nodes.survey([column], questions).keys() == {"list"}


def joined_name(classes: Sequence[str]) -> str | None:
    """One of the classes that looks like a list of others, as "a|b" does beside "a" or "b|c"."""
    whole = set(classes)
    for separator in _SEPARATORS:
        lists = {name: {part.strip() for part in name.split(separator)} for name in classes}
        joined = [name for name, parts in lists.items() if len(parts) > 1]
        are_few = len(set().union(*lists.values())) <= len(classes)
        for name in joined:
            if are_few or lists[name] <= whole:
                return name
    return None


def are_sets(nodes: Table, column: str) -> bool:
    """Whether lists of numbers name classes, and do not have a 0 or a 1 for each."""
    as_lists = _reader(nodes, column)

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        lists = as_lists(chunk[0]).drop_null()
        names = lists.flatten().cast(pa.string()).drop_null()
        lengths = pc.list_value_length(lists).to_numpy()
        other = ~cells.matches(names, r"^([01](\.0)?|true|false)$")
        return {"other": other} | {f"length {n}": lengths == n for n in np.unique(lengths)}

    answers = nodes.survey([column], questions)
    return "other" in answers or len(answers) > 1


def sets_of_labels(nodes: Table, column: str) -> Column:
    as_lists = _reader(nodes, column)

    def names_in(lists: pa.Array) -> pa.Array:
        names = lists.flatten()
        return pc.if_else(pc.equal(names, ""), None, names) if cells.is_text(names.type) else names

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        names = names_in(as_lists(chunk[0])).drop_null()
        return {"": ~cells.is_valid(cells.exact_integers(names))}

    kind = names_in(as_lists(pa.nulls(0, nodes.type(column)))).type
    if cells.is_text(kind) and not nodes.survey([column], questions)[""].rows:
        kind = pa.int64()
    sources = sources_of(nodes, column, lambda values, _: names_in(as_lists(values)))
    classes = distinct(nodes.workspace, sources, kind)
    if not classes.count:
        raise InputError(f'No node has a label in "{column}". Name another column with --label.')

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        step = nodes.workspace.chunk_bytes // (4 * classes.count) + 1
        for chunk in nodes.chunks([column], start, stop, rows=step):
            places = places_among(classes, names_in(lists := as_lists(chunk[0])))
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            flags = np.zeros((len(lists), classes.count), np.float32)
            flags[np.repeat(np.arange(len(lists)), lengths)[places >= 0], places[places >= 0]] = 1
            flags[~cells.is_valid(lists)] = np.nan
            yield flags

    target = Column.of(TARGET, column, read, np.float32, [classes.count])
    return Column(replace(target.attribute, task="multilabel"), read, classes)


def _reader(nodes: Table, column: str) -> AsLists:
    if pa.types.is_nested(nodes.type(column)):
        return lambda lists: lists

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        return {
            each: cells.matches(chunk[0].cast(pa.string()), f"[{each}]") for each in _SEPARATORS
        }

    judged, found = nodes.judged.setdefault("separator", {}), nodes.survey([column], questions)
    seen = [each for each in _SEPARATORS if each in found or each == judged.get(column)]
    separator = judged[column] = next(iter(seen), None)

    def as_lists(values: pa.Array) -> pa.Array:
        encoded = pc.dictionary_encode(values.cast(pa.string()))
        lists = [_names_in(text.strip(), separator) for text in encoded.dictionary.to_pylist()]
        return pa.array(lists, pa.list_(pa.string())).take(encoded.indices)

    return as_lists


def _names_in(text: str, separator: str | None) -> list[str] | None:
    if text in ("NaN", "nan"):
        return None
    if re.match(_BRACKETED, text):
        return [_unquoted(name.strip()) for name in _QUOTED_OR_BARE.findall(text[1:-1])]
    return [_unquoted(name.strip()) for name in (text.split(separator) if separator else [text])]


def _unquoted(name: str) -> str:
    if len(name) < 2 or name[0] not in "\"'" or name[-1] != name[0]:
        return name
    with suppress(ValueError, SyntaxError):
        return str((json.loads if name[0] == '"' else ast.literal_eval)(name))
    return name[1:-1]
