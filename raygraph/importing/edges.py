"""From an edge list to stored edges: repeats merged, reverses added, sorted by destination."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.kernels.csr import CSR, index_dtype
from raygraph.kernels.edges import edge_order, starts_of_runs


@dataclass(frozen=True)
class ArrangedEdges:
    """Stored edge `e` is input row `origin[e]`, turned around if `reversed[e]`."""

    incoming: CSR
    origin: np.ndarray
    reversed: np.ndarray


def distinct_rows(
    src: np.ndarray,
    dst: np.ndarray,
    size: tuple[int, int],
    attributes: Sequence[np.ndarray],
    *,
    directed: bool,
) -> np.ndarray:
    """The first row of each set that has the same ends and agrees in every attribute."""
    if not directed:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    order = edge_order(dst, src, size[1], size[0]).indices
    keep = starts_of_runs(src[order], dst[order])
    if attributes and not keep.all():
        in_long_run = np.flatnonzero(~keep | np.append(~keep[1:], False))
        keys = [
            np.cumsum(keep)[in_long_run],
            *(values[order[in_long_run]] for values in attributes),
        ]
        # Comparing bytes lets NaN agree with NaN, and works for any mix of types.
        rows = np.hstack([key.reshape(len(in_long_run), -1).view(np.uint8) for key in keys])
        _, firsts = np.unique(rows.view(f"V{rows.shape[1]}"), return_index=True)
        keep[in_long_run[firsts]] = True
    return np.sort(order[keep])


def arrange(
    src: np.ndarray, dst: np.ndarray, size: tuple[int, int], rows: np.ndarray, *, add_reverses: bool
) -> ArrangedEdges:
    """Lays out the given rows among `size` sources and destinations. A loop is its own reverse."""
    rows = rows.astype(index_dtype(len(src)), copy=False)
    turned = rows[src[rows] != dst[rows]] if add_reverses else rows[:0]
    sources = np.concatenate([src[rows], dst[turned]], dtype=index_dtype(size[0]))
    destinations = np.concatenate([dst[rows], src[turned]], dtype=index_dtype(size[1]))
    order = edge_order(destinations, sources, size[1], size[0])
    return ArrangedEdges(
        incoming=CSR(order.indptr, sources[order.indices]),
        origin=np.concatenate([rows, turned])[order.indices],
        reversed=order.indices >= len(rows),
    )
