"""Trials in the calling process, one after another. Optuna ends the poor ones early."""

import logging

import optuna

from raygraph.runtime.interface import RUNG_FACTOR, Search, Standing, TrialWork
from raygraph.scoped import log_level


class _EndedEarly(BaseException):
    """No `except Exception` in a trial takes it for a failure."""


def run_trials(search: Search, work: TrialWork, count: int) -> None:
    with log_level("optuna", logging.ERROR):
        pruner = optuna.pruners.SuccessiveHalvingPruner(search.first_rung, RUNG_FACTOR)
        study = search.study(pruner=pruner)
        for _ in range(count):
            asked = study.ask()
            study.tell(asked, _run(search, work, asked)["score"])


def _run(search: Search, work: TrialWork, asked: optuna.Trial) -> Standing:
    trial = search.next(asked)

    def report(standing: Standing) -> None:
        asked.report(standing["score"], standing["epoch"])
        if asked.should_prune() and not trial.is_spared:
            raise _EndedEarly(standing)

    try:
        last = work(trial, report)
    except _EndedEarly as ended:
        (last,) = ended.args
    search.ended(trial, last)
    return last
