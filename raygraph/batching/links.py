"""Batches for link prediction: links, their negatives, and what each may see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raygraph.batching import layout
from raygraph.batching.executor import Shared
from raygraph.batching.held_out import HeldOutEdges, pair_numbers
from raygraph.batching.neighbors import Relation, SampledEdges, Sampling
from raygraph.batching.schedule import once_per_epoch, permutation, random_bits
from raygraph.batching.subgraphs import batch_sizes, largest_sample
from raygraph.errors import InputError
from raygraph.kernels.csr import offsets_of
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays


@dataclass(frozen=True)
class _Outputs:
    ids: np.ndarray
    src: np.ndarray
    dst: np.ndarray
    times: np.ndarray | None
    relations: list[Relation]
    candidates: np.ndarray | None  # timed destinations, in the order of their times
    num_candidates: np.ndarray | None  # for each link, how many of those there were by then


class LinkSubgraphs:
    """Batches also have `link_src`, `link_dst` and `link_id`. The true links come first."""

    def __init__(
        self, held_out: HeldOutEdges, split: str, seed: int, share: Callable[[Any], Shared[Any]]
    ) -> None:
        store, settings, edges = held_out.store, held_out.settings, held_out.edges
        self._store, self._settings, self._edges, self._seed = store, settings, edges, seed
        self._linked = held_out.linked
        if not len(ids := held_out.links(split)):
            raise InputError(f'No edge of {store.location} is in the split "{split}".')
        incoming, times = store.incoming(edges), held_out.times_of(edges)
        ends = incoming.indices[ids], incoming.row_of_each_entry()[ids]
        times = None if times is None else times[ids]
        candidates = counts = None
        if times is not None and store.is_timed(destinations := store.node_type(edges.dst)):
            candidates = store.times(destinations).argsort(kind="stable")
            counts = store.times(destinations).searchsorted(times, "right", candidates)
        self._outputs: Shared[_Outputs] = share(
            _Outputs(ids, *ends, times, held_out.visible(split), candidates, counts)
        )
        self.varies = split == "train"
        self.num_outputs = batch_sizes(len(ids), settings.size_for(split))
        self.largest = largest_sample(
            store, settings, self.num_outputs[0] * (2 + settings.negatives)
        )
        self.digest = digest_of([store.fingerprint, settings._key(), split, seed])

    def read(self, epoch: int, numbers: Sequence[int]) -> list[Arrays]:
        outputs, starts = self._outputs.get(), offsets_of(np.array(self.num_outputs))
        count = len(outputs.ids)
        order = once_per_epoch(
            self.digest,
            epoch,
            lambda: permutation(count, self._seed, epoch, 0) if self.varies else np.arange(count),
        )
        return [
            self._batch(outputs, order[starts[n] : starts[n + 1]], (self._seed, epoch, n))
            for n in numbers
        ]

    def _batch(self, outputs: _Outputs, chosen: np.ndarray, keys: tuple[int, ...]) -> Arrays:
        store, edges, negatives = self._store, self._edges, self._settings.negatives
        counts, relations = [nodes.count for nodes in store.node_types], outputs.relations
        kinds = relations[store.edge_types.index(edges)]
        src, dst = outputs.src[chosen], outputs.dst[chosen]
        drawn = random_bits(len(chosen) * negatives, *keys, 2)
        if outputs.candidates is None or outputs.num_candidates is None:
            drawn %= np.uint64(counts[kinds.dst])
        else:
            drawn %= np.tile(outputs.num_candidates[chosen], negatives).astype(np.uint64)
            drawn = outputs.candidates[drawn]
        ends = np.concatenate([src, dst, drawn.astype(np.int64)])
        kind = np.where(np.arange(len(ends)) < len(src), kinds.src, kinds.dst)

        seeds, local = {}, np.empty(len(ends), np.int64)
        for each in dict.fromkeys([kinds.src, kinds.dst]):
            own = kind == each
            if outputs.times is None:
                seeds[each], local[own] = np.unique(ends[own], return_inverse=True)
            else:
                seeds[each], local[own] = ends[own], np.arange(own.sum())
        times = link_times = None
        if outputs.times is not None:
            times = link_times = np.tile(outputs.times[chosen], 2 + negatives)
            times = np.nextafter(times, -np.inf) if times.dtype.kind == "f" else times - 1
        fanouts = [self._settings.num_neighbors] * len(relations)
        sampling = Sampling(fanouts=fanouts, disjoint=times is not None)
        sample = sampling(counts, relations, seeds, times, (*keys, 1))

        for place, (other, relation) in enumerate(zip(store.edge_types, relations, strict=True)):
            if times is None and other.key in self._linked:
                found, nodes = sample.edges[place], sample.nodes
                joined = nodes[relation.src][found.src], nodes[relation.dst][found.dst]
                asked = pair_numbers(store, edges, edges, src, dst)
                kept = ~np.isin(pair_numbers(store, edges, other, *joined), asked)
                sample.edges[place] = SampledEdges(*(values[kept] for values in found))
        arrays = layout.of_sample(store, relations, sample)
        if link_times is not None:
            trees = [each for each in sample.trees if each is not None]
            arrays["seed_time"] = link_times[np.concatenate(trees)]
        return arrays | {
            "link_src": np.tile(local[: len(src)], 1 + negatives),
            "link_dst": local[len(src) :],
            "link_id": outputs.ids[chosen],
        }
