"""What a model takes in and predicts, which follows from the graph. It needs no torch."""

from dataclasses import dataclass, replace
from typing import Any

from raygraph.errors import InputError, require_choice
from raygraph.store.graph import GraphStore
from raygraph.store.recipe import digest
from raygraph.store.schema import FEATURES, NodeType

DEGREE_BUCKETS = 16
_METRICS_OF = {
    "multiclass": ["accuracy", "loss"],
    "binary": ["roc_auc", "accuracy", "loss"],
    "multilabel": ["micro_f1", "loss"],
    "regression": ["rmse", "mae", "loss"],
}


@dataclass(frozen=True, kw_only=True)
class NodeInput:
    """`kind` is "features", or for a type without any "degree" or "embedding"."""

    name: str
    kind: str
    size: int  # the number of features, of degree buckets, or of nodes
    columns: list[str]
    encoders: str | None = None  # their digest


@dataclass(frozen=True, kw_only=True)
class Problem:
    inputs: list[NodeInput]
    edge_types: list[list[str]] | None  # None for a homogeneous graph
    node_type: str
    task: str
    num_outputs: int
    classes: list[Any] | None

    @classmethod
    def of(cls, store: GraphStore, without_features: str = "auto") -> "Problem":
        nodes, target = store.nodes, store.nodes.target
        if without_features == "auto":
            # Beside real features, embeddings mostly memorise the training labels.
            has_any = any(each.attribute(FEATURES) for each in store.node_types)
            without_features = "degree" if has_any else "embedding"
        names = store.classes(nodes)
        classes = None if names is None else names.to_pylist()
        if target is None or len(target.shape) > 1:
            raise InputError(
                f"The stock models need one label, number or vector for each node, which "
                f"{store.location} lacks. Train your own model with raygraph.Pipeline."
            )
        if target.categorical and len(classes or ()) < 2:
            raise InputError(
                f"The labels of {store.location} are all one class, since -1 means no label."
            )
        width = len(classes or ()) if target.categorical else target.width
        task = ("binary" if width == 2 else "multiclass") if target.categorical else target.task
        return cls(
            inputs=[_input(store, each, without_features) for each in store.node_types],
            edge_types=[list(edges.key) for edges in store.edge_types] if store.typed else None,
            node_type=nodes.name,
            task=task or "regression",
            num_outputs=width,
            classes=classes,
        )

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> "Problem":
        return replace(cls(**entry), inputs=[NodeInput(**each) for each in entry["inputs"]])

    @property
    def attributes(self) -> list[str]:
        """Those that its batches have to carry."""
        return [FEATURES] if any(each.kind == "features" for each in self.inputs) else []

    def check_metric(self, metric: str | None) -> None:
        if metric is not None:
            require_choice(f"For a {self.task} task, --metric", metric, _METRICS_OF[self.task])

    def types_at(self, layers: int) -> list[list[str]]:
        """For the inputs and after each layer, the node types that can still reach an output."""
        needed = [[self.node_type]]
        for _ in range(layers):
            senders = [src for src, _, dst in self.edge_types or () if dst in needed[0]]
            needed.insert(0, list(dict.fromkeys(needed[0] + senders)))
        return needed

    def check_applies_to(self, store: GraphStore) -> None:
        """For another graph than the one that was trained on."""
        for own in self.inputs:
            if own.kind == "embedding":
                raise InputError(
                    "The run has learned an embedding for each node of its own graph, so it cannot "
                    f"score {store.location}. Train again, or with --node-features degree."
                )
        found = sorted((_input(store, nodes, "degree") for nodes in store.node_types), key=str)
        edge_types = sorted(list(edges.key) for edges in store.edge_types) if store.typed else None
        if edge_types != (self.edge_types and sorted(self.edge_types)):
            raise InputError(
                f"{store.location} has the edge types {edge_types}, and the run {self.edge_types}."
            )
        if {each.encoders for each in found} != {each.encoders for each in self.inputs}:
            raise InputError(
                f"The features of {store.location} were encoded otherwise than those that the run "
                "was trained on. Import its tables again with --like and the run's folder."
            )
        if found != sorted(self.inputs, key=str):
            theirs, ours = (
                [(each.size, each.columns[:20]) for each in side] for side in (found, self.inputs)
            )
            raise InputError(
                f"{store.location} has other features than the run was trained on: {theirs} and "
                f"not {ours}. Import it with --like, or with the same --features in the same order."
            )


def _input(store: GraphStore, nodes: NodeType, without_features: str) -> NodeInput:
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
