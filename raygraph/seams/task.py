"""What a task is. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.settings import BATCHINGS, Batching, batching_among, planned_by
from raygraph.errors import InputError
from raygraph.inference.writing import Rows
from raygraph.metrics import Metrics
from raygraph.models.choice import model_of
from raygraph.models.settings import StockSettings
from raygraph.models.signature import Signature
from raygraph.report.findings import Findings
from raygraph.runtime.interface import Features, Runtime
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.settings import CommonSettings, GraphSettings, Request
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.run import RunRecord
from raygraph.store.schema import GRAPH_FORMAT, NodeType

if TYPE_CHECKING:
    from torch import Tensor

    from raygraph.models.base import Model
    from raygraph.models.heads import Head
    from raygraph.runtime.ranks import Place
    from raygraph.seams.learner import Fitted
    from raygraph.streaming.loader import Loader

# A type without training nodes may be far larger than the part of it that batches use.
_MOST_SCALING_ROWS = 1 << 20

Space = Mapping[str, list[Any] | tuple[Any, Any]]  # for each setting, choices or a range's ends
Encoder = Callable[[Signature, "Head"], "Model"]  # builds the model that the user has chosen


class Questions(NamedTuple):
    """The questions of one split that have a known answer."""

    nodes: np.ndarray  # the node that each is about
    labels: Any  # a row for each: a class, numbers, or the node that it links to


class Answered(NamedTuple):
    outputs: "Tensor"
    labels: "Tensor"


class Scored(NamedTuple):
    """The arguments of `Run.score`."""

    ids: Any
    nodes: Any
    edges: Any
    graphs: Any
    time: Any


class Scorer(Protocol):
    def table(self, given: Scored, request: Request) -> pa.Table: ...

    def warm(self) -> None:
        """Does now what the first call would, and fails if any would."""

    def explained(self, ids: Any, time: Any) -> pa.Table:
        """`ids` is a table of them."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """What is asked of a graph. It is small, holds no data, and is stored with the run.

    Attributes:
        name: The value of `--task` that asks for it, if one does.
        asked: What the import has marked the graph for: a type of node, or a signal's task.
        title: What messages call its jobs.
        models, batchings: Those that go with it. The first of each is the default.
        defining: The settings that say what is asked, and not how it is learned.
        searchable: Its own settings that a search may vary.
        first_trials: Settings that the default search tries after the defaults, to their end.
        refuses: Flags that do not go with it, though no other task has them to itself.
        output: The name of the file that `raygraph run` writes.
        unit: The key under which a result counts the rows that were written.
        cache_share: Of the usual memory for batches that are kept.
        without_embeddings: Ends a message with another way, if there is one.
        fingerprint: Of the graph that it was made for.
    """

    name: ClassVar[str | None] = None
    asked: ClassVar[str | None] = None
    title: ClassVar[str]
    settings_type: ClassVar[type[CommonSettings]]
    models: ClassVar[Mapping[str, StockSettings]]
    batchings: ClassVar[Sequence[type[Batching]]]
    defining: ClassVar[Sequence[str]]
    searchable: ClassVar[Sequence[str]] = ()
    first_trials: ClassVar[Sequence[Flags]] = ()
    refuses: ClassVar[Sequence[str]] = ()
    output: ClassVar[str]
    unit: ClassVar[str]
    cache_share: ClassVar[float] = 1.0
    without_embeddings: ClassVar[str] = ""

    signature: Signature
    batching: Batching
    fingerprint: str

    # Making one

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        """Refuses what would be wrong for any graph."""
        cls.settings_type._among(flags)
        GraphSettings._among(flags)
        model_of(flags, cls.models)
        cls.batching_of(flags)

    @classmethod
    def batching_of(cls, flags: Flags) -> Batching:
        return batching_among(flags, cls.batchings)

    @classmethod
    def import_options(cls, flags: Flags) -> Flags:
        """What `raygraph run` has to tell an import of tables, given the flags of training."""
        return {}

    @classmethod
    @abstractmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self: ...

    @classmethod
    @abstractmethod
    def stored(cls, record: RunRecord) -> Self: ...

    @abstractmethod
    def entries(self) -> dict[str, Any]:
        """Its part of a `RunRecord`."""
        return {
            "problem": asdict(self.signature),
            "batching": {"kind": self.batching.kind, **asdict(self.batching)},
            "fit": {},
            "algorithm_version": self.batching._algorithm_version,
            "drawn_split": None,
        }

    @abstractmethod
    def flags(self) -> dict[str, Any]:
        """Those that would give this task, whatever the defaults."""
        kinds = [each.kind for each in self.signature.inputs if each.kind != "features"]
        flags = {"batching": self.batching.kind, **asdict(self.batching)}
        return flags | ({"node_features": kinds[-1]} if kinds else {})

    @staticmethod
    def _stored_fields(record: RunRecord) -> dict[str, Any]:
        settings = dict(record.batching)
        batching = BATCHINGS[settings.pop("kind")](**settings)
        return {
            "signature": Signature.stored(record.problem),
            "batching": planned_by(batching, record.algorithm_version),
            "fingerprint": record.graph_fingerprint,
        }

    def continued(self, earlier: GraphStore, store: GraphStore) -> Self:
        """This task, for a model that goes on learning on a newer graph than its own."""
        self.signature.check_applies_to(store)
        inputs = [
            replace(each, size=store.node_type(each.name).count)
            if each.kind == "embedding"
            else each
            for each in self.signature.inputs
        ]
        signature = replace(self.signature, inputs=inputs)
        return replace(self, signature=signature, fingerprint=store.fingerprint)

    # Learning it

    @classmethod
    @abstractmethod
    def search_space(cls, store: GraphStore, flags: Flags) -> Space:
        """What `raygraph tune` varies by default."""

    @abstractmethod
    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        """A network's `epochs`, `patience` and `weight_decay`, and any other default."""

    def tree_defaults(self, store: GraphStore) -> Flags:
        """Those that differ from the trees' own."""
        return {}

    @abstractmethod
    def head(self) -> "Head":
        """A new one, which has not been trained."""

    def network(self, encoder: Encoder) -> "Model":
        return encoder(self.signature, self.head())

    def table_in(self, batch: Any, hops: int) -> np.ndarray:
        """For trees that predict from batches, a row for each of the batch's questions."""
        raise NotImplementedError

    def vote_columns(self) -> np.ndarray:
        """`[groups, outputs]`: the columns of that table that are about one output each."""
        return np.empty((0, self.signature.num_outputs), np.int64)

    @abstractmethod
    def prepare(
        self,
        store: GraphStore,
        workers: Workers,
        placement: Placement,
        batchings: Sequence[Batching] = (),
        *,
        is_resumed: bool = False,
    ) -> AbstractContextManager["Prepared"]:
        """Checks the graph, serves its features, and plans its batches.

        Other `batchings` are planned now too, since trials may leave no CPU for that. A run that
        is resumed was accepted when it began, and is not checked again.
        """

    # Answering it

    def applied_to(self, store: GraphStore) -> GraphStore:
        """The graph, focused on the predicted type. Refuses one with other columns."""
        if store.fingerprint != self.fingerprint:
            if any(given.kind == "embedding" for given in self.signature.inputs):
                raise InputError(
                    "The run has learned an embedding for each node of its own graph, so it cannot "
                    f"score {store.location}. Train again on that graph{self.without_embeddings}."
                )
            self.signature.check_applies_to(store)
            progress.say(
                f"{store.location} is not the graph that was trained on, but has its columns."
            )
        return store.focused(self.signature.node_type)

    @classmethod
    def request(cls, **options: Any) -> Request:
        """For the rows that `raygraph run` writes."""
        return Request(**options)

    @abstractmethod
    def check_request(self, request: Request) -> None: ...

    @abstractmethod
    def key_of(self, request: Request) -> list[Any] | None:
        """What decides the rows beside the weights and the graph. None if a user's table does."""

    @abstractmethod
    def rows(self, fitted: "Fitted", request: Request, placement: Placement) -> Rows:
        """The rows for the graph that `fitted` reads, still to be computed."""

    @abstractmethod
    def scorer(self, fitted: "Fitted") -> Scorer: ...

    def with_threshold(self, threshold: Any, metrics: Metrics) -> Self:
        """`metrics` are the run's."""
        raise InputError("--threshold is for two classes.")

    def findings(self, fitted: "Fitted", rows: Location) -> Findings | None:
        """For the report, from the file of its rows."""
        return None

    @abstractmethod
    def described_rows(self, request: Request, count: int) -> str:
        """Such as "predictions for 3,000 nodes"."""

    def described_result(self, metrics: Metrics) -> list[str]:
        """Lines for the user about the metrics that writing the rows has given."""
        return []

    def described_metrics(self, metrics: Metrics) -> list[str]:
        """Lines for the user about a run's metrics, beyond the headline figure."""
        return []


class Objective(Protocol):
    """What a network is trained on, in one worker."""

    @property
    def uses_every_node(self) -> bool:
        """Whether each step does, and so updates all embeddings."""

    def __call__(self, batch: Any) -> tuple["Tensor", "Tensor"]:
        """The batch's mean loss, and the sums that the model's head makes metrics of."""

    def validation_sums(self, place: "Place") -> "Tensor | None":
        """This rank's sums after an epoch, if validation has no batches to give them."""


@dataclass(frozen=True, kw_only=True)
class Prepared(ABC):
    """A task with its data at hand. It is sent to each worker.

    `replace(prepared, task=other)` serves a task that differs in the settings that a search varies.
    `start` has an earlier run's weights, if a network is to begin with those.
    """

    task: Task
    store: GraphStore
    runtime: Runtime
    features: Features
    placement: Placement
    plans: list[Location] = field(default_factory=list)
    start: bytes | None = field(default=None, repr=False)

    def questions(self, split: str) -> Questions:
        """Not for a forecast, whose questions are no nodes."""
        raise NotImplementedError

    @abstractmethod
    def batches(self) -> dict[str, "Loader"]:
        """New loaders for "train", and for "val" if that is scored in batches."""

    def forget_batches(self) -> None:  # noqa: B027 - Not every task caches any.
        """Frees the cached ones, once nothing more is to be trained."""

    def scaling_rows(self, nodes: NodeType) -> np.ndarray:
        """The nodes by whose features a model may scale that type's inputs."""
        return thinned(range(nodes.count))

    @abstractmethod
    def objective(self, model: "Model", *, is_new: bool) -> Objective:
        """Every rank calls it. If the model `is_new`, it also sets the scales of its head."""

    @abstractmethod
    def evaluate(
        self, fitted: "Fitted", workers: Workers, contenders: Mapping[str, "Fitted"]
    ) -> tuple[Task, Metrics]:
        """The task with whatever validation was to choose, and the exact metrics.

        Those have a `leaderboard` of the task's own baselines and the `contenders`, of which
        `fitted` is the last. A trial has no contenders, and gets no leaderboard.
        """

    def fitted_head(self) -> "Head":
        """A new head with its scales and class weights. Only for a task that has trees."""
        raise NotImplementedError

    def held_out(self, fitted: "Fitted", workers: Workers) -> Mapping[str, Answered]:
        """For "val" and "test", if they have labels, or a large sample of each. Likewise."""
        raise NotImplementedError

    @property
    def can_do_without_the_graph(self) -> bool:
        """Whether trees on the questions' own columns are a baseline, with rows to judge it on."""
        return False

    @property
    def has_validation(self) -> bool:
        return len(self.questions("val").nodes) > 0

    def lost_input(self) -> str | None:
        """Tells what has become of the graph or of a plan, if training cannot go on for that."""
        graph = self.store.location
        manifest = GRAPH_FORMAT.peek(graph)
        if manifest is None or manifest.get("fingerprint") != self.store.fingerprint:
            return (
                f"The graph at {graph} was {'replaced' if manifest else 'removed'} during "
                "training. To go on, import the tables that the run began with again."
            )
        if not all((plan / MANIFEST).is_file() for plan in self.plans):
            return (
                f"The plans of {graph} were deleted during training, as happens when a graph is "
                "replaced by an import. They will be made again."
            )
        return None


def thinned(rows: np.ndarray | range) -> np.ndarray:
    """For `Prepared.scaling_rows`: evenly spaced rows, and no more than scaling needs."""
    return np.asarray(rows[:: max(-(-len(rows) // _MOST_SCALING_ROWS), 1)], np.int64)


def table_of_ids(ids: Any) -> dict[str, pa.Array]:
    if isinstance(ids, str | bytes) or not hasattr(ids, "__len__"):
        raise InputError(f"ids must be a list or an array of ids, such as [{ids!r}].")
    try:
        return {"id": pa.array(ids.tolist() if hasattr(ids, "tolist") else ids)}
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"Cannot use the ids: {error}. Give integers, or strings.") from error
