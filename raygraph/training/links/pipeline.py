"""The link task's splits, and the loader of its training links."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from raygraph import progress
from raygraph.batching.executor import Shared
from raygraph.batching.link_graph import LinkSplit, Stage
from raygraph.batching.ordering import Fixed
from raygraph.batching.settings import Neighbors
from raygraph.batching.subgraphs import batch_sizes
from raygraph.errors import InputError
from raygraph.runtime.interface import Features, Runtime
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays
from raygraph.store.schema import EdgeType
from raygraph.streaming.link_supplier import LinkSupplier
from raygraph.streaming.splits import Split, Splits
from raygraph.training.links.checks import check_links, check_the_future
from raygraph.training.links.settings import LinkSettings

if TYPE_CHECKING:
    from raygraph.training.setup import Setup


class LinkPipeline(Splits):
    """Only "train" has a loader, since the other splits are ranked against all candidates.

    Attributes:
        stages: "val", which training uses too, and "test".
    """

    def __init__(self, store: GraphStore, setup: "Setup") -> None:
        super().__init__(setup.fit.seed, cache_bytes=0)
        self._store, self._setup = store, setup
        self._features: Features | None = None
        self.stages: dict[str, Shared[Stage]] = {}
        self.counts: dict[str, int] = {}  # of each split's links

    def prepare(self, runtime: Runtime, *, is_resumed: bool = False) -> Self:
        """A run that is resumed was accepted when it began."""
        store, links = self._store, self._setup.problem.link_settings
        edges = predicted(store, links)
        if not is_resumed:
            check_links(store, edges, links)
        split = link_split(store, links)
        stages = {name: split.stage(name) for name in ("val", "test")}
        self.counts = {"train": len(stages["val"].known.indices)}
        self.counts |= {name: len(stage.wanted.indices) for name, stage in stages.items()}
        column = links.edge_split or links.edge_time
        how = f'by "{column}"' if column else "by a hash of the pair"
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        progress.say(f"Links, split {how}: {counts}.")
        if not self.counts["train"]:
            raise InputError(f"The split {how} leaves no link to train on. See --holdout.")
        num_held_out = sum(self.counts[name] > 0 for name in stages)
        if not is_resumed:
            check_the_future(store, edges, links, split, num_held_out)
        self._start(runtime, None)
        runtime.require_shared(store.location, "the graph")
        self.stages = {name: runtime.share(stage) for name, stage in stages.items()}
        self._features = runtime.serve_features(store)
        try:
            self._features.await_ready()
        except BaseException:
            self.close()
            raise
        return self

    def for_setup(self, setup: "Setup") -> Self:
        """A copy with a loader for those settings, on the same split and features."""
        assert self._features is not None
        links, batching, seed = setup.problem.link_settings, setup.batching, setup.fit.seed
        sizes = batch_sizes(self.counts["train"], batching.batch_size)
        # A checkpoint has this digest, so add a setting only where it is not at its default.
        split = links.key, links.edge_split, links.edge_time, links.holdout
        fanouts = batching.num_neighbors if isinstance(batching, Neighbors) else None
        drawn = batching.batch_size, fanouts, links.negatives, seed
        digest = digest_of([self._store.fingerprint, split, drawn])
        graph = self._store, predicted(self._store, links), self.stages["val"], self._features
        supplier = LinkSupplier(*graph, batching, links.negatives, seed, sizes, digest)
        other = copy.copy(self)
        other._splits = {"train": Split(supplier, Fixed(list(range(len(sizes)))), 1)}
        return other

    def close(self) -> None:
        super().close()
        if self._features is not None:
            self._features.close()
        self._features, self.stages = None, {}

    @property
    def _has_validation(self) -> bool:
        return self.counts["val"] > 0

    def _replanned(self, split: str, version: int) -> Split:
        return self._splits[split]

    def _finisher(self, split: Split) -> Callable[[Arrays | None], Any]:
        from raygraph.training.links.batch import to_batch  # Loads torch.

        return partial(to_batch, self._store.node_types)


def predicted(store: GraphStore, links: LinkSettings) -> EdgeType:
    return next(edges for edges in store.edge_types if edges.key == links.key)


def link_split(store: GraphStore, links: LinkSettings) -> LinkSplit:
    edges = predicted(store, links)
    return LinkSplit(store, edges, links.edge_split, links.edge_time, links.holdout)
