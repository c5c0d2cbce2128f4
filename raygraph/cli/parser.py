"""The commands, with flags that are made from the settings' own fields.

A flag that is not given is absent from the result, and the library then chooses.
"""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterable
from typing import Any

from raygraph import __version__
from raygraph.batching.settings import ALL_NODES, BATCHING_FLAGS, BATCHINGS
from raygraph.importing.options import StoreOptions, TableOptions, TextOptions, WorkOptions
from raygraph.learners.network.settings import FitSettings
from raygraph.learners.settings import SearchSettings, Watching
from raygraph.literals import value_of
from raygraph.models.settings import ModelChoice, StockSettings
from raygraph.runtime.settings import Placement
from raygraph.seams.settings import CommonSettings, GraphSettings, Request
from raygraph.settings import SWITCH, Declared, Takes, choice, declared, integer, text
from raygraph.spelling import as_flag
from raygraph.store.tasks import LINK
from raygraph.tasks.settings import TASK_SETTINGS

_SOURCES = {
    "nodes": ("TABLE", "a row for each node: Parquet or text, in a file, a folder or a pattern"),
    "edges": ("TABLE", "a row for each edge"),
    "graphs": ("TABLE", "a row for each graph to predict, which the nodes name in a column graph"),
    "signal": ("TABLE", "a recording: time and a column for each sensor, or time, id and values"),
    "decode": ("TABLE", "times, and the values or classes to predict at them from --signal"),
    "schema": (
        "FILE",
        "YAML that names several tables; or a folder or a database, to draft it for",
    ),
    "ogb": ("FOLDER", "an OGB dataset's raw and split folders"),
    "pyg": ("NAME", "a PyG dataset, such as Planetoid/Cora"),
    "pyg_partitions": ("FOLDER", "a Partitioner's folder; --nodes adds labels"),
}
_KINDS = (
    *(TableOptions, StoreOptions, WorkOptions, Placement, Watching, SearchSettings, Request),
    *(ModelChoice, StockSettings, FitSettings, GraphSettings),
    *BATCHINGS.values(),
    *TASK_SETTINGS.values(),
)
_DECLARED = {name: Declared(None, text(what), help) for name, (what, help) in _SOURCES.items()}
_DECLARED |= {name: each for kind in _KINDS for name, each in declared(kind).items()}
_MODEL = [*declared(ModelChoice), *declared(StockSettings), "node_features"]
_WHERE = ["workers", "device", "runtime", "plans", "verbose"]


def build_parser() -> ArgumentParser:
    # Abbreviations stay off: a new flag could make one ambiguous and break a user's script.
    parser = ArgumentParser(
        prog="raygraph",
        description="Go from node and edge tables to predictions, on a laptop or on Ray.",
        epilog="Start with: raygraph run --nodes NODES --edges EDGES --out JOB",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"raygraph {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True
    )
    for name, add_flags, usage, summary in (
        ("run", _run, "--nodes TABLE --edges TABLE --out JOB", "import, train and predict"),
        ("demo", _demo, "", "run the whole job on a generated graph, on Ray"),
        ("import", _import, "--nodes TABLE --edges TABLE --out GRAPH", "turn tables into a graph"),
        ("info", _info, "GRAPH", "describe a graph store and its plans"),
        ("plan", _plan, "GRAPH", "compute batches ahead of time (train plans what it lacks)"),
        ("train", _train, "GRAPH --out RUN", "train a model on the labelled nodes, or on links"),
        ("tune", _tune, "GRAPH --out FOLDER", "search for the settings that validate best"),
        ("predict", _predict, "RUN --out FILE", "write each node's prediction, or pairs' scores"),
        ("recommend", _recommend, "RUN --out FILE", "write each source's best new links"),
        ("explain", _explain, "RUN --nodes TABLE --out FILE", "write the causes of predictions"),
        ("serve", _serve, "RUN", "answer requests for scores over HTTP"),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            usage=" ".join(f"%(prog)s {usage} [FLAGS]".split()),
            allow_abbrev=False,
            argument_default=SUPPRESS,
        )
        add_flags(_Command(command))
    return parser


def as_keywords(parsed: dict[str, Any]) -> dict[str, Any]:
    """The parser's values as a Python caller would give them."""
    readers = {name: _DECLARED[name].takes.read for name in parsed if name in _DECLARED}
    return parsed | {name: read(parsed[name]) for name, read in readers.items() if read}


class _Command:
    """Adds flags to a command. A flag stays in the first group that it is added to."""

    def __init__(self, parser: ArgumentParser) -> None:
        self.parser = parser
        self._group: Any = parser
        self._names: set[str] = set()

    def group(self, title: str, names: Iterable[str] = (), about: str | None = None) -> None:
        self._group = self.parser.add_argument_group(title, about)
        self.add(*names)

    def add(self, *names: str) -> None:
        for name in names:
            default, takes, help = _DECLARED[name]
            if default is not None and default is not False:
                shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
                help += f" (default: {shown})"
            self.own(name, takes, help)

    def own(self, name: str, takes: Takes, help: str, *, required: bool = False) -> None:
        """A flag that only the command line has, or that means something else in this command."""
        if name not in self._names:
            self._names.add(name)
            options = {"dest": name, "required": required, "help": help.replace("%", "%%")}
            self._group.add_argument(as_flag(name), **options, **takes.parsing)

    def out(self, metavar: str, help: str) -> None:
        self.own("out", text(metavar), help, required=True)


def _run(command: _Command) -> None:
    command.group("most jobs need only these", ["nodes", "edges", "schema"])
    command.out("JOB", "a folder for the graph, the run, the predictions and a report")
    command.add("label", "task", "split", "features", "model", "epochs", "workers")
    command.own("overwrite", SWITCH, "train anew; without it, finished stages are kept")
    command.group("going on")
    command.own("resume", SWITCH, "go on from a checkpoint even with --overwrite")
    command.own("start", text("OLD_JOB"), "take its roles, encoders, splits, model and weights")
    _import_flags(command)
    _training_flags(command)
    command.group("predictions", declared(Request))
    command.group("where it runs", [*declared(Placement), *declared(Watching)])


def _demo(command: _Command) -> None:
    command.own("out", text("FOLDER"), "new or empty (default: a temporary one)")
    command.add("verbose")


def _import(command: _Command) -> None:
    command.out("GRAPH", "a new or empty folder")
    command.own("overwrite", SWITCH, "replace a graph store at --out")
    command.own("node_type", text("TYPE"), "with --pyg-partitions, the type that --nodes is for")
    command.add("runtime", "verbose")
    _import_flags(command)


def _info(command: _Command) -> None:
    command.parser.add_argument("graph", metavar="GRAPH")
    command.own("json", SWITCH, "print JSON")
    command.add("plans")


def _plan(command: _Command) -> None:
    command.parser.add_argument("graph", metavar="GRAPH")
    splits = Takes({"nargs": "+", "choices": ["train", "val", "test", ALL_NODES]})
    help = f"{ALL_NODES} is for --inference batches (default: those that have labels)"
    command.own("splits", splits, help)
    command.add("node_type", "num_actors", *_WHERE[1:])
    command.group("batching", ["batching", *BATCHING_FLAGS])


def _train(command: _Command) -> None:
    command.parser.add_argument("graph", metavar="GRAPH")
    command.out("RUN", "a new or empty folder")
    command.own("overwrite", SWITCH, "replace a run at --out")
    command.own("resume", SWITCH, "go on from the checkpoint at --out")
    command.own("task", choice(LINK), "predict edges, and not the nodes' labels")
    _training_flags(command)
    command.group("where it runs", [*declared(Placement), *declared(Watching)])


def _tune(command: _Command) -> None:
    command.parser.add_argument("graph", metavar="GRAPH")
    command.out("FOLDER", "new or empty, or the search to go on with")
    command.own("overwrite", SWITCH, "replace a search at --out")
    command.own("task", choice(LINK), "predict edges, and not the nodes' labels")
    command.add(*declared(SearchSettings))
    _training_flags(command)
    command.group("where it runs", _WHERE)


def _predict(command: _Command) -> None:
    _flags_of_a_run(command)
    command.own("nodes", text("TABLE"), "predict only these ids, in this process")
    command.own("pairs", text("TABLE"), "for a link run, the sources and destinations to score")
    command.group("predictions", [*declared(Request), "threshold"])
    command.group("where it runs", _WHERE)


def _recommend(command: _Command) -> None:
    _flags_of_a_run(command)
    command.own("top", _DECLARED["top"].takes, "for each source (default: the run's)")
    command.own("nodes", text("TABLE"), "the only sources")
    command.group("where it runs", [name for name in _WHERE if name != "plans"])


def _explain(command: _Command) -> None:
    _flags_of_a_run(command, "for the causes")
    command.own("nodes", text("TABLE"), "the ids, or for edges their rows' numbers", required=True)
    when = Takes({"type": value_of, "metavar": "TIME"})
    command.own("time", when, "for targets (default: that of the latest ones)")
    command.add("verbose")


def _serve(command: _Command) -> None:
    command.parser.add_argument("run", metavar="RUN")
    command.own("graph", text("GRAPH"), "one with the run's columns (default: its own)")
    command.own("model", text("NAME"), "the run's model again, unless it is a stock one")
    command.own("host", text("ADDRESS"), "any but the default, 127.0.0.1, needs RAYGRAPH_TOKEN")
    command.own("port", integer(1), "(default: 8000)")
    command.own("workers", integer(1), "replicas, each on one core (default: 1)")
    command.own("max_nodes", integer(1), "the most neighbours in a hop (default: 250000)")
    command.add("threshold", "verbose")


def _flags_of_a_run(command: _Command, out: str = "or a FOLDER/ for parts") -> None:
    command.parser.add_argument("run", metavar="RUN")
    command.out("FILE.parquet", out)
    command.own("graph", text("GRAPH"), "the run's graph if it has moved, or one with its columns")
    command.own("model", text("NAME"), "the run's model again, unless it is a stock one")
    command.own("changed_model", SWITCH, "the model's code was edited, but suits the weights")


def _import_flags(command: _Command) -> None:
    of_text = [*declared(TextOptions), "date_format"]
    command.group("inputs", _SOURCES)
    command.group("columns", [name for name in declared(TableOptions) if name not in of_text])
    command.own("like", text("RUN_OR_GRAPH"), "take its columns' roles and its fitted encoders")
    command.group("text files", of_text, "By default, each of these is judged from the file.")
    command.group("the graph store", [*declared(StoreOptions), *declared(WorkOptions)])


def _training_flags(command: _Command) -> None:
    command.group("the model", _MODEL, "The defaults are those of auto: see docs/commands.md.")
    command.group("training", declared(FitSettings))
    for title, kind in TASK_SETTINGS.items():
        command.group(
            title, [name for name in declared(kind) if name not in declared(CommonSettings)]
        )
    about = "Targets and links have other defaults: see docs/databases.md and docs/links.md."
    command.group("batching", ["batching", *BATCHING_FLAGS], about)
