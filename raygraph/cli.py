"""The command line. A command's code is imported only when it runs, so that help is instant."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

from raygraph import __version__
from raygraph.batching.settings import ALL_NODES, BATCHINGS, DEVICES, ORDERS, Batching
from raygraph.errors import InputError, RaygraphError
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
    _train_flags(command("train", _train, "train a stock node classifier"))
    _predict_flags(command("predict", _predict, "write a prediction for every node"))
    return parser


def _demo_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="new or empty (default: a temporary one)")
    _verbose_flag(parser)


def _demo(args: Namespace) -> None:
    from raygraph.commands.demo import demo

    def run_command(argv: list[str]) -> None:
        step = build_parser().parse_args(argv)
        step.run(step)

    demo(args.out, run_command, verbose=args.verbose)


def _import_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--nodes", required=True, metavar="FILE", help="Parquet or CSV, a row for each node")
    add("--pyg-partitions")
    add("--edges", metavar="FILE", help="Parquet or CSV, a row for each edge")
    add("--out", required=True, metavar="GRAPH", help="a new or empty folder")
    for name, what in (("id", "node ids"), ("src", "edge sources"), ("dst", "edge destinations")):
        add(f"--{name}", default=name, metavar="COLUMN", help=f"{what} (default: {name})")
    add("--label", metavar="COLUMN", help="labels (default: label, if present)")
    add("--split", metavar="COLUMN", help="train, val or test (default: split, if present)")
    add("--features", nargs="+", metavar="COLUMN", help="(default: the other numeric columns)")
    add("--directed", action="store_true", help="do not add the reverse of each edge")
    add("--partitions", type=int, metavar="K", help="(default: one per 2 GiB of features, or 2)")
    help = "of partitions: runs of rows, or few edges between them (default: ranges)"
    add("--layout", choices=["ranges", "metis"], default="ranges", help=help)
    help = "partition on this many Ray actors (default: on threads)"
    add("--actors", type=int, dest="num_actors", metavar="N", help=help)
    add("--overwrite", action="store_true", help="replace a graph store at --out")


def _import(args: Namespace) -> None:
    from raygraph.graph import Graph

    if args.pyg_partitions:
        Graph.from_partitions(args.pyg_partitions, args.out, nodes=args.nodes)
        return
    Graph.from_tables(**{k: v for k, v in vars(args).items() if k not in ("run", "pyg_partitions")})


def _info_flags(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _plans_flag(parser)


def _info(args: Namespace) -> None:
    from raygraph.commands.info import info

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
    from raygraph.commands.plan import plan

    options = _pick(args, "splits", "actors", "device", "plans", "verbose")
    plan(args.graph, _batching(args), **options)


def _train_flags(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument("--out", required=True, metavar="RUN", help="a new or empty folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a run at --out")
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
    add("--epochs", type=int, metavar="N", help="(default: 20 to 200, fewer if they are long)")
    add("--lr", type=float, default=DEFAULT_LR, metavar="X", help=f"(default: {DEFAULT_LR})")
    add("--weight-decay", type=float, metavar="X", help="(default: 0.5 / training nodes)")
    add("--order", choices=ORDERS, default="rand", help="of training batches (default: rand)")
    add("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    _batching_flags(parser)


def _train(args: Namespace) -> None:
    from raygraph.commands.train import train

    train(
        args.graph,
        args.out,
        replace(STOCK_MODELS[args.model], **_given(args, "layers", "hidden", "dropout")),
        _batching(args),
        **_pick(args, "epochs", "lr", "weight_decay", "order", "seed", "overwrite"),
        **_pick(args, "workers", "device", "plans", "verbose"),
    )


def _predict_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run_path", metavar="RUN")
    parser.add_argument(
        "--out", required=True, metavar="FILE.parquet", help="id, prediction, score"
    )
    parser.add_argument(
        "--graph", metavar="GRAPH", help="where the run's graph is, if it has moved"
    )
    _worker_flags(parser)


def _predict(args: Namespace) -> None:
    from raygraph.commands.predict import predict

    options = _pick(args, "workers", "device", "plans", "verbose")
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
    add("--batching", choices=list(BATCHINGS), default="ibmb-node", help="(default: ibmb-node)")
    defaults = {field.name: field.default for kind in BATCHINGS.values() for field in fields(kind)}
    for name, (kind, meaning) in _BATCHING_FLAGS.items():
        help = f"{meaning} (default: {defaults[name]})"
        add(_flag(name), type=kind, metavar="N" if kind is int else "X", help=help)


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
