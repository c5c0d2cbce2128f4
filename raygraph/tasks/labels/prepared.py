"""A label task with its plans made and its features served, and its final evaluation."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from raygraph import progress
from raygraph.batching.in_time import training_period
from raygraph.batching.settings import Batching
from raygraph.inference.writing import Sums
from raygraph.metrics import Metrics
from raygraph.runtime.interface import BatchCache
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Objective, Prepared, Questions, Task, thinned
from raygraph.store.graph import GraphStore
from raygraph.store.schema import NodeType
from raygraph.streaming.stream import Split
from raygraph.streaming.unused import check_unused_times, warn_of_unused_attributes
from raygraph.tasks.labels.labels import labels_in
from raygraph.tasks.labels.planning import planned_splits
from raygraph.tasks.labels.predictor import Predictor

if TYPE_CHECKING:
    from raygraph.models.base import Model
    from raygraph.streaming.loader import Loader
    from raygraph.tasks.labels.task import NodeTask


@contextmanager
def prepared_labels(
    task: "NodeTask",
    store: GraphStore,
    workers: Workers,
    placement: Placement,
    batchings: Sequence[Batching],
    *,
    is_resumed: bool,
) -> Iterator["PreparedLabels"]:
    if not is_resumed:
        task.labels.check_splits(store)
        check_unused_times(store, task.batching, task.signature.attributes)
    warn_of_unused_attributes(store, task.signature.edge_columns)
    names = ["train", "val"] if len(store.labelled(store.nodes, "val")) else ["train"]
    runtime, splits, plans = workers.runtime, {}, []
    runtime.require_shared(store.location, "the graph")
    with (
        closing(runtime.batch_cache(None)) as cache,
        closing(runtime.serve_features(store)) as features,
    ):
        for batching in dict.fromkeys([task.batching, *batchings]):
            other = replace(task, batching=batching)
            splits[batching], own = planned_splits(
                other, store, names, workers, features, placement
            )
            plans += own
        yield PreparedLabels(
            task=task,
            store=store,
            runtime=runtime,
            features=features,
            placement=placement,
            plans=plans,
            splits=splits,
            cache=cache,
        )


@dataclass(frozen=True, kw_only=True)
class PreparedLabels(Prepared):
    task: "NodeTask"
    splits: dict[Batching, dict[str, Split]]
    cache: BatchCache

    def questions(self, split: str) -> Questions:
        return Questions(self.store.labelled(self.store.nodes, split), labels_in(self.store, split))

    def batches(self) -> dict[str, "Loader"]:
        from raygraph.streaming.loader import Loader

        splits, seed = self.splits[self.task.batching], self.task.settings.seed
        return {name: Loader(splits[name], self.runtime, self.cache, seed) for name in splits}

    def scaling_rows(self, nodes: NodeType) -> np.ndarray:
        """The training nodes, and of another type none from after the training period."""
        store = self.store
        if nodes == store.nodes:
            return store.labelled(nodes, "train")
        if store.has_targets and store.is_timed(nodes):
            return thinned(np.flatnonzero(store.times(nodes) <= training_period(store)[1]))
        return thinned(range(nodes.count))

    def objective(self, model: "Model", *, is_new: bool) -> Objective:
        from raygraph.tasks.labels.objective import label_objective

        return label_objective(self.task, self.store, model, is_new=is_new)

    def evaluate(self, fitted: Fitted, workers: Workers) -> tuple[Task, Metrics]:
        predictor = Predictor(self.task, fitted, Request(), keeps_rows=False)
        sums = predictor.sums(workers, self.placement, self.features)
        task = self.task
        if task.settings.threshold == "auto":
            task = _with_best_threshold(task, sums)
            predictor = replace(predictor, task=task, fitted=replace(fitted, task=task))
            sums = predictor.sums(workers, self.placement, self.features)
        _warn_of_one_answer(task, sums)
        metrics = predictor.metrics({name: sums[name] for name in sums if name != "train"})
        threshold = task.labels.threshold
        return task, metrics | ({} if threshold is None else {"threshold": threshold})


def _with_best_threshold(task: "NodeTask", sums: Sums) -> "NodeTask":
    import torch

    from raygraph.models.heads import Binary

    labels = task.labels
    threshold = Binary(labels.rare_class).best_threshold(torch.tensor(sums["val"]))
    rare = labels.name_of(labels.rare_class)
    progress.say(f'Threshold: {threshold:.4g}, where "{rare}" has its best F1 on validation.')
    return replace(task, labels=replace(labels, threshold=threshold))


def _warn_of_one_answer(task: "NodeTask", sums: Sums) -> None:
    """Training nodes count only if there are no others, since a model can learn them by heart."""
    import torch

    from raygraph.models.heads import Multiclass

    head = task.head()
    unseen = [own for split, own in sums.items() if split != "train"] or [sums["train"]]
    answer = head.only_answer(torch.tensor(sum(unseen))) if isinstance(head, Multiclass) else None
    if answer is None:
        return
    ways = "--class-weight balanced, or better features"
    if task.labels.kind == "binary":
        ways = '--threshold auto or --class-weight balanced, or rank by "probability"'
    progress.warn(
        f'The model only ever answers "{task.labels.name_of(answer)}", so its accuracy is that '
        f"class's share. Try {ways}."
    )
