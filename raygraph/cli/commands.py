"""Each command: its flags go to `raygraph`'s public names, and the result is printed."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import raygraph
from raygraph.cli.info import as_text
from raygraph.cli.trials import trials_as_text
from raygraph.cli.values import pairs_of, values_of
from raygraph.errors import InputError, RaygraphError
from raygraph.progress import counted
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime
from raygraph.store.location import Location
from raygraph.store.lock import one_writer
from raygraph.store.tasks import LINK
from raygraph.training.flags import SETTINGS, among, batching_of, check_flags, for_graph
from raygraph.training.settings import described, described_by_split, described_rankings

Flags = dict[str, Any]  # only those that were given

_INPUTS = ("edges", "schema", "ogb", "pyg", "pyg_partitions")
_WHERE = ("workers", "device", "plans")
_TRAINING = (*SETTINGS, "checkpoint_steps", "row_cache_bytes", "tensorboard")
_COLUMNS = ("probabilities", "embeddings", "labels", "inference")


def run(flags: Flags) -> None:
    job = Location.of(flags.pop("out"))
    overwrite = flags.pop("overwrite", False)
    resume = flags.pop("resume", not overwrite)
    task = flags.pop("task", None)
    flags |= {"task": LINK} if task == LINK else {}
    if task == LINK and (foreign := list(among(flags, _COLUMNS))):
        raise InputError(f"With --task link, run writes recommendations, with no {foreign[0]}.")
    if not resume or not (job / "run").is_folder():  # A run that goes on has its own settings.
        is_for_targets = "schema" in flags and "num_neighbors" in flags  # The graph will tell.
        check_flags(({"batching": "neighbor"} if is_for_targets else {}) | among(flags, SETTINGS))
    with one_writer(job), _runtime(flags) as runtime:
        where = _take(flags, _WHERE) | {"runtime": runtime}
        training = _take(flags, _TRAINING) | {"resume": resume, "overwrite": overwrite}
        columns = _take(flags, _COLUMNS)
        if task is not None and (task != LINK or flags.keys() & {"edges", "schema"}):
            flags["task"] = task
        if "schema" in flags and "holdout" in training:  # Encoders are fitted on what is left.
            flags.setdefault("split_shares", training["holdout"])
        if "pyg_partitions" in flags:
            flags |= among(training, ("node_type",))
        if flags.keys() & {"edges", "schema"} and "like" not in flags:
            flags.setdefault("encode", "auto")
        flags |= {"resume": True, "overwrite": overwrite, "runtime": runtime}
        graph = _import((job / "graph").address, flags)
        trained = _train(graph, (job / "run").address, training | where)
        if "top" in trained.metrics:
            out = (job / "recommendations.parquet").address
            _recommend(trained, out, where | {"graph": graph, "resume": True})
            return
        out = (job / "predictions.parquet").address
        _predict(trained, out, columns | where | {"graph": graph, "resume": True})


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
    trained = raygraph.Run.open(flags.pop("run"), flags.pop("model", None))
    if "nodes" in flags:  # It needs no runtime.
        _predict(trained, flags.pop("out"), flags)
        return
    with _runtime(flags) as runtime:
        _predict(trained, flags.pop("out"), flags | {"runtime": runtime})


def recommend(flags: Flags) -> None:
    trained = raygraph.Run.open(flags.pop("run"), flags.pop("model", None))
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


def _train(graph: "raygraph.Graph | str", out: str, flags: Flags) -> "raygraph.Run":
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
    print(f"Kept epoch {metrics['best_epoch']}{scores}. The run is in {trained.path}")
    return trained


def _predict(trained: "raygraph.Run", out: str, flags: Flags) -> None:
    metrics = trained.predict(out, **flags)
    if "rows" in metrics:
        print(f"Wrote {counted(int(metrics['rows']), 'row')} to {Location.of(out)}")
        return
    for line in described_by_split(metrics):
        print(line)
    count = int(metrics["nodes"])
    _say_where(f"predictions for {counted(count, 'node')}", out, metrics)


def _recommend(trained: "raygraph.Run", out: str, flags: Flags) -> None:
    result = trained.recommend(out, **flags)
    _say_where(counted(int(result["rows"]), "recommendation"), out, result)


def _scores(metrics: dict[str, Any], flags: Flags) -> str:
    return "".join(described(metrics, split, flags.get("metric")) for split in ("val", "test"))


def _say_where(what: str, out: str, result: dict[str, float]) -> None:
    place = Location.of(out)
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
