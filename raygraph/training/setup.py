"""All that decides a run's weights: chosen anew, or taken from the run that is resumed."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from raygraph import progress
from raygraph.batching.planner import ALGORITHM_VERSION
from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import BATCHINGS, LINK_BATCHINGS, Batching
from raygraph.errors import InputError, RaygraphError
from raygraph.importing.options import NONE
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.run import CHECKPOINT_FORMAT, RUN_FORMAT, Checkpoint, RunRecord, read_run
from raygraph.training.flags import (
    EDGE_FLAGS,
    Flags,
    among,
    as_flag,
    batching_of,
    check_task,
    fit_of,
    for_graph,
    is_for_links,
    model_of,
    name_of,
)
from raygraph.training.links.defaults import link_parts
from raygraph.training.own_settings import OwnSettings, as_arguments
from raygraph.training.problem import Problem
from raygraph.training.rare import check_for_rare_classes
from raygraph.training.settings import DEFAULT_MODEL, FitSettings, ModelSettings

_STEPS_BETWEEN_CHECKPOINTS = 200
_EMBEDDINGS_SAVED_PER_STEP = 1000


@dataclass(frozen=True)
class Setup:
    problem: Problem
    model: ModelSettings | OwnSettings
    batching: Batching
    fit: FitSettings
    algorithm_version: int = ALGORITHM_VERSION  # of the planner

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> "Setup":
        check_task(flags)
        flags = for_graph(store, flags)
        model = model_of(flags)
        if is_for_links(flags):
            problem, batching, fit = link_parts(store, flags, model, workers)
            return cls(problem, model, batching, fit)
        batching = batching_of(flags)
        if not any(nodes.target for nodes in store.node_types) and len(store.node_types) > 1:
            raise InputError(
                f"No node of {store.location} has a label. Predict its edges with --task link, or "
                "import it with --label."
            )
        store = store.focused(flags.get("node_type"))
        num_labels = len(output_nodes(store, "train"))
        problem = Problem.of(store, flags.get("node_features", "auto"))
        problem = problem.with_edges(store, flags.get("edge_weight"), flags.get("edge_kind"))
        problem.check_metric(flags.get("metric"))
        fit = fit_of(flags, num_labels, batching.batch_size * workers)
        check_for_rare_classes(store, problem, fit)
        if isinstance(fit.threshold, float):
            problem = replace(problem, threshold=fit.threshold)
        return cls(problem, model, batching, fit)

    @classmethod
    def stored(cls, record: RunRecord, folder: Location) -> "Setup":
        try:
            settings = dict(record.batching)
            batching = (BATCHINGS | LINK_BATCHINGS)[settings.pop("kind")](**settings)
            model: ModelSettings | OwnSettings
            if "args" in record.model:
                model = OwnSettings(
                    kind=str(record.model["kind"]),
                    args=dict(record.model["args"]),
                    source=record.model.get("source"),
                )
            else:
                model = ModelSettings(**record.model)
            fit = FitSettings(**record.fit)
            return cls(
                Problem.parse(record.problem), model, batching, fit, record.algorithm_version
            )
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
        stored, given = setup.flags(), dict(flags)
        if isinstance(setup.model, OwnSettings):
            setup = setup.with_model(given.pop("model", None))
            setup.require_model()
            given["model_args"] = stored["model_args"] | as_arguments(flags.get("model_args", {}))
        elif "model" in given:
            given["model"] = name_of(given["model"])
        for name, value in _as_stored(given).items():
            if name == "node_features" and (value == "auto" or name not in stored):
                continue
            is_absent = name in ("edge_split", "edge_time") and (stored.get(name), value) == (
                None,
                NONE,
            )
            if stored.get(name) != value and not is_absent:
                raise InputError(
                    f"The run in {folder} has {name} {stored.get(name)} and not {value}. Leave "
                    "that flag out to keep the run, or pass --overwrite to start again."
                )
        if setup.problem.links is not None:
            kinds = among(stored, ("task", "edge_type"))
            kinds |= {name: stored[name] or NONE for name in ("edge_split", "edge_time")}
            defaults = cls.of(store, {**kinds, **flags}, record.workers).flags()
        else:
            kinds = among(stored, ("model", "batching", "node_type"))
            defaults = cls.of(store, {**kinds, **flags}, record.workers).flags()
            defaults |= {
                "model": stored["model"] if "model" in flags else DEFAULT_MODEL,
                "batching": batching_of(for_graph(store, among(flags, ("batching",)))).kind,
            }
        kept = [
            f"{as_flag(name)} {value}"
            for name, value in stored.items()
            if defaults.get(name) != value
        ]
        if kept:
            progress.say(f"The run keeps the settings that it began with: {', '.join(kept)}.")
        return setup

    @property
    def checkpoint_steps(self) -> int:
        """A checkpoint writes every embedding, so with many it comes less often."""
        rows = sum(given.size for given in self.problem.inputs if given.kind == "embedding")
        return max(_STEPS_BETWEEN_CHECKPOINTS, rows // _EMBEDDINGS_SAVED_PER_STEP)

    def with_model(self, model: object, *, may_differ: bool = False) -> "Setup":
        """With the code of a user's model, if `model` names it again."""
        if model is None or (isinstance(self.model, ModelSettings) and model == self.model.kind):
            return self
        if isinstance(self.model, ModelSettings):
            raise InputError(f"The run's model is {self.model.kind}, and not {name_of(model)}.")
        return replace(self, model=self.model.named_again(model, may_differ=may_differ))

    def check_columns(self, store: GraphStore, columns: Flags) -> None:
        """Refuses the columns of predictions that this model will not be able to give."""
        if columns.get("probabilities") and self.problem.task == "regression":
            raise InputError("--probabilities needs classes, and this run predicts quantities.")
        if columns.get("labels") and store.node_type(self.problem.node_type).target is None:
            raise InputError(f"--with-labels needs labels, and {store.location} has none.")

    def check_embeddings(self, store: GraphStore, inference: str) -> None:
        if isinstance(self.model, OwnSettings):
            from raygraph.training.building import untrained_model  # Loads PyG.

            layers = untrained_model(self.model, self.problem).eval().offered_layers()
            if inference != "exact" or store.has_targets or not layers:
                raise InputError(
                    "--embeddings of your own model need exact inference by its layers."
                )

    def require_model(self) -> None:
        """Refuses a user's model that is not named, or that fails on a small graph."""
        if isinstance(self.model, OwnSettings):
            self.model.require_factory()
            from raygraph.training.building import untrained_model  # Loads PyG.

            untrained_model(self.model, self.problem)

    def record(self, store: GraphStore, plans: Location | None, workers: int) -> RunRecord:
        return RunRecord(
            graph=store.location.address,
            graph_fingerprint=store.fingerprint,
            plans=None if plans is None else plans.address,
            problem=asdict(self.problem),
            model=self.model.entry(),
            batching={"kind": self.batching.kind, **asdict(self.batching)},
            fit=asdict(self.fit),
            workers=workers,
            algorithm_version=self.algorithm_version,
            drawn_split=store.drawn_split(store.node_type(self.problem.node_type)),
        )

    def flags(self) -> dict[str, Any]:
        """Those that would give this set-up, whatever the defaults."""
        flags = self.model.flags()
        flags |= {"batching": self.batching.kind, **asdict(self.batching), **asdict(self.fit)}
        flags["node_type"] = self.problem.node_type
        if self.problem.links is not None:
            flags |= {"task": self.problem.task, **self.problem.links.flags()}
        flags |= {name: getattr(self.problem, name) for name in EDGE_FLAGS}
        for given in self.problem.inputs:
            if given.kind != "features":
                flags["node_features"] = given.kind
        return _as_stored(flags)


def earlier_run(folder: Location, *, resume: bool, overwrite: bool) -> RunRecord | None:
    """What is to be resumed: an unfinished run, or else a finished one."""
    checkpoint = Checkpoint(folder)
    if checkpoint.folder.listing() and CHECKPOINT_FORMAT.peek(checkpoint.folder) is None:
        raise RaygraphError(
            f"{checkpoint.folder} holds something else. Choose a new or empty folder."
        )
    if checkpoint.file.is_file() and not (resume or overwrite):
        raise RaygraphError(
            f"{folder} holds an unfinished run. Pass --resume to go on with it, or --overwrite to "
            "start again."
        )
    if resume and checkpoint.file.is_file():
        return checkpoint.run()
    if resume and not overwrite and RUN_FORMAT.peek(folder) is not None:
        return read_run(folder)[0]
    return None


def _as_stored(flags: Flags) -> dict[str, Any]:
    """As after a manifest's JSON, with lists for tuples."""
    return dict(json.loads(json.dumps(flags)))
