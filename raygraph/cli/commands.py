"""Each command: its flags go to `raygraph`'s public names, and the result is printed."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import raygraph
from raygraph.cli.info import as_text
from raygraph.cli.trials import trials_as_text
from raygraph.cli.values import pairs_of, values_of
from raygraph.errors import InputError, RaygraphError
from raygraph.fitting import check_placement
from raygraph.progress import counted
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime
from raygraph.store.job import PREDICTIONS, RECOMMENDATIONS, JobFolder
from raygraph.store.location import Location
from raygraph.store.lock import one_writer
from raygraph.store.predictions import check_replaceable
from raygraph.store.successor import Successor
from raygraph.store.tasks import LINK
from raygraph.training.flags import (
    SETTINGS,
    among,
    batching_of,
    check_flags,
    check_plan_flags,
    for_graph,
    given_flags,
)
from raygraph.training.loggers import Loggers
from raygraph.training.settings import described, described_by_split, described_rankings
from raygraph.training.setup import Setup

Flags = dict[str, Any]  # only those that were given

_INPUTS = ("edges", "schema", "ogb", "pyg", "pyg_partitions")
_WHERE = ("workers", "device", "plans")
_TRAINING = (*SETTINGS, "checkpoint_steps", "row_cache_bytes", "tensorboard")
_COLUMNS = ("probabilities", "embeddings", "labels", "inference")


def run(flags: Flags) -> None:
    job, overwrite = JobFolder(Location.of(flags.pop("out"))), flags.pop("overwrite", False)
    resume, task = flags.pop("resume", not overwrite), flags.pop("task", None)
    output = RECOMMENDATIONS if task == LINK else PREDICTIONS
    with one_writer(job.folder), _runtime(flags) as runtime, ExitStack() as stack:
        Successor(job.folder).finish()
        where = _take(flags, _WHERE) | {"runtime": runtime}
        training = _take(flags, _TRAINING) | ({"task": LINK} if task == LINK else {})
        columns = _take(flags, _COLUMNS)
        # A run that goes on has its own settings.
        is_new = not (resume and (job.has_training or job.successor.has_training))
        _check_before_import(flags, training | where, columns, task, is_new=is_new)
        check_replaceable(job.folder / output)
        new = job
        if overwrite and job.has_training:
            job.check_replaceable(output)
            new = stack.enter_context(job.making_successor(resume=resume))
        flags = _for_import(flags, training, task) | {"overwrite": overwrite, "runtime": runtime}
        graph = _import(new.graph.address, flags | {"resume": True if new is job else job.graph})
        if graph.path != new.graph.address:  # The tables are the earlier job's.
            new.graph.remove()
            new = job if resume and job.has_checkpoint and not new.has_training else new
        if is_new:
            _check_columns(graph, training, columns)
        training |= {"resume": resume, "overwrite": overwrite and new is job}
        trained = _train(graph, new.run.address, training | where, shown=job.run)
        write = _recommend if "top" in trained.metrics else _predict
        output = RECOMMENDATIONS if "top" in trained.metrics else PREDICTIONS
        options = columns | where | {"graph": graph, "resume": True}
        write(trained, (new.folder / output).address, options, shown=job.folder / output)
        if new is not job:
            job.adopt_successor(output)


def _check_before_import(
    flags: Flags, training: Flags, columns: Flags, task: str | None, *, is_new: bool
) -> None:
    if task == LINK and columns:
        raise InputError(
            f"With --task link, run writes recommendations, with no {next(iter(columns))}."
        )
    if is_new:
        is_for_targets = "schema" in flags and "num_neighbors" in training  # The graph will tell.
        check_flags(
            ({"batching": "neighbor"} if is_for_targets else {}) | among(training, SETTINGS)
        )
    check_plan_flags(training, training.get("plans"), training.get("row_cache_bytes", 0))
    names = "workers", "device", "checkpoint_steps", "row_cache_bytes"
    workers, runtime = check_placement(**among(training, names)), training["runtime"]
    Loggers.of(None, training.get("tensorboard"))
    if workers > 1 or training.get("device") == "gpu":
        runtime.start()
        runtime.require(workers, {"CPU": 1, "GPU": int(training.get("device") == "gpu")}, "worker")


def _for_import(flags: Flags, training: Flags, task: str | None) -> Flags:
    is_tables = bool(flags.keys() & {"edges", "schema"})
    defaults: Flags = {}
    if task is not None and (task != LINK or is_tables):
        defaults["task"] = task
    if is_tables and "holdout" in training:  # Encoders are fitted on what is left.
        defaults["split_shares"] = training["holdout"]
    if "pyg_partitions" in flags:
        defaults |= among(training, ("node_type",))
    if is_tables and "like" not in flags:
        defaults["encode"] = "auto"
    return defaults | flags


def _check_columns(graph: "raygraph.Graph", training: Flags, columns: Flags) -> None:
    if columns:
        setup = Setup.of(graph._store, given_flags(among(training, SETTINGS)), 1)
        setup.check_columns(graph._store, columns)
        if "embeddings" in columns:
            setup.check_embeddings(graph._store, columns.get("inference", "exact"))


def import_(flags: Flags) -> None:
    with _runtime(flags) as runtime:
        _import(flags.pop("out"), flags | {"runtime": runtime})


def info(flags: Flags) -> None:
    facts = raygraph.Graph.open(flags["graph"]).describe(flags.get("plans"))
    print(json.dumps(facts, indent=1, default=str) if "json" in flags else as_text(facts))


def plan(flags: Flags) -> None:
    graph = raygraph.Graph.open(flags["graph"])
    batching = batching_of(for_graph(graph._store, flags))
    pipeline = raygraph.Pipeline(
        graph, batching, attributes=[], **among(flags, ("node_type", "plans"))
    )
    if isinstance(batching, raygraph.Neighbors) and not graph._store.has_targets:
        print("Neighbour sampling needs no plan.")
        return
    with _runtime(flags) as runtime:
        pipeline.plan(**among(flags, ("splits", "num_actors", "device")), runtime=runtime)


def train(flags: Flags) -> None:
    with _runtime(flags) as runtime:
        _train(flags.pop("graph"), flags.pop("out"), flags | {"runtime": runtime})


def tune(flags: Flags) -> None:
    if "space" in flags:
        space = pairs_of("--space", flags["space"], values_of)
        flags["space"] = {
            name if "." in name else name.replace("-", "_"): values
            for name, values in space.items()
        }
    with _runtime(flags) as runtime:
        best = raygraph.tune(flags.pop("graph"), flags.pop("out"), **flags, runtime=runtime)
    metrics = best.metrics
    print(trials_as_text(metrics["trials"], metrics["trial"]))
    scores = _scores(metrics, flags)
    print(f"Kept trial {metrics['trial']}{scores}. The run is in {best.path}")


def predict(flags: Flags) -> None:
    trained = raygraph.Run.open(flags.pop("run"), **_take(flags, ("model", "changed_model")))
    if "nodes" in flags:  # It needs no runtime.
        _predict(trained, flags.pop("out"), flags)
        return
    with _runtime(flags) as runtime:
        _predict(trained, flags.pop("out"), flags | {"runtime": runtime})


def recommend(flags: Flags) -> None:
    trained = raygraph.Run.open(flags.pop("run"), **_take(flags, ("model", "changed_model")))
    with _runtime(flags) as runtime:
        _recommend(trained, flags.pop("out"), flags | {"runtime": runtime})


def _runtime(flags: Flags) -> closing[Runtime]:
    """One for the whole command. It starts when a stage first needs it."""
    return closing(
        choose_runtime(
            flags.pop("runtime", "auto"),
            **among(flags, ("workers", "num_actors")),
            quiet=not flags.pop("verbose", False),
            owns_process=True,
        )
    )


def _import(out: str, flags: Flags) -> "raygraph.Graph":
    kinds = [name for name in _INPUTS if name in flags]
    if len(kinds) != 1:
        raise InputError(
            "Give exactly one of --edges, --schema, --ogb, --pyg and --pyg-partitions."
        )
    source = flags.pop(kinds[0])
    if "header" in flags:
        flags["header"] = flags["header"] == "yes"
    if kinds == ["edges"]:
        return raygraph.Graph.from_tables(flags.pop("nodes", None), source, out, **flags)
    methods: dict[str, Callable[..., raygraph.Graph]] = {
        "schema": raygraph.Graph.from_schema,
        "ogb": raygraph.Graph.from_ogb,
        "pyg": raygraph.Graph.from_pyg,
        "pyg_partitions": raygraph.Graph.from_partitions,
    }
    return methods[kinds[0]](source, out, **flags)


def _train(
    graph: "raygraph.Graph | str", out: str, flags: Flags, shown: Location | None = None
) -> "raygraph.Run":
    """`shown` is where the result will end up, if not at `out`."""
    before = None
    with suppress(RaygraphError):
        before = raygraph.Run.open(out).metrics
    trained = raygraph.train(graph, out, **flags)
    metrics = trained.metrics
    if metrics == before:
        print(f"The run in {trained.path} is finished already.")
    scores = _scores(metrics, flags)
    for line in described_rankings(metrics):
        print(line)
    print(f"Kept epoch {metrics['best_epoch']}{scores}. The run is in {shown or trained.path}")
    return trained


def _predict(
    trained: "raygraph.Run", out: str, flags: Flags, shown: Location | None = None
) -> None:
    metrics = trained.predict(out, **flags)
    if "rows" in metrics:
        print(f"Wrote {counted(int(metrics['rows']), 'row')} to {Location.of(out)}")
        return
    for line in described_by_split(metrics):
        print(line)
    count = int(metrics["nodes"])
    _say_where(f"predictions for {counted(count, 'node')}", shown or Location.of(out), metrics)


def _recommend(
    trained: "raygraph.Run", out: str, flags: Flags, shown: Location | None = None
) -> None:
    result = trained.recommend(out, **flags)
    _say_where(counted(int(result["rows"]), "recommendation"), shown or Location.of(out), result)


def _scores(metrics: dict[str, Any], flags: Flags) -> str:
    return "".join(described(metrics, split, flags.get("metric")) for split in ("val", "test"))


def _say_where(what: str, place: Location, result: dict[str, float]) -> None:
    print(f"{place} has the {what} already." if "kept" in result else f"Wrote {what} to {place}")


def _take(flags: Flags, names: tuple[str, ...]) -> Flags:
    return {name: flags.pop(name) for name in names if name in flags}


COMMANDS: dict[str, Callable[[Flags], None]] = {
    "run": run,
    "import": import_,
    "info": info,
    "plan": plan,
    "train": train,
    "tune": tune,
    "predict": predict,
    "recommend": recommend,
}
