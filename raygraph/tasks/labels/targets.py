"""The task of predicting a label for each target: a node at a time, from the rows before it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from raygraph.batching.in_time import training_period
from raygraph.batching.settings import BATCHINGS, LATEST, Batching, Neighbors, batching_in_time
from raygraph.errors import InputError, require_choice
from raygraph.importing.meaning.times import length_of
from raygraph.models.choice import chosen_model
from raygraph.models.history import History
from raygraph.models.settings import WITH_TREES
from raygraph.models.signature import Signature
from raygraph.seams.learner import Fitted
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME, NodeType
from raygraph.store.tasks import TARGETS
from raygraph.tasks.labels.scorer_in_time import TargetScorer
from raygraph.tasks.labels.settings import DelaySettings
from raygraph.tasks.labels.task import NodeTask

_LEAVES_IN_THE_TRAINING_ROWS = 300


@dataclass(frozen=True, kw_only=True)
class TargetTask(NodeTask):
    """Targets are stored as nodes of their own type. A target's context is what its batch has."""

    asked, noun, title, settings_type = (
        TARGETS,
        "target",
        "targets or labelled edges",
        DelaySettings,
    )
    defining = (*NodeTask.defining, "label_delay")
    batchings: ClassVar[Sequence[type[Batching]]] = (Neighbors,)
    has_exact_inference = False
    cache_share = 0.125  # Each target's tree has its own copy of the rows that they all share.

    settings: DelaySettings

    @classmethod
    def batching_of(cls, flags: Flags) -> Batching:
        if kind := BATCHINGS.get(flags.get("batching", "")):
            batching_in_time(kind())  # It says why no other kind will do.
        return super().batching_of({**asdict(LATEST), **flags})

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self:
        require_choice("With targets, --node-type", flags.get("node_type", TARGETS), [TARGETS])
        return super().of(store, flags, workers)

    @classmethod
    def _signature(cls, store: GraphStore, node_features: str, width: int) -> Signature:
        start, end = training_period(store)
        signature = super()._signature(store, node_features, width)
        return replace(signature, time_scale=float(end - start) or 1.0, time_unit=store.time_unit)

    @classmethod
    def _with_context(
        cls, signature: Signature, store: GraphStore, flags: Flags, batches: int
    ) -> Signature:
        """A question's labels are known once their windows have closed."""
        given, delay = (
            DelaySettings._among(flags).label_delay,
            store.roles(store.nodes).get("within"),
        )
        if chosen_model(flags, cls.models) not in WITH_TREES:
            if given is not None:
                raise InputError("With targets, --label-delay is for the models auto and trees.")
            return signature
        if given is not None:
            if (length := length_of("--label-delay", given, store.time_unit)) < (delay or 0):
                raise InputError('--label-delay cannot be shorter than the question\'s "within".')
            delay = length
        return replace(signature, readings=[], history=History.of(store, delay))

    def tree_defaults(self, store: GraphStore) -> Flags:
        """A node's targets are much alike, so a small leaf would only learn that node."""
        rows = len(store.labelled(store.nodes, "train")) // _LEAVES_IN_THE_TRAINING_ROWS
        return {"leaves": 8, "least_rows": min(max(rows, 10), 100), "shrinkage": 0.04}

    def table_in(self, batch: Any, hops: int) -> np.ndarray:
        return batch[TARGETS].context.cpu().numpy()

    @staticmethod
    def _input_without_features(store: GraphStore, nodes: NodeType, chosen: str) -> str:
        return "degree" if chosen == "auto" or nodes == store.nodes else chosen

    def keys_of(self, store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
        times = time_column(store, store.times(store.nodes)[nodes])
        return super().keys_of(store, nodes) | {TIME: times}

    def scorer(self, fitted: Fitted) -> TargetScorer:
        return TargetScorer(self, fitted)
