"""The tasks of predicting a label for each whole graph, and for each row of an edge table.

The import stores each question as a node, with an edge to it from each node that it is about.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import BATCHINGS, OF_PARTS, Batching, Neighbors, batching_of_parts
from raygraph.errors import InputError, require_choice
from raygraph.importing.meaning.times import length_of
from raygraph.metrics import Metrics
from raygraph.models.evidence import Evidence
from raygraph.models.signature import Signature
from raygraph.models.structure import EdgeReading
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.schema import PLAIN_NODES, NodeType
from raygraph.store.tasks import EDGES, GRAPHS
from raygraph.tasks.labels.scorer_of_parts import EdgeScorer, GraphScorer
from raygraph.tasks.labels.settings import DelaySettings
from raygraph.tasks.labels.task import NodeTask

_FEWEST_BATCHES, _MOST_NODES_IN_A_BATCH = 16, 20_000


@dataclass(frozen=True, kw_only=True)
class _PartsTask(NodeTask):
    """Every model reads the edges' counts and columns, and not `auto` alone."""

    asked: ClassVar[str]
    batchings: ClassVar[Sequence[type[Batching]]] = (Neighbors,)
    first_trials = ()

    @classmethod
    def batching_of(cls, flags: Flags) -> Batching:
        if kind := BATCHINGS.get(flags.get("batching", "")):
            batching_of_parts(cls.asked, kind())  # It says that no other kind will do.
        given = super().batching_of({**asdict(OF_PARTS[cls.asked]), **flags})
        return batching_of_parts(cls.asked, given)

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self:
        require_choice(
            f"With labelled {cls.asked}, --node-type",
            flags.get("node_type", cls.asked),
            [cls.asked],
        )
        usual, count = OF_PARTS[cls.asked], len(output_nodes(store.focused(cls.asked), "train"))
        fitting = max(_MOST_NODES_IN_A_BATCH * store.nodes.count // store.num_nodes, 1)
        sizes = {
            "batch_size": min(usual.batch_size, fitting, max(count // _FEWEST_BATCHES, 16)),
            "eval_batch_size": min(usual.eval_batch_size, 4 * fitting),
        }
        return super().of(store, {**sizes, **flags}, workers)

    @staticmethod
    def _input_without_features(store: GraphStore, nodes: NodeType, chosen: str) -> str:
        return "degree" if chosen == "auto" or nodes == store.nodes else chosen

    @staticmethod
    def _readings(store: GraphStore) -> list[EdgeReading]:
        """Of the edges among the nodes. Counting those into the questions would show the future."""
        return [
            replace(
                EdgeReading.of(store, edges),
                has_out_degree=bool(store.roles(edges).get("directed")),
            )
            for edges in store.edge_types
            if edges.dst != store.asked
        ]


@dataclass(frozen=True, kw_only=True)
class GraphTask(_PartsTask):
    asked, noun = GRAPHS, "graph"
    models: ClassVar = {
        name: replace(model, layers=model.layers + 1, hidden=64, dropout=0.0)
        for name, model in NodeTask.models.items()
    }

    @classmethod
    def _with_context(
        cls, signature: Signature, store: GraphStore, flags: Flags, batches: int
    ) -> Signature:
        # Which end of a bond comes first in its row says nothing.
        readings = [replace(reading, has_sides=False) for reading in cls._readings(store)]
        size = store.node_type(PLAIN_NODES).count / store.nodes.count
        return replace(signature, readings=readings, graph_size=size)

    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        """A label for a whole graph teaches each layer less than one for each node does."""
        usual = super().fit_defaults(store, workers)
        return {
            **usual,
            "lr": 0.003,
            "epochs": 2 * usual["epochs"],
            "patience": max(usual["patience"], 20),
        }

    def scorer(self, fitted: Fitted) -> GraphScorer:
        return GraphScorer(self, fitted)


@dataclass(frozen=True, kw_only=True)
class EdgeTask(_PartsTask):
    asked, noun, title, settings_type = EDGES, "edge", "labelled edges", DelaySettings
    defining = (*NodeTask.defining, "label_delay")
    models: ClassVar = {name: replace(model, hidden=64) for name, model in NodeTask.models.items()}

    settings: DelaySettings

    @classmethod
    def _with_context(
        cls, signature: Signature, store: GraphStore, flags: Flags, batches: int
    ) -> Signature:
        given, delay = DelaySettings._among(flags).label_delay, None
        if given is not None and not store.is_timed(store.nodes):
            raise InputError("--label-delay needs edges with times. Import with --edge-time.")
        if given is not None:
            delay = length_of("--label-delay", given, store.time_unit)
        evidence, unit = Evidence.chosen_for(store, delay), store.time_unit
        return replace(signature, readings=cls._readings(store), evidence=evidence, time_unit=unit)

    def keys_of(self, store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
        return {
            name: store.ids(store.node_type(end.src)).take(store.incoming(end).indices[nodes])
            for name, end in zip(("src", "dst"), store.edges_into(store.nodes), strict=True)
        }

    def check_request(self, request: Request) -> None:
        super().check_request(request)
        if request.nodes is not None:
            raise InputError("This run predicts edges, not --nodes. For a few, see Run.score.")

    def scorer(self, fitted: Fitted) -> EdgeScorer:
        return EdgeScorer(self, fitted)

    def described_metrics(self, metrics: Metrics) -> list[str]:
        assert self.signature.evidence is not None
        if self.signature.evidence.period is None:
            return ["Each edge has seen the training labels of other edges."]
        if (delay := self.settings.label_delay) is None:
            return [
                "No edge has seen an earlier one's label, since labels often arrive late. Say how "
                "late with --label-delay, which can be 0."
            ]
        return [f"Each edge has seen the labels of earlier ones, after a --label-delay of {delay}."]
