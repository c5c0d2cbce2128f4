"""What all kinds of batching have in common: select the nodes, then cut out the subgraphs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.journal import Journal
from raygraph.kernels.csr import Topology
from raygraph.kernels.subgraph import Subgraph, induce


class Selection(NamedTuple):
    """A batch's nodes. `context` may repeat a node, or hold an output."""

    outputs: np.ndarray
    context: np.ndarray


class Planner(Protocol):
    """The settings that decide one plan."""

    def key(self) -> dict[str, Any]:
        """The settings under the names that stored plans have. None leaves a setting out.

        A new setting must be None at its default, so that stored plans are still found.
        """

    def seconds(self, num_outputs: int, num_edges: int) -> float:
        """Roughly how long one core takes to plan, which says whether actors are worth it."""

    def select(
        self, executor: Executor, num_nodes: int, outputs: np.ndarray, journal: Journal
    ) -> Iterable[Selection]:
        """Puts each of one or more distinct `outputs` in exactly one selection."""


def plan_batches(
    executor: Executor,
    num_nodes: int,
    outputs: np.ndarray,
    planner: Planner,
    journal: Journal | None = None,
) -> Iterator[Subgraph]:
    if len(outputs) == 0:
        return
    selections = planner.select(executor, num_nodes, outputs, journal or Journal())
    with progress.stage("Cutting subgraphs", len(outputs), "nodes") as advance:
        for subgraph in executor.map(_induce_piece, None, selections):
            yield subgraph
            advance(int(subgraph.hop_ends[0]))


def _induce_piece(topology: Topology, _: None, selection: Selection) -> Subgraph:
    subgraph = induce(topology.incoming, *selection)
    if topology.edge_ids is None:
        return subgraph
    return subgraph._replace(e_id=topology.edge_ids[subgraph.e_id])
