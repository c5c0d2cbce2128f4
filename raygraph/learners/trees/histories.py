"""The trees' table for targets: the aggregates of `inference/history.py`."""

from dataclasses import dataclass, field

import numpy as np

from raygraph.inference.layered import Tables
from raygraph.inference.structure import structure_of
from raygraph.learners.trees.aggregates import Aggregates
from raygraph.store.schema import NodeType


@dataclass(frozen=True)
class Histories(Aggregates):
    """`depth` is 0. Without `has_rows`, a row has only the features of the target's node."""

    has_rows: bool = field(default=True, kw_only=True)

    @property
    def width(self) -> int:
        assert self.signature.history is not None
        return self.signature.history.width if self.has_rows else len(self.signature.history.own)

    def _row(self, kind: NodeType, nodes: np.ndarray, tables: Tables) -> np.ndarray:
        return structure_of(self.graph, self.signature, kind, nodes)[:, : self.width]
