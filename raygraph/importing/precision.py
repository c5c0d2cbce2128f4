"""Storing features in another floating-point type."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.store.columns import Column, Reader
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import FEATURES


def with_precision(nodes: Nodes, dtype: str | None) -> Nodes:
    return replace(
        nodes,
        columns=[
            _converted(column, dtype) if dtype and column.attribute.name == FEATURES else column
            for column in nodes.columns
        ],
    )


def widened(values: np.ndarray, dtype: str) -> np.ndarray:
    """Stored values as numbers that numpy can compute with."""
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else values


def as_if_stored(values: np.ndarray, given: str, dtype: str) -> np.ndarray:
    """float32, rounded as an import into `dtype` would round it."""
    if dtype in ("float16", "bfloat16"):
        (narrow,) = _read_as(lambda *_: [values], given, dtype, 0, len(values))
        values = widened(narrow, dtype)
    return values.astype(np.float32)


def _converted(column: Column, dtype: str) -> Column:
    read = partial(_read_as, column.read, column.attribute.dtype, dtype)
    return replace(column, attribute=replace(column.attribute, dtype=dtype), read=read)


def _read_as(read: Reader, given: str, dtype: str, start: int, stop: int) -> Iterator[np.ndarray]:
    for stored in read(start, stop):
        piece = widened(stored, given)
        with np.errstate(over="ignore"):
            narrow = _bfloat16(piece) if dtype == "bfloat16" else piece.astype(dtype)
        if (place := cells.first_true(np.isinf(widened(narrow, dtype)))) is not None:
            raise InputError(
                f"The features in row {start + place // piece[0].size + 1} hold "
                f"{piece.flat[place]}, which is too large for {dtype}. Choose another --dtype."
            )
        yield narrow
        start += len(piece)


def _bfloat16(values: np.ndarray) -> np.ndarray:
    """The upper half of each float32, rounded to the nearest, and to even in a tie."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.uint16)
