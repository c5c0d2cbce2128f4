"""The commands and their flags. A flag that is not given is absent, and the library chooses."""

from argparse import SUPPRESS, ArgumentParser
from dataclasses import fields
from typing import Any

from raygraph import __version__
from raygraph.batching.settings import (
    ALL_NODES,
    BATCHINGS,
    DEFAULT_BATCHING,
    DEVICES,
    LINK_BATCHINGS,
    ORDERS,
    RUNTIMES,
)
from raygraph.cli.values import value_of
from raygraph.store.tasks import ENCODINGS, LINK, TASKS
from raygraph.training.flags import as_flag
from raygraph.training.links.settings import LinkSettings
from raygraph.training.settings import (
    CLASS_WEIGHTS,
    DEFAULT_LR,
    DEFAULT_MODEL,
    DEFAULT_TRIALS,
    INFERENCES,
    METRICS,
    NODE_FEATURES,
    PRECISIONS,
    STOCK_MODELS,
)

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

_PREDICTED_TYPE = "the one to predict, if several have labels"
_LABELLED_TYPE = "with --pyg-partitions, the type that --nodes is for"


def build_parser() -> ArgumentParser:
    # Abbreviations stay off: a new flag could make one ambiguous and break a user's script.
    parser = ArgumentParser(
        prog="raygraph",
        description="Train graph neural networks on Ray, from node and edge tables to predictions.",
        epilog="Start with: raygraph run --nodes NODES --edges EDGES --out JOB",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"raygraph {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True
    )
    for name, add_flags, summary in (
        ("run", _run, "import, train and predict, or go on from the stages that are finished"),
        ("demo", _demo, "run the whole job on a generated graph, on Ray"),
        ("import", _import, "turn node and edge tables into a graph store"),
        ("info", _info, "describe a graph store and its plans"),
        ("plan", _plan, "compute batches ahead of time (train plans what it lacks)"),
        ("train", _train, "train a model on the labelled nodes, or on links"),
        ("tune", _tune, "search for the settings with the best validation score"),
        ("predict", _predict, "write a prediction for every node, or scores of pairs"),
        ("recommend", _recommend, "write each source's best new links"),
    ):
        options: dict[str, Any] = {"allow_abbrev": False, "argument_default": SUPPRESS}
        add_flags(commands.add_parser(name, help=summary, description=summary, **options))
    return parser


def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="JOB", help="for graph, run and predictions.parquet")
    add("--overwrite", action="store_true", help="train anew, and replace a graph that differs")
    add("--resume", action="store_true", help="go on from a checkpoint even with --overwrite")
    add("--node-type", metavar="TYPE", help=f"{_PREDICTED_TYPE}; {_LABELLED_TYPE}")
    _worker_flags(parser)
    _import_flags(parser)
    _training_flags(parser)
    _long_run_flags(parser)
    _batching_flags(parser)
    _column_flags(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="new or empty (default: a temporary one)")
    _verbose_flag(parser)


def _import(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="GRAPH", help="a new or empty folder")
    add("--overwrite", action="store_true", help="replace a graph store at --out")
    add("--node-type", metavar="TYPE", help=_LABELLED_TYPE)
    _runtime_flag(parser)
    _verbose_flag(parser)
    _import_flags(parser)


def _info(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _plans_flag(parser)


def _plan(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("graph", metavar="GRAPH")
    help = f"{ALL_NODES} is for --inference batches (default: those that have labels)"
    add("--splits", nargs="+", choices=["train", "val", "test", ALL_NODES], help=help)
    add("--actors", type=int, dest="num_actors", metavar="N", help="plan in N Ray processes")
    add("--node-type", metavar="TYPE", help=_PREDICTED_TYPE)
    _place_flags(parser, "actor")
    _batching_flags(parser, has_links=False)


def _train(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("graph", metavar="GRAPH")
    add("--out", required=True, metavar="RUN", help="a new or empty folder")
    add("--overwrite", action="store_true", help="replace a run at --out")
    add("--resume", action="store_true", help="go on from the checkpoint at --out")
    add("--node-type", metavar="TYPE", help=_PREDICTED_TYPE)
    add("--task", choices=[LINK], help="predict edges, and not the nodes' labels")
    _worker_flags(parser)
    _training_flags(parser)
    _long_run_flags(parser)
    _batching_flags(parser)


def _tune(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("graph", metavar="GRAPH")
    add("--out", required=True, metavar="FOLDER", help="new or empty, or the search to go on with")
    add("--overwrite", action="store_true", help="replace a search at --out")
    add("--trials", type=int, metavar="N", help=f"in all (default: {DEFAULT_TRIALS})")
    help = "such as layers=2,3 lr=0.001..0.1 model_arg.heads=1,4 (default: what no flag fixes)"
    add("--space", nargs="+", action="extend", metavar="NAME=VALUES", help=help)
    add("--node-type", metavar="TYPE", help=_PREDICTED_TYPE)
    add("--task", choices=[LINK], help="predict edges, and not the nodes' labels")
    add("--workers", type=int, metavar="N", help="trials at a time (default: 1)")
    _place_flags(parser, "trial")
    _training_flags(parser)
    _batching_flags(parser)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN")
    add("--out", required=True, metavar="FILE.parquet", help="or a FOLDER/ for parts")
    _model_again_flags(parser)
    add("--nodes", metavar="TABLE", help="predict only these ids, in this process")
    add("--graph", metavar="GRAPH", help="the run's graph if it has moved, or one with its columns")
    add("--pairs", metavar="TABLE", help="for a link run, the sources and destinations to score")
    _worker_flags(parser)
    _column_flags(parser)


def _recommend(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN")
    add("--out", required=True, metavar="FILE.parquet", help="or a FOLDER/ for parts")
    add("--top", type=int, metavar="K", help="for each source (default: the run's)")
    add("--nodes", metavar="TABLE", help="the only sources")
    _model_again_flags(parser)
    add("--graph", metavar="GRAPH", help="the run's graph if it has moved, or one with its columns")
    add("--workers", type=int, metavar="N", help="(default: 1)")
    add("--device", choices=DEVICES, help="for the nodes' vectors (default: auto)")
    _runtime_flag(parser)
    _verbose_flag(parser)


def _model_again_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="NAME", help="the run's model again, unless it is a stock one")
    add("--changed-model", action="store_true", help="its code was edited, but suits the weights")


def _import_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input (a table is a file, a folder or a pattern)").add_argument
    add("--nodes", metavar="TABLE", help="Parquet or text, a row for each node")
    add("--edges", metavar="TABLE", help="Parquet or text, a row for each edge")
    add("--schema", metavar="FILE", help="YAML that names a heterogeneous graph's tables")
    add("--ogb", metavar="FOLDER", help="an OGB dataset's raw and split folders")
    add("--pyg", metavar="NAME", help="a PyG dataset, such as Planetoid/Cora")
    add("--pyg-partitions", metavar="FOLDER", help="a Partitioner's folder; --nodes adds labels")

    add = parser.add_argument_group("columns").add_argument
    for name, what in (("id", "node ids"), ("src", "edge sources"), ("dst", "edge destinations")):
        add(f"--{name}", metavar="COLUMN", help=f"{what} (default: {name}, or a usual name)")
    add("--label", metavar="COLUMN", help="labels, or none (default: label, if present)")
    add(
        "--split", metavar="COLUMN", help="train, val or test, or none (default: split, else by id)"
    )
    help = "what stands for no label or no key, beside an empty cell (default: judged)"
    add("--null", nargs="+", metavar="VALUE", help=help)
    add("--features", nargs="+", metavar="COLUMN", help="or .npy files (default: other numbers)")
    add("--attributes", nargs="+", metavar="COLUMN", help="of nodes, kept by name (default: time)")
    help = f"auto, none or COLUMN=KIND; KIND is {', '.join(ENCODINGS)} (default: auto in run only)"
    add("--encode", nargs="+", action="extend", metavar="HOW", help=help)
    add("--like", metavar="RUN_OR_GRAPH", help="take its columns' roles and its fitted encoders")
    add("--task", choices=[*TASKS, LINK], help="what to predict (default: judged from the labels)")

    add = parser.add_argument_group("reading").add_argument
    add("--directed", action="store_true", help="do not add the reverse of each edge")
    add("--drop-dangling", action="store_true", help="drop edges with an unknown end")
    add("--fill-missing", type=float, metavar="X", help="the value for missing features")
    add("--delimiter", metavar="C", help="a character, tab or space (default: judged)")
    add("--quote", choices=["double", "none"], help="whether cells can be quoted (default: judged)")
    add("--header", choices=["yes", "no"], help="whether text files have one (default: judged)")
    add("--encoding", metavar="NAME", help="(default: UTF-8, UTF-16 or Windows-1252)")
    add("--decimal", choices=["point", "comma"], help="(default: judged)")
    add("--date-format", metavar="PATTERN", help="such as %%d/%%m/%%Y (default: judged)")

    add = parser.add_argument_group("the store").add_argument
    add("--partitions", type=int, metavar="K", help="(default: one per 2 GiB of features, or 2)")
    add("--layout", choices=["ranges", "metis"], help="of partitions (default: ranges)")
    add("--dtype", choices=["float32", "float16", "bfloat16"], help="of stored features")
    add("--split-shares", nargs=2, type=float, metavar=("VAL", "TEST"), help="(default: 0.2 0.2)")
    add("--split-seed", type=int, metavar="S", help="of a split by id (default: 0)")
    add("--actors", type=int, dest="num_actors", metavar="N", help="work in N Ray processes")
    add("--memory", metavar="SIZE", help="for each process of the import (default: 2GB)")
    add("--spill", metavar="FOLDER", help="for what does not fit (default: beside --out)")


def _training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model and optimiser").add_argument
    help = f"{', '.join(STOCK_MODELS)}, one of PyG's such as GIN, MODULE:NAME or FILE.py:NAME"
    add("--model", metavar="NAME", help=f"{help} (default: {DEFAULT_MODEL})")
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "KEY=VALUE"}
    add("--model-arg", dest="model_args", help="for a model that is not stock", **pairs)
    for name, kind, metavar in (
        ("layers", int, "N"),
        ("hidden", int, "N"),
        ("dropout", float, "P"),
    ):
        defaults = ", ".join(f"{key} {getattr(model, name)}" for key, model in STOCK_MODELS.items())
        add(f"--{name}", type=kind, metavar=metavar, help=f"(default: {defaults})")
    add("--residual", action="store_true", help="add each hidden layer's input to its output")
    help = "for nodes without features (default: embedding if no type has any, else degree)"
    add("--node-features", choices=NODE_FEATURES, help=help)
    add("--edge-weight", metavar="COLUMN", help="of the edges, by which neighbours count")
    add("--edge-kind", metavar="COLUMN", help="of the edges, with a few values to tell apart")
    add("--class-weight", choices=CLASS_WEIGHTS, help="make each class weigh the same in the loss")
    help = "of two classes, the greater's least probability; auto is the best F1 on validation"
    add("--threshold", type=value_of, metavar="auto|P", help=help)
    add("--epochs", type=int, metavar="N", help="(default: at most 20 to 160, fewer if long)")
    help = "epochs without a better validation before training ends (default: on without --epochs)"
    add("--patience", type=int, metavar="N", help=help)
    help = "of validation, for the best epoch and patience (default: the first that the task has)"
    add("--metric", choices=METRICS, help=help)
    help = "bf16 trains with matrix products in bfloat16 (default: fp32)"
    add("--precision", choices=PRECISIONS, help=help)
    add("--lr", type=float, metavar="X", help=f"(default: {DEFAULT_LR})")
    add("--weight-decay", type=float, metavar="X", help="(default: 0.5 / training nodes)")
    add("--order", choices=ORDERS, help="of training batches (default: rand)")
    add("--seed", type=int, metavar="S", help="(default: 0)")

    add = parser.add_argument_group("with --task link (--model lightgcn, sage or gat)").add_argument
    add("--edge-type", metavar="NAME", help="the one to predict, if there are several")
    add("--edge-split", metavar="COLUMN", help="train, val or test, or none (default: split)")
    add("--edge-time", metavar="COLUMN", help="hold out the latest, or none (default: the dates)")
    help = "shares of the pairs (default: 0.05 each, and at most 20,000 pairs)"
    add("--holdout", nargs=2, type=float, metavar=("VAL", "TEST"), help=help)
    for name, kind, metavar, meaning in (
        ("negatives", int, "N", "that a batch's links share"),
        ("temperature", float, "X", "that cosines are divided by"),
        ("top", int, "K", "of the metrics, and of the recommendations"),
    ):
        help = f"{meaning} (default: {getattr(LinkSettings, name)})"
        add(f"--{name}", type=kind, metavar=metavar, help=help)


def _long_run_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("during training").add_argument
    add("--tensorboard", metavar="FOLDER", help="write TensorBoard's logs there")
    add(
        "--checkpoint-steps",
        type=int,
        metavar="N",
        help="between checkpoints (default: 200 or more)",
    )
    help = "keep this much of the most-used features on each node (default: 0)"
    add("--row-cache-bytes", type=int, metavar="N", help=help)


def _batching_flags(parser: ArgumentParser, *, has_links: bool = True) -> None:
    about = "Targets and links have other defaults: see docs/databases.md and docs/links.md."
    add = parser.add_argument_group("batching", about).add_argument
    for_links = "; for links whole if it fits, else neighbor" if has_links else ""
    help = f"(default: {DEFAULT_BATCHING}; with targets neighbor{for_links})"
    add(
        "--batching",
        choices=list(BATCHINGS | LINK_BATCHINGS if has_links else BATCHINGS),
        help=help,
    )
    defaults: dict[str, Any] = {
        field.name: field.default for kind in BATCHINGS.values() for field in fields(kind)
    }
    for name, (kind, meaning) in _BATCHING_FLAGS.items():
        values = defaults[name] if name == "num_neighbors" else [defaults[name] or "none"]
        help = f"{meaning} (default: {' '.join(map(str, values))})"
        several: dict[str, Any] = {"nargs": "+"} if name == "num_neighbors" else {}
        add(as_flag(name), type=kind, metavar="N" if kind is int else "X", help=help, **several)


def _column_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("predictions").add_argument
    add("--probabilities", action="store_true", help="add a column with those of all classes")
    add("--embeddings", action="store_true", help="add a column with the last hidden layer")
    add("--with-labels", action="store_true", dest="labels", help="add the label and split columns")
    help = "exact is the whole graph's forward pass; batches is as in training (default: exact)"
    add("--inference", choices=INFERENCES, help=help)


def _worker_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="(default: 1)")
    _place_flags(parser, "worker")


def _place_flags(parser: ArgumentParser, noun: str) -> None:
    _runtime_flag(parser)
    help = f"auto gives each {noun} a GPU if torch can use one for each (default: auto)"
    parser.add_argument("--device", choices=DEVICES, help=help)
    _plans_flag(parser)
    _verbose_flag(parser)


def _runtime_flag(parser: ArgumentParser) -> None:
    help = "auto is ray with RAY_ADDRESS, several workers or --actors, else local (default: auto)"
    parser.add_argument("--runtime", choices=RUNTIMES, help=help)


def _plans_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--plans", metavar="FOLDER", help="where plans are (default: GRAPH/plans)")


def _verbose_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="show Ray's output, and tracebacks")
