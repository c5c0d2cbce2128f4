"""What a Ray Data task does for graph batches: get the subgraphs, and join their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.batching.subgraphs import Subgraphs, key
from raygraph.cluster.features import Features, Traffic
from raygraph.loaders.contents import Contents, column_of
from raygraph.loaders.stream import TRAFFIC
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import Attribute, RowType


@dataclass(frozen=True)
class JoinFeatures:
    store: GraphStore
    subgraphs: Subgraphs
    features: Features
    contents: Contents

    @property
    def digest(self) -> str:
        return self.subgraphs.digest

    @property
    def num_outputs(self) -> Sequence[int]:
        return self.subgraphs.num_outputs

    @property
    def varies(self) -> bool:
        return self.subgraphs.varies

    @property
    def batch_bytes(self) -> int:
        widths = (
            16 + max((sum(attribute.row_bytes for attribute in own) for _, own in types), default=0)
            for types in (self.contents.nodes, self.contents.edges)
        )
        return sum(
            count * width for count, width in zip(self.subgraphs.largest, widths, strict=True)
        )

    def __call__(self, epoch: int, numbers: Sequence[int]) -> Iterator[Arrays]:
        wanted: list[tuple[RowType, list[Attribute], str]] = [
            *((rows, own, key(rows, "n_id")) for rows, own in self.contents.nodes),
            *((rows, own, key(rows, "e_id")) for rows, own in self.contents.edges),
        ]
        batches = self.subgraphs.read(epoch, numbers)
        # Every call goes out before the first answer is awaited.
        lookups = [
            [self.features.lookup(rows, own, arrays[ids]) for rows, own, ids in wanted]
            for arrays in batches
        ]
        for subgraph in batches:
            arrays, traffic = dict(subgraph), Traffic()
            for (rows, own, _), lookup in zip(wanted, lookups.pop(0), strict=True):
                values, traffic = lookup.result(), traffic.plus(lookup.traffic)
                arrays |= {column_of(rows, attribute): values[attribute.name] for attribute in own}
            for nodes in self.store.node_types:
                ids = arrays[key(nodes, "n_id")]
                if self.contents.links is None:  # The degree would count held-out links.
                    arrays[key(nodes, "in_degree")] = self.store.in_degree(nodes, ids)
                if nodes.target and (target := self.store.target(nodes)) is not None:
                    arrays[column_of(nodes, nodes.target)] = target[ids]
            yield arrays | {TRAFFIC: np.array(traffic)}
