"""All that decides a run's result: chosen anew from flags, or taken from a stored run."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from raygraph import progress
from raygraph.batching.settings import BATCHING_FLAGS, BATCHINGS, Batching
from raygraph.errors import InputError, require_choice
from raygraph.learners.lookup import learner_for, stored_learner
from raygraph.learners.network.settings import FitSettings
from raygraph.models.choice import is_stock, name_of
from raygraph.models.own.settings import as_arguments
from raygraph.models.settings import ModelChoice, StockSettings
from raygraph.seams.learner import Learner
from raygraph.seams.settings import GraphSettings
from raygraph.seams.task import Task
from raygraph.settings import Flags, among, as_plain, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.run import RUN_FORMAT, RunRecord
from raygraph.tasks.lookup import refuse_foreign_flags, stored_task, task_for
from raygraph.tasks.settings import TASK_SETTINGS

_KINDS = (ModelChoice, StockSettings, FitSettings, GraphSettings, *TASK_SETTINGS.values())
SETTINGS = tuple(
    dict.fromkeys(["task", *(name for kind in _KINDS for name in declared(kind)), *BATCHING_FLAGS])
)


def given_flags(flags: Flags) -> dict[str, Any]:
    """A caller's keywords, without those that are None, and with a `Batching` spelled out."""
    if unknown := [name for name in flags if name not in SETTINGS]:
        raise InputError(f'There is no setting "{unknown[0]}". There are {", ".join(SETTINGS)}.')
    given = {name: as_plain(value) for name, value in flags.items() if value is not None}
    if isinstance(batching := given.get("batching"), Batching):
        require_choice("For a stock model, batching", batching.kind, list(BATCHINGS))
        given = asdict(batching) | given | {"batching": batching.kind}
    return given


def check_flags(task: type[Task], flags: Flags) -> None:
    """Refuses what would be wrong for any graph."""
    refuse_foreign_flags(task, flags)
    task.check_flags(flags)
    learner_for(task, flags).check_flags(flags)


@dataclass(frozen=True)
class Setup:
    task: Task
    learner: Learner

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> "Setup":
        check_flags(kind := task_for(store, flags), flags)
        task = kind.of(store, flags, workers)
        return cls(task, learner_for(kind, flags).of(task, store, flags, workers))

    @classmethod
    def stored(cls, record: RunRecord, folder: Location) -> "Setup":
        try:
            return cls(stored_task(record), stored_learner(record))
        except (KeyError, TypeError, ValueError) as error:
            raise RUN_FORMAT.damaged(folder, f"its manifest is not valid ({error})") from error

    @classmethod
    def resumed(
        cls, record: RunRecord, folder: Location, store: GraphStore, flags: Flags
    ) -> "Setup":
        """The run's own. A flag that is given must agree, and today's defaults play no part."""
        if record.graph_fingerprint != store.fingerprint:
            raise InputError(
                f"The run in {folder} was started on another graph, at {record.graph}. Pass "
                "--overwrite to start again."
            )
        setup = cls.stored(record, folder)
        if not is_stock(setup.flags()["model"]):
            setup = replace(setup, learner=setup.learner.with_model(flags.get("model")))
            setup.learner.check(setup.task)
        if differing := setup.differing(flags):
            name, stored, given = differing
            raise InputError(
                f"The run in {folder} has {name} {stored} and not {given}. Leave that flag out to "
                "keep the run, or pass --overwrite to start again."
            )
        setup._tell_kept_settings(store, flags, record.workers)
        return setup

    def differing(self, flags: Flags) -> tuple[str, Any, Any] | None:
        """The first flag that says otherwise: its name, this set-up's value, and its own."""
        stored, given = self.flags(), dict(flags)
        if not is_stock(stored["model"]):
            given.pop("model", None)  # Naming it again has checked that.
        elif "model" in given:
            given["model"] = name_of(given["model"])
        if "model_args" in stored:
            given["model_args"] = stored["model_args"] | as_arguments(flags.get("model_args", {}))
        if given.get("node_features") == "auto" or "node_features" not in stored:
            given.pop("node_features", None)
        pairs = ((name, stored.get(name), value) for name, value in _as_stored(given).items())
        # A length may be given as a number, and is stored as text.
        return next((pair for pair in pairs if pair[1] not in (pair[2], str(pair[2]))), None)

    def record(self, store: GraphStore, plans: PathLike | None, workers: int) -> RunRecord:
        of_task, of_learner = self.task.entries(), self.learner.entries()
        return RunRecord(
            graph=store.location.address,
            graph_fingerprint=store.fingerprint,
            plans=None if plans is None else Location.of(plans).address,
            workers=workers,
            **of_task | of_learner | {"fit": of_learner["fit"] | of_task["fit"]},
        )

    def flags(self) -> dict[str, Any]:
        """Those that would give this set-up, whatever the defaults."""
        of_learner = self.learner.flags()
        return _as_stored(of_learner | self.task.flags() | of_learner)

    def _tell_kept_settings(self, store: GraphStore, flags: Flags, workers: int) -> None:
        """Those that the same flags would not give a new run. A kind implies its own defaults."""
        stored, kinds = self.flags(), ("model", "batching")
        asked = among(stored, self.task.defining)
        usual = Setup.of(store, asked | among(flags, (*kinds, "model_args")), workers).flags()
        defaults = Setup.of(store, {**asked, **among(stored, kinds), **flags}, workers).flags()
        defaults |= among(usual, [name for name in kinds if name not in flags])
        defaults |= among(stored, among(flags, kinds))
        kept = [name for name in stored if defaults.get(name) != stored[name]]
        if kept:
            listed = ", ".join(f"{as_flag(name)} {stored[name]}" for name in kept)
            progress.say(f"The run keeps the settings that it began with: {listed}.")


def _as_stored(flags: Flags) -> dict[str, Any]:
    """As after a manifest's JSON, with lists for tuples."""
    return dict(json.loads(json.dumps(flags)))
