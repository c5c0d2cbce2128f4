"""One hop of neighbour sampling: choose edges, then number the nodes that they come from."""

import numpy as np
from numba import uint64

from raygraph.kernels.jit import frozen, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MIX_1, _MIX_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Beyond this, clearing an array over all nodes costs a batch more than hashing does.
_MOST_NODES_FOR_AN_ARRAY = 1 << 22


def ends_in_time(
    times: np.ndarray, starts: np.ndarray, ends: np.ndarray, latest: np.ndarray
) -> np.ndarray:
    """Where each run of ascending `times` ends, once those after its `latest` are left out."""
    found = np.empty_like(ends)
    _ends_in_time(frozen(times), starts, ends, frozen(latest), found)
    return found


def choose(
    starts: np.ndarray,
    ends: np.ndarray,
    fanout: int,
    *,
    replace: bool,
    weights: np.ndarray | None,
    key: int,
    first_row: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `fanout` places from each run, or all for -1, and for each the number of its run.

    With float64 `weights`, places are drawn in proportion to them, and so never at weight 0.
    """
    sizes = ends - starts
    if fanout < 0:
        total, fanout, replace, weights = sizes.sum(), int(sizes.max(initial=0)), False, None
    else:
        total = np.count_nonzero(sizes) * fanout if replace else np.minimum(sizes, fanout).sum()
    places, rows = np.empty(total, np.int64), np.empty(total, np.int64)
    given = starts, ends, fanout, replace, np.uint64(key), first_row, int(sizes.max(initial=0))
    if weights is None:
        count = _choose_evenly(*given, places, rows)
    else:
        count = _choose_by_weight(*given, frozen(weights, np.float64), places, rows)
    return places[:count], rows[:count]


class Numbering:
    """Numbers one type's nodes in the order in which they are met, starting with the seeds.

    With `trees`, a node has a number of its own in each seed's tree.
    """

    def __init__(self, num_nodes: int, seeds: np.ndarray, trees: np.ndarray | None) -> None:
        self.nodes, self.trees, self._num_nodes = seeds.astype(np.int64), trees, num_nodes
        self._table: np.ndarray | None = None
        if trees is None and num_nodes <= _MOST_NODES_FOR_AN_ARRAY:
            self._table = np.zeros(num_nodes, np.int32)
            self._table[seeds[::-1]] = np.arange(len(seeds), 0, -1)

    def number(self, nodes: np.ndarray, trees: np.ndarray | None, *, add: bool) -> np.ndarray:
        """Without `add`, a node that has not been met gets -1."""
        numbers, known = np.empty(len(nodes), np.int64), len(self.nodes)
        room = np.empty(known + len(nodes) * add + 1, np.int64)
        if self._table is not None:
            if not add:
                return self._table[nodes].astype(np.int64) - 1
            room[:known] = self.nodes
            self.nodes = room[: _number_by_array(nodes, self._table, known, room, numbers)]
            return numbers
        keys = nodes.astype(np.int64) if trees is None else trees * self._num_nodes + nodes
        room[:known] = (
            self.nodes if self.trees is None else self.trees * self._num_nodes + self.nodes
        )
        new = room[
            known : _number_by_hash(keys, add, (2 * len(room)).bit_length(), known, room, numbers)
        ]
        if self.trees is not None:
            new_trees = new // self._num_nodes
            self.trees = np.concatenate([self.trees, new_trees])
            new = new - new_trees * self._num_nodes
        self.nodes = np.concatenate([self.nodes, new])
        return numbers


@kernel
def _uniform(state: np.uint64) -> float:
    """SplitMix64's output for a state, in [0, 1)."""
    state = (state ^ (state >> uint64(30))) * _MIX_1
    state = (state ^ (state >> uint64(27))) * _MIX_2
    return np.int64((state ^ (state >> uint64(31))) >> uint64(11)) * 2.0**-53


@kernel
def _ends_in_time(
    times: np.ndarray, starts: np.ndarray, ends: np.ndarray, latest: np.ndarray, found: np.ndarray
) -> None:
    for run in range(len(starts)):
        low, high = starts[run], ends[run]
        while low < high:
            middle = (low + high) >> 1
            if times[uint64(middle)] <= latest[run]:
                low = middle + 1
            else:
                high = middle
        found[run] = low


@kernel
def _choose_evenly(
    starts: np.ndarray,
    ends: np.ndarray,
    fanout: int,
    replace: bool,
    state: np.uint64,
    first_row: int,
    longest: int,
    places: np.ndarray,
    rows: np.ndarray,
) -> np.int64:
    taken_by, count = np.zeros(longest, np.int32), uint64(0)
    for run in range(len(starts)):
        start, size = starts[run], ends[run] - starts[run]
        wanted = fanout if replace and size else min(fanout, size)
        for draw in range(size - wanted, size):
            place = draw
            if replace:
                state += _GOLDEN_RATIO
                place = int(_uniform(state) * size)
            elif wanted < size:
                # Floyd's algorithm: every subset is equally likely, in one draw for each member.
                state += _GOLDEN_RATIO
                place = int(_uniform(state) * (draw + 1))
                place = draw if taken_by[uint64(place)] == run + 1 else place
                taken_by[uint64(place)] = run + 1
            places[count], rows[count] = start + place, first_row + run
            count += uint64(1)
    return np.int64(count)


@kernel
def _choose_by_weight(
    starts: np.ndarray,
    ends: np.ndarray,
    fanout: int,
    replace: bool,
    state: np.uint64,
    first_row: int,
    longest: int,
    weights: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
) -> int:
    # A tree of sums over a run, so that a draw and a removal each take logarithmic time.
    sums, count = np.empty(2 * longest + 2), 0
    for run in range(len(starts)):
        start, size = starts[run], ends[run] - starts[run]
        sums[1] = 0
        for place in range(size):
            sums[size + place] = weights[start + place]
        for node in range(size - 1, 0, -1):
            sums[node] = sums[2 * node] + sums[2 * node + 1]
        for _ in range(fanout):
            if sums[1] <= 0:
                break
            state += _GOLDEN_RATIO
            node, left = 1, _uniform(state) * sums[1]
            while node < size:
                node *= 2
                if left >= sums[node] and sums[node + 1] > 0:
                    left, node = left - sums[node], node + 1
            places[count], rows[count] = start + node - size, first_row + run
            count += 1
            if not replace:
                sums[node] = 0
                while node > 1:
                    node //= 2
                    sums[node] = sums[2 * node] + sums[2 * node + 1]
    return count


@kernel
def _number_by_array(
    nodes: np.ndarray, table: np.ndarray, count: int, met: np.ndarray, numbers: np.ndarray
) -> int:
    """`table` has a node's number plus one. Being new is a coin flip, so nothing branches on it."""
    for i in range(len(nodes)):
        node = uint64(nodes[i])
        known = np.int64(table[node])
        is_new = int(known == 0)
        met[uint64(count)] = node
        count += is_new
        known += count * is_new
        table[node], numbers[i] = known, known - 1
    return count


@kernel
def _number_by_hash(
    keys: np.ndarray, add: bool, bits: int, count: int, met: np.ndarray, numbers: np.ndarray
) -> int:
    table = np.full(1 << bits, -1, np.int32)
    mask, shift, known = uint64((1 << bits) - 1), uint64(64 - bits), count
    for i in range(-known, len(keys)):
        key = met[known + i] if i < 0 else keys[i]
        slot = (uint64(key) * _GOLDEN_RATIO) >> shift
        while table[slot] >= 0 and met[uint64(table[slot])] != key:
            slot = (slot + uint64(1)) & mask
        if table[slot] < 0 and i < 0:
            table[slot] = known + i
        elif table[slot] < 0 and add:
            table[slot], met[count] = count, key
            count += 1
        if i >= 0:
            numbers[i] = table[slot]
    return count
