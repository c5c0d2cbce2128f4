"""`get_ppr` beside PyG's, and the cost of a seed as the graph grows."""

import os
from functools import partial
from pathlib import Path

import numba
import torch
from torch_geometric import utils

import raygraph
from benchmarks.graphs import arxiv_shaped, edge_index, random_nodes
from benchmarks.measure import Table, medians
from raygraph.kernels.ppr import push

SETTINGS = [(20_000, 0.25, 2e-4), (500, 0.2, 1e-5)]
TARGET = 10


def beside_pyg(graphs: dict[str, raygraph.Graph]) -> Table:
    columns = "Graph", "Seeds, alpha, eps", "Threads", "PyG, s", "raygraph, s", "Ratio"
    table = Table(f"get_ppr (target: {TARGET} times PyG's speed)", *columns)
    contenders = utils.get_ppr, raygraph.get_ppr
    for name, graph in graphs.items():
        edges = edge_index(graph)
        for count, alpha, eps in SETTINGS:
            target = torch.from_numpy(random_nodes(graph, count))
            theirs, ours = (f(edges, alpha, eps, target[:50], graph.num_nodes) for f in contenders)
            check_agreement(theirs, ours, eps * utils.degree(edges[0], graph.num_nodes))
            for threads in sorted({1, min(os.cpu_count() or 1, numba.config.NUMBA_NUM_THREADS)}):
                torch.set_num_threads(threads)
                numba.set_num_threads(threads)
                calls = [partial(f, edges, alpha, eps, target, graph.num_nodes) for f in contenders]
                peer, own = medians(calls, repeats=3)
                cells = f"{count:,}, {alpha}, {eps:g}", threads, f"{peer:.2f}", f"{own:.3f}"
                table.row(name, *cells, f"{peer / own:.0f}", met=peer / own >= TARGET)
    return table


def check_agreement(theirs: tuple, ours: tuple, bound: torch.Tensor) -> None:
    pairs, signed = torch.cat([theirs[0], ours[0]], 1), torch.cat([theirs[1], -ours[1]])
    pairs, difference = utils.coalesce(pairs, signed)
    if (difference.abs() > bound[pairs[1]] + 1e-6).any():
        raise SystemExit("The two results differ by more than the error bound.")


def by_graph_size(scratch: Path) -> Table:
    count, alpha, eps = SETTINGS[0]
    table = Table("Cost of a seed", "Nodes", "Edges", "Scores a seed", "Microseconds a seed")
    for scale in (1, 3, 10):
        graph = arxiv_shaped(scratch / f"scale-{scale}", scale, num_features=1)
        edges = graph._store.topology().symmetric
        call = partial(push, edges, random_nodes(graph, count), alpha, eps)
        scores = len(call().values) / count
        (seconds,) = medians([call], repeats=5)
        cells = f"{graph.num_nodes:,}", f"{graph.num_edges:,}", f"{scores:.0f}"
        table.row(*cells, f"{seconds / count * 1e6:.1f}")
    return table
