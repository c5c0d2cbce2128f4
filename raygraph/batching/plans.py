"""Which plan a split needs: its output nodes, and the key under which it is stored."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from raygraph.batching.executor import Executor
from raygraph.batching.nodewise import ALGORITHM_VERSION, Recipe, plan_batches
from raygraph.batching.settings import ALL_NODES, NodeWise
from raygraph.errors import InputError
from raygraph.store.arrays import array_digest
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Plan, write_plan
from raygraph.store.schema import SPLITS


@dataclass(frozen=True)
class PlanRequest:
    split: str
    num_nodes: int
    outputs: np.ndarray
    recipe: Recipe
    inputs: dict[str, Any]

    @classmethod
    def of(cls, store: GraphStore, settings: NodeWise, split: str) -> "PlanRequest":
        outputs = output_nodes(store, split)
        recipe = Recipe.of(settings, training=split == "train")
        inputs = {
            "batching": "ibmb-node",
            "algorithm_version": ALGORITHM_VERSION,
            "device": "cpu",
            "topology": store.topology_digest,
            "output_nodes": array_digest(outputs),
            "settings": asdict(recipe),
        }
        return cls(split, store.nodes.count, outputs, recipe, inputs)

    def build(self, executor: Executor, root: Location) -> Plan:
        batches = plan_batches(executor, self.num_nodes, self.outputs, self.recipe)
        return write_plan(root, self.split, self.inputs, (batch._asdict() for batch in batches))


def plan_requests(
    store: GraphStore, settings: NodeWise, splits: Sequence[str] | None
) -> list[PlanRequest]:
    """By default for training, and for whichever of validation and test have labelled nodes."""
    if splits is None:
        splits = [
            name for name in SPLITS if name == "train" or store.labelled(store.nodes, name).size
        ]
    names = [splits] if isinstance(splits, str) else dict.fromkeys(splits)
    return [PlanRequest.of(store, settings, name) for name in names]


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
