"""The drop-in for `torch_geometric.utils.get_ppr`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from raygraph.batching.settings import check_push_settings
from raygraph.errors import require_integer
from raygraph.kernels.csr import index_dtype, offsets_of
from raygraph.kernels.edges import bucket
from raygraph.kernels.ppr import push
from raygraph.tensors import check_range, edge_pairs, id_vector

_PIECES_PER_THREAD = 4


def get_ppr(
    edge_index: Tensor,
    alpha: float = 0.2,
    eps: float = 1e-5,
    target: Tensor | None = None,
    num_nodes: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Approximates personalized PageRank by forward push, on `torch.get_num_threads()` threads.

    Walks follow edges from `edge_index[0]` to `edge_index[1]`. Parallel edges count once each,
    and a node without outgoing edges loses its mass. On an undirected graph, each score of a
    node `v` is below the exact one by less than `eps * degree(v)`.

    Args:
        edge_index: Integer tensor of shape `[2, num_edges]`.
        alpha: The probability of returning to the target at each step.
        eps: The error bound per unit of degree.
        target: The nodes to start from; all nodes by default.
        num_nodes: By default, one more than the largest id in `edge_index`.

    Returns:
        int64 pairs `(target, node)` of shape `[2, n]`, in the order of `target`, and their `n`
        float32 scores, both on the device of `edge_index`.
    """
    check_push_settings(alpha, eps)
    edges = edge_pairs(edge_index)
    if num_nodes is None:
        num_nodes = int(edges.max(initial=-1)) + 1
    num_nodes = require_integer("num_nodes", num_nodes, minimum=0)
    seeds = np.arange(num_nodes) if target is None else id_vector("target", target)
    check_range("edge_index", edges, num_nodes)
    check_range("target", seeds, num_nodes)

    graph = bucket(edges[0], edges[1].astype(index_dtype(num_nodes)), num_nodes)
    num_threads = torch.get_num_threads()
    pieces = np.array_split(seeds, num_threads * _PIECES_PER_THREAD)
    with ThreadPoolExecutor(num_threads) as pool:
        scores = list(pool.map(lambda piece: push(graph, piece, alpha, eps), pieces))
        offsets = offsets_of(np.array([len(rows.values) for rows in scores]))
        pairs, weight = np.empty((2, offsets[-1]), np.int64), np.empty(offsets[-1], np.float32)

        def copy_out(i: int) -> None:
            place, rows = slice(offsets[i], offsets[i + 1]), scores[i]
            pairs[0, place] = np.repeat(pieces[i], np.diff(rows.nodes.indptr))
            pairs[1, place], weight[place] = rows.nodes.indices, rows.values

        list(pool.map(copy_out, range(len(pieces))))
    device = edge_index.device
    return torch.from_numpy(pairs).to(device), torch.from_numpy(weight).to(device)
