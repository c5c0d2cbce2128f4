"""The supplier of graph batches: it gets the subgraphs, and joins their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.batching.layout import spans
from raygraph.batching.subgraphs import Subgraphs
from raygraph.kernels.csr import offsets_of
from raygraph.runtime.interface import Features, Traffic
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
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
    batches = [dict(arrays) for arrays in subgraphs]
    ids = [
        [arrays["n_id"][own] for own in spans(arrays["node_offsets"])]
        + [arrays["e_id"][own] for own in spans(arrays["edge_offsets"])]
        for arrays in batches
    ]
    # One lookup serves all batches, since a call costs as much as thousands of rows. Every call
    # goes out before the first answer is awaited.
    lookups = [
        (rows, attributes, parts, features.lookup(rows, attributes, np.concatenate(parts)))
        for (rows, attributes), *parts in zip([*contents.nodes, *contents.edges], *ids, strict=True)
        if attributes
    ]
    traffic = [Traffic()] * len(batches)
    while lookups:
        rows, attributes, parts, lookup = lookups.pop(0)
        values = lookup.result()
        for place, part in enumerate(spans(offsets_of(np.array([*map(len, parts)])))):
            batches[place] |= {column_of(rows, a): values[a.name][part] for a in attributes}
            traffic[place] = traffic[place].plus(lookup.traffic(part))
    for arrays, by_type, counts in zip(batches, ids, traffic, strict=True):
        of_nodes = list(zip(store.node_types, by_type, strict=False))
        if contents.links is None and not contents.in_time:  # Else it would count too many.
            arrays["in_degree"] = np.concatenate([store.in_degree(*each) for each in of_nodes])
        for nodes, n_id in of_nodes:
            if nodes.target and (target := store.target(nodes)) is not None:
                arrays[column_of(nodes, nodes.target)] = target[n_id]
        yield arrays | {TRAFFIC: np.array(counts)}
