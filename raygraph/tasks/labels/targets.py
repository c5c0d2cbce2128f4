"""The task of predicting a label for each target: a node at a time, from the rows before it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from raygraph.batching.in_time import training_period
from raygraph.batching.settings import BATCHINGS, LATEST, Batching, Neighbors, batching_in_time
from raygraph.errors import require_choice
from raygraph.models.settings import STOCK_MODELS
from raygraph.models.signature import Signature
from raygraph.seams.learner import Fitted
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME, NodeType
from raygraph.store.tasks import TARGETS
from raygraph.tasks.labels.scorer_in_time import TargetScorer
from raygraph.tasks.labels.task import NodeTask


@dataclass(frozen=True, kw_only=True)
class TargetTask(NodeTask):
    """Targets are stored as nodes of their own type. A target's context is what its batch has."""

    asked, noun = TARGETS, "target"
    models: ClassVar = {name: STOCK_MODELS[name] for name in ("sage", "gcn", "gat")}
    batchings: ClassVar[Sequence[type[Batching]]] = (Neighbors,)
    has_exact_inference = False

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

    @staticmethod
    def _input_without_features(store: GraphStore, nodes: NodeType, chosen: str) -> str:
        return "degree" if chosen == "auto" or nodes == store.nodes else chosen

    def keys_of(self, store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
        times = time_column(store, store.times(store.nodes)[nodes])
        return super().keys_of(store, nodes) | {TIME: times}

    def scorer(self, fitted: Fitted) -> TargetScorer:
        return TargetScorer(self, fitted)
