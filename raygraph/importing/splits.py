"""Which nodes are for training, validation and testing: by a column, by masks, or at random."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.features import Matrix
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Questions, Table
from raygraph.store.columns import Column, ranges
from raygraph.store.graph_writer import Chunks
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, is_labelled
from raygraph.store.workspace import Workspace

Splits = dict[str, Chunks]  # only those that have members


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


def random_splits(
    workspace: Workspace, target: Column, count: int, shares: tuple[float, float], seed: int
) -> Splits:
    """Each labelled node draws a number. The lowest are for training, the highest for testing."""

    def labelled() -> Iterator[np.ndarray]:
        start = 0
        for chunk in target.read(0, count):
            yield start + np.flatnonzero(
                is_labelled(chunk, categorical=target.attribute.categorical)
            )
            start += len(chunk)

    def find_bounds() -> list[int]:
        total = sum(map(len, labelled()))
        val, test = (int(total * share) for share in shares)
        return [
            _drawn_at(rank, total, seed) for rank in (0, total - val - test, total - test, total)
        ]

    def members(low: int, high: int) -> Iterator[np.ndarray]:
        draw = np.random.PCG64(seed).random_raw
        for nodes in labelled():
            drawn = draw(len(nodes))
            yield nodes[(drawn >= low) & (drawn < high)]

    bounds = workspace.run("Drawing a split", find_bounds)
    spans = zip(SPLITS, bounds, bounds[1:], strict=False)
    return {name: partial(members, low, high) for name, low, high in spans if low < high}


def _drawn_at(rank: int, total: int, seed: int) -> int:
    """The number at that place if all were sorted. Only those with its first 16 bits are held."""
    if rank == total:
        return 1 << 64

    def drawn() -> Iterator[np.ndarray]:
        draw: Callable[[int], np.ndarray] = np.random.PCG64(seed).random_raw
        return (draw(stop - start) for start, stop in ranges(0, total))

    sizes = sum(np.bincount((d >> 48).astype(np.intp), minlength=1 << 16) for d in drawn())
    ends = np.cumsum(sizes)
    prefix = int(ends.searchsorted(rank, "right"))
    alike = np.sort(np.concatenate([d[d >> 48 == prefix] for d in drawn()]))
    return int(alike[rank - ends[prefix]])


def _splits(nodes: Table, columns: Sequence[str], questions: Questions) -> Splits:
    def members(split: str) -> Iterator[np.ndarray]:
        for chunk, first in nodes.numbered(columns):
            yield first + np.flatnonzero(questions(chunk, first)[split])

    answers = nodes.survey(columns, questions)
    return {split: partial(members, split) for split in SPLITS if answers[split].rows}
