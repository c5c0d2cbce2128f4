"""The command line. A command's code is imported only when it runs, so that help is instant."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

from raygraph import __version__
from raygraph.batching.settings import ALL_NODES, BATCHINGS, DEVICES, ORDERS, Batching
from raygraph.errors import InputError, RaygraphError
from raygraph.store.tasks import TASKS
from raygraph.training.settings import DEFAULT_LR, STOCK_MODELS

_BATCHING_FLAGS = {
    "batch_size": (int, "output nodes in a training batch"),
    "eval_batch_size": (int, "output nodes in any other batch"),
    "max_nodes": (int, "the most nodes in a batch, context included"),
    "alpha": (float, "PageRank's teleport probability"),
    "num_auxiliary_nodes": (int, "ibmb-node: context nodes for each output node"),
    "eps": (float, "ibmb-node: PPR's error bound"),
    "group_size": (int, "ibmb-node: output nodes in each group that a training batch mixes"),
    "expand_ratio": (float, "ibmb-batch: context nodes, as a multiple of a part's size"),
    "iterations": (int, "ibmb-batch: steps of the power iteration"),
    "num_neighbors": (int, "neighbor: edges for each node in each hop, or -1 for all"),
}


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        args.run(args)
    except (RaygraphError, OSError) as error:
        if getattr(args, "verbose", False):
            raise
        print(f"raygraph: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("raygraph: interrupted", file=sys.stderr)
        return 130
    return 0


def build_parser() -> ArgumentParser:
    # Abbreviations stay off: a new flag could make one ambiguous and break a user's script.
    parser = ArgumentParser(
        prog="raygraph",
        description="Train graph neural networks on Ray, from node and edge tables to predictions.",
        epilog="Commands use the Ray cluster at RAY_ADDRESS, or else start a local one.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"raygraph {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    _demo_flags(command("demo", _demo, "run the whole job on a generated graph"))
    _import_flags(command("import", _import, "turn node and edge tables into a graph store"))
    _info_flags(command("info", _info, "describe a graph store and its plans"))
    _plan_flags(command("plan", _plan, "compute batches ahead of time (train plans what it lacks)"))
    _train_flags(command("train", _train, "train a stock model on the labelled nodes"))
    _predict_flags(command("predict", _predict, "write a prediction for every node"))
    return parser


def _demo_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="new or empty (default: a temporary one)")
    _verbose_flag(parser)


def _demo(args: Namespace) -> None:
    from raygraph.cli.demo import demo

    def run_command(argv: list[str]) -> None:
        step = build_parser().parse_args(argv)
        step.run(step)

    demo(args.out, run_command, verbose=args.verbose)


def _import_flags(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    add = parser.add_argument_group("input (a table is a file, a folder or a pattern)").add_argument
    add("--nodes", metavar="TABLE", help="Parquet or text, a row for each node")
    add("--edges", metavar="TABLE", help="Parquet or text, a row for each edge")
    add("--schema", metavar="FILE", help="YAML that names a heterogeneous graph's tables")
    add("--ogb", metavar="FOLDER", help="an OGB dataset's raw and split folders")
    add("--pyg", metavar="NAME", help="a PyG dataset, such as Planetoid/Cora")
    add("--pyg-partitions", metavar="FOLDER", help="a Partitioner's folder; --nodes adds labels")
    add("--node-type", metavar="TYPE", help="with --pyg-partitions, the type that --nodes is for")

    add = parser.add_argument_group("columns").add_argument
    for name, what in (("id", "node ids"), ("src", "edge sources"), ("dst", "edge destinations")):
        add(f"--{name}", metavar="COLUMN", help=f"{what} (default: {name}, or a usual name)")
    add("--label", metavar="COLUMN", help="labels (default: label, if present)")
    add("--split", metavar="COLUMN", help="train, val or test (default: split, or a random one)")
    add("--features", nargs="+", metavar="COLUMN", help="or .npy files (default: other numbers)")
    add("--attributes", nargs="+", metavar="COLUMN", help="of nodes, kept by name (default: time)")
    add("--task", choices=TASKS, help="what the labels are (default: judged from them)")

    add = parser.add_argument_group("reading").add_argument
    add("--directed", action="store_true", help="do not add the reverse of each edge")
    add("--drop-dangling", action="store_true", help="drop edges with an unknown end")
    add("--fill-missing", type=float, metavar="X", help="the value for missing features")
    add("--delimiter", metavar="C", help="a character, tab or space (default: judged)")
    add("--header", choices=["yes", "no"], help="whether text files have one (default: judged)")
    add("--encoding", metavar="NAME", help="(default: UTF-8, UTF-16 or Windows-1252)")
    add("--decimal", choices=["point", "comma"], help="(default: judged)")
    add("--date-format", metavar="PATTERN", help="such as %%d/%%m/%%Y (default: judged)")

    add = parser.add_argument_group("the store").add_argument
    add("--out", required=True, metavar="GRAPH", help="a new or empty folder")
    add("--overwrite", action="store_true", help="replace a graph store at --out")
    add("--partitions", type=int, metavar="K", help="(default: one per 2 GiB of features, or 2)")
    add("--layout", choices=["ranges", "metis"], help="of partitions (default: ranges)")
    add("--dtype", choices=["float32", "float16", "bfloat16"], help="of stored features")
    add("--split-shares", nargs=2, type=float, metavar=("VAL", "TEST"), help="(default: 0.2 0.2)")
    add("--split-seed", type=int, metavar="S", help="of a random split (default: 0)")
    add("--actors", type=int, dest="num_actors", metavar="N", help="work in N Ray processes")


def _import(args: Namespace) -> None:
    from raygraph.cli.importing import run_import

    run_import(args.out, {k: v for k, v in vars(args).items() if k not in ("run", "out")})


def _info_flags(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _plans_flag(parser)


def _info(args: Namespace) -> None:
    from raygraph.cli.info import info

    info(args.graph, plans=args.plans, as_json=args.json)


def _plan_flags(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument(
        "--splits",
        nargs="+",
        choices=["train", "val", "test", ALL_NODES],
        help=f"{ALL_NODES} is what predict needs (default: what train needs)",
    )
    parser.add_argument("--actors", type=int, metavar="N", help="(default: up to one per CPU)")
    _device_flag(parser, "actor")
    _plans_flag(parser)
    _verbose_flag(parser)
    _batching_flags(parser)


def _plan(args: Namespace) -> None:
    from raygraph.cli.plan import plan

    options = _pick(args, "splits", "node_type", "actors", "device", "plans", "verbose")
    plan(args.graph, _batching(args), **options)


def _train_flags(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument("--out", required=True, metavar="RUN", help="a new or empty folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a run at --out")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint at --out")
    help = "steps between checkpoints (default: 200)"
    parser.add_argument("--checkpoint-steps", type=int, default=200, metavar="N", help=help)
    help = "keep this much of the most-used features on each node (default: 0)"
    parser.add_argument("--row-cache-bytes", type=int, default=0, metavar="N", help=help)
    _worker_flags(parser)
    add = parser.add_argument_group("model and optimiser").add_argument
    add("--model", choices=list(STOCK_MODELS), default="sage", help="(default: sage)")
    for name, kind in (("layers", int), ("hidden", int), ("dropout", float)):
        defaults = ", ".join(f"{key} {getattr(each, name)}" for key, each in STOCK_MODELS.items())
        add(
            f"--{name}",
            type=kind,
            metavar="N" if kind is int else "P",
            help=f"(default: {defaults})",
        )
    help = "for nodes without features (default: embedding if no type has any, else degree)"
    add("--node-features", choices=["auto", "embedding", "degree"], default="auto", help=help)
    add("--epochs", type=int, metavar="N", help="(default: 20 to 200, fewer if they are long)")
    add("--lr", type=float, default=DEFAULT_LR, metavar="X", help=f"(default: {DEFAULT_LR})")
    add("--weight-decay", type=float, metavar="X", help="(default: 0.5 / training nodes)")
    add("--order", choices=ORDERS, default="rand", help="of training batches (default: rand)")
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    _batching_flags(parser)


def _train(args: Namespace) -> None:
    from raygraph.cli.train import train

    train(
        args.graph,
        args.out,
        replace(STOCK_MODELS[args.model], **_given(args, "layers", "hidden", "dropout")),
        _batching(args),
        **_pick(args, "epochs", "lr", "weight_decay", "order", "seed", "overwrite"),
        **_pick(
            args, "node_type", "node_features", "resume", "checkpoint_steps", "row_cache_bytes"
        ),
        **_pick(args, "workers", "device", "plans", "verbose"),
    )


def _predict_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run_path", metavar="RUN")
    parser.add_argument(
        "--out", required=True, metavar="FILE.parquet", help="id, prediction, score"
    )
    add = parser.add_argument
    add("--graph", metavar="GRAPH", help="the run's graph if it has moved, or one with its columns")
    add("--probabilities", action="store_true", help="add a column with those of all classes")
    add("--embeddings", action="store_true", help="add a column with the last hidden layer")
    _worker_flags(parser)


def _predict(args: Namespace) -> None:
    from raygraph.cli.predict import predict

    options = _pick(args, "probabilities", "embeddings", "workers", "device", "plans", "verbose")
    predict(args.run_path, args.out, graph_path=args.graph, **options)


def _worker_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="(default: 1)")
    _device_flag(parser, "worker")
    _plans_flag(parser)
    _verbose_flag(parser)


def _device_flag(parser: ArgumentParser, noun: str) -> None:
    help = f"auto gives each {noun} a GPU if the cluster has any (default: auto)"
    parser.add_argument("--device", choices=DEVICES, default="auto", help=help)


def _plans_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--plans", metavar="FOLDER", help="where plans are (default: GRAPH/plans)")


def _verbose_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="show Ray's output, and tracebacks")


def _batching_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("batching").add_argument
    add("--node-type", metavar="TYPE", help="the one to predict, if several have labels")
    add("--batching", choices=list(BATCHINGS), default="ibmb-node", help="(default: ibmb-node)")
    defaults: dict[str, Any] = {
        field.name: field.default for kind in BATCHINGS.values() for field in fields(kind)
    }
    for name, (kind, meaning) in _BATCHING_FLAGS.items():
        values = defaults[name] if name == "num_neighbors" else [defaults[name] or "none"]
        help = f"{meaning} (default: {' '.join(map(str, values))})"
        several: dict[str, Any] = {"nargs": "+"} if name == "num_neighbors" else {}
        add(_flag(name), type=kind, metavar="N" if kind is int else "X", help=help, **several)


def _batching(args: Namespace) -> Batching:
    kind, chosen = BATCHINGS[args.batching], _given(args, *_BATCHING_FLAGS)
    for name in chosen.keys() - {field.name for field in fields(kind)}:
        raise InputError(f"{_flag(name)} does not apply to --batching {args.batching}.")
    return kind(**chosen)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name, value in _pick(args, *names).items() if value is not None}


def _pick(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}
