"""What a model takes in and predicts, which follows from the graph. It needs no torch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raygraph.batching.in_time import training_period
from raygraph.errors import InputError, require_choice
from raygraph.store.graph import GraphStore
from raygraph.store.recipe import digest
from raygraph.store.schema import FEATURES, PLAIN_EDGES, NodeType
from raygraph.store.tasks import LINK
from raygraph.streaming.contents import edge_field
from raygraph.training.edge_inputs import check_kinds, check_weights, kinds_in
from raygraph.training.links.settings import LinkSettings
from raygraph.training.settings import RANKING_METRICS

DEGREE_BUCKETS = 16
_METRICS_OF = {
    "multiclass": ["accuracy", "macro_f1", "loss"],
    "binary": ["roc_auc", "average_precision", "accuracy", "macro_f1", "loss"],
    "multilabel": ["micro_f1", "macro_f1", "loss"],
    "regression": ["rmse", "mae", "loss"],
    LINK: list(RANKING_METRICS),
}
_LARGEST_RARE_SHARE = 1 / 3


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
    is_precise: bool = False  # whether the labels are quantities in float64
    rare_class: int = 1  # of two, the one that average precision and a chosen threshold are for
    threshold: float | None = None  # the least probability at which class 1 of two is predicted
    edge_weight: str | None = None
    edge_kind: str | None = None
    edge_kinds: list[list[Any]] | None = None  # each edge type's
    shared_names: list[str] | None = None  # those of the two columns that nodes have too
    time_scale: float | None = None  # with targets, the length of the training period
    time_unit: str | None = None
    links: LinkSettings | None = None  # of the link task, where `node_type` is the sources'

    @classmethod
    def of(cls, store: GraphStore, without_features: str = "auto") -> "Problem":
        nodes, target = store.nodes, store.nodes.target
        if without_features == "auto":
            # Beside real features, embeddings mostly memorise the training labels.
            has_any = (
                any(each.attribute(FEATURES) for each in store.node_types) or store.has_targets
            )
            without_features = "degree" if has_any else "embedding"
        names = store.classes(nodes)
        classes = None if names is None else names.to_pylist()
        if target is None or len(target.shape) > 1:
            raise InputError(
                f"The stock models need one label, number or vector for each node, which "
                f"{store.location} lacks. Predict its edges with --task link, or train your own "
                "model with raygraph.Pipeline."
            )
        if target.categorical and len(classes or ()) < 2:
            raise InputError(
                f"The labels of {store.location} are all one class, so there is nothing to learn. "
                "If -1 or another value is a class too, import with --null ''."
            )
        width = len(classes or ()) if target.categorical else target.width
        task = ("binary" if width == 2 else "multiclass") if target.categorical else target.task
        return cls(
            inputs=[
                node_input(
                    store,
                    each,
                    "degree" if each == nodes and store.has_targets else without_features,
                )
                for each in store.node_types
            ],
            edge_types=[list(edges.key) for edges in store.edge_types] if store.typed else None,
            node_type=nodes.name,
            task=task or "regression",
            num_outputs=width,
            classes=classes,
            is_precise=task == "regression" and target.dtype == "float64",
            time_scale=_time_scale(store) if store.has_targets else None,
            time_unit=store.time_unit if store.has_targets else None,
            rare_class=_rare_class(store) if task == "binary" else 1,
        )

    def with_edges(self, store: GraphStore, weight: str | None, kind: str | None) -> "Problem":
        """With the edge columns that the model reads."""
        if weight is not None:
            check_weights(store, weight)
        kinds = None if kind is None else kinds_in(store, kind)
        problem = replace(self, edge_weight=weight, edge_kind=kind, edge_kinds=kinds)
        return replace(problem, shared_names=problem._names_shared_in(store))

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> "Problem":
        inputs = [NodeInput(**each) for each in entry["inputs"]]
        links = LinkSettings(**entry["links"]) if entry.get("links") else None
        return replace(cls(**entry), inputs=inputs, links=links)

    @property
    def link_settings(self) -> LinkSettings:
        assert self.links is not None
        return self.links

    @property
    def attributes(self) -> list[str]:
        """Those that its batches have to carry."""
        of_edges = [edge_field(name, self.shared_names or ()) for name in self.edge_columns]
        has_features = any(each.kind == "features" for each in self.inputs)
        return [FEATURES, *of_edges] if has_features else of_edges

    @property
    def edge_keys(self) -> list[tuple[str, str, str]]:
        return [(src, name, dst) for src, name, dst in self.edge_types or ()] or [PLAIN_EDGES]

    @property
    def edge_columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.edge_weight, self.edge_kind])))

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
                way = "" if self.links else ", or with --node-features degree"
                raise InputError(
                    "The run has learned an embedding for each node of its own graph, so it cannot "
                    f"score {store.location}. Train again{way}."
                )
        found = sorted((node_input(store, nodes, "degree") for nodes in store.node_types), key=str)
        edge_types = sorted(list(edges.key) for edges in store.edge_types) if store.typed else None
        if edge_types != (self.edge_types and sorted(self.edge_types)):
            raise InputError(
                f"{store.location} has the edge types {edge_types}, and the run {self.edge_types}."
            )
        if store.has_targets and store.time_unit != self.time_unit:
            raise InputError(
                f"{store.location} has {store.time_unit} as times, and the run {self.time_unit}."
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


def labels_in(store: GraphStore, split: str) -> np.ndarray:
    return np.asarray(store.target(store.nodes))[store.labelled(store.nodes, split)]


def _time_scale(store: GraphStore) -> float:
    start, end = training_period(store)
    return float(end - start) or 1.0


def _rare_class(store: GraphStore) -> int:
    """The greater one, as is usual, unless the lesser is clearly the rarer."""
    y = labels_in(store, "train")
    return 0 if np.count_nonzero(y == 0) < _LARGEST_RARE_SHARE * len(y) else 1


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
