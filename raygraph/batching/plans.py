"""Which plan a split needs: its output nodes, its key, and the order of its batches."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from raygraph.batching.batchwise import BatchWisePlanner
from raygraph.batching.executor import Executor
from raygraph.batching.in_time import InTimePlanner
from raygraph.batching.journal import Journal
from raygraph.batching.nodewise import NodeWisePlanner
from raygraph.batching.ordering import (
    Fixed,
    LabelDistances,
    Order,
    Sampled,
    Shuffled,
    label_counts,
    longest_tour,
)
from raygraph.batching.planner import Planner, plan_batches
from raygraph.batching.settings import ALL_NODES, Batching, BatchWise, Neighbors, NodeWise
from raygraph.errors import InputError
from raygraph.kernels.subgraph import Subgraph
from raygraph.store.arrays import array_digest
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays, Plan, pieces_folder, write_plan
from raygraph.store.schema import SPLITS


@dataclass(frozen=True)
class PlanRequest:
    split: str
    num_nodes: int
    outputs: np.ndarray
    planner: Planner | InTimePlanner
    _inputs: dict[str, Any]

    @classmethod
    def of(cls, store: GraphStore, settings: Batching, split: str) -> "PlanRequest":
        outputs = output_nodes(store, split) + store.offset(store.nodes)
        planner: Planner | InTimePlanner
        if isinstance(settings, Neighbors):
            size = settings.size_for(split)
            planner = InTimePlanner(store, settings.num_neighbors, size, mixes=split == "train")
        elif isinstance(settings, BatchWise):
            sizes = store.num_nodes, len(outputs)
            planner = BatchWisePlanner.of(settings, *sizes, training=split == "train")
        else:
            assert isinstance(settings, NodeWise)
            planner = NodeWisePlanner.of(settings, training=split == "train")
        chosen = {name: value for name, value in planner.key().items() if value is not None}
        inputs = {
            "batching": settings.kind,
            "algorithm_version": settings._algorithm_version,
            "topology": store.topology_digest,
            "output_nodes": array_digest(outputs),
            "settings": chosen,
        }
        return cls(split, store.num_nodes, outputs, planner, inputs)

    def inputs(self, *, gpu: bool) -> dict[str, Any]:
        """The plan's key. The two forms of the kernels agree only up to PPR's error bound."""
        return self._inputs | {"device": "gpu" if gpu else "cpu"}

    def build(self, executor: Executor, root: Location) -> Plan:
        inputs = self.inputs(gpu=executor.on_device)
        if isinstance(self.planner, InTimePlanner):
            return write_plan(
                root, self.split, inputs, self.planner.batches(executor, self.outputs)
            )
        pieces = pieces_folder(root, inputs)
        batches = plan_batches(
            executor, self.num_nodes, self.outputs, self.planner, Journal(pieces)
        )
        plan = write_plan(root, self.split, inputs, map(_columns, batches))
        with suppress(OSError):  # Another job may be adding to them, and will remove them in turn.
            pieces.remove()
        return plan


def _columns(batch: Subgraph) -> Arrays:
    """Their names and their order are the stored format's."""
    return {
        "n_id": batch.n_id,
        "indptr": batch.indptr,
        "src": batch.src,
        "e_id": batch.e_id,
        "hop_ends": batch.hop_ends,
    }


def training_order(store: GraphStore, plan: Plan, name: str, seed: int) -> Order:
    target = store.target(store.nodes)
    if name == "rand" or target is None:
        return Shuffled(len(plan), seed)
    batches = (plan.file.read([number])[0] for number in range(len(plan)))
    outputs = [
        batch["n_id"][: batch["hop_ends"][0]] - store.offset(store.nodes) for batch in batches
    ]
    distances = LabelDistances.of(label_counts(target, outputs))
    if name == "sample":
        return Sampled(distances, seed)
    return Fixed(longest_tour(distances.matrix()).tolist())


def chosen_splits(splits: Sequence[str] | None, has: Callable[[str], bool]) -> list[str]:
    """By default training, and whichever of validation and test there are."""
    if splits is None:
        return [name for name in SPLITS if name == "train" or has(name)]
    return [splits] if isinstance(splits, str) else list(dict.fromkeys(splits))


def node_splits(store: GraphStore, splits: Sequence[str] | None) -> list[str]:
    return chosen_splits(splits, lambda name: store.labelled(store.nodes, name).size > 0)


def output_nodes(store: GraphStore, split: str) -> np.ndarray:
    """Every node for "all"; for a split, its nodes that have a label."""
    nodes = store.nodes
    if split == ALL_NODES:
        return np.arange(nodes.count)
    if split not in SPLITS:
        raise InputError(f'There is no split "{split}". Choose train, val, test or {ALL_NODES}.')
    outputs = store.labelled(nodes, split)
    if len(outputs):
        return outputs
    if nodes.target is None:
        cause = "it has no labels. Import it again and name the label column with --label"
    elif split not in nodes.splits:
        cause = f'no node has the split "{split}". Import it again with a --split column that does'
    else:
        cause = f'none of the {len(store.split(nodes, split)):,} nodes in "{split}" has a label'
    kind = {"train": "training", "val": "validation"}.get(split, split)
    raise InputError(f"{store.location} has no labelled {kind} node: {cause}.")
