"""The stages of a job as the commands run them, each of which tells the user its result."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from raygraph import progress
from raygraph.api.graph import Graph
from raygraph.api.pipeline import Pipeline
from raygraph.api.run import Run
from raygraph.api.training import train
from raygraph.errors import InputError, RaygraphError
from raygraph.leaderboard import described_leaderboard
from raygraph.metrics import described
from raygraph.runtime.settings import Placement
from raygraph.seams.settings import Request
from raygraph.settings import Flags, among
from raygraph.store.location import Location, PathLike
from raygraph.tasks.lookup import task_for

_READERS: dict[str, Callable[..., Graph]] = {
    "schema": Graph.from_schema,
    "ogb": Graph.from_ogb,
    "pyg": Graph.from_pyg,
    "pyg_partitions": Graph.from_partitions,
}


def import_stage(out: PathLike, flags: Flags) -> Graph:
    options = {"edges": None, **flags} if flags.keys() & {"signal", "decode"} else dict(flags)
    if len(kinds := [name for name in ("edges", *_READERS) if name in options]) != 1:
        raise InputError(
            "Give exactly one of --edges, --schema, --ogb, --pyg and --pyg-partitions."
        )
    source = options.pop(kinds[0])
    if kinds == ["edges"]:
        return Graph.from_tables(options.pop("nodes", None), source, out, **options)
    return _READERS[kinds[0]](source, out, **options)


def plan_stage(graph: Graph, flags: Flags) -> None:
    """Stores the plans that training with the same flags would use."""
    batching = task_for(graph._store, flags).batching_of(flags)
    pipeline = Pipeline(graph, batching, attributes=[], **among(flags, ("node_type", "plans")))
    pipeline.plan(**among(flags, ("splits", "num_actors", "device", "runtime")))


def train_stage(
    graph: Graph | PathLike, out: PathLike, flags: Flags, shown: Location | None = None
) -> Run:
    """`shown` is where the run will end up, if not at `out`."""
    before = None
    with suppress(RaygraphError):
        before = Run.open(out).metrics
    run = train(graph, out, **flags)
    if run.metrics == before:
        progress.conclude(f"The run in {run.path} is finished already.")
    for line in run._task.described_metrics(run.metrics) + described_leaderboard(run.metrics):
        progress.conclude(line)
    if scores := "".join(
        described(run.metrics.get("earlier", {}), s, flags.get("metric")) for s in ("val", "test")
    ):
        progress.conclude(f"On the same rows, the earlier run has{scores[1:]}.")
    kept = f"Kept epoch {run.metrics['best_epoch']}{scores_of(run, flags)}"
    progress.conclude(f"{kept}. The run is in {shown or run.path}")
    return run


def write_stage(
    run: Run, request: Request, out: PathLike, flags: Flags, shown: Location | None = None
) -> None:
    """`shown` is where the rows will end up, if not at `out`."""
    graph, resume = flags.get("graph"), flags.get("resume", False)
    result: dict[str, Any] = run._write(request, out, graph, Placement._among(flags), resume=resume)
    for line in run._task.described_result(result):
        progress.conclude(line)
    what, place = (
        run._task.described_rows(request, result[run._task.unit]),
        shown or Location.of(out),
    )
    progress.conclude(
        f"{place} has the {what} already." if "kept" in result else f"Wrote {what} to {place}"
    )


def scores_of(run: Run, flags: Flags) -> str:
    """Such as ", validation accuracy 81.4%, test accuracy 80.9%"."""
    return "".join(described(run.metrics, split, flags.get("metric")) for split in ("val", "test"))
