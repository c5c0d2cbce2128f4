"""A label task with its plans made and its features served, and its final evaluation."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import progress
from raygraph.batching.in_time import training_period
from raygraph.batching.schedule import permutation
from raygraph.batching.settings import Batching
from raygraph.inference.writing import Sums, matrix_of
from raygraph.leaderboard import CONSTANT
from raygraph.metrics import Metrics
from raygraph.models.history import asked_type
from raygraph.runtime.interface import BatchCache
from raygraph.runtime.settings import Placement
from raygraph.runtime.tuning import default_cache_bytes
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Answered, Objective, Prepared, Questions, Task, thinned
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, NodeType
from raygraph.streaming.stream import Split
from raygraph.tasks.labels.labels import labels_in
from raygraph.tasks.labels.predictor import Predictor

if TYPE_CHECKING:
    from raygraph.models.base import Model
    from raygraph.models.heads import Head
    from raygraph.streaming.loader import Loader
    from raygraph.tasks.labels.task import NodeTask


_HELD_OUT = ("val", "test")
# Of each held-out split, the driver holds the outputs for so many nodes.
_MOST_HELD_OUT_CELLS, _FEWEST_HELD_OUT_ROWS = 1 << 21, 5000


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
    task.check_unused(store, is_resumed=is_resumed)
    names = ["train", "val"] if len(store.labelled(store.nodes, "val")) else ["train"]
    runtime, splits, plans = workers.runtime, {}, []
    runtime.require_shared(store.location, "the graph")
    with (
        closing(runtime.serve_features(store)) as features,
        # A cached batch saves less time if all of its rows are on this machine anyway.
        closing(
            runtime.batch_cache(
                int(task.cache_share * default_cache_bytes()) // 2 if features.near.all() else None
            )
        ) as cache,
    ):
        for batching in dict.fromkeys([task.batching, *batchings]):
            other = replace(task, batching=batching)
            splits[batching], own = other.splits(store, names, workers, features, placement)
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
    _held_out: dict[str, dict[str, Answered]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held_out": {}}

    def questions(self, split: str) -> Questions:
        return Questions(self.store.labelled(self.store.nodes, split), labels_in(self.store, split))

    def batches(self) -> dict[str, "Loader"]:
        from raygraph.streaming.loader import Loader

        splits, seed = self.splits[self.task.batching], self.task.settings.seed
        return {name: Loader(splits[name], self.runtime, self.cache, seed) for name in splits}

    def forget_batches(self) -> None:
        self.cache.forget()

    def scaling_rows(self, nodes: NodeType) -> np.ndarray:
        """The training nodes, and of another type none from after the training period."""
        store = self.store
        if nodes == store.nodes:
            return store.labelled(nodes, "train")
        if store.has_targets and store.is_timed(nodes):
            return thinned(np.flatnonzero(store.times(nodes) <= training_period(store)[1]))
        return super().scaling_rows(nodes)

    def objective(self, model: "Model", *, is_new: bool) -> Objective:
        from raygraph.tasks.labels.objective import LabelObjective, fit_head

        fit_head(model.head, self.task, self.store, is_new=is_new)
        return LabelObjective(model)

    @property
    def can_do_without_the_graph(self) -> bool:
        has_rows = any(len(self.store.labelled(self.store.nodes, split)) for split in _HELD_OUT)
        is_whole = self.task.signature.graph_size is not None  # Then it is without the edges.
        own = self.store.node_types if is_whole else [self.store.nodes]
        own = [asked_type(self.store)] if self.task.signature.history else own
        return has_rows and any(nodes.attribute(FEATURES) for nodes in own)

    def fitted_head(self) -> "Head":
        from raygraph.tasks.labels.objective import fit_head

        fit_head(head := self.task.head(), self.task, self.store, is_new=True)
        return head

    def held_out(self, fitted: Fitted, workers: Workers) -> dict[str, Answered]:
        import torch

        questions = {split: self._sample_of(split) for split in _HELD_OUT}
        questions = {split: own for split, own in questions.items() if len(own.nodes)}
        if fitted.members:
            found = [self.held_out(member, workers) for member in fitted.members.values()]
            return {
                split: Answered(fitted.combined([each[split].outputs for each in found]), labels)
                for split, (_, labels) in found[0].items()
            }
        if (
            key := type(fitted).__name__ + hashlib.sha256(fitted.data).hexdigest()
        ) not in self._held_out and questions:
            nodes = np.unique(np.concatenate([own.nodes for own in questions.values()], dtype="i8"))
            outputs = Predictor(self.task, fitted, Request()).outputs
            matrix = matrix_of(partial(outputs, workers, self.placement, self.features), nodes)
            self._held_out[key] = {
                split: Answered(*map(torch.from_numpy, (matrix[nodes.searchsorted(own)], labels)))
                for split, (own, labels) in questions.items()
            }
        return self._held_out.get(key, {})

    def evaluate(
        self, fitted: Fitted, workers: Workers, contenders: Mapping[str, Fitted]
    ) -> tuple[Task, Metrics]:
        from raygraph.tasks.labels.leaderboard import constant_outputs, leaderboard

        task, sums = self.task, self._sums(fitted, workers)
        curve = _curve_of(task, sums)
        if isinstance(task.settings.threshold, str):
            task = task.with_threshold(task.settings.threshold, curve)
            sums = replace(self, task=task)._sums(fitted := replace(fitted, task=task), workers)
        _warn_of_one_answer(task, sums)
        unseen = {split: sums[split] for split in sums if split != "train"}
        metrics = Predictor(task, fitted, Request()).metrics(unseen)
        metrics |= curve
        if task.labels.threshold is not None:
            metrics["threshold"] = task.labels.threshold
        if contenders and unseen:
            found = {name: self.held_out(each, workers) for name, each in contenders.items()}
            head, training = fitted.head, labels_in(self.store, "train")
            constant = constant_outputs(head, training, task.labels.width)
            first = next(iter(found.values())).items()
            always = {split: Answered(constant.expand(len(y), -1), y) for split, (_, y) in first}
            rows, metric = {CONSTANT: always, **found}, task.settings.metric
            metrics |= leaderboard(head, rows, metrics, metric, are_serial=task.are_serial)
        return task, metrics

    def _sums(self, fitted: Fitted, workers: Workers) -> Sums:
        """Over all held-out nodes, or without any over the training nodes."""
        sizes = [len(self.questions(split).nodes) for split in _HELD_OUT]
        if 0 < max(sizes) <= self._sample_size:
            head, found = fitted.head.cpu(), self.held_out(fitted, workers)
            if all(outputs.isfinite().all() for outputs, _ in found.values()):
                return {
                    split: head.sums(head.loss(*answered), *answered).numpy()
                    for split, answered in found.items()
                }
        splits = _HELD_OUT if max(sizes) else ["train"]
        nodes = np.unique(np.concatenate([self.questions(s).nodes for s in splits], dtype="i8"))
        predictor = Predictor(self.task, fitted, Request())
        return predictor.sums(workers, self.placement, self.features, nodes)

    def _sample_of(self, split: str) -> Questions:
        nodes, labels = self.questions(split)
        chosen = np.sort(permutation(len(nodes), 0)[: self._sample_size])
        return Questions(nodes[chosen], labels[chosen])

    @property
    def _sample_size(self) -> int:
        return max(_MOST_HELD_OUT_CELLS // self.task.labels.width, _FEWEST_HELD_OUT_ROWS)


def _curve_of(task: "NodeTask", sums: Sums) -> Metrics:
    import torch

    from raygraph.models.heads import Binary

    if task.labels.kind != "binary" or "val" not in sums:
        return {}
    return {"thresholds": Binary(task.labels.rare_class).curve(torch.tensor(sums["val"]))}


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
