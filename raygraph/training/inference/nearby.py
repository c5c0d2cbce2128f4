"""The exact forward pass for a few nodes: the same layers, on their neighbourhood alone."""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.additions import Additions
from raygraph.runtime.choice import choose_runtime
from raygraph.training.inference.answers import answers_of
from raygraph.training.inference.forward import Forward, layers_of
from raygraph.training.inference.output import Answers, Predictor
from raygraph.training.inference.view import GraphView


class _InMemory:
    """Tables that have the rows of some nodes only."""

    def __init__(self) -> None:
        self.nodes: dict[str, np.ndarray] = {}
        self.rows: dict[str, np.ndarray] = {}

    def put(self, name: str, nodes: np.ndarray, start: int, rows: np.ndarray) -> None:
        if name not in self.rows:
            self.nodes[name] = nodes
            self.rows[name] = np.empty((len(nodes), rows.shape[1]), np.float32)
        self.rows[name][start : start + len(rows)] = rows

    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[name], self.nodes[name].searchsorted(ids)


def answers_near(
    predictor: Predictor,
    asked: np.ndarray,
    ids: pa.Array,
    additions: Additions,
    *,
    with_metrics: bool,
) -> Answers:
    """For the nodes `asked`, whose ids are `ids`, in that order. A node may be asked twice."""
    model, store = predictor.model, predictor.store
    if (layers := layers_of(model)) is None:
        raise InputError(
            "The model does not offer its layers, or they differ from its forward pass. So it can "
            "only predict all nodes."
        )
    for given in predictor.setup.problem.inputs:
        if given.kind == "embedding" and len(new := additions.new_ids.get(given.name, ())):
            raise InputError(
                "The run has learned an embedding for each node of its graph, so it cannot score "
                f'with the new node "{new[0]}". Train with --node-features degree.'
            )
    graph = GraphView(store, choose_runtime("local").serve_features(store), additions)
    forward = Forward(model, layers, graph)
    # With nothing asked, one node gives the columns their shapes.
    nodes = np.unique(asked) if len(asked) else np.zeros(1, np.int64)
    needed, tables = _needed(forward, graph, nodes), _InMemory()
    for depth, by_type in enumerate(needed[:-1]):
        kept = _InMemory()
        for name, own in by_type.items():
            kind, start = store.node_type(name), 0
            for block in forward.blocks(depth, kind, own, tables):
                for table, rows in forward.to_keep(depth, kind, block).items():
                    kept.put(table, own, start, rows)
                start += len(block.nodes)
        tables = kept
    answer = partial(
        answers_of,
        predictor,
        with_metrics=with_metrics and len(asked) > 0,
        ids_of=lambda node: ids[int(np.argmax(asked == node[0]))] if len(asked) else "",
    )
    blocks = forward.blocks(forward.depth, store.nodes, nodes, tables)
    found, sums = Answers.joined(answer(*block) for block in blocks)
    return Answers({name: rows[nodes.searchsorted(asked)] for name, rows in found.items()}, sums)


def _needed(forward: Forward, graph: GraphView, nodes: np.ndarray) -> list[dict[str, np.ndarray]]:
    """For each depth and node type, the nodes whose values reach those asked for."""
    needed = [{graph.store.nodes.name: nodes}]
    for depth in range(forward.depth, 0, -1):
        reached = defaultdict(list)
        for name, own in needed[0].items():
            reached[name].append(own)
            for edges in forward.edges_into(depth, graph.store.node_type(name)):
                incoming = graph.incoming(edges, own)
                reached[edges.src].append(
                    incoming.indices[incoming.indptr[0] : incoming.indptr[-1]]
                )
        united = {
            name: np.unique(np.concatenate(parts, dtype=np.int64))
            for name, parts in reached.items()
        }
        needed.insert(0, {name: own for name, own in united.items() if len(own)})
    return needed
