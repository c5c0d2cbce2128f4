"""The one facade that training scripts call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from raygraph import progress
from raygraph.api.graph import Graph, store_of
from raygraph.batching.held_out import predicted_type
from raygraph.batching.settings import (
    ORDERS,
    Batching,
    Links,
    Neighbors,
    NodeWise,
    batching_in_time,
    batching_of_parts,
)
from raygraph.errors import InputError, require_choice
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, Runtime
from raygraph.runtime.settings import Placement
from raygraph.store.location import PathLike
from raygraph.store.plan import Plan, plans_root
from raygraph.store.tasks import TARGETS
from raygraph.streaming.contents import Contents
from raygraph.streaming.graph_batches import GraphBatches
from raygraph.streaming.splits import Splits
from raygraph.streaming.unused import check_unused_times

if TYPE_CHECKING:
    from ray.train import ScalingConfig


class Pipeline(Splits):
    """Plans a graph's batches once, and streams them to every worker.

    Call `prepare` on the driver, then `loader` or `datamodule` inside the training function, which
    can simply refer to the pipeline. Its actors end with the driver, or at `close`.

    Args:
        graph: An opened graph, or the path of one.
        batching: How batches are made: `NodeWise()`, the default, `BatchWise()`, `Neighbors()`,
            or `Links()` to predict edges. A graph with targets takes `Neighbors` alone, and then
            plans each target's latest rows once. So does one with labelled graphs or edges, whose
            batches have whole graphs, or both ends of each edge.
        node_type: Which nodes of a heterogeneous graph to predict, if several types have labels.
        order: Of training batches. "rand" shuffles in each epoch. "order" is one fixed tour on
            which neighbours have unlike labels. "sample" draws each next batch in proportion to
            how unlike it is.
        seed: With the epoch, decides the order of training batches, and what is sampled.
        attributes: The node and edge attributes that batches carry; all by default.
        gcn_norm: Whether batches carry `gcn_edge_index` and `gcn_edge_weight`: their edges with
            self loops, normalised as in a GCN by the degrees in the whole graph.
        plans: Where plans are kept; in the graph's folder by default.
        cache_bytes: How many bytes of assembled batches each machine keeps between epochs. By
            default 30% of its object store, or without Ray a tenth of the memory, up to 2 GiB.
        row_cache_bytes: How many bytes of the most-used feature rows each machine keeps, for
            batches that are sampled or do not fit in that cache.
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
        self._store = store_of(graph).focused(node_type)
        if self._store.has_targets:
            require_choice("With targets, the node type", self._store.nodes.name, [TARGETS])
            batching = batching_in_time(batching)
        elif self._store.asked and self._store.asked == self._store.nodes.name:
            batching = batching_of_parts(self._store.nodes.name, batching)
        require_choice("order", order, ["rand"] if isinstance(batching, Neighbors) else ORDERS)
        if gcn_norm and isinstance(batching, Neighbors):
            raise InputError("gcn_norm needs all edges among a batch's nodes, so it needs IBMB.")
        self.graph = Graph(self._store)
        links = (
            predicted_type(self._store, batching.edge_type) if isinstance(batching, Links) else None
        )
        contents = Contents.select(self._store, attributes, gcn_norm=gcn_norm, links=links)
        if isinstance(batching, Links) and batching.time_attr:
            contents = replace(contents, timed=True)
        root, batching = plans_root(self._store.location, plans), batching or NodeWise()
        self._batches = GraphBatches(self._store, batching, contents, root, order, self._seed)
        self._asked_for = [attributes] if isinstance(attributes, str) else list(attributes or ())
        self._placement = Placement(row_cache_bytes=row_cache_bytes)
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
        placement = replace(self._placement, device=device)
        batches, requests = self._batches, self._batches.requests(splits)
        runtime = self._choose(runtime, num_actors)
        try:
            if "train" in (splits or ["train"]) and "train" not in self._splits:
                check_unused_times(self._store, batches.batching, self._asked_for)
            self._start(runtime, scaling_config)
            runtime.require_shared(self._store.location, "the graph")
            self._features = self._features or runtime.serve_features(self._store)
            self._plans |= batches.plans(runtime, requests, num_actors, placement.device)
            self._splits |= batches.splits(
                runtime, splits, self._plans, self._features, placement.row_cache_bytes
            )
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
        placement = replace(self._placement, device=device)
        if not (requests := self._batches.requests(splits)):
            progress.conclude("Neighbour sampling needs no plan.")
            return
        runtime = choose_runtime(runtime, num_actors=num_actors)
        runtime.start()
        runtime.require_shared(self._store.location, "the graph")
        self._batches.plans(runtime, requests, num_actors, placement.device)

    def close(self) -> None:
        super().close()
        if self._features is not None:
            self._features.close()
        self._features = None
