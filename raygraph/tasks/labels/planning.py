"""The batches of a label task, for training and for predicting."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from raygraph.batching.settings import Neighbors, WholeGraph
from raygraph.runtime.interface import Features
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import plans_root
from raygraph.streaming.contents import Contents
from raygraph.streaming.graph_batches import GraphBatches
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from raygraph.tasks.labels.task import NodeTask

_HOPS_OF_A_WHOLE_GRAPH = 16  # A model with no more layers gets all that can reach its outputs.


def planned_splits(
    task: "NodeTask",
    store: GraphStore,
    names: Sequence[str],
    workers: Workers,
    features: Features,
    placement: Placement,
) -> tuple[dict[str, Split], list[Location]]:
    """Also returns the folders of their plans. It makes the plans that are not stored yet."""
    contents = Contents.select(store, task.signature.attributes, gcn_norm=False)
    contents = contents.for_a_gpu() if workers.gpu else contents
    root, settings = plans_root(store.location, placement.plans), task.settings
    if isinstance(batching := task.batching, WholeGraph):
        batching = Neighbors(num_neighbors=[-1] * _HOPS_OF_A_WHOLE_GRAPH, **asdict(batching))
    batches = GraphBatches(store, batching, contents, root, settings.order, settings.seed)
    # Workers that are asked onto GPUs can still use a stored plan that CPUs made.
    device = "cpu" if placement.device == "cpu" else "auto"
    plans = batches.plans(workers.runtime, batches.requests(names), None, device)
    splits = batches.splits(workers.runtime, names, plans, features, placement.row_cache_bytes)
    return splits, [plan.file.folder for plan in plans.values()]
