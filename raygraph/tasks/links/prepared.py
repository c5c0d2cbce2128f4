"""The link task with its links split and its features served."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Shared
from raygraph.batching.link_graph import Stage
from raygraph.batching.ordering import Fixed
from raygraph.batching.settings import Neighbors
from raygraph.batching.subgraphs import batch_sizes, row_uses
from raygraph.errors import InputError
from raygraph.metrics import Metrics
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.task import Objective, Prepared, Questions, Task, thinned
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, NodeType
from raygraph.streaming.link_supplier import LinkSupplier
from raygraph.streaming.stream import Split
from raygraph.tasks.links.checks import check_links, check_the_future
from raygraph.tasks.links.evaluation import evaluated
from raygraph.tasks.links.ranker import Ranker, link_split, predicted

if TYPE_CHECKING:
    from raygraph.models.base import Model
    from raygraph.streaming.loader import Loader
    from raygraph.tasks.links.task import LinkTask


@contextmanager
def prepared_links(
    task: "LinkTask", store: GraphStore, workers: Workers, placement: Placement, *, is_resumed: bool
) -> Iterator["PreparedLinks"]:
    links, runtime = task.settings, workers.runtime
    edges = predicted(store, links)
    if not is_resumed:
        check_links(store, edges, links)
    runtime.require_shared(store.location, "the graph")
    split, stages = link_split(runtime, store, links, ["val", "test"])
    counts = {"train": len(stages["val"].known.indices)}
    counts |= {name: len(stage.wanted.indices) for name, stage in stages.items()}
    column = links.edge_split or links.edge_time
    how = f'by "{column}"' if column else "by a hash of the pair"
    progress.say(f"Links, split {how}: {', '.join(f'{counts[name]:,} {name}' for name in counts)}.")
    if not counts["train"]:
        raise InputError(f"The split {how} leaves no link to train on. See --holdout.")
    if not is_resumed:
        check_the_future(store, edges, links, split, sum(counts[name] > 0 for name in stages))
    shared = {name: runtime.share(stage) for name, stage in stages.items()}
    del split, stages  # A generator would hold on to them for all of training.
    with closing(runtime.serve_features(store)) as features:
        features.await_ready()
        yield PreparedLinks(
            task=task,
            store=store,
            runtime=runtime,
            features=features,
            placement=placement,
            stages=shared,
            counts=counts,
            gpu=workers.gpu,
        )


@dataclass(frozen=True, kw_only=True)
class PreparedLinks(Prepared):
    """Only training has batches, since the other splits are ranked against all candidates.

    Attributes:
        stages: The graphs for "val", which training uses too, and for "test".
        counts: Of each split's links.
        gpu: Whether training is on GPUs, where the features then stay.
    """

    task: "LinkTask"
    stages: dict[str, Shared[Stage]]
    counts: dict[str, int]
    gpu: bool

    def questions(self, split: str) -> Questions:
        links = (
            self.stages["val"].get().known if split == "train" else self.stages[split].get().wanted
        )
        return Questions(links.row_of_each_entry(), links.indices)

    @property
    def has_validation(self) -> bool:
        return self.counts["val"] > 0

    def batches(self) -> dict[str, "Loader"]:
        from raygraph.streaming.loader import Loader

        store, links, batching = self.store, self.task.settings, self.task.batching
        sizes = batch_sizes(self.counts["train"], batching.batch_size)
        # A checkpoint has this digest, so add a setting only where it is not at its default.
        how_split = links.key, links.edge_split, links.edge_time, links.holdout
        fanouts = batching.num_neighbors if isinstance(batching, Neighbors) else None
        how_drawn = batching.batch_size, fanouts, links.negatives, links.seed
        digest = digest_of([store.fingerprint, how_split, how_drawn])
        graph = (
            store,
            predicted(store, links),
            self.stages["val"],
            None if self.gpu else self.features,
        )
        supplier = LinkSupplier(*graph, batching, links.negatives, links.seed, sizes, digest)
        split = Split(supplier, Fixed(list(range(len(sizes)))), self._finisher, 1)
        return {"train": Loader(split, self.runtime, None, links.seed)}

    def scaling_rows(self, nodes: NodeType) -> np.ndarray:
        """None from after the training period."""
        if self.store.is_timed(nodes):
            return thinned(np.flatnonzero(self.stages["val"].get().of_type(self.store, nodes)))
        return thinned(range(nodes.count))

    def objective(self, model: "Model", *, is_new: bool) -> Objective:
        from raygraph.tasks.links.objective import LinkObjective

        return LinkObjective(self, model)

    def evaluate(
        self, fitted: Fitted, workers: Workers, contenders: Mapping[str, Fitted]
    ) -> tuple[Task, Metrics]:
        with workers.predicting(self.store, self.features) as (workers, features):
            rankers = {
                split: Ranker(self.task.settings, self.store, features, stage, fitted)
                for split, stage in self.stages.items()
            }
            settings, metrics = evaluated(rankers, workers, [*contenders][-1:])
        return replace(self.task, settings=settings), metrics

    def _finisher(self) -> Callable[[Arrays | None], Any]:
        from raygraph.streaming.resident import resident_rows
        from raygraph.tasks.links.batch import to_batch  # Loads PyG.

        store, resident = self.store, None
        if self.gpu and isinstance(self.task.batching, Neighbors):
            types = [nodes for nodes in store.node_types if nodes.attribute(FEATURES)]
            resident = resident_rows(store, self.features, types, partial(row_uses, store, []))
        return partial(to_batch, store.node_types, resident=resident)
