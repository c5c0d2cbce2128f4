"""Induced subgraphs, laid out for message passing."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from raygraph.kernels.csr import CSR, index_dtype
from raygraph.kernels.jit import frozen, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Subgraph(NamedTuple):
    """Nodes are numbered outputs first, then by the number of hops to the nearest output.

    The first `hop_ends[h]` nodes reach an output within `h` hops, so `hop_ends[0]` counts the
    outputs. Nodes from `hop_ends[-1]` on reach none. Edges are sorted by destination.
    """

    n_id: np.ndarray  # [nodes], ids in the whole graph, each once
    indptr: np.ndarray  # [nodes + 1], the edges into each node
    src: np.ndarray  # [edges], local numbers
    e_id: np.ndarray  # [edges], ids in the whole graph
    hop_ends: np.ndarray  # [hops + 1]


def induce(incoming: CSR, outputs: np.ndarray, context: np.ndarray) -> Subgraph:
    """The subgraph on the distinct `outputs` and on `context`, which may repeat any node."""
    dtype = index_dtype(incoming.num_rows)
    context = np.sort(context)
    distinct = np.concatenate([context[:1], context[1:][context[1:] != context[:-1]]])
    members = np.concatenate([outputs, distinct], dtype=dtype)
    # Only the pages that edges are written to take memory.
    max_edges = int((incoming.indptr[members + 1] - incoming.indptr[members]).sum())
    n_id = np.empty_like(members)
    indptr, hop_ends = np.zeros(len(members) + 1, np.int64), np.empty(len(members) + 1, np.int64)
    src, e_id = np.empty(max_edges, dtype), np.empty(max_edges, np.int64)
    bits = max(4 * len(members), 2).bit_length()
    graph = frozen(incoming.indptr), frozen(incoming.indices, dtype)
    num_nodes, num_hops = _induce(
        *graph, members, len(outputs), bits, n_id, indptr, src, e_id, hop_ends
    )
    num_edges = indptr[num_nodes]
    return Subgraph(
        n_id[:num_nodes].copy(),
        indptr[: num_nodes + 1].copy(),
        src[:num_edges].copy(),
        e_id[:num_edges].astype(index_dtype(len(incoming.indices))),
        hop_ends[:num_hops].copy(),
    )


@kernel
def _slot(node_in: np.ndarray, node: int, bits: int) -> np.int64:
    """Where `node` is in an open-addressing table, or the empty place where it would go."""
    slot = np.int64((uint64(node) * _GOLDEN_RATIO) >> uint64(64 - bits))
    while node_in[slot] != node and node_in[slot] >= 0:
        slot = (slot + 1) & (len(node_in) - 1)
    return slot


@kernel
def _induce(
    graph_indptr: np.ndarray,
    graph_src: np.ndarray,
    members: np.ndarray,
    num_outputs: int,
    bits: int,
    n_id: np.ndarray,
    indptr: np.ndarray,
    src: np.ndarray,
    e_id: np.ndarray,
    hop_ends: np.ndarray,
) -> tuple[int, int]:
    """A breadth-first search against the edges, in which `n_id` is the queue."""
    node_in, local = np.full(1 << bits, -1, members.dtype), np.full(1 << bits, -1, members.dtype)
    for i in range(len(members)):
        slot = _slot(node_in, members[i], bits)
        node_in[slot] = members[i]
        if i < num_outputs:
            local[slot], n_id[i] = i, members[i]

    num_nodes, num_edges, num_hops, visited, searching = num_outputs, 0, 0, 0, True
    while visited < num_nodes:
        end_of_hop = num_nodes
        if searching:
            hop_ends[num_hops] = end_of_hop
            num_hops += 1
        for i in range(visited, end_of_hop):
            for edge in range(graph_indptr[n_id[i]], graph_indptr[n_id[i] + 1]):
                slot = _slot(node_in, graph_src[edge], bits)
                if node_in[slot] < 0:
                    continue
                if local[slot] < 0:
                    local[slot], n_id[num_nodes] = num_nodes, graph_src[edge]
                    num_nodes += 1
                src[num_edges], e_id[num_edges] = local[slot], edge
                num_edges += 1
            indptr[i + 1] = num_edges
        visited = end_of_hop

        if searching and visited == num_nodes:
            searching = False
            for node in members:
                slot = _slot(node_in, node, bits)
                if local[slot] < 0:
                    local[slot], n_id[num_nodes] = num_nodes, node
                    num_nodes += 1
    return num_nodes, num_hops
