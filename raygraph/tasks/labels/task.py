"""The task of predicting a label for each node."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import (
    ALL_NODES,
    BATCHING_FLAGS,
    Batching,
    BatchWise,
    Neighbors,
    NodeWise,
    WholeGraph,
)
from raygraph.errors import InputError, require_choice
from raygraph.inference.known import MOST_LABEL_COLUMNS
from raygraph.inference.whole import Outputs
from raygraph.inference.writing import Rows
from raygraph.metrics import Metrics, described_by_split
from raygraph.models.choice import chosen_model, is_stock
from raygraph.models.settings import SPACE_OF_TREES, STOCK_MODELS, WITH_TREES
from raygraph.models.signature import Signature, node_input
from raygraph.models.structure import EdgeReading
from raygraph.progress import counted
from raygraph.report.findings import Findings
from raygraph.runtime.interface import Features
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import GraphSettings, Request
from raygraph.seams.task import Prepared, Space, Task
from raygraph.settings import Flags, among, flags_of
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.job import PREDICTIONS
from raygraph.store.location import Location
from raygraph.store.run import RunRecord
from raygraph.store.schema import FEATURES, TIME, NodeType
from raygraph.streaming.stream import Split
from raygraph.streaming.unused import check_unused_times, warn_of_unused_attributes
from raygraph.tasks.labels.findings import findings_of
from raygraph.tasks.labels.labels import Labels
from raygraph.tasks.labels.planning import planned_splits
from raygraph.tasks.labels.predictor import Predictor
from raygraph.tasks.labels.prepared import prepared_labels
from raygraph.tasks.labels.scorer import NodeScorer
from raygraph.tasks.labels.settings import LabelSettings
from raygraph.tasks.labels.thresholds import chosen_threshold

if TYPE_CHECKING:
    from raygraph.models.heads import Head

_EDGE_FLAGS = ("edge_weight", "edge_kind")
_STORED_WITH_FIT = ("order", "class_weight", "threshold", "label_delay")
# Validation is noisy over a few steps, and also over a few epochs, however long they are.
_PATIENCE_IN_STEPS, _LEAST_PATIENCE = 100, 6
_LEAST_BATCHES_FOR_LABELS = 4
_DROPOUT_FOR_WIDE_FEATURES = 0.5
_SPACE: Space = {
    "layers": [2, 3, 4, 6, 10],
    "hidden": [64, 128, 256],
    "dropout": [0.0, 0.2, 0.5],
    "residual": [False, True],
    "lr": (0.002, 0.03),
    "weight_decay": (1e-6, 0.01),
}
# A deep network starts too slowly to survive among drawn trials. These three also differ enough
# from the defaults and from one another to make a good blend.
_FIRST_TRIALS = [
    dict(zip(_SPACE, values, strict=True))
    | {"model": "sage", "batching": batching, "num_auxiliary_nodes": 32}
    for *values, batching in (
        (6, 64, 0.0, True, 0.005, 1e-4, WholeGraph.kind),
        (2, 256, 0.5, False, 0.005, 1e-3, NodeWise.kind),
        (10, 64, 0.2, True, 0.005, 1e-5, WholeGraph.kind),
    )
]
# On a larger graph, steps over all of it make a trial many times as long as the others.
_MOST_ROWS_FOR_WHOLE_STEPS = 250_000  # nodes and edges
_SPACE_OF_BATCHING: dict[str, Space] = {
    NodeWise.kind: {"num_auxiliary_nodes": [8, 16, 32]},
    BatchWise.kind: {"expand_ratio": [0.5, 1.0, 2.0]},
}


@dataclass(frozen=True, kw_only=True)
class NodeTask(Task):
    """`drawn_split` says how the import drew the split of the run's graph, if it did."""

    settings_type: ClassVar[type[LabelSettings]] = LabelSettings
    title: ClassVar[str] = "labels"
    noun: ClassVar[str] = "node"
    are_serial: ClassVar[bool] = False  # whether rows that follow one another are alike
    models: ClassVar = {name: STOCK_MODELS[name] for name in (*WITH_TREES, "sage", "gcn", "gat")}
    batchings: ClassVar[Sequence[type[Batching]]] = (NodeWise, BatchWise, Neighbors, WholeGraph)
    defining: ClassVar[Sequence[str]] = ("node_type",)
    first_trials: ClassVar[Sequence[Flags]] = _FIRST_TRIALS
    output, unit = PREDICTIONS, "nodes"
    without_embeddings = ", or with --node-features degree"
    has_exact_inference: ClassVar[bool] = True

    settings: LabelSettings
    labels: Labels
    drawn_split: dict[str, Any] | None

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        given = list(among(flags, _EDGE_FLAGS))
        if given and not is_stock(chosen_model(flags, cls.models)):
            raise InputError(f"{as_flag(given[0])} is for the models {', '.join(cls.models)}.")
        super().check_flags(flags)
        if isinstance(batching := cls.batching_of(flags), Neighbors | WholeGraph):
            require_choice(
                f"With --batching {batching.kind}, --order", flags.get("order", "rand"), ["rand"]
            )

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self:
        if not any(nodes.target for nodes in store.node_types) and len(store.node_types) > 1:
            raise InputError(
                f"No node of {store.location} has a label. Predict its edges with --task link, or "
                "import it with --label."
            )
        store = store.focused(flags.get("node_type"))
        count = len(output_nodes(store, "train"))
        settings = cls.settings_type._among({**flags, "node_type": store.nodes.name})
        labels = Labels.of(store, settings)
        signature = cls._signature(store, GraphSettings._among(flags).node_features, labels.width)
        batching = cls.batching_of(flags)
        signature = cls._with_context(signature, store, flags, count // batching.batch_size)
        return cls(
            signature=signature.with_edges(store, settings.edge_weight, settings.edge_kind),
            batching=batching,
            fingerprint=store.fingerprint,
            settings=settings,
            labels=labels,
            drawn_split=store.drawn_split(store.nodes),
        )

    @classmethod
    def _signature(cls, store: GraphStore, node_features: str, width: int) -> Signature:
        inputs = [
            node_input(store, nodes, cls._input_without_features(store, nodes, node_features))
            for nodes in store.node_types
        ]
        return Signature.of(store, inputs, store.nodes.name, width)

    @classmethod
    def _with_context(
        cls, signature: Signature, store: GraphStore, flags: Flags, batches: int
    ) -> Signature:
        """Adds what the model reads of a node beside its features."""
        if chosen_model(flags, cls.models) not in WITH_TREES:
            return signature
        # A batch hides its outputs' labels, so with few batches a network would see few.
        sees_labels = batches >= _LEAST_BATCHES_FOR_LABELS
        return replace(
            signature,
            readings=[EdgeReading.of(store, edges) for edges in store.edge_types],
            label_width=(min(signature.num_outputs, MOST_LABEL_COLUMNS) + 1) * sees_labels,
        )

    @staticmethod
    def _input_without_features(store: GraphStore, nodes: NodeType, chosen: str) -> str:
        """Beside real features, embeddings mostly memorise the training labels."""
        has_any = any(other.attribute(FEATURES) for other in store.node_types)
        return chosen if chosen != "auto" else "degree" if has_any else "embedding"

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        problem = record.problem
        details = among(problem, ("classes", "is_precise", "rare_class", "threshold"))
        return cls(
            **cls._stored_fields(record),
            settings=cls.settings_type._among(
                record.fit | among(problem, ("node_type", *_EDGE_FLAGS))
            ),
            labels=Labels(kind=problem["task"], width=problem["num_outputs"], **details),
            drawn_split=record.drawn_split,
        )

    def entries(self) -> dict[str, Any]:
        entries, labels = super().entries(), asdict(self.labels)
        del labels["width"]
        entries["problem"] |= {"task": labels.pop("kind"), **labels}
        fit = among(flags_of(self.settings), _STORED_WITH_FIT)
        return entries | {"fit": fit, "drawn_split": self.drawn_split}

    def flags(self) -> dict[str, Any]:
        return super().flags() | flags_of(self.settings)

    def continued(self, earlier: GraphStore, store: GraphStore) -> Self:
        task = super().continued(earlier, store)
        earlier, store = (each.focused(self.signature.node_type) for each in (earlier, store))
        labels = Labels.of(store, self.settings)
        if (labels.kind, labels.width, str(labels.classes)) != (
            self.labels.kind,
            self.labels.width,
            str(Labels.of(earlier, self.settings).classes),
        ):
            raise InputError(
                "The labels have other classes than those of --from. Train without it."
            )
        held_out = ("val", "test")
        now = self._keys_in(store, held_out).join(
            self._keys_in(earlier, held_out), "key", join_type="left anti"
        )
        if count := len(now.join(self._keys_in(earlier, ["train"]), "key", join_type="left semi")):
            raise InputError(
                f"The run of --from was trained on {count:,} rows that are now held out, so their "
                "scores would be too good. Keep the earlier split, or train without --from."
            )
        return replace(task, drawn_split=store.drawn_split(store.nodes))

    def _keys_in(self, store: GraphStore, splits: Sequence[str]) -> pa.Table:
        nodes = np.concatenate([store.labelled(store.nodes, split) for split in splits])
        keys = self.keys_of(store, nodes)
        if store.is_timed(store.nodes):
            keys[TIME] = pa.array(store.values_at(store.nodes, TIME, nodes))
        return pa.table(
            {
                "key": pc.binary_join_element_wise(
                    *(k.cast(pa.string()) for k in keys.values()), "\0"
                )
            }
        )

    @classmethod
    def search_space(cls, store: GraphStore, flags: Flags) -> Space:
        model = chosen_model(flags, cls.models)
        of_trees = SPACE_OF_TREES if model in WITH_TREES else {}
        if model == "trees":
            return of_trees
        space = {**_SPACE, **of_trees, **_SPACE_OF_BATCHING.get(cls.batching_of(flags).kind, {})}
        is_free = WholeGraph in cls.batchings and not among(flags, (*BATCHING_FLAGS, "order"))
        if is_free and store.num_nodes + store.num_edges <= _MOST_ROWS_FOR_WHOLE_STEPS:
            space["batching"] = [NodeWise.kind, WholeGraph.kind]
        return space if of_trees else {"model": ["sage", "gcn", "gat"], **space}

    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        count = len(output_nodes(store.focused(self.signature.node_type), "train"))
        steps = -(-count // (self.batching.batch_size * workers))
        widths = [given.size for given in self.signature.inputs if given.kind == "features"]
        # The blend's network could learn its labels by heart from about as many features.
        is_wide = self.signature.readings is not None and 2 * max(widths, default=0) > count
        return {
            **({"dropout": _DROPOUT_FOR_WIDE_FEATURES} if is_wide else {}),
            # Longer epochs call for more steps in all, but for fewer epochs.
            "epochs": max(round(160 / math.sqrt(steps)), 20),
            "patience": max(-(-_PATIENCE_IN_STEPS // steps), _LEAST_PATIENCE),
            # A fixed Gaussian prior on the weights: against a mean loss, it fades as labels grow.
            "weight_decay": 0.5 / count,
        }

    def head(self) -> "Head":
        return self.labels.head()

    def prepare(
        self,
        store: GraphStore,
        workers: Workers,
        placement: Placement,
        batchings: Sequence[Batching] = (),
        *,
        is_resumed: bool = False,
    ) -> AbstractContextManager[Prepared]:
        store = store.focused(self.signature.node_type)
        return prepared_labels(self, store, workers, placement, batchings, is_resumed=is_resumed)

    def check_unused(self, store: GraphStore, *, is_resumed: bool) -> None:
        signature = self.signature
        if not is_resumed:
            check_unused_times(store, self.batching, signature.attributes)
        warn_of_unused_attributes(store, [*signature.edge_columns, *signature.summed_columns])

    def splits(
        self,
        store: GraphStore,
        names: Sequence[str],
        workers: Workers,
        features: Features,
        placement: Placement,
    ) -> tuple[dict[str, Split], list[Location]]:
        """Also returns the folders of their plans."""
        return planned_splits(self, store, names, workers, features, placement)

    def outputs(
        self,
        fitted: Fitted,
        workers: Workers,
        features: Features,
        placement: Placement,
        request: Request,
    ) -> AbstractContextManager[Outputs]:
        def batches() -> Split:
            where = workers, features, replace(placement, row_cache_bytes=0)
            return self.splits(fitted.store, [ALL_NODES], *where)[0][ALL_NODES]

        if not self.has_exact_inference:
            request = replace(request, inference="batches")
        return fitted.outputs(workers, features, batches, request)

    def check_request(self, request: Request) -> None:
        if request.recommends or request.pairs is not None:
            what = "recommend" if request.recommends else "--pairs"
            raise InputError(f"{what} needs a run that was trained with --task link.")
        if request.nodes is not None and request.inference != "exact":
            raise InputError("--nodes is always exact, so it does not go with --inference batches.")
        if request.probabilities and self.labels.kind == "regression":
            raise InputError("--probabilities needs classes, and this run predicts quantities.")

    def key_of(self, request: Request) -> list[Any] | None:
        key = [request.inference, request.probabilities, request.embeddings, request.labels]
        return key if request.nodes is None else None

    def rows(self, fitted: Fitted, request: Request, placement: Placement) -> Rows:
        predictor = Predictor(self, fitted, request)
        predictor.check_labels()
        if request.nodes is not None:
            return self.scorer(fitted).rows(request)
        return predictor.of_all_nodes(Workers.start(placement, "prediction worker"), placement)

    def keys_of(self, store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
        """The first columns of the predictions, which say what each row is about."""
        return {"id": store.ids(store.nodes).take(nodes)}

    def scorer(self, fitted: Fitted) -> NodeScorer:
        return NodeScorer(self, fitted)

    def with_threshold(self, threshold: Any, metrics: Metrics) -> Self:
        if (labels := self.labels).kind != "binary":
            raise InputError(f"--threshold is for two classes, and this task is {labels.kind}.")
        wanted, rare = (
            LabelSettings(threshold=threshold).threshold,
            labels.name_of(labels.rare_class),
        )
        chosen = chosen_threshold(wanted, metrics.get("thresholds"), rare)
        return replace(self, labels=replace(labels, threshold=chosen))

    def findings(self, fitted: Fitted, rows: Location) -> Findings | None:
        return findings_of(self, fitted, rows)

    def described_rows(self, request: Request, count: int) -> str:
        return f"predictions for {counted(count, self.noun)}"

    def described_result(self, metrics: Metrics) -> list[str]:
        return described_by_split(metrics)
