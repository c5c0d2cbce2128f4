"""`raygraph demo`: the whole job on a generated graph, through the commands a user would type."""

import os
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow.compute as pc
from pyarrow import parquet

from raygraph import progress
from raygraph.cli.workers import ray_session
from raygraph.errors import RaygraphError
from raygraph.runtime.ray import resources
from raygraph.synthetic import generate_graph


def demo(out: str | None, run_command: Callable[[list[str]], None], *, verbose: bool) -> None:
    folder = _empty_folder(out)
    nodes, edges = folder / "nodes.parquet", folder / "edges.parquet"
    graph, run, predictions = folder / "graph", folder / "run", folder / "predictions.parquet"
    generated = generate_graph(num_nodes=20_000, num_edges=100_000, num_features=32, num_classes=8)
    parquet.write_table(generated.nodes, nodes)
    parquet.write_table(generated.edges, edges)
    progress.say(f"Made a generated graph, not real data, as two tables in {folder}")

    def step(*words: object) -> None:
        arguments = [str(word) for word in words]
        progress.say(f"\n$ raygraph {shlex.join(arguments)}")
        run_command(arguments)

    os.environ.pop("RAY_ADDRESS", None)  # A cluster could not see these files.
    with ray_session(verbose=verbose, with_torch=True):
        workers = min(resources.room_for({"CPU": 1}), 2)
        step("import", "--nodes", nodes, "--edges", edges, "--out", graph)
        step("train", graph, "--out", run, "--workers", workers, "--epochs", 8, "--device", "cpu")
        step("predict", run, "--out", predictions, "--device", "cpu")

    test = generated.nodes.select(["id", "label", "split"]).filter(pc.field("split") == "test")
    scored = test.join(parquet.read_table(predictions), "id")
    accuracy = pc.mean(pc.equal(scored["label"], scored["prediction"])).as_py()
    print(f"\nTest accuracy on the generated graph: {accuracy:.1%}")
    print(f"Predictions: {predictions}")


def _empty_folder(out: str | None) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="raygraph-demo-"))
    folder = Path(out).resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RaygraphError(f"{folder} holds something else. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
