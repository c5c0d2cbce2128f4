"""`raygraph demo`: the whole job on a generated graph, as a user would type it."""

import os
import shlex
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow.compute as pc
from pyarrow import parquet

from raygraph import progress
from raygraph.cli.commands import COMMANDS, Given
from raygraph.cli.parser import build_parser
from raygraph.errors import RaygraphError
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime
from raygraph.synthetic import generate_graph


def demo(flags: Given) -> None:
    folder = _empty_folder(flags.get("out"))
    nodes, edges = folder / "nodes.parquet", folder / "edges.parquet"
    predictions = folder / "predictions.parquet"
    generated = generate_graph(num_nodes=20_000, num_edges=100_000, num_features=32, num_classes=8)
    parquet.write_table(generated.nodes, nodes)
    parquet.write_table(generated.edges, edges)
    progress.say(f"Made a generated graph, not real data, as two tables in {folder}")

    os.environ.pop("RAY_ADDRESS", None)  # A cluster could not see these files.
    with closing(choose_runtime("ray", quiet="verbose" not in flags, owns_process=True)) as ray:
        ray.start()
        words = ["run", "--nodes", str(nodes), "--edges", str(edges), "--out", str(folder)]
        words += ["--epochs", "8", "--device", "cpu", "--runtime", "ray"]
        words += ["--workers", str(_room_for_two(ray))]
        progress.say(f"\n$ raygraph {shlex.join(words)}")
        command = vars(build_parser().parse_args(words))
        COMMANDS[command.pop("command")](command)

    test = generated.nodes.select(["id", "label", "split"]).filter(pc.field("split") == "test")
    scored = test.join(parquet.read_table(predictions), "id")
    accuracy = pc.mean(pc.equal(scored["label"], scored["prediction"])).as_py()
    print(f"\nTest accuracy on the generated graph: {accuracy:.1%}")
    print(f"Predictions: {predictions}")


def _room_for_two(runtime: Runtime) -> int:
    try:
        runtime.require(2, {"CPU": 1}, "worker")
    except RaygraphError:
        return 1
    return 2


def _empty_folder(out: str | None) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="raygraph-demo-"))
    folder = Path(out).resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RaygraphError(f"{folder} holds something else. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
