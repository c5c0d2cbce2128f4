"""The supplier of graph batches: it gets the subgraphs, and joins their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.batching.subgraphs import Subgraphs, key
from raygraph.runtime.interface import Features, Traffic
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import Attribute, RowType
from raygraph.streaming.contents import Contents, column_of
from raygraph.streaming.stream import TRAFFIC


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
        subgraphs = self.subgraphs.read(epoch, numbers)
        return with_rows(self.store, self.features, self.contents, subgraphs)


def with_rows(
    store: GraphStore, features: Features, contents: Contents, subgraphs: Sequence[Arrays]
) -> Iterator[Arrays]:
    wanted: list[tuple[RowType, list[Attribute], str]] = [
        *((rows, own, key(rows, "n_id")) for rows, own in contents.nodes),
        *((rows, own, key(rows, "e_id")) for rows, own in contents.edges),
    ]
    batches = [dict(arrays) for arrays in subgraphs]
    # One lookup serves all batches, since a call costs as much as thousands of rows. Every call
    # goes out before the first answer is awaited.
    lookups = [
        features.lookup(rows, own, np.concatenate([arrays[ids] for arrays in batches]))
        for rows, own, ids in wanted
    ]
    traffic = [Traffic()] * len(batches)
    for rows, own, ids in wanted:
        lookup, end = lookups.pop(0), 0
        values = lookup.result()
        for place, arrays in enumerate(batches):
            part = slice(end, end := end + len(arrays[ids]))
            arrays |= {column_of(rows, each): values[each.name][part] for each in own}
            traffic[place] = traffic[place].plus(lookup.traffic(part))
    for arrays, counts in zip(batches, traffic, strict=True):
        for nodes in store.node_types:
            n_id = arrays[key(nodes, "n_id")]
            if contents.links is None and not contents.in_time:  # Else it would count too many.
                arrays[key(nodes, "in_degree")] = store.in_degree(nodes, n_id)
            if nodes.target and (target := store.target(nodes)) is not None:
                arrays[column_of(nodes, nodes.target)] = target[n_id]
        yield arrays | {TRAFFIC: np.array(counts)}
