"""What a model takes in and gives out, which follows from the graph. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from raygraph.errors import InputError
from raygraph.models.edge_inputs import check_kinds, check_weights, kinds_in
from raygraph.models.evidence import Evidence
from raygraph.models.history import History
from raygraph.models.signal_reading import SignalReading
from raygraph.models.structure import EdgeReading, structure_columns
from raygraph.settings import among
from raygraph.store.graph import GraphStore
from raygraph.store.recipe import digest
from raygraph.store.schema import FEATURES, PLAIN_EDGES, EdgeKey, NodeType
from raygraph.streaming.contents import edge_field

DEGREE_BUCKETS = 16


@dataclass(frozen=True, kw_only=True)
class NodeInput:
    """`kind` is "features", or "degree" or "embedding" for a node type that has no features."""

    name: str
    kind: str
    size: int  # the number of features, of degree buckets, or of nodes
    columns: list[str]
    encoders: str | None = None  # their digest


@dataclass(frozen=True, kw_only=True)
class Signature:
    """The model gives `num_outputs` numbers for each node of the type `node_type`."""

    inputs: list[NodeInput]
    edge_types: list[list[str]] | None  # None for a homogeneous graph
    node_type: str
    num_outputs: int
    edge_weight: str | None = None
    edge_kind: str | None = None
    edge_kinds: list[list[Any]] | None = None  # the values that each edge type has in that column
    shared_names: list[str] | None = None  # those of the two edge columns that nodes have too
    time_scale: float | None = None  # if the model reads ages, the length of the training period
    time_unit: str | None = None
    readings: list[EdgeReading] | None = None  # if each node's edges are summed up for the model
    label_width: int = 0  # the columns in which a network reads the known labels of other nodes
    graph_size: float | None = None  # if whole graphs are predicted, their mean number of nodes
    evidence: Evidence | None = None  # if edges are predicted
    history: History | None = None  # if targets read aggregates of their nodes' rows
    signal: SignalReading | None = None  # if it reads a recording, in place of any `inputs`

    @classmethod
    def of(
        cls, store: GraphStore, inputs: list[NodeInput], node_type: str, num_outputs: int
    ) -> "Signature":
        keys = [list(edges.key) for edges in store.edge_types] if store.typed else None
        return cls(inputs=inputs, edge_types=keys, node_type=node_type, num_outputs=num_outputs)

    @classmethod
    def stored(cls, entry: Mapping[str, Any]) -> "Signature":
        known = among(entry, [each.name for each in fields(cls)])
        known["inputs"] = [NodeInput(**each) for each in entry["inputs"]]
        if entry.get("readings") is not None:
            known["readings"] = [EdgeReading(**each) for each in entry["readings"]]
        if entry.get("evidence") is not None:
            known["evidence"] = Evidence(**entry["evidence"])
        if entry.get("history") is not None:
            known["history"] = History.stored(entry["history"])
        if entry.get("signal") is not None:
            known["signal"] = SignalReading(**entry["signal"])
        return cls(**known)

    def with_edges(self, store: GraphStore, weight: str | None, kind: str | None) -> "Signature":
        """Adds the edge columns that the model reads."""
        if weight is not None:
            check_weights(store, weight)
        kinds = None if kind is None else kinds_in(store, kind)
        signature = replace(self, edge_weight=weight, edge_kind=kind, edge_kinds=kinds)
        return replace(signature, shared_names=signature._names_shared_in(store))

    @property
    def attributes(self) -> list[str]:
        """The stored attributes that the model's batches have to carry."""
        of_edges = [edge_field(name, self.shared_names or ()) for name in self.edge_columns]
        has_features = any(each.kind == "features" for each in self.inputs)
        return [FEATURES, *of_edges] if has_features else of_edges

    @property
    def edge_keys(self) -> list[EdgeKey]:
        return [(src, name, dst) for src, name, dst in self.edge_types or ()] or [PLAIN_EDGES]

    @property
    def edge_columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.edge_weight, self.edge_kind])))

    @property
    def summed_columns(self) -> list[str]:
        """The edges' columns that the `readings` sum up."""
        names = (name for reading in self.readings or () for name in reading.columns)
        return list(dict.fromkeys(filter(None, names)))

    @property
    def has_parts(self) -> bool:
        """Whether what is predicted is a graph or an edge, which no edge leaves."""
        return self.graph_size is not None or self.evidence is not None

    def structure_columns(self, node_type: str) -> list[str | None]:
        """For each number that its edges give a node, their column or None."""
        summed = self.evidence or self.history
        of_others = [None] * summed.width if summed and node_type == self.node_type else []
        return [*structure_columns(self.readings or [], node_type), *of_others]

    def context_width(self, node_type: str) -> int:
        """The columns that a network gets for a node beside its input: its edges', then labels."""
        labels = self.label_width * (node_type == self.node_type)
        return len(self.structure_columns(node_type)) + labels

    def types_at(self, layers: int) -> list[list[str]]:
        """For the inputs and after each layer, the node types that can still reach an output."""
        needed = [[self.node_type]]
        for _ in range(layers):
            senders = [src for src, _, dst in self.edge_types or () if dst in needed[0]]
            needed.insert(0, list(dict.fromkeys(needed[0] + senders)))
        return needed

    def check_applies_to(self, store: GraphStore) -> None:
        """Refuses a graph with other columns than the one that the model was trained on."""
        if self.signal is not None:
            self.signal.check_applies_to(store)
            return
        inputs = [node_input(store, nodes, "degree") for nodes in store.node_types], self.inputs
        found, own = (sorted((e for e in side if e.kind == "features"), key=str) for side in inputs)
        edge_types = sorted(list(edges.key) for edges in store.edge_types) if store.typed else None
        if edge_types != (self.edge_types and sorted(self.edge_types)):
            raise InputError(
                f"{store.location} has the edge types {edge_types}, and the run {self.edge_types}."
            )
        if (summed := self.evidence or self.history) is not None:
            summed.check_applies_to(store)
        if (store.has_targets or self.evidence) and store.time_unit != self.time_unit:
            raise InputError(
                f"{store.location} has {store.time_unit} as times, and the run {self.time_unit}."
            )
        if {None, *(each.encoders for each in found)} != {None, *(each.encoders for each in own)}:
            raise InputError(
                f"The features of {store.location} were encoded otherwise than those that the run "
                "was trained on. Import its tables again with --like and the run's folder."
            )
        if found != own:
            theirs, ours = (
                [(each.size, each.columns[:20]) for each in side] for side in (found, own)
            )
            raise InputError(
                f"{store.location} has other features than the run was trained on: {theirs} and "
                f"not {ours}. Import it with --like, or with the same --features in the same order."
            )
        for reading in self.readings or ():
            reading.check_applies_to(store)
        if self.edge_weight is not None:
            check_weights(store, self.edge_weight)
        if self.edge_kind is not None:
            keys = self.edge_keys
            check_kinds(store, self.edge_kind, dict(zip(keys, self.edge_kinds or (), strict=True)))
        if self._names_shared_in(store) != self.shared_names:
            raise InputError(
                f"The nodes of {store.location} have other attributes than the run's, among "
                f"{self.edge_columns}. Import it with --like."
            )

    def _names_shared_in(self, store: GraphStore) -> list[str] | None:
        shared = [name for name in self.edge_columns if store.node_types[0].attribute(name)]
        return shared if shared and not store.typed else None


def node_input(store: GraphStore, nodes: NodeType, without_features: str) -> NodeInput:
    if (features := nodes.attribute(FEATURES)) is None:
        size = nodes.count if without_features == "embedding" else DEGREE_BUCKETS
        return NodeInput(name=nodes.name, kind=without_features, size=size, columns=[])
    if len(features.shape) > 1:
        raise InputError(f"The stock models need a vector of features, not shape {features.shape}.")
    return NodeInput(
        name=nodes.name,
        kind="features",
        size=features.width,
        columns=features.columns,
        encoders=digest(store.encoders(nodes)),
    )
