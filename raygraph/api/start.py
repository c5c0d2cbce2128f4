"""Going on from an earlier run's weights, on a newer graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from raygraph.api.run import ModelName, Run
from raygraph.api.setup import Setup, check_flags
from raygraph.errors import InputError
from raygraph.learners.network.settings import FitSettings
from raygraph.learners.weights import with_embeddings_by_id
from raygraph.metrics import METRIC_TITLES, Metrics
from raygraph.runtime.workers import Workers
from raygraph.seams.task import Prepared
from raygraph.settings import Flags, among, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.job import JobFolder
from raygraph.store.location import Location
from raygraph.store.run import RUN_FORMAT, graph_of

_MAY_DIFFER = [name for name in declared(FitSettings) if name not in ("seed", "metric")]


def run_at(given: Any, model: ModelName | None) -> Run:
    """`given` is a job, a run's folder or a `Run`."""
    place = Location.of(getattr(given, "path", given))
    return Run(place if RUN_FORMAT.peek(place) is not None else JobFolder(place).run, model)


@dataclass(frozen=True)
class Start:
    run: Run
    store: GraphStore  # the newer one

    def setup(self, flags: Flags, workers: int) -> Setup:
        """The earlier run's, with a short schedule."""
        earlier = Setup(self.run._task, self.run._learner)
        if differing := earlier.differing({k: v for k, v in flags.items() if k not in _MAY_DIFFER}):
            name, value, _ = differing
            raise InputError(f"With --from, {as_flag(name)} stays {value}. Leave that flag out.")
        check_flags(
            type(earlier.task),
            {**among(earlier.flags(), [*earlier.task.defining, "model"]), **flags},
        )
        task = earlier.task.continued(self._earlier, self.store)
        return Setup(
            task, earlier.learner.continued(task, self.store, among(flags, _MAY_DIFFER), workers)
        )

    @cached_property
    def weights(self) -> bytes:
        run = self.run
        return with_embeddings_by_id(
            run._fitted.data, run._task.signature, self._earlier, self.store
        )

    def metrics(self, prepared: Prepared, workers: Workers) -> Metrics:
        """The earlier model's, on the newer graph's held-out rows."""
        task = replace(self.run._task, signature=prepared.task.signature)
        fitted = replace(
            self.run._learner.load(task, self.weights), graph=prepared.store, gpu=workers.gpu
        )
        scores = prepared.evaluate(fitted, workers, {})[1]
        return among(
            scores, [f"{split}_{name}" for split in ("val", "test") for name in METRIC_TITLES]
        )

    @cached_property
    def _earlier(self) -> GraphStore:
        store = GraphStore(graph_of(self.run._record, self.run._folder))
        if store.fingerprint != self.run._record.graph_fingerprint:
            raise InputError(f"--from needs the run's own graph, and {store.location} is another.")
        return store
