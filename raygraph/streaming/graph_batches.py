"""From a graph and a kind of batching to the splits that loaders read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from raygraph.batching.held_out import HeldOutEdges
from raygraph.batching.links import LinkSubgraphs
from raygraph.batching.ordering import Fixed, Order
from raygraph.batching.plans import PlanRequest, chosen_splits, node_splits, training_order
from raygraph.batching.settings import Batching, Links, Neighbors, planned_by
from raygraph.batching.subgraphs import SampledSubgraphs, StoredSubgraphs, Subgraphs, row_uses
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, Runtime
from raygraph.runtime.planning import obtain_plans
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays, Plan
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import JoinFeatures
from raygraph.streaming.stream import Split

Names = Sequence[str] | None  # of splits; None is training, and whichever others have labels


@dataclass(frozen=True)
class GraphBatches:
    """`store` is focused on the predicted type, and `root` is the folder of its plans."""

    store: GraphStore
    batching: Batching
    contents: Contents
    root: Location
    order: str = "rand"
    seed: int = 0

    @property
    def is_planned(self) -> bool:
        """Sampled batches need no plan, except those of targets in time."""
        return self.store.has_targets or not isinstance(self.batching, Neighbors)

    def requests(self, names: Names) -> list[PlanRequest]:
        names = node_splits(self.store, names) if self.is_planned else []
        return [PlanRequest.of(self.store, self.batching, name) for name in names]

    def plans(
        self, runtime: Runtime, requests: list[PlanRequest], num_actors: int | None, device: str
    ) -> dict[str, Plan]:
        """It computes those that are not stored yet."""
        if requests and self.root.parent != self.store.location:
            runtime.require_shared(self.root, "the plans")
        return obtain_plans(runtime, self.store, requests, self.root, num_actors, device)

    def splits(
        self,
        runtime: Runtime,
        names: Names,
        plans: Mapping[str, Plan],
        features: Features,
        row_cache_bytes: int = 0,
    ) -> dict[str, Split]:
        """One for each of `plans`, or else for each of the sampled splits that `names` has."""
        subgraphs = self._sampled(runtime, names)
        subgraphs |= {name: StoredSubgraphs(self.store, plan) for name, plan in plans.items()}
        if not features.near.all():
            features.await_ready()
        if row_cache_bytes:
            counts = row_uses(self.store, list(plans.values()))
            wanted = zip(self.contents.nodes, counts, strict=True)
            uses = [(nodes, attributes, count) for (nodes, attributes), count in wanted]
            features = features.with_cache(uses, row_cache_bytes)
        return {name: self._split(name, each, features) for name, each in subgraphs.items()}

    def _sampled(self, runtime: Runtime, names: Names) -> dict[str, Subgraphs]:
        store, settings, seed = self.store, self.batching, self.seed
        if isinstance(settings, Links):
            held_out = HeldOutEdges(store, settings)
            names = chosen_splits(names, lambda split: held_out.links(split).size > 0)
            return {name: LinkSubgraphs(held_out, name, seed, runtime.share) for name in names}
        if self.is_planned:
            return {}
        assert isinstance(settings, Neighbors)
        names = node_splits(store, names)
        return {name: SampledSubgraphs(store, settings, name, seed) for name in names}

    def _split(self, name: str, subgraphs: Subgraphs, features: Features) -> Split:
        order: Order = Fixed(list(range(len(subgraphs.num_outputs))))
        if name == "train" and isinstance(subgraphs, StoredSubgraphs):
            order = training_order(self.store, subgraphs.plan, self.order, self.seed)
        supplier = JoinFeatures(self.store, subgraphs, features, self.contents)
        return Split(
            supplier,
            order,
            partial(self._finisher, subgraphs, features),
            self.batching._algorithm_version,
            partial(self._replanned, name, features) if self.is_planned else None,
            supplier.completed,
        )

    def _replanned(self, name: str, features: Features, version: int) -> Split:
        """Every rank comes here, so none starts actors. The plan is usually still stored."""
        other = replace(self, batching=planned_by(self.batching, version))
        plans = other.plans(choose_runtime("local"), other.requests([name]), None, "auto")
        return other._split(name, StoredSubgraphs(self.store, plans[name]), features)

    def _finisher(self, subgraphs: Subgraphs, features: Features) -> Callable[[Arrays | None], Any]:
        from raygraph.streaming.batch import to_batch  # Loads PyG, which a driver can spare.
        from raygraph.streaming.resident import resident_rows

        if not self.contents.resident:
            return partial(to_batch, self.contents)
        plans = [subgraphs.plan] if isinstance(subgraphs, StoredSubgraphs) else []
        uses = partial(row_uses, self.store, plans)
        rows = resident_rows(self.store, features, self.contents.resident, uses)
        return partial(to_batch, self.contents, resident=rows)
