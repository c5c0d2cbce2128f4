"""The driver's side of a search: which trial is next, and the record of those that have ended."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from raygraph import progress
from raygraph.errors import InputError, RaygraphError
from raygraph.learners.space import as_drawn, combinations, drawn, size_of, within
from raygraph.metrics import as_figure
from raygraph.models.choice import name_of
from raygraph.runtime.interface import Standing, Trial
from raygraph.seams.task import Space
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.publish import check_destination
from raygraph.store.search import SEARCH_FORMAT, TRIALS, write_search
from raygraph.store.successor import Successor

FINISHED, ENDED_EARLY, FAILED = "finished", "ended early", "failed"

_RANDOM_TRIALS = 6
_SHARE_OF_EPOCHS_BEFORE_ENDING = 0.1


class StoredSearch:
    """A runtime's `Search`. It has the trials that the folder holds of the same search.

    Args:
        flags: Those of a trial, which say how long it trains.
        firsts: If given, the first trial has no settings of its own, and these follow. None of
            them is ended early.
    """

    def __init__(
        self, folder: Location, space: Space, flags: Flags, firsts: Sequence[Flags] | None
    ) -> None:
        epochs, patience = flags.get("epochs") or 0, flags.get("patience") or 0
        # Where an epoch has few steps, the first ones say little. The patience allows for that.
        self.first_rung = max(
            round(epochs * _SHARE_OF_EPOCHS_BEFORE_ENDING), min(patience, epochs // 4), 2
        )
        self.trials: list[dict[str, Any]] = []
        self.folder, self._space, self._seed = folder, space, flags["seed"]
        self._from_defaults = self._wants_defaults = firsts is not None
        self._firsts = [own for each in firsts or () if (own := within(space, each))]
        self._num_spared = 0 if firsts is None else 1 + len(self._firsts)
        self._queue: list[dict[str, Any]] = []
        self._inputs: dict[str, Any] = {}
        self._running: dict[int, dict[str, Any]] = {}  # settings, by number
        self._killed: list[dict[str, Any]] = []  # those that ran when the command was killed
        self._starts = self._number = 0

    def open(
        self, store: GraphStore, flags: Flags, code: list[str | None], *, overwrite: bool
    ) -> None:
        """`code` has the digest of each of the user's models.

        A search that is to replace another goes on in that one's successor, which `folder` is then.
        """
        folder = self.folder
        given = {k: name_of(v).rpartition(":")[2] if k == "model" else v for k, v in flags.items()}
        space = {k: {"range": v} if isinstance(v, tuple) else v for k, v in self._space.items()}
        inputs = {"graph": store.fingerprint, "flags": given, "space": space, "code": code}
        self._inputs = json.loads(json.dumps(inputs))
        (successor := Successor(folder)).finish()
        if overwrite or SEARCH_FORMAT.peek(folder) is None:
            check_destination(folder, SEARCH_FORMAT, overwrite=overwrite)
            if SEARCH_FORMAT.peek(folder) is not None:
                successor.folder.remove()
                self.folder = successor.folder
            return
        if self._inputs.items() <= (SEARCH_FORMAT.peek(successor.folder) or {}).items():
            folder = self.folder = successor.folder
        earlier = SEARCH_FORMAT.read(folder)
        if (
            earlier.setdefault("code", code) != code
            and earlier.get("flags") == self._inputs["flags"]
        ):
            raise InputError(
                f"The model's code has changed since the search in {folder} began. Restore it, or "
                "pass --overwrite to start again."
            )
        for name, value in self._inputs.items():
            if earlier.get(name) != value:
                raise InputError(
                    f"The search in {folder} began with the {name} {earlier.get(name)} and not "
                    f"{value}. Give the same, or pass --overwrite to start again."
                )
        self.trials, self._starts = earlier["trials"], earlier["starts"]
        self._number = max((trial["number"] for trial in self.trials), default=0)
        progress.say(f"The search goes on after {progress.counted(len(self.trials), 'trial')}.")
        self._killed = earlier["unended"]
        for settings in self._killed:
            if self._killed.count(settings) > 1:
                self._killed = [other for other in self._killed if other != settings]
                self._number += 1
                crash = "The command was killed twice during it, perhaps out of memory."
                self.ended(Trial(self._number, settings, False), {}, crash)
        self._wants_defaults &= all(trial["settings"] for trial in self.trials)

    def left_of(self, trials: int) -> int:
        """How many are still to run. A space that is no larger has each combination tried once."""
        if self._from_defaults:
            self._queue = [{}] * self._wants_defaults + self._firsts[max(self._number - 1, 0) :]
        if size_of(self._space) > trials or self._from_defaults:
            return trials - len(self.trials)
        tried = [trial["settings"] for trial in self.trials]
        every = json.loads(json.dumps(list(combinations(self._space))))
        self._queue = [settings for settings in every if settings not in tried]
        return min(len(self._queue), trials - len(self.trials))

    @contextmanager
    def running(self) -> Iterator[None]:
        self._starts += 1  # So other settings are drawn than before a kill.
        self._write()
        if not self.trials and (self.folder / TRIALS).is_folder():
            (self.folder / TRIALS).remove()
        try:
            yield
        finally:
            self._running = {}
            self._write()

    def study(self, **options: Any) -> Any:
        import optuna

        seed = (self._seed + 1000 * (self._starts - 1)) % (1 << 32)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler, **options)
        for earlier in self.trials:
            study.enqueue_trial(as_drawn(earlier["settings"], self._space))
            trial = study.ask()
            drawn(trial, self._space if earlier["settings"] else {})
            for epoch, score in enumerate(earlier["scores"], start=1):
                trial.report(score, epoch)
                trial.should_prune()  # This enters it at the rungs.
            study.tell(trial, -math.inf if earlier["state"] == FAILED else earlier["score"])
        for settings in self._queue:
            study.enqueue_trial(as_drawn(settings, self._space))
        return study

    def next(self, trial: Any) -> Trial:
        self._number += 1
        is_default, self._wants_defaults = self._wants_defaults, False
        settings = self._running[self._number] = {} if is_default else drawn(trial, self._space)
        self._write()
        return Trial(self._number, settings, is_default or self._number <= self._num_spared)

    def ended(self, trial: Trial, last: Standing, crash: str | None = None) -> None:
        entry = {"number": trial.number, "settings": trial.settings, "scores": [], **last}
        if crash is not None:
            entry |= {"state": FAILED, "error": crash}
        if entry["state"] == FAILED:
            entry["score"] = None
        self._running.pop(trial.number, None)
        self.trials = sorted([*self.trials, entry], key=lambda each: each["number"])
        self._write()
        progress.say(f"Trial {trial.number}: {described_settings(trial.settings)}: {_end(entry)}")

    def ranked(self) -> list[dict[str, Any]]:
        """The finished trials from the best validation score down. Of equals, the earlier wins."""
        if finished := [trial for trial in self.trials if trial["state"] == FINISHED]:
            return sorted(finished, key=lambda trial: -trial["score"])
        errors = [trial["error"] for trial in self.trials if trial["state"] == FAILED]
        raise RaygraphError(
            "\n".join(
                ["No trial has finished. Once the cause is mended, pass --overwrite.", *errors[:1]]
            )
        )

    def _write(self) -> None:
        unended = [*self._killed, *self._running.values()]
        state = {"starts": self._starts, "trials": self.trials, "unended": unended}
        write_search(self.folder, self._inputs | state)


def earlier_default_space(folder: Location) -> Space | None:
    """That of a stored search of the defaults. It goes on in it, whatever they are today."""
    earlier = SEARCH_FORMAT.read(folder) if SEARCH_FORMAT.peek(folder) is not None else {}
    if {} not in [*earlier.get("unended", ()), *(t["settings"] for t in earlier.get("trials", ()))]:
        return None
    return {k: tuple(v["range"]) if isinstance(v, dict) else v for k, v in earlier["space"].items()}


def described_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items()) or "the defaults"


def _end(entry: Mapping[str, Any]) -> str:
    if entry["state"] == FAILED:
        return f"failed. {entry['error']}"
    figure = f"validation {entry['metric']} {as_figure(entry['metric'], entry['value'])}"
    return f"{figure}, {entry['state']} after epoch {entry['epoch']} ({entry['seconds']:.1f} s)"
