"""The trees' table: a row for each node, with what lies within two hops of it.

A row has, in this order:

1. The node's own features.
2. Its edges' counts and statistics, as in `inference/structure.py`.
3. For each edge type, the neighbours' mean features, and if they are few the least and greatest.
4. For each edge type, the neighbours' mean of their own 2 and of their mean features.
5. The *votes*: for each way to labelled nodes in one or two hops, their mean label and weight.

A loop is no neighbour, so one hop never leads to a node's own label. Two hops do. So labels travel
in folds, and a training node drops its own fold.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch

from raygraph.inference.incoming import chunks_of
from raygraph.inference.known import FOLDS, KnownLabels
from raygraph.inference.layered import Block, Tables
from raygraph.inference.structure import structure_of
from raygraph.inference.view import LAYER_TABLES, GraphView
from raygraph.kernels.aggregation import add_rows
from raygraph.models.signature import Signature
from raygraph.store.arrays import array_digest
from raygraph.store.manifest import digest_of
from raygraph.store.schema import EdgeType, NodeType

WIDEST_SENT = 128  # Wider features are projected before they go to the neighbours.
WIDEST_OWN = 1024  # With wider ones, the table has only that projection of a node's own.

_WIDEST_WITH_EXTREMES = 32
_NODES_PER_BLOCK = 4096


@dataclass(frozen=True)
class Aggregates:
    """A `Layered` whose values at the last depth are `finish` of the table's rows.

    Attributes:
        projections: By node type, a matrix from its features to those that it sends.
        depth: 2, or 0 for a table of the nodes' own features alone.
    """

    signature: Signature
    graph: GraphView
    known: KnownLabels
    projections: Mapping[str, np.ndarray]
    depth: int
    finish: Callable[[np.ndarray], np.ndarray] = lambda rows: rows

    @property
    def types(self) -> list[list[NodeType]]:
        by_depth = self.signature.types_at(self.depth)
        return [[self.graph.store.node_type(name) for name in names] for names in by_depth]

    @property
    def digest(self) -> str:
        """Of all that decides the rows of a graph without additions."""
        arrays = vars(self.known) | {f"of {name}": own for name, own in self.projections.items()}
        given = self.graph.store.fingerprint, asdict(self.signature), self.depth
        return digest_of([*given, {name: array_digest(arrays[name]) for name in sorted(arrays)}])

    @property
    def num_votes(self) -> int:
        """The groups of columns at the end of a row. Each is as wide as a known label's row."""
        name = self.signature.node_type
        further = sum(self._count_voters(edges.src) for edges in self._into(name))
        return self._count_voters(name) + further if self.depth else 0

    @property
    def width(self) -> int:
        name, width = self.signature.node_type, self.own_width
        for edges in self._into(name) if self.depth else ():
            sent = self._sent_features(edges.src)
            width += sent * (3 if sent <= _WIDEST_WITH_EXTREMES else 1)
            width += self._sent_width(edges.src) - self._count_voters(edges.src) * self._folded
        structure = len(self.signature.structure_columns(name)) * (self.depth > 0)
        return width + structure + self.num_votes * self._folded // FOLDS

    @property
    def own_width(self) -> int:
        width = self._features(self.signature.node_type)
        return width if width <= WIDEST_OWN else self._sent_features(self.signature.node_type)

    def edges_into(self, depth: int, kind: NodeType) -> list[EdgeType]:
        return self._into(kind.name)

    def blocks(
        self, depth: int, kind: NodeType, nodes: np.ndarray, tables: Tables
    ) -> Iterator[Block]:
        """At depth 1, `values` is a node's own part of its row, and `inputs` is what it sends."""
        for start in range(0, len(nodes), _NODES_PER_BLOCK):
            own, sent = nodes[start : start + _NODES_PER_BLOCK], None
            if depth == self.depth:
                values = self.finish(self._row(kind, own, tables))
            elif depth == 0:
                values = self._inputs(kind, own)
            else:
                values, sent = self._near(kind, own, tables)
            inputs = values[:, :0] if sent is None else sent
            yield Block(own, torch.from_numpy(values), torch.from_numpy(inputs))

    def to_keep(self, depth: int, kind: NodeType, block: Block) -> dict[str, np.ndarray]:
        kept = {}
        if any(src == kind.name for src, _, _ in self.signature.edge_keys):
            kept[_table(depth, kind, "sent")] = block.inputs if depth else block.values
        if depth and kind.name == self.signature.node_type:
            kept[_table(depth, kind, "own")] = block.values
        return {name: rows.numpy() for name, rows in kept.items() if rows.shape[1]}

    def _inputs(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        """The features that it sends, and its label in the columns of its fold."""
        x = self._projected(kind, nodes)
        if kind.name != self.signature.node_type:
            return x
        labels, folds = self.known.rows(nodes)
        by_fold = np.zeros((len(nodes), FOLDS, labels.shape[1]), np.float32)
        by_fold[np.arange(len(nodes)), folds] = labels  # An unknown label's row is all 0.
        return np.hstack([x, by_fold.reshape(len(nodes), -1)])

    def _near(
        self, kind: NodeType, nodes: np.ndarray, tables: Tables
    ) -> tuple[np.ndarray, np.ndarray]:
        structure = structure_of(self.graph, self.signature, kind, nodes)
        means, extremes, votes, folds = [], [], [], []
        for edges in self._into(kind.name):
            width, votes_too = self._sent_features(edges.src), edges.src == self.signature.node_type
            narrow = width * (width <= _WIDEST_WITH_EXTREMES)
            mean, ends = self._mean(
                0, edges, nodes, tables, width + votes_too * self._folded, narrow
            )
            means.append(mean[:, :width])
            extremes.append(ends)
            if votes_too:
                folds.append(mean[:, width:])
                total = mean[:, width:].reshape(len(nodes), FOLDS, -1).sum(1)
                votes.append(_as_vote(total))
        own, sent = [structure, *means, *extremes, *votes], [structure, *means, *folds]
        return np.hstack(own, dtype=np.float32), np.hstack(sent, dtype=np.float32)

    def _row(self, kind: NodeType, nodes: np.ndarray, tables: Tables) -> np.ndarray:
        is_narrow = self._features(kind.name) == self.own_width > 0
        columns = [(self.graph.features_of if is_narrow else self._projected)(kind, nodes)]
        if not self.depth:
            return columns[0]
        votes = []
        if self._sent_width(kind.name):
            matrix, places = tables.gather(_table(1, kind, "own"), kind.count, nodes)
            near = matrix.take(places, axis=0)
            cut = near.shape[1] - self._count_voters(kind.name) * self._folded // FOLDS
            columns.append(near[:, :cut])
            votes.append(near[:, cut:])
        own_fold = self.known.rows(nodes)[1]
        is_counted = np.arange(FOLDS) != own_fold[:, None]
        shares = is_counted / is_counted.mean(1, keepdims=True)
        for edges in self._into(kind.name):
            mean, _ = self._mean(1, edges, nodes, tables, self._sent_width(edges.src), 0)
            cut = mean.shape[1] - (voters := self._count_voters(edges.src)) * self._folded
            columns.append(mean[:, :cut])
            for by_fold in np.hsplit(mean[:, cut:], voters) if voters else ():
                by_fold = by_fold.reshape(len(nodes), FOLDS, -1)
                votes.append(_as_vote(np.einsum("nf,nfc->nc", shares, by_fold)))
        return np.hstack([*columns, *votes], dtype=np.float32)

    def _mean(
        self,
        depth: int,
        edges: EdgeType,
        nodes: np.ndarray,
        tables: Tables,
        width: int,
        narrow: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the neighbours' rows, and the extremes of their first `narrow` columns."""
        totals, counts = np.zeros((len(nodes), width)), np.zeros(len(nodes))
        extremes = np.empty((len(nodes), 2, narrow), np.float32)
        extremes[:, 0], extremes[:, 1] = np.inf, -np.inf
        kind = self.graph.store.node_type(edges.src)
        for rows, offsets, senders in chunks_of(self.graph.incoming(edges, nodes)) if width else ():
            matrix, places = tables.gather(_table(depth, kind, "sent"), kind.count, senders)
            owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
            is_other = (senders != nodes[rows][owners]) | (edges.src != edges.dst)
            counts[rows] += np.bincount(owners[is_other], minlength=len(offsets) - 1)
            add_rows(offsets, np.where(is_other, places, -1), matrix, totals[rows], extremes[rows])
        extremes[counts == 0] = 0
        return totals / counts.clip(1)[:, None], extremes.reshape(len(nodes), 2 * narrow)

    def _projected(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        if not self._features(kind.name):
            return np.empty((len(nodes), 0), np.float32)
        x, matrix = self.graph.features_of(kind, nodes), self.projections.get(kind.name)
        # In float64, so that a row's result does not depend on the rows beside it.
        return x if matrix is None else np.matmul(x, matrix, dtype=np.float64).astype(np.float32)

    def _into(self, name: str) -> list[EdgeType]:
        by_key = {edges.key: edges for edges in self.graph.store.edge_types}
        return [by_key[key] for key in self.signature.edge_keys if key[2] == name and key in by_key]

    def _count_voters(self, name: str) -> int:
        """The edge types from the labelled type into that one."""
        return sum(edges.src == self.signature.node_type for edges in self._into(name))

    def _features(self, name: str) -> int:
        given = next(given for given in self.signature.inputs if given.name == name)
        return given.size * (given.kind == "features")

    def _sent_features(self, name: str) -> int:
        return self.projections[name].shape[1] if name in self.projections else self._features(name)

    def _sent_width(self, name: str) -> int:
        """At depth 1."""
        width = len(self.signature.structure_columns(name))
        width += sum(self._sent_features(edges.src) for edges in self._into(name))
        return width + self._count_voters(name) * self._folded

    @property
    def _folded(self) -> int:
        return FOLDS * (len(self.known.outputs) + 1)


def _as_vote(mean: np.ndarray) -> np.ndarray:
    """From the mean over all neighbours to that over the labelled ones, and their share."""
    weight = mean[:, -1:]
    return np.hstack([mean[:, :-1] / np.where(weight > 0, weight, 1), weight])


def _table(depth: int, kind: NodeType, part: str) -> str:
    return f"{LAYER_TABLES}{depth}-{kind.folder.replace('/', '')}-{part}"
