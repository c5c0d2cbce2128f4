"""Each command hands its flags to the library."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

import raygraph
from raygraph.api.stages import import_stage, plan_stage, scores_of, train_stage, write_stage
from raygraph.cli.info import as_text
from raygraph.cli.trials import trials_as_text
from raygraph.leaderboard import described_leaderboard
from raygraph.progress import counted
from raygraph.runtime.choice import choose_runtime
from raygraph.seams.settings import Request
from raygraph.settings import among
from raygraph.store.location import Location
from raygraph.store.predictions import check_replaceable, publish_predictions

Given = dict[str, Any]  # only the flags that the user gave


def run(flags: Given) -> None:
    with _runtime(flags):
        raygraph.run(**flags)


def import_(flags: Given) -> None:
    with _runtime(flags):
        import_stage(flags.pop("out"), flags)


def info(flags: Given) -> None:
    facts = raygraph.Graph.open(flags["graph"]).describe(flags.get("plans"))
    print(json.dumps(facts, indent=1, default=str) if "json" in flags else as_text(facts))


def plan(flags: Given) -> None:
    graph = raygraph.Graph.open(flags["graph"])
    with _runtime(flags):
        plan_stage(graph, flags)


def train(flags: Given) -> None:
    with _runtime(flags):
        train_stage(flags.pop("graph"), flags.pop("out"), flags)


def tune(flags: Given) -> None:
    with _runtime(flags):
        best = raygraph.tune(**flags)
    print(trials_as_text(best.metrics["trials"], best.metrics["trial"]))
    for line in described_leaderboard(best.metrics):
        print(line)
    print(f"Kept trial {best.metrics['trial']}{scores_of(best, flags)}. The run is in {best.path}")


def predict(flags: Given) -> None:
    if "nodes" in flags:  # They are predicted in this process.
        flags["runtime"], flags["workers"] = "local", 1
    _write(flags)


def recommend(flags: Given) -> None:
    _write(flags | {"recommends": True})


def explain(flags: Given) -> None:
    check_replaceable(file := Location.of(flags["out"]))
    causes = _run_of(flags).explain(flags["nodes"], **among(flags, ("time", "graph")))
    publish_predictions(
        file, [pa.record_batch([c.combine_chunks() for c in causes.columns], causes.schema)], ""
    )
    print(f"Wrote {counted(len(causes), 'cause')} to {file}")


def serve(flags: Given) -> None:
    from raygraph.api.http import serve_run

    with _runtime(flags := flags | {"runtime": "ray"}):
        serve_run(flags)


def _run_of(flags: Given) -> "raygraph.Run":
    run = raygraph.Run.open(flags["run"], **among(flags, ("model", "changed_model")))
    return run.with_threshold(flags["threshold"]) if "threshold" in flags else run


def _write(flags: Given) -> None:
    trained = _run_of(flags)
    with _runtime(flags):
        write_stage(trained, Request._among(flags), flags["out"], flags)


@contextmanager
def _runtime(flags: Given) -> Iterator[None]:
    """Puts one runtime for the whole command among the flags. A stage starts it if it needs it."""
    flags["runtime"] = choose_runtime(
        flags.get("runtime", "auto"),
        **among(flags, ("workers", "num_actors")),
        quiet=not flags.pop("verbose", False),
        owns_process=True,
    )
    with closing(flags["runtime"]):
        yield


COMMANDS: dict[str, Callable[[Given], None]] = {
    "run": run,
    "import": import_,
    "info": info,
    "plan": plan,
    "train": train,
    "tune": tune,
    "predict": predict,
    "recommend": recommend,
    "explain": explain,
    "serve": serve,
}
