"""Trials on Ray Tune: Optuna draws their settings, and ASHA ends the poor ones early."""

import logging
import signal
import sys
import tempfile
from functools import partial
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from raygraph.runtime.interface import RUNG_FACTOR, Search, Standing, Trial, TrialWork
from raygraph.runtime.ray import resources
from raygraph.runtime.tuning import tune_process
from raygraph.scoped import environment_defaults, handler_kept, log_level

_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def run_trials(search: Search, work: TrialWork, count: int, workers: int, gpu: bool) -> None:
    with (
        environment_defaults(_ENVIRONMENT),
        log_level("optuna", logging.ERROR),
        log_level("ray.tune", logging.CRITICAL),
        handler_kept(signal.SIGINT),
        tempfile.TemporaryDirectory() as folder,
    ):
        storage = optuna.storages.InMemoryStorage()
        study = search.study(storage=storage)
        searcher = OptunaSearch(
            partial(_draw, search),
            "score",
            "max",
            sampler=study.sampler,
            study_name=study.study_name,
            storage=storage,
        )
        each = tune.PlacementGroupFactory([resources.share_for_each(workers, gpu=gpu)])
        free = resources.free()
        tune.Tuner(
            tune.with_resources(tune.with_parameters(_trial, work=work), each),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Sparing(
                    "epoch", "score", "max", sys.maxsize, search.first_rung, RUNG_FACTOR
                ),
                num_samples=count,
                max_concurrent_trials=workers,
                reuse_actors=True,  # They have loaded torch, and own the cached batches.
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0, callbacks=[_Ends(search)]),
        ).fit()
        resources.await_free(free)


def _draw(search: Search, asked: Any) -> dict[str, Any]:
    return {"trial": [*search.next(asked)]}


def _trial(config: dict[str, Any], work: TrialWork) -> None:
    def report(standing: Standing) -> None:
        tune.report({"epoch": standing["epoch"], "score": standing["score"], "whole": [standing]})

    tune_process()
    report(work(Trial(*config["trial"]), report))


class _Sparing(ASHAScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if Trial(*trial.config["trial"]).is_spared else decision


class _Ends(tune.Callback):
    def __init__(self, search: Search) -> None:
        self._search = search

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._search.ended(Trial(*trial.config["trial"]), *trial.last_result["whole"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        crash = f"Its process ended, perhaps out of memory: {str(trial.get_error())[:300]}"
        (last,) = trial.last_result.get("whole", [{}])
        self._search.ended(Trial(*trial.config["trial"]), last, crash.splitlines()[0])
