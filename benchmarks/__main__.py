import argparse
import functools
import logging
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import graphs
from raygraph import Graph

PARTS = [
    *["job", "ray", "import", "tune", "predict", "score", "products", "context"],
    *["accuracy", "final", "ppr", "size", "actors", "cut", "partition", "loaders"],
    *["tour", "sampling", "lookups", "cache", "large", "windows", "stitcher", "scale", "startup"],
    *["raw", "encoding", "embeddings", "links", "lightgcn", "f1", "temporal", "gpu"],
    *["answer", "blend", "feed", "warm", "billion", "parts", "copies", "signals", "journey"],
    *["start", "explain", "serve"],
]
NEEDS = {
    "peer": {"accuracy", "final", "predict", "loaders", "sampling", "temporal"},
    "data": {
        *["job", "ray", "import", "tune", "accuracy", "final", "cache", "score"],
        *["raw", "encoding", "links", "lightgcn", "f1", "temporal", "answer", "parts", "copies"],
        *["signals", "journey", "start", "explain", "serve"],
    },
    "script": {"job"},
}


def module(name: str):
    """Only when it is used, so that a part needs no other's packages."""
    return import_module(f"benchmarks.{name}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("RAYGRAPH_TEST_DATA"),
        help="the folder of real graphs (default: RAYGRAPH_TEST_DATA)",
    )
    parser.add_argument("--peer", type=Path, help="a Python with PyG's compiled extras")
    parser.add_argument("--script", type=Path, help="a PyG script from tables to predictions")
    parser.add_argument("--trees", type=Path, help="a script of boosted trees on neighbourhoods")
    parser.add_argument("--plot", type=Path, help="where to draw the time to accuracy")
    args = parser.parse_args()
    logging.getLogger("raygraph").setLevel(logging.WARNING)
    left_out = {part for flag in NEEDS if not getattr(args, flag) for part in NEEDS[flag]}
    if skipped := [part for part in args.only if part in left_out]:
        print(f"For want of their flags, these are left out: {', '.join(skipped)}.")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        @functools.cache
        def graph(name: str) -> Graph:
            if name == "arxiv-shaped":
                return graphs.arxiv_shaped(scratch / "arxiv")
            return graphs.from_folder(args.data / name, scratch / name)

        def real() -> dict[str, Graph]:
            return {name: graph(name) for name in ("facebook", "wordnet") if args.data}

        def large() -> dict[str, Graph]:
            return {"arxiv-shaped": graph("arxiv-shaped")} | real()

        parts = {
            "job": lambda: module("whole_job").beside_a_script(
                args.data, args.script.resolve(), scratch
            ),
            "ray": lambda: module("whole_job").on_ray(args.data, scratch),
            "import": lambda: module("importing").by_size(args.data, scratch),
            "tune": lambda: module("tuning").beside_the_defaults(args.data, scratch),
            "accuracy": lambda: module("training").to_accuracy(
                real(), args.peer, scratch, args.plot
            ),
            "final": lambda: module("training").to_last_epoch(real(), args.peer, scratch),
            "predict": lambda: module("predicting").beside_pyg(large(), args.peer, scratch),
            "score": lambda: module("predicting").a_few_nodes(graph("wordnet"), scratch),
            "products": lambda: module("predicting").a_large_graph(scratch),
            "context": lambda: module("context").planning(large()),
            "ppr": lambda: module("ppr").beside_pyg(large()),
            "size": lambda: module("ppr").by_graph_size(scratch),
            "actors": lambda: module("actors").one_and_two(large()),
            "cut": lambda: module("partition").quality(large()),
            "partition": lambda: module("partition").speed(scratch),
            "loaders": lambda: module("loaders").beside_pyg(
                graph("arxiv-shaped"), args.peer, scratch
            ),
            "tour": lambda: module("loaders").tour(),
            "sampling": lambda: module("sampling").beside_pyg(
                graph("arxiv-shaped"), args.peer, scratch
            ),
            "lookups": lambda: module("features").lookups(scratch),
            "cache": lambda: module("features").row_cache(graph("wordnet")),
            "large": lambda: module("features").large_store(scratch),
            "windows": lambda: module("windows").building(),
            "stitcher": lambda: module("windows").stitcher_memory(),
            "scale": lambda: module("scale").by_stage(scratch),
            "startup": lambda: module("startup").help_and_demo(scratch),
            "raw": lambda: module("raw").real_tables(args.data, scratch),
            "encoding": lambda: module("raw").encoding(args.data, scratch),
            "embeddings": lambda: module("raw").embeddings(scratch),
            "links": lambda: module("links").with_defaults(args.data, scratch),
            "lightgcn": lambda: module("links").beside_pyg(args.data, scratch),
            "f1": lambda: module("in_time").accuracy(args.data, scratch),
            "temporal": lambda: module("in_time").beside_pyg(args.data, args.peer, scratch),
            "answer": lambda: module("answers").beside_trees(
                args.data, args.trees and args.trees.resolve(), scratch
            ),
            "blend": lambda: module("answers").at_scale(scratch),
            "feed": lambda: module("feeding").cost_of_a_batch(args.peer, scratch),
            "warm": lambda: module("scale").warm_epochs(scratch),
            "billion": lambda: module("billion").by_stage(scratch),
            "parts": lambda: module("parts").with_defaults(args.data, scratch),
            "signals": lambda: module("signals").with_defaults(args.data, scratch),
            "journey": lambda: module("in_time").of_households(args.data, scratch),
            "copies": lambda: module("parts").by_size(args.data, scratch),
            "start": lambda: module("production").going_on(args.data, scratch),
            "explain": lambda: module("production").explaining(args.data, scratch),
            "serve": lambda: module("production").serving(args.data, scratch),
            "gpu": lambda: module("gpu").on_device(scratch),
        }
        missed = [
            line for part in args.only if part not in left_out for line in parts[part]().missed
        ]
    if missed:
        raise SystemExit("\nTargets missed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
