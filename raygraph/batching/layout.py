"""The one layout of a batch's subgraph, however it is made: a few flat arrays for all types.

Each array has one type after another, in the store's order, and numbers nodes within their types.

| Key | Holds |
|---|---|
| `node_offsets`, `edge_offsets` | Where each type starts, and where the last one ends |
| `n_id`, `e_id` | Ids in the store. Edges are in the order of their destinations |
| `hop_ends` | For each node type, how many of its nodes lie within 0, 1, 2, ... hops of an output |
| `edge_index` | For each edge type, its sources and then its destinations |
| `in_degree`, `age`, `seed_time` | If there are such, one value for each of `n_id` |
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from raygraph.batching.neighbors import Relation, Sample
from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import RowType

OF_NODES = ("in_degree", "age", "seed_time")


def spans(offsets: np.ndarray) -> list[slice]:
    """Each type's part of an array."""
    return [slice(*ends) for ends in pairwise(offsets.tolist())]


def of_sample(store: GraphStore, relations: Sequence[Relation], sample: Sample) -> Arrays:
    ids = [each.ids_at(found.places) for each, found in zip(relations, sample.edges, strict=True)]
    ends = [end for found in sample.edges for end in (found.src, found.dst)]
    return {
        "node_offsets": offsets_of(np.array([*map(len, sample.nodes)])),
        "n_id": _joined(sample.nodes, index_dtype(store.num_nodes)),
        "hop_ends": np.cumsum(sample.nodes_by_hop, 1).ravel(),
        "edge_offsets": offsets_of(np.array([*map(len, ids)], np.int64)),
        "e_id": _joined(ids, index_dtype(store.num_edges)),
        "edge_index": _joined(ends, np.dtype(np.int32)),
    }


def of_plan(store: GraphStore, planned: Arrays) -> Arrays:
    """A plan numbers all types together, and has its nodes in order of hops."""
    n_id, e_id, src = planned["n_id"], planned["e_id"], planned["src"]
    dst = CSR(planned["indptr"], src).row_of_each_entry()
    if not store.typed:
        return {name: planned[name] for name in ("n_id", "e_id", "hop_ends")} | {
            "node_offsets": np.array([0, len(n_id)]),
            "edge_offsets": np.array([0, len(e_id)]),
            "edge_index": np.concatenate([src, dst], dtype=np.int32),
        }
    nodes, node_offsets, n_id = _by_type(store.node_types, n_id)
    edges, edge_offsets, e_id = _by_type(store.edge_types, e_id)
    local = np.empty(len(nodes), np.int32)
    local[nodes] = np.arange(len(nodes)) - node_offsets[:-1].repeat(np.diff(node_offsets))
    hop_ends = [nodes[own].searchsorted(planned["hop_ends"]) for own in spans(node_offsets)]
    src, dst = local.take(src.take(edges)), local.take(dst.take(edges))
    ends = [end[own] for own in spans(edge_offsets) for end in (src, dst)]
    return {name: planned[name].take(nodes) for name in OF_NODES if name in planned} | {
        "node_offsets": node_offsets,
        "n_id": n_id,
        "hop_ends": np.concatenate(hop_ends),
        "edge_offsets": edge_offsets,
        "e_id": e_id,
        "edge_index": _joined(ends, np.dtype(np.int32)),
    }


def _by_type(types: Sequence[RowType], ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """The stable order of `ids` by type, each type's offset in it, and the ids within the types."""
    firsts = offsets_of(np.array([rows.count for rows in types], np.int64)).astype(ids.dtype)
    kinds = firsts[1:].searchsorted(ids, "right")
    order = kinds.astype(np.min_scalar_type(len(types))).argsort(kind="stable")  # a radix sort
    counts = np.bincount(kinds, minlength=len(types))
    return order, offsets_of(counts), ids.take(order) - firsts[:-1].repeat(counts)


def _joined(parts: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)
