"""Searching for a model's settings, in trials that share plans, features and cached batches."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from raygraph import progress
from raygraph.api.graph import Graph, store_of
from raygraph.api.run import ModelName, Run
from raygraph.api.setup import Setup, check_flags, given_flags
from raygraph.api.training import publish_run
from raygraph.errors import InputError, RaygraphError
from raygraph.learners.lookup import contenders
from raygraph.learners.search import (
    ENDED_EARLY,
    FAILED,
    FINISHED,
    StoredSearch,
    earlier_default_space,
)
from raygraph.learners.settings import SearchSettings
from raygraph.learners.space import (
    batchings_in,
    check_space,
    default_space,
    one_at_a_time,
    plain,
    with_settings,
    without_given,
)
from raygraph.metrics import Metrics, merit, watched
from raygraph.models.choice import is_stock
from raygraph.models.own.factory import Factory
from raygraph.runtime.interface import Runtime, Standing, Trial
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.task import Prepared, Space, Task
from raygraph.settings import Flags, flags_of
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.publish import check_destination, publish_folder
from raygraph.store.run import RUN_FORMAT, RunRecord, read_metrics, read_run, write_run
from raygraph.store.search import BEST, SEARCH_FORMAT, trial_folder
from raygraph.store.successor import Successor
from raygraph.tasks.lookup import refuse_foreign_flags, task_for

_TRIALS_IN_A_BLEND = 4


def tune(
    graph: Graph | PathLike,
    out: PathLike,
    model: ModelName | None = None,
    *,
    trials: int = SearchSettings.trials,
    space: Space | None = None,
    workers: int = 1,
    device: str = "auto",
    runtime: str | Runtime = "auto",
    overwrite: bool = False,
    plans: PathLike | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Run:
    """Searches for the settings with the best validation score, as `raygraph tune` does.

    Example:
        >>> run = raygraph.tune("job/graph", "search", space={"layers": [2, 3], "lr": (1e-3, 0.1)})
        >>> run.path, len(run.metrics["trials"])
        ('search/best', 20)

    Args:
        out: A new or empty folder, or that of the same search, which then goes on.
        trials: How many in all, with those of earlier calls.
        space: For each setting, a list of choices or a tuple with the ends of a range. A model's
            argument is "model_arg.KEY". See docs/tuning.md for the default.
        workers: How many trials run at a time, each in one process.
        model, **flags: As for `train`. They hold for all trials.

    Returns:
        The run `out/best`, whose `metrics["trials"]` describes each trial.
    """
    trials = SearchSettings(trials=trials).trials
    placement = Placement(
        workers=workers, device=device, runtime=runtime, plans=plans, verbose=verbose
    )
    named = model if model is None or is_stock(model) else Factory.of(model)
    flags, store, folder = given_flags(flags | {"model": named}), store_of(graph), Location.of(out)
    task, from_defaults = task_for(store, flags), space is None
    space = _default_space(task, store, flags, folder, overwrite) if space is None else plain(space)
    check_space(space, task, flags)
    refuse_foreign_flags(task, flags_of(placement))
    for settings in one_at_a_time(space):
        check_flags(task, with_settings(flags, settings))
    factories = {name: Factory.of(name) for name in space.get("model", []) if not is_stock(name)}
    work = _Trials(store, flags, factories, folder)
    first, *_ = [work.setup_for(each) for each in ([{}] if from_defaults else one_at_a_time(space))]
    first.learner.check(first.task)
    search = StoredSearch(
        folder, space, first.flags(), task.first_trials if from_defaults else None
    )
    with one_writer(folder):
        own = [each for each in (named, *factories.values()) if isinstance(each, Factory)]
        search.open(store, flags, [each.digest() for each in own], overwrite=overwrite)
        count, started = search.left_of(trials), Workers.start(placement, "trial")
        started.runtime.require_shared(folder, "the search")
        batchings = [task.batching_of({**flags, **each}) for each in batchings_in(space)]
        with first.task.prepare(store, started, placement, batchings) as prepared:
            if not prepared.has_validation:
                raise InputError(
                    f"A search needs labelled validation nodes or held-out links, which "
                    f"{store.location} lacks. See --split-shares, or for links --holdout."
                )
            work = replace(work, folder=search.folder, gpu=started.gpu, prepared=prepared)
            if count > 0:
                with search.running():
                    started.runtime.search(search, work, count, workers=started.count, gpu=work.gpu)
            best, *others = search.ranked()[:_TRIALS_IN_A_BLEND]
            record, data, metrics = work.blended(best, others, started)
        table = [{k: v for k, v in each.items() if "score" not in k} for each in search.trials]
        metrics |= {"trial": best["number"], "trials": table}
        publish_run(search.folder / BEST, store, record, data, metrics, overwrite=True)
        if search.folder != folder:
            check_destination(folder, SEARCH_FORMAT, overwrite=True)
            Successor(folder).take_over([])
    return Run(folder / BEST, best["settings"].get("model", model))


def _default_space(
    task: type[Task], store: GraphStore, flags: Flags, folder: Location, overwrite: bool
) -> Space:
    earlier = None if overwrite else earlier_default_space(folder)
    return without_given(earlier, flags) if earlier else default_space(task, store, flags)


def _is_no_worse(metrics: Metrics, other: Metrics, metric: str | None) -> bool:
    return merit(metrics, metric) >= merit(other, metric)


@dataclass(frozen=True)
class _Trials:
    """What is sent to each trial's process. `factories` has the space's own models."""

    store: GraphStore
    flags: Flags
    factories: dict[str, Factory]
    folder: Location
    gpu: bool = False
    prepared: Prepared | None = None

    def setup_for(self, settings: Flags) -> Setup:
        return Setup.of(self.store, self._flags_for(settings), 1)

    def _flags_for(self, settings: Flags) -> Flags:
        flags = with_settings(self.flags, settings)
        if settings.get("model") in self.factories:
            flags["model"] = self.factories[flags["model"]]
        return flags

    def __call__(self, trial: Trial, report: Callable[[Standing], None]) -> Standing:
        start, metric = time.perf_counter(), self.flags.get("metric")
        bests: list[dict[str, float]] = []  # after each epoch, the best so far

        def standing(state: str, metrics: dict[str, Any]) -> Standing:
            name = watched(metrics, metric)
            return {
                "state": state,
                "epoch": len(bests) or len(metrics.get("epochs", ())),
                "seconds": time.perf_counter() - start,
                "metric": name,
                "value": metrics.get(f"val_{name}"),
                "score": merit(metrics, metric)[0] if name else -math.inf,
                "scores": [merit(best, metric)[0] for best in bests],
            }

        def on_epoch(metrics: dict[str, float]) -> None:
            bests.append(max([*bests[-1:], metrics], key=lambda each: merit(each, metric)))
            report(standing(ENDED_EARLY, bests[-1]))  # which it is, if no other report follows

        try:
            with progress.redirected(lambda _: None, stages=False):
                return standing(FINISHED, self._run(trial, on_epoch))
        except Exception as error:
            is_ours = isinstance(error, RaygraphError)  # Its flags are spelled when it is shown.
            message = error.args[0] if is_ours else f"{type(error).__name__}: {error}"
            return standing(FAILED, {}) | {"error": message}

    def blended(
        self, best: Standing, others: list[Standing], workers: Workers
    ) -> tuple[RunRecord, bytes, Metrics]:
        """The best trial with its leaderboard, and blended with the others unless that is worse."""
        assert self.prepared is not None
        (setup, fitted), metric = self._stored(best, workers), self.flags.get("metric")
        prepared = replace(self.prepared, task=setup.task)
        metrics = read_metrics(trial_folder(self.folder, best["number"]))
        rest = {f"network of trial {t['number']}": self._stored(t, workers) for t in others}
        pairs = {name: (other.learner, its) for name, (other, its) in rest.items()}
        if joined := setup.learner.joined(fitted, pairs, prepared, workers):
            with progress.redirected(lambda _: None):
                scores = prepared.evaluate(joined[1], workers, {})[1]
            if _is_no_worse(scores, metrics, metric):
                setup, fitted, metrics = (
                    replace(setup, learner=joined[0]),
                    joined[1],
                    metrics | joined[2],
                )
        rows = contenders(setup.learner, fitted, prepared, workers)
        task, exact = prepared.evaluate(fitted, workers, rows)
        record = replace(setup, task=task).record(self.store, prepared.placement.plans, 1)
        return record, fitted.data, metrics | exact

    def _stored(self, trial: Standing, workers: Workers) -> tuple[Setup, Fitted]:
        assert self.prepared is not None
        place = trial_folder(self.folder, trial["number"])
        record, data = read_run(place)
        setup, model = Setup.stored(record, place), self._flags_for(trial["settings"]).get("model")
        if isinstance(model, Factory):
            setup = replace(setup, learner=setup.learner.with_model(model))
        fitted = setup.learner.load(setup.task, data)
        return setup, replace(fitted, graph=self.prepared.store, gpu=workers.gpu)

    def _run(self, trial: Trial, on_epoch: Callable[[dict[str, float]], None]) -> dict[str, Any]:
        assert self.prepared is not None
        setup, here = self.setup_for(trial.settings), Workers.here(gpu=self.gpu)
        prepared = replace(self.prepared, task=setup.task)
        fitted, metrics = setup.learner.fit(prepared, here, on_epoch, None)
        task, exact = prepared.evaluate(fitted, here, {})
        record = replace(setup, task=task).record(self.store, prepared.placement.plans, 1)
        place = trial_folder(self.folder, trial.number)
        with publish_folder(place, RUN_FORMAT, overwrite=True) as staged:
            write_run(staged, record, fitted.data, exact | metrics)
        return exact | metrics
