"""Searching for a model's settings, in trials that share plans, features and cached batches."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from raygraph import progress
from raygraph.batching.settings import DEVICES
from raygraph.errors import InputError, RaygraphError, require_choice, require_integer
from raygraph.fitting import _publish
from raygraph.graph import Graph
from raygraph.run import ModelName, Run
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime, Standing, Trial, require_workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.publish import check_destination, publish_folder
from raygraph.store.run import RUN_FORMAT, read_metrics, read_run, write_run
from raygraph.store.search import BEST, SEARCH_FORMAT, trial_folder
from raygraph.store.successor import Successor
from raygraph.training.factory import Factory
from raygraph.training.flags import (
    Flags,
    batching_of,
    check_plan_flags,
    for_graph,
    given_flags,
    is_stock,
)
from raygraph.training.search import ENDED_EARLY, FAILED, FINISHED, Search
from raygraph.training.settings import DEFAULT_TRIALS, merit, watched
from raygraph.training.setup import Setup
from raygraph.training.space import (
    Space,
    batchings_in,
    check_space,
    default_space,
    one_at_a_time,
    plain,
    with_settings,
)
from raygraph.workloads import Placement, Workload, prepared


def tune(
    graph: Graph | PathLike,
    out: PathLike,
    model: ModelName | None = None,
    *,
    trials: int = DEFAULT_TRIALS,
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
    require_integer("--trials", trials, minimum=1)
    workers = require_integer("--workers", workers, minimum=1)
    require_choice("device", device, DEVICES)
    named = model if model is None or is_stock(model) else Factory.of(model)
    flags = given_flags(flags | {"model": named})
    store = (graph if isinstance(graph, Graph) else Graph.open(graph))._store
    from_defaults, space = (
        space is None,
        default_space(for_graph(store, flags)) if space is None else plain(space),
    )
    check_space(
        space, {k: v for k, v in for_graph(store, flags).items() if k in flags or k not in space}
    )
    factories = {name: Factory.of(name) for name in space.get("model", []) if not is_stock(name)}
    folder = Location.of(out)
    work = _Trials(store, flags, factories, folder, None if plans is None else Location.of(plans))
    setups = [work.setup_for(each) for each in ([{}] if from_defaults else one_at_a_time(space))]
    setups[0].require_model()
    check_plan_flags(flags, plans)
    focused = store.focused(setups[0].problem.node_type)
    if setups[0].problem.links is None and not len(focused.labelled(focused.nodes, "val")):
        raise InputError(f"A search needs labelled validation nodes, which {store.location} lacks.")
    search = Search(folder, space, setups[0].fit, from_defaults=from_defaults)
    with one_writer(folder):
        own = [each for each in (named, *factories.values()) if isinstance(each, Factory)]
        search.open(store, flags, [each.digest() for each in own], overwrite=overwrite)
        if (count := search.left_of(trials)) > 0:
            runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
            runtime.start()
            gpu = require_workers(runtime, workers, device, "trial")
            runtime.require_shared(folder, "the search")
            batchings = [
                batching_of(for_graph(store, {**flags, **each})) for each in batchings_in(space)
            ]
            placement = Placement(device=device, gpu=gpu, plans=plans)
            with prepared(store, setups[0], runtime, placement, batchings) as workload:
                if not workload.job(setups[0]).splits._has_validation:
                    raise InputError("A search needs validation links. See --holdout.")
                work = replace(work, folder=search.folder, gpu=gpu, workload=workload)
                with search.running():
                    runtime.search(search, work, count, workers=workers, gpu=gpu)
        best = search.best()
        record, weights = read_run(source := trial_folder(search.folder, best["number"]))
        table = [{k: v for k, v in each.items() if "score" not in k} for each in search.trials]
        metrics = read_metrics(source) | {"trial": best["number"], "trials": table}
        _publish(search.folder / BEST, store, record, weights, metrics, overwrite=True)
        if search.folder != folder:
            check_destination(folder, SEARCH_FORMAT, overwrite=True)
            Successor(folder).take_over([])
    return Run(folder / BEST, best["settings"].get("model", model))


@dataclass(frozen=True)
class _Trials:
    """What is sent to each trial's process. `factories` has the space's own models."""

    store: GraphStore
    flags: Flags
    factories: dict[str, Factory]
    folder: Location
    plans: Location | None
    gpu: bool = False
    workload: Workload | None = None

    def setup_for(self, settings: Flags) -> Setup:
        flags = with_settings(self.flags, settings)
        if settings.get("model") in self.factories:
            flags["model"] = self.factories[flags["model"]]
        return Setup.of(self.store, flags, 1)

    def __call__(self, trial: Trial, report: Callable[[Standing], None]) -> Standing:
        start, metric = time.perf_counter(), self.flags.get("metric")
        bests: list[dict[str, float]] = []  # after each epoch, the best so far

        def standing(state: str, metrics: dict[str, Any]) -> Standing:
            name = watched(metrics, metric)
            return {
                "state": state,
                "epoch": len(bests),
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
            kind = "" if isinstance(error, RaygraphError) else f"{type(error).__name__}: "
            return standing(FAILED, {}) | {"error": f"{kind}{error}"}

    def _run(self, trial: Trial, on_epoch: Callable[[dict[str, float]], None]) -> dict[str, Any]:
        assert self.workload is not None
        job, start = self.workload.job(self.setup_for(trial.settings)), time.perf_counter()
        weights, metrics = job(on_epoch, self.gpu)
        metrics = {"seconds": time.perf_counter() - start, **metrics}
        setup, exact = self.workload.evaluated(job, weights, choose_runtime("local"), 1)
        metrics, record = exact | metrics, setup.record(self.store, self.plans, 1)
        place = trial_folder(self.folder, trial.number)
        with publish_folder(place, RUN_FORMAT, overwrite=True) as staged:
            write_run(staged, record, weights, metrics)
        return metrics
