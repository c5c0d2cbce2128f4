"""The supplier of graph batches: it gets the subgraphs, and joins their features.

It joins only the rows that other machines have. The reader copies this machine's from their mapped
files straight into the batch, so they are copied once and pass through no other process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.batching.layout import spans
from raygraph.batching.subgraphs import Subgraphs
from raygraph.kernels.csr import offsets_of
from raygraph.kernels.rows import put_rows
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
        share = np.mean(~self.features.near)
        widths = (
            16 + share * max((sum(each.row_bytes for each in own) for _, own in types), default=0)
            for types in (self.contents.nodes, self.contents.edges)
        )
        return int(np.dot(self.subgraphs.largest, list(widths)))

    def __call__(self, epoch: int, numbers: Sequence[int]) -> Iterator[Arrays]:
        subgraphs = self.subgraphs.read(epoch, numbers)
        return with_far_rows(self.store, self.features, self.contents, subgraphs)

    def completed(self, arrays: Arrays) -> Arrays:
        return with_near_rows(self.store, self.features, self.contents, arrays)


def with_far_rows(
    store: GraphStore, features: Features, contents: Contents, subgraphs: Sequence[Arrays]
) -> Iterator[Arrays]:
    batches, near = [dict(arrays) for arrays in subgraphs], features.near
    ids, lookups = [_ids_by_type(arrays) for arrays in batches], []
    # One lookup serves all batches, since a call costs as much as thousands of rows. Every call
    # goes out before the first answer is awaited.
    for (rows, attributes), *parts in zip([*contents.nodes, *contents.edges], *ids, strict=True):
        if attributes and not near.all():
            far = [part[~near[store.owners(rows, part)]] for part in parts]
            lookups.append(
                (rows, attributes, far, features.lookup(rows, attributes, np.hstack(far)))
            )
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
                arrays[column_of(nodes, nodes.target)] = target.take(n_id, axis=0)
        yield arrays | {TRAFFIC: np.array(counts)}


def with_near_rows(
    store: GraphStore, features: Features, contents: Contents, arrays: Arrays
) -> Arrays:
    """For a batch of `with_far_rows`, on the same machine. Each attribute's array is new."""
    arrays, near, count = dict(arrays), features.near, 0
    types = zip([*contents.nodes, *contents.edges], _ids_by_type(arrays), strict=True)
    for (rows, attributes), ids in types:
        if not attributes:
            continue
        whole = {each.name: np.empty((len(ids), *each.shape), each.storage) for each in attributes}
        far = store.gather(whole, rows, ids, near)
        count += len(ids) - len(far)
        for each in attributes:
            if len(far):
                given = arrays[column_of(rows, each)].view(each.storage)
                put_rows(whole[each.name], far, given.reshape(len(far), *each.shape))
            arrays[column_of(rows, each)] = whole[each.name]
    return arrays | {TRAFFIC: np.array(Traffic(local_rows=count).plus(arrays[TRAFFIC].tolist()))}


def _ids_by_type(arrays: Arrays) -> list[np.ndarray]:
    of_nodes = [arrays["n_id"][own] for own in spans(arrays["node_offsets"])]
    return of_nodes + [arrays["e_id"][own] for own in spans(arrays["edge_offsets"])]
