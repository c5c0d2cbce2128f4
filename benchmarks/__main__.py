import argparse
import functools
import logging
import os
import tempfile
from pathlib import Path

from benchmarks import actors, graphs, loaders, partition, ppr, startup
from raygraph import Graph

PARTS = ["ppr", "size", "actors", "cut", "partition", "loaders", "tour", "startup"]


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
    args = parser.parse_args()
    logging.getLogger("raygraph").setLevel(logging.WARNING)
    if args.data is None:
        print("Without --data, the real graphs are left out.")
    if args.peer is None:
        print("Without --peer, the loaders are left out.")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        @functools.cache
        def large_graphs() -> dict[str, Graph]:
            real = ["facebook", "wordnet"] if args.data else []
            return {"arxiv-shaped": graphs.arxiv_shaped(scratch / "arxiv")} | {
                name: graphs.from_folder(args.data / name, scratch / name) for name in real
            }

        parts = {
            "ppr": lambda: ppr.beside_pyg(large_graphs()),
            "size": lambda: ppr.by_graph_size(scratch),
            "actors": lambda: actors.one_and_two(large_graphs()),
            "cut": lambda: partition.quality(large_graphs()),
            "partition": lambda: partition.speed(scratch),
            "loaders": lambda: loaders.beside_pyg(
                large_graphs()["arxiv-shaped"], args.peer, scratch
            ),
            "tour": loaders.tour,
            "startup": lambda: startup.help_and_demo(scratch),
        }
        chosen = [part for part in args.only if args.peer or part != "loaders"]
        missed = [line for part in chosen for line in parts[part]().missed]
    if missed:
        raise SystemExit("\nTargets missed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
