"""How many of a plan's outputs get no message from another node."""

from typing import NamedTuple

import numpy as np

from raygraph.kernels.csr import CSR
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Plan


class Alone(NamedTuple):
    in_batch: int
    in_graph: int  # those of them that no edge from another node enters


def outputs_alone(store: GraphStore, plan: Plan) -> Alone:
    nodes = []
    for batch in plan.file.read(None):
        outputs = np.arange(batch["hop_ends"][0])
        nodes.append(batch["n_id"][_alone(CSR(batch["indptr"], batch["src"]), outputs)])
    alone = np.concatenate(nodes)
    return Alone(len(alone), len(_alone(store.topology().incoming, alone)) if len(alone) else 0)


def _alone(incoming: CSR, nodes: np.ndarray) -> np.ndarray:
    """Those whose row is empty or has only loops. Equal sources are next to each other."""
    starts, ends = incoming.indptr[nodes], incoming.indptr[nodes + 1]
    alone, some = starts == ends, np.flatnonzero(starts < ends)
    first, last = incoming.indices[starts[some]], incoming.indices[ends[some] - 1]
    alone[some] = (first == nodes[some]) & (last == nodes[some])
    return nodes[alone]
