"""Size-constrained label propagation, which both clusters a graph and refines its parts.

Proposing reads a frozen state, so it can be cut into pieces at will. Applying is serial, and
costs one step for each move and none for each edge.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from raygraph.kernels.contraction import WeightedGraph
from raygraph.kernels.jit import frozen, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_TIE_BITS = 16


class Labelling(NamedTuple):
    label: np.ndarray  # [nodes]
    load: np.ndarray  # [labels], int64: the weight of each label's nodes
    capacity: int  # no move may take a load above this


def propose_moves(graph: WeightedGraph, state: Labelling, nodes: range, salt: int) -> np.ndarray:
    """Rows of `(node, label, gain)`: the neighbouring label with room that cuts the least weight.

    `salt` decides ties. A node stays if that cuts less, unless its label is over capacity: then it
    proposes the best other label in any case, which is the lightest if it borders on none.
    """
    moves = np.empty((len(nodes), 3), np.int64)
    given = frozen(state.label), frozen(state.load), state.capacity, int(state.load.argmin())
    count = _propose(*graph.arrays(), *given, nodes.start, nodes.step, salt, moves)
    return moves[:count]


def apply_moves(
    weights: np.ndarray, state: Labelling, moves: np.ndarray, *, only_to_relieve: bool
) -> int:
    """Makes, in order and in place, the moves that still fit. Returns their number."""
    return _apply(frozen(weights), *state, frozen(moves), only_to_relieve)


@kernel
def _propose(
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_weights: np.ndarray,
    weights: np.ndarray,
    label: np.ndarray,
    load: np.ndarray,
    capacity: int,
    lightest: int,
    first: int,
    step: int,
    salt: int,
    moves: np.ndarray,
) -> int:
    rating = np.zeros(len(load), np.int64)
    seen = np.empty(len(load) + 1, label.dtype)
    weighted, count = len(edge_weights) > 0, 0
    for node in range(first, first + step * len(moves), step):
        num_seen = uint64(0)
        for edge in range(uint64(indptr[node]), uint64(indptr[node + 1])):
            neighbor = indices[edge]
            if neighbor == node:
                continue
            theirs = uint64(label[uint64(neighbor)])
            seen[num_seen] = theirs
            num_seen += uint64(rating[theirs] == 0)
            rating[theirs] += edge_weights[edge] if weighted else 1

        own, room = label[node], capacity - weights[node]
        staying, overloaded = rating[own], load[own] > capacity
        best, best_key = (lightest, 0) if overloaded else (own, -1)
        least = 0 if overloaded else staying
        for i in range(num_seen):
            theirs = uint64(seen[i])
            value, rating[theirs] = rating[theirs], 0
            if value >= least and (load[theirs] <= room or (seen[i] == own and not overloaded)):
                mixed = (theirs + uint64(salt)) * _GOLDEN_RATIO * uint64(2 * node + 1)
                key = (value << _TIE_BITS) | np.int64(mixed >> uint64(64 - _TIE_BITS))
                if key > best_key:
                    best, best_key = seen[i], key
        if best != own:
            gain = (best_key >> _TIE_BITS) - staying
            moves[count, 0], moves[count, 1], moves[count, 2] = node, best, gain
            count += 1
    return count


@kernel
def _apply(
    weights: np.ndarray,
    label: np.ndarray,
    load: np.ndarray,
    capacity: int,
    moves: np.ndarray,
    only_to_relieve: bool,
) -> int:
    count = 0
    for i in range(len(moves)):
        node, target, gain = moves[i, 0], moves[i, 1], moves[i, 2]
        own = label[node]
        # A label that has emptied since is one of two nodes that meant to join each other.
        wanted = load[own] > capacity if only_to_relieve else gain >= 0 and load[target] > 0
        if wanted and load[target] + weights[node] <= capacity:
            load[own] -= weights[node]
            load[target] += weights[node]
            label[node] = target
            count += 1
    return count
