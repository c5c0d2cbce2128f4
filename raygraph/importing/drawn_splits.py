"""A split for labelled nodes that come without one.

A node's split follows from a hash of its id and the seed, so it stays the same when rows are added,
labelled or reordered. In a small table, a few nodes may be moved so that each part can be used.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.batching.periods import TEST, TRAIN, VAL
from raygraph.batching.schedule import mixed
from raygraph.importing.readers import cells
from raygraph.store.columns import aligned
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import SPLITS, is_labelled
from raygraph.store.workspace import Workspace

_MOST_ROWS_OF_A_SMALL_TABLE = 1000
_ENOUGH_HELD_OUT, _ENOUGH_FOR_TRAINING = 5, 15

Moved = dict[str, int]  # by a node's hash, the place of its split in `SPLITS`


def with_drawn_split(
    workspace: Workspace, nodes: Nodes, shares: tuple[float, float], seed: int
) -> Nodes:
    """If the nodes' table has the same draw from --like, its moves hold and no others are made."""
    draw: dict[str, Any] = {"seed": seed, "shares": list(shares)}
    earlier = nodes.table.get("drawn") or {}

    def members(moved: Moved, level: int) -> Iterator[np.ndarray]:
        for rows, hashes, _ in _labelled(nodes, seed):
            yield rows[_levels(hashes, shares, moved) == level]

    def settle() -> tuple[Moved, list[int]]:
        moved = earlier["moved"] if draw.items() <= earlier.items() else _moves(nodes, shares, seed)
        return moved, [n for n in (TRAIN, VAL, TEST) if any(map(len, members(moved, n)))]

    moved, levels = workspace.run("Drawing a split", settle)
    splits = {SPLITS[level]: partial(members, moved, level) for level in levels}
    return replace(nodes, splits=splits, table={**nodes.table, "drawn": draw | {"moved": moved}})


def _labelled(nodes: Nodes, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Chunks of the labelled nodes' rows, hashes and labels."""
    assert nodes.target is not None
    start, salt = 0, mixed(np.array([seed % 2**64 ^ 1 << 63], np.uint64))
    for ids, y in aligned(
        (nodes.split_by or nodes.ids).chunks(), nodes.target.read(0, nodes.ids.count)
    ):
        rows = np.flatnonzero(is_labelled(y, categorical=nodes.target.attribute.categorical))
        yield start + rows, mixed(mixed(as_bits(ids.take(rows))) + salt), y[rows]
        start += len(y)


def as_bits(ids: pa.Array) -> np.ndarray:
    """Equal for 7, "7" and 7.0, so that a table's format does not matter."""
    if pa.types.is_signed_integer(ids.type) or pa.types.is_floating(ids.type):
        return ids.cast(pa.int64()).to_numpy().view(np.uint64)
    integers = cells.exact_integers(text := ids.cast(pa.large_string()))
    bits = integers.fill_null(0).to_numpy().astype(np.uint64)
    words = text.filter(integers.is_null()).to_pylist()
    digests = b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    bits[~cells.is_valid(integers)] = np.frombuffer(digests, "<u8")
    return bits


def _levels(hashes: np.ndarray, shares: tuple[float, float], moved: Moved) -> np.ndarray:
    """Validation has the lowest hashes and testing the highest, so each share grows on its own."""
    place = (hashes >> 11) / 2.0**53
    levels = np.select([place < shares[0], place >= 1 - shares[1]], [VAL, TEST], TRAIN)
    for bits, level in moved.items():
        levels[hashes == np.uint64(bits)] = level
    return levels


def _moves(nodes: Nodes, shares: tuple[float, float], seed: int) -> Moved:
    """Those that give each part of a small table enough nodes, and two classes if there are any."""
    chunks, count = [], 0
    for chunk in _labelled(nodes, seed):
        chunks.append(chunk)
        if (count := count + len(chunk[0])) > _MOST_ROWS_OF_A_SMALL_TABLE:
            return {}
    _, hashes, y = map(np.concatenate, zip(*chunks, strict=True))
    y, hashes = y[hashes.argsort()], np.sort(hashes)
    levels = (drawn := _levels(hashes, shares, {})).copy()
    val, test = (int(count * share) for share in shares)
    least = np.minimum(
        [count - val - test, val, test], [_ENOUGH_FOR_TRAINING, *[_ENOUGH_HELD_OUT] * 2]
    )

    def take(level: int, can_go: np.ndarray) -> None:
        if len(rows := np.flatnonzero(can_go & (levels != level))):
            levels[rows[-1 if level == TEST else 0]] = level

    for level in (TRAIN, VAL, TEST):
        for _ in range(least[level] - np.count_nonzero(levels == level)):
            take(level, (np.bincount(levels, minlength=3) > least)[levels])
    for level in (TRAIN, VAL, TEST) if nodes.target and nodes.target.attribute.categorical else ():
        if len(present := np.unique(y[levels == level])) == 1:
            _, group, sizes = np.unique(3 * y + levels, return_inverse=True, return_counts=True)
            take(level, (y != present[0]) & ((sizes[group] > 1) | (levels > level)))
    return {str(hashes[row]): int(levels[row]) for row in np.flatnonzero(levels != drawn)}
