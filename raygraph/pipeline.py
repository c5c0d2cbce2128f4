"""The one facade that training scripts call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from raygraph.batching.held_out import HeldOut, predicted_type
from raygraph.batching.links import LinkSubgraphs
from raygraph.batching.ordering import Fixed, Order
from raygraph.batching.planner import ALGORITHM_VERSION
from raygraph.batching.plans import (
    PlanRequest,
    chosen_splits,
    node_splits,
    plan_requests,
    training_order,
)
from raygraph.batching.settings import (
    DEVICES,
    ORDERS,
    Batching,
    Links,
    Neighbors,
    NodeWise,
    batching_in_time,
)
from raygraph.batching.subgraphs import SampledSubgraphs, StoredSubgraphs, Subgraphs, row_uses
from raygraph.errors import InputError, require_choice, require_integer
from raygraph.graph import Graph
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, Runtime
from raygraph.runtime.planning import obtain_plans
from raygraph.store.location import PathLike
from raygraph.store.plan import Arrays, Plan, plans_root
from raygraph.store.tasks import TARGETS
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import JoinFeatures
from raygraph.streaming.splits import Split, Splits
from raygraph.streaming.unused import check_unused_times

if TYPE_CHECKING:
    from ray.train import ScalingConfig

    from raygraph.training.datamodule import DataModule


class Pipeline(Splits):
    """Plans a graph's batches once, and streams them to every worker.

    Call `prepare` on the driver, then `loader` or `datamodule` inside the training function, which
    can simply refer to the pipeline. Its actors end with the driver, or at `close`.

    Args:
        graph: An opened graph, or the path of one.
        batching: How batches are made: `NodeWise()`, the default, `BatchWise()`, `Neighbors()`,
            or `Links()` to predict edges. A graph with targets takes `Neighbors` alone, and then
            plans each target's latest rows once.
        node_type: Which nodes of a heterogeneous graph to predict, if several types have labels.
        order: Of training batches. "rand" shuffles in each epoch. "order" is one fixed tour on
            which neighbours have unlike labels. "sample" draws each next batch in proportion to
            how unlike it is.
        seed: With the epoch, decides the order of training batches, and what is sampled.
        attributes: The node and edge attributes that batches carry; all by default.
        gcn_norm: Whether batches carry `gcn_edge_index` and `gcn_edge_weight`: their edges with
            self loops, normalised as in a GCN by the degrees in the whole graph.
        plans: Where plans are kept; in the graph's folder by default.
        cache_bytes: How many bytes of assembled batches each node keeps between epochs. By
            default 30% of its object store, or without Ray a tenth of the memory, up to 2 GiB.
        row_cache_bytes: How many bytes of the most-used feature rows each node keeps, for batches
            that are sampled or do not fit in that cache.
    """

    def __init__(
        self,
        graph: Graph | PathLike,
        batching: Batching | None = None,
        *,
        node_type: str | None = None,
        order: str = "rand",
        seed: int = 0,
        attributes: Sequence[str] | None = None,
        gcn_norm: bool = False,
        plans: PathLike | None = None,
        cache_bytes: int | None = None,
        row_cache_bytes: int = 0,
    ) -> None:
        super().__init__(seed, cache_bytes)
        if not isinstance(batching, Batching | None):
            raise InputError(
                f"batching must be a kind of batches, like NodeWise(), not {batching!r}."
            )
        self._store = (graph if isinstance(graph, Graph) else Graph.open(graph))._store.focused(
            node_type
        )
        if self._store.has_targets:
            require_choice("With targets, the node type", self._store.nodes.name, [TARGETS])
            batching = batching_in_time(batching)
        require_choice("order", order, ["rand"] if isinstance(batching, Neighbors) else ORDERS)
        if gcn_norm and isinstance(batching, Neighbors):
            raise InputError("gcn_norm needs all edges among a batch's nodes, so it needs IBMB.")
        self.graph = Graph(self._store)
        self._batching, self._order_name = batching or NodeWise(), order
        links = predicted_type(self._store, batching) if isinstance(batching, Links) else None
        self._contents = Contents.select(self._store, attributes, gcn_norm=gcn_norm, links=links)
        if isinstance(batching, Links) and batching.time_attr:
            self._contents = replace(self._contents, timed=True)
        self._asked_for = [attributes] if isinstance(attributes, str) else list(attributes or ())
        self._root = plans_root(self._store.location, plans)
        self._row_cache_bytes = require_integer("row_cache_bytes", row_cache_bytes, minimum=0)
        self._algorithm_version = ALGORITHM_VERSION
        self._plans: dict[str, Plan] = {}
        self._features: Features | None = None

    def prepare(
        self,
        splits: Sequence[str] | None = None,
        *,
        scaling_config: "ScalingConfig | None" = None,
        num_actors: int | None = None,
        device: str = "auto",
        runtime: str | Runtime = "ray",
    ) -> Self:
        """Starts the runtime, computes the plans that are not stored yet, and serves the features.

        Args:
            splits: Any of "train", "val", "test", and "all" for every node. By default "train",
                and the other two splits if they have labelled nodes.
            scaling_config: The trainer's, so that workers which the cluster can never hold are
                refused now and not waited for.
            num_actors: How many actors plan; by default as many as the work and the CPUs allow,
                and none for a plan that takes a second or two.
            device: Where they compute: "cpu", or "gpu" for one GPU each, which is free again on
                return. "auto" takes a stored plan of either kind, or else GPUs if there are any.
            runtime: "ray", or "local" for threads and mapped files in this process. The batches
                are the same. "auto" chooses as the commands do.
        """
        require_choice("device", device, DEVICES)
        requests = self._requests(splits)
        runtime = self._choose(runtime, num_actors)
        try:
            if "train" in (splits or ["train"]) and "train" not in self._splits:
                check_unused_times(self._store, self._batching, self._asked_for)
            self._start(runtime, scaling_config)
            self._require_shared(runtime, plans=bool(requests))
            self._features = self._features or runtime.serve_features(self._store)
            self._plans |= obtain_plans(
                runtime, self._store, requests, self._root, num_actors, device
            )
            subgraphs = self._sampled(splits, runtime)
            subgraphs |= {s: StoredSubgraphs(self._store, plan) for s, plan in self._plans.items()}
            self._features.await_ready()
            self._add(subgraphs, self._features)
        except BaseException:
            self.close()
            raise
        return self

    def plan(
        self,
        splits: Sequence[str] | None = None,
        *,
        num_actors: int | None = None,
        device: str = "auto",
        runtime: str | Runtime = "ray",
    ) -> None:
        """Only stores the plans that `prepare` would make with these arguments."""
        require_choice("device", device, DEVICES)
        if requests := self._requests(splits):
            runtime = choose_runtime(runtime, num_actors=num_actors)
            runtime.start()
            self._require_shared(runtime, plans=True)
            obtain_plans(runtime, self._store, requests, self._root, num_actors, device)

    def datamodule(self) -> "DataModule":
        """A `LightningDataModule` over the prepared splits. It predicts on "all"."""
        from raygraph.training.datamodule import DataModule

        return DataModule(self.loader, has_validation="val" in self._splits)

    def close(self) -> None:
        super().close()
        if self._features is not None:
            self._features.close()
        self._features = None

    def _requests(self, splits: Sequence[str] | None) -> list[PlanRequest]:
        if isinstance(self._batching, Neighbors) and not self._store.has_targets:
            return []
        return plan_requests(self._store, self._batching, splits, self._algorithm_version)

    def _sampled(self, splits: Sequence[str] | None, runtime: Runtime) -> dict[str, Subgraphs]:
        """The splits that need no plan."""
        store, settings, seed = self._store, self._batching, self._seed
        if isinstance(settings, Links):
            held_out = HeldOut(store, settings)
            names = chosen_splits(splits, lambda split: held_out.links(split).size > 0)
            return {name: LinkSubgraphs(held_out, name, seed, runtime.share) for name in names}
        if isinstance(settings, Neighbors) and not store.has_targets:
            names = node_splits(store, splits)
            return {name: SampledSubgraphs(store, settings, name, seed) for name in names}
        return {}

    def _require_shared(self, runtime: Runtime, *, plans: bool) -> None:
        runtime.require_shared(self._store.location, "the graph")
        if plans and self._root.parent != self._store.location:
            runtime.require_shared(self._root, "the plans")

    def _add(self, subgraphs: dict[str, Subgraphs], features: Features) -> None:
        if self._row_cache_bytes:
            counts = row_uses(self._store, list(self._plans.values()))
            wanted = zip(self._contents.nodes, counts, strict=True)
            uses = [(nodes, own, count) for (nodes, own), count in wanted]
            features = features.with_cache(uses, self._row_cache_bytes)
        for split, each in subgraphs.items():
            self._splits[split] = self._split(split, each, features, self._algorithm_version)

    def _split(self, name: str, subgraphs: Subgraphs, features: Features, version: int) -> Split:
        order: Order = Fixed(list(range(len(subgraphs.num_outputs))))
        if name == "train" and isinstance(subgraphs, StoredSubgraphs):
            order = training_order(self._store, subgraphs.plan, self._order_name, self._seed)
        return Split(JoinFeatures(self._store, subgraphs, features, self._contents), order, version)

    def _replanned(self, split: str, version: int) -> Split:
        if split not in self._plans or self._features is None:
            return self._splits[split]
        # The plan is stored unless it was deleted. Every rank may come here, so none starts actors.
        requests = plan_requests(self._store, self._batching, [split], version)
        plans = obtain_plans(choose_runtime("local"), self._store, requests, self._root, None)
        return self._split(
            split, StoredSubgraphs(self._store, plans[split]), self._features, version
        )

    def _finisher(self, split: Split) -> Callable[[Arrays | None], Any]:
        from raygraph.streaming.batch import to_batch

        return partial(to_batch, self._contents)
