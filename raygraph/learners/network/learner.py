"""A network as a `Learner`: its settings, and the driver's side of training it."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from raygraph.errors import InputError
from raygraph.learners.network.fitted import FittedNetwork, untrained_model
from raygraph.learners.network.launch import Job
from raygraph.learners.network.settings import FitSettings
from raygraph.learners.weights import KNOWN, as_data, known_labels, prefixed, weights_in
from raygraph.metrics import Metrics
from raygraph.models.choice import ModelSettings, model_of, name_of, stored_model
from raygraph.models.own.settings import OwnSettings
from raygraph.models.settings import StockSettings
from raygraph.runtime.interface import Report
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted, Learner, Saving
from raygraph.seams.settings import Request
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord

_SHARE_OF_EPOCHS_TO_GO_ON, _FEWEST_EPOCHS_TO_GO_ON, _SHARE_OF_THE_RATE = 0.1, 2, 0.2


@dataclass(frozen=True)
class Network(Learner):
    model: ModelSettings
    settings: FitSettings

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        FitSettings._among(flags)

    @classmethod
    def of(cls, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        """Whoever gives `epochs` gets them all, unless they also give `patience`."""
        defaults = dict(task.fit_defaults(store, workers))
        if "epochs" in flags:
            del defaults["patience"]
        flags = {**defaults, **flags}
        return cls(model_of(flags, task.models), FitSettings._among(flags))

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        return cls(stored_model(record.model), FitSettings._among(record.fit))

    def entries(self) -> dict[str, Any]:
        return {"model": self.model.entry(), "fit": asdict(self.settings)}

    def flags(self) -> dict[str, Any]:
        return self.model.flags() | asdict(self.settings)

    def with_model(self, model: object, *, may_differ: bool = False) -> Self:
        if model is None:
            return self
        if isinstance(self.model, OwnSettings):
            return replace(self, model=self.model.named_again(model, may_differ=may_differ))
        if model != self.model.kind:
            raise InputError(f"The run's model is {self.model.kind}, and not {name_of(model)}.")
        return self

    def check(self, task: Task, request: Request | None = None) -> None:
        """A user's model has to be named, and to work on a small graph."""
        if isinstance(self.model, OwnSettings):
            self.model.require_factory()
            model = untrained_model(self.model, task).eval()
            if request is not None and request.embeddings:
                model.check_embeddings(is_exact=request.inference == "exact")

    def fit(
        self, prepared: Prepared, workers: Workers, report: Report, saving: Saving | None
    ) -> tuple[Fitted, Metrics]:
        job, start = Job(self.model, self.settings, prepared, saving), time.perf_counter()
        weights, metrics = job.launch(workers, report) if saving else job(report, workers.gpu)
        if saving:
            prepared.forget_batches()
        if prepared.task.signature.readings is not None:
            known = known_labels(prepared).stored(prepared.store, prepared.store.nodes)
            weights = as_data(weights_in(weights) | prefixed(KNOWN, known))
        fitted = replace(self.load(prepared.task, weights), graph=prepared.store, gpu=workers.gpu)
        return fitted, {"seconds": time.perf_counter() - start, **metrics}

    def continued(self, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        usual = FitSettings._among(task.fit_defaults(store, workers))
        epochs = max(round(usual.epochs * _SHARE_OF_EPOCHS_TO_GO_ON), _FEWEST_EPOCHS_TO_GO_ON)
        short = {
            "epochs": epochs,
            "patience": None,
            "lr": min(self.settings.lr, usual.lr * _SHARE_OF_THE_RATE),
        }
        return replace(
            self, settings=FitSettings._among({**asdict(self.settings), **short, **flags})
        )

    def load(self, task: Task, data: bytes) -> Fitted:
        if isinstance(stock := self.model, StockSettings):  # Building it could take all memory.
            sizes = [stock.layers, stock.hidden * (stock.layers > 1), task.signature.num_outputs]
            if 4 * max(*sizes, *(given.size for given in task.signature.inputs)) > len(data):
                raise ValueError("its model is larger than its weights")
        return FittedNetwork(task=task, data=data, settings=self.model)
