"""What every pipeline has: prepared splits, a cache, and a loader for each split and rank."""

from typing import TYPE_CHECKING, Any, Self

from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import BatchCache, Runtime
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from ray.train import ScalingConfig

    from raygraph.streaming.lightning.datamodule import DataModule
    from raygraph.streaming.loader import Loader


class Splits:
    def __init__(self, seed: int, cache_bytes: int | None) -> None:
        if cache_bytes is not None:
            require_integer("cache_bytes", cache_bytes, minimum=0)
        self._seed = require_integer("seed", seed, minimum=0)
        self._cache_bytes = cache_bytes
        self._runtime: Runtime | None = None
        self._cache: BatchCache | None = None
        self._splits: dict[str, Split] = {}
        self._loaders: dict[tuple[str, tuple[int, int] | None], Loader] = {}

    def loader(
        self, split: str, *, rank: int | None = None, world_size: int | None = None
    ) -> "Loader":
        """This worker's batches of a prepared split. Only "train" changes from epoch to epoch.

        Asking again gives the same loader, which counts its epochs. The rank and the world size
        come from Ray Train or torch.distributed unless both are given: with `rank=0, world_size=1`,
        one worker reads the whole split.
        """
        from raygraph.streaming.loader import Loader

        if split not in self._splits:
            raise RaygraphError(
                f'The split "{split}" is not prepared. Call pipeline.prepare(["{split}"]) on the '
                "driver first."
            )
        place = _place(rank, world_size)
        if (split, place) not in self._loaders:
            assert self._runtime is not None
            self._loaders[split, place] = Loader(
                self._splits[split], self._runtime, self._cache, self._seed, place
            )
        return self._loaders[split, place]

    def datamodule(self) -> "DataModule":
        """A `LightningDataModule` over the prepared splits. It predicts on "all"."""
        from raygraph.streaming.lightning.datamodule import DataModule

        return DataModule(self.loader, has_validation="val" in self._splits)

    def close(self) -> None:
        """Ends the actors and empties the cache. Stored plans stay."""
        if self._cache is not None:
            self._cache.close()
        self._runtime = self._cache = None
        self._splits = {}
        self._loaders = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # What the driver has read must not change the epoch at which workers start.
        return self.__dict__ | {"_loaders": {}}

    def _choose(self, runtime: str | Runtime, num_actors: int | None = None) -> Runtime:
        chosen = choose_runtime(runtime, num_actors=num_actors)
        if self._runtime is not None and self._runtime.name != chosen.name:
            raise InputError(
                f'The pipeline is prepared with runtime="{self._runtime.name}". Pass that again, '
                "or close the pipeline first."
            )
        return chosen

    def _start(self, runtime: Runtime, scaling_config: "ScalingConfig | None") -> None:
        runtime.start()
        self._runtime = runtime
        if scaling_config is not None:
            each = {
                name: amount / scaling_config.max_workers
                for name, amount in scaling_config.total_resources.items()
            }
            runtime.require(scaling_config.min_workers, each, "training worker")
            runtime.bring_up(scaling_config.min_workers, each, "training worker")
        if self._cache is None and self._cache_bytes != 0:
            self._cache = runtime.batch_cache(self._cache_bytes)


def _place(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    rank = require_integer("rank", rank, minimum=0)
    return rank, require_integer("world_size", world_size, minimum=rank + 1)
