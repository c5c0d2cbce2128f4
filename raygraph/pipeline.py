"""The one facade that training scripts call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import ray

from raygraph.batching.ordering import Fixed, Order
from raygraph.batching.plans import plan_requests, training_order
from raygraph.batching.settings import DEVICES, ORDERS, Batching, NodeWise
from raygraph.cluster import resources
from raygraph.cluster.cache import BatchCache
from raygraph.cluster.features import Features
from raygraph.cluster.planning import obtain_plans
from raygraph.cluster.session import connect
from raygraph.errors import InputError, RaygraphError, require_choice, require_integer
from raygraph.graph import Graph
from raygraph.loaders.contents import Contents
from raygraph.store.location import PathLike
from raygraph.store.plan import Plan, plans_root

if TYPE_CHECKING:
    from ray.train import ScalingConfig

    from raygraph.loaders.loader import Loader
    from raygraph.training.datamodule import DataModule


class Pipeline:
    """Plans a graph's batches once, and streams them to every worker.

    Call `prepare` on the driver, then `loader` or `datamodule` inside the training function, which
    can simply refer to the pipeline. Its actors end with the driver, or at `close`.

    Args:
        graph: An opened graph, or the path of one.
        batching: How batches are made: `NodeWise()`, the default, or `BatchWise()`.
        order: Of training batches. "rand" shuffles in each epoch. "order" is one fixed tour on
            which neighbours have unlike labels. "sample" draws each next batch in proportion to
            how unlike it is.
        seed: With the epoch, decides the order of training batches.
        attributes: The node and edge attributes that batches carry; all by default.
        gcn_norm: Whether batches carry `gcn_edge_index` and `gcn_edge_weight`: their edges with
            self loops, normalised as in a GCN by the degrees in the whole graph.
        plans: Where plans are kept; in the graph's folder by default.
        cache_bytes: How many bytes of assembled batches each node keeps between epochs; 30% of
            its object store by default.
    """

    def __init__(
        self,
        graph: Graph | PathLike,
        batching: Batching | None = None,
        *,
        order: str = "rand",
        seed: int = 0,
        attributes: Sequence[str] | None = None,
        gcn_norm: bool = False,
        plans: PathLike | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if not isinstance(batching, Batching | None):
            raise InputError(f"batching must be a NodeWise or a BatchWise, not {batching!r}.")
        require_choice("order", order, ORDERS)
        if cache_bytes is not None:
            require_integer("cache_bytes", cache_bytes, minimum=0)
        self.graph = graph if isinstance(graph, Graph) else Graph.open(graph)
        self._store = self.graph._store
        self._batching = batching or NodeWise()
        self._order_name = order
        self._seed = require_integer("seed", seed, minimum=0)
        self._contents = Contents.select(self._store, attributes, gcn_norm=gcn_norm)
        self._root = plans_root(self._store.location, plans)
        self._cache_bytes = cache_bytes
        self._plans: dict[str, Plan] = {}
        self._orders: dict[str, Order] = {}
        self._features: Features | None = None
        self._cache: BatchCache | None = None
        self._loaders: dict[tuple[str, tuple[int, int] | None], Loader] = {}

    def prepare(
        self,
        splits: Sequence[str] | None = None,
        *,
        scaling_config: "ScalingConfig | None" = None,
        num_actors: int | None = None,
        device: str = "auto",
    ) -> Self:
        """Connects to Ray, computes the plans that are not stored yet, and serves the features.

        Args:
            splits: Any of "train", "val", "test", and "all" for every node. By default "train",
                and the other two splits if they have labelled nodes.
            scaling_config: The trainer's, so that workers which the cluster can never hold are
                refused now and not waited for.
            num_actors: How many actors plan; by default as many as the work and the CPUs allow.
            device: Where they compute: "cpu", or "gpu" for one GPU each, which is free again on
                return. "auto" takes a stored plan of either kind, or else GPUs if there are any.
        """
        require_choice("device", device, DEVICES)
        requests = plan_requests(self._store, self._batching, splits)
        connect()
        if scaling_config is not None:
            workers = scaling_config.min_workers
            each = {
                name: amount / scaling_config.max_workers
                for name, amount in scaling_config.total_resources.items()
            }
            resources.require(workers, each, "training worker")
        self._features = self._features or Features.serve(self._store)
        if self._cache is None and self._cache_bytes != 0:
            self._cache = BatchCache.start(self._cache_bytes)
        try:
            plans = obtain_plans(self._store, requests, self._root, num_actors, device)
            for split, plan in plans.items():
                self._plans[split], self._orders[split] = plan, self._order_of(split, plan)
            self._features.await_ready()
        except BaseException:
            self.close()
            raise
        return self

    def loader(
        self, split: str, *, rank: int | None = None, world_size: int | None = None
    ) -> "Loader":
        """This worker's batches of a prepared split. Only "train" changes its order.

        Asking again gives the same loader, which counts its epochs. The rank and the world size
        come from Ray Train or torch.distributed unless both are given: with `rank=0, world_size=1`,
        one worker reads the whole split.
        """
        from raygraph.loaders.loader import Loader
        from raygraph.loaders.stream import Stream

        if self._features is None or split not in self._plans:
            raise RaygraphError(
                f'The split "{split}" is not prepared. Call pipeline.prepare(["{split}"]) on the '
                "driver first."
            )
        place = _place(rank, world_size)
        if (split, place) not in self._loaders:
            stream = Stream(self._plans[split], self._features, self._contents, self._cache)
            self._loaders[split, place] = Loader(stream, self._orders[split], place)
        return self._loaders[split, place]

    def datamodule(self) -> "DataModule":
        """A `LightningDataModule` over the prepared splits. It predicts on "all"."""
        from raygraph.training.datamodule import DataModule

        return DataModule(self.loader, has_validation="val" in self._plans)

    def close(self) -> None:
        """Ends the actors and empties the cache. Stored plans stay."""
        for served in (self._features, self._cache):
            if served is not None and ray.is_initialized():
                served.close()
        self._features = self._cache = None
        self._loaders = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # What the driver has read must not change the epoch at which workers start.
        return self.__dict__ | {"_loaders": {}}

    def _order_of(self, split: str, plan: Plan) -> Order:
        if split == "train":
            return training_order(self._store, plan, self._order_name, self._seed)
        return Fixed(list(range(len(plan))))


def _place(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    rank = require_integer("rank", rank, minimum=0)
    return rank, require_integer("world_size", world_size, minimum=rank + 1)
