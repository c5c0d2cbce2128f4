"""Boosted trees as a `Learner`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from raygraph import progress
from raygraph.errors import InputError
from raygraph.inference.kept import outputs_once
from raygraph.inference.layered import Block
from raygraph.inference.nearby import outputs_near
from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.learners.network.settings import FitSettings
from raygraph.learners.trees.booster import Booster
from raygraph.learners.trees.settings import TreeSettings
from raygraph.learners.weights import TREES, FromWeights
from raygraph.metrics import Metrics
from raygraph.models.choice import name_of
from raygraph.models.own.factory import users_code
from raygraph.models.settings import StockSettings
from raygraph.runtime.interface import Features, Report
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted, Learner, Saving
from raygraph.seams.settings import CommonSettings, Request
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from raygraph.learners.trees.aggregates import Aggregates
    from raygraph.models.base import Model

NAME = "trees"

_OF_NETWORKS = {*declared(StockSettings), *declared(FitSettings)} - {*declared(CommonSettings)}


@dataclass(frozen=True)
class Trees(Learner):
    """With `hops` 0 they read a node's own features alone, which is a baseline."""

    common: CommonSettings
    settings: TreeSettings = field(default_factory=TreeSettings)
    hops: int = 2

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        if given := sorted(_OF_NETWORKS & flags.keys()):
            raise InputError(f"{as_flag(given[0])} is for networks, and not for the model {NAME}.")
        TreeSettings.of(flags.get("model_args"))

    @classmethod
    def of(cls, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        given = {**task.tree_defaults(store), **flags.get("model_args", {})}
        return cls(CommonSettings._among(flags), TreeSettings.of(given))

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        return cls(CommonSettings._among(record.fit), TreeSettings.of(record.model["trees"]))

    def entries(self) -> dict[str, Any]:
        return {"model": {"kind": NAME, "trees": asdict(self.settings)}, "fit": asdict(self.common)}

    def flags(self) -> dict[str, Any]:
        return {"model": NAME, "model_args": asdict(self.settings), **asdict(self.common)}

    def with_model(self, model: object, *, may_differ: bool = False) -> Self:
        if model not in (None, NAME):
            raise InputError(f"The run's model is {NAME}, and not {name_of(model)}.")
        return self

    def check(self, task: Task, request: Request | None = None) -> None:
        if request is not None and (request.embeddings or request.inference != "exact"):
            flag = "--embeddings" if request.embeddings else "--inference batches"
            raise InputError(f"{flag} is for networks, and not for the model {NAME}.")

    def fit(
        self, prepared: Prepared, workers: Workers, report: Report, saving: Saving | None
    ) -> tuple[Fitted, Metrics]:
        start = time.perf_counter()
        # The table has the features of many nodes, which a cluster's head is to be spared.
        data, history, kept = workers.runtime.direct(partial(self._grown, prepared, workers))
        seconds = time.perf_counter() - start
        if self.hops and saving:
            progress.say(f"Grew {progress.counted(kept, 'tree')} in {seconds:.1f} s.")
        for losses in history if saving else ():  # A trial of trees is never ended early.
            report(losses)
        fitted = replace(self.load(prepared.task, data), graph=prepared.store)
        return fitted, {"seconds": seconds, "best_epoch": max(kept, 1), "epochs": history}

    def _grown(self, prepared: Prepared, workers: Workers) -> tuple[bytes, list[Metrics], int]:
        from raygraph.learners.trees.fit import fit_trees  # Loads torch and scikit-learn.

        return fit_trees(prepared, workers, self.hops, self.settings, self.common.seed)

    def load(self, task: Task, data: bytes) -> Fitted:
        return FittedTrees(task=task, data=data, hops=self.hops)


@dataclass(frozen=True, kw_only=True)
class FittedTrees(FromWeights):
    hops: int

    @property
    def model(self) -> "Model":
        raise InputError(f"The run's model is {NAME}, which is no torch module.")

    @contextmanager
    def outputs(
        self, workers: Workers, features: Features, batches: Callable[[], Split], request: Request
    ) -> Iterator[Outputs]:
        """They are always exact."""
        layers = partial(self._aggregates, GraphView(self.store, features))
        with outputs_once(workers.on_cpus(), layers, layers().digest) as outputs:
            assert outputs is not None
            yield outputs

    def outputs_near(self, graph: GraphView, nodes: np.ndarray) -> Iterator[Block]:
        return outputs_near(self._aggregates(graph), graph, nodes)

    def outputs_in(self, batch: Any, request: Request) -> Block:
        import torch

        values = torch.from_numpy(self._booster.outputs(self.task.table_in(batch, self.hops)))
        return Block(np.arange(len(values)), values, values[:, :0])

    def _aggregates(self, graph: GraphView) -> "Aggregates":
        from raygraph.learners.trees.aggregates import Aggregates
        from raygraph.learners.trees.histories import Histories
        from raygraph.learners.trees.substructures import Substructures

        signature, arrays = self.task.signature, self._arrays(f"{TREES}projections.")
        projections = {signature.inputs[int(place)].name: arrays[place] for place in arrays}
        finish = self._booster.outputs
        if signature.history is not None:
            return Histories(signature, graph, self._known, {}, 0, finish, has_rows=self.hops > 0)
        if signature.graph_size is not None:
            colours = self._arrays(TREES)["colours"].view(np.uint64) if self.hops else None
            return Substructures(
                signature, graph, self._known, projections, 0, finish, colours=colours
            )
        return Aggregates(signature, graph, self._known, projections, self.hops, finish)

    @cached_property
    def _booster(self) -> Booster:
        from raygraph.models.heads import Multiclass

        with users_code("The run's trees are damaged"):
            return Booster.load(self._arrays(TREES), picks_one=isinstance(self.head, Multiclass))
