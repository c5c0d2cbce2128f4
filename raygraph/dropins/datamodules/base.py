"""What the data modules share: their arguments, and dealing batches to ranks."""

import warnings
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from raygraph.dropins.datamodules.dealt import DealtLoader, weighted
from raygraph.runtime.ranks import rank_and_world_size
from raygraph.streaming.lightning.package import pl
from raygraph.streaming.lightning.precision import in_precision_of

Options = dict[str, Any]


class DataModuleBase(pl.LightningDataModule):
    def __init__(self, has_val: bool, has_test: bool, **kwargs: Any) -> None:
        super().__init__()
        for hook, present in (("val_dataloader", has_val), ("test_dataloader", has_test)):
            if not present:
                setattr(self, hook, None)  # This is how Lightning is told that a hook is absent.
        if "shuffle" in kwargs:
            self._warn(f"The 'shuffle={kwargs.pop('shuffle')}' option is ignored")
        kwargs.setdefault("batch_size", 1)
        kwargs.setdefault("num_workers", 0)
        kwargs.setdefault("pin_memory", True)
        kwargs.setdefault("persistent_workers", kwargs["num_workers"] > 0)
        self.kwargs = kwargs

    def _shown(self, **leading: Any) -> str:
        given = (leading | self.kwargs).items()
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in given if v is not None)})"

    def _warn(self, message: str) -> None:
        warnings.warn(f"{message} in '{type(self).__name__}'", stacklevel=4)

    def _for_this_rank(self, make: Callable[..., DataLoader], options: Options) -> Any:
        """`make` takes a `DataLoader`'s arguments."""
        trainer: Any = self.trainer
        place = (trainer.global_rank, trainer.world_size) if trainer else rank_and_world_size()
        options = usable(options)
        whole = make(**options)
        if place[1] == 1 or self._is_dealt_already(whole, options):
            return whole
        return DealtLoader(whole, place, getattr(whole, "outputs_per_group", None))

    def _is_dealt_already(self, loader: DataLoader, options: Options) -> bool:
        if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
            return True
        if not options.keys() & {"sampler", "batch_sampler"}:
            return False
        trainer: Any = self.trainer
        by_hand = trainer is not None and not trainer._accelerator_connector.use_distributed_sampler
        sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
        return by_hand or isinstance(sampler, DistributedSampler)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        batch = in_precision_of(self.trainer, batch)
        # So that a model that uses `loss_weight` also runs on one device.
        return batch if hasattr(batch, "loss_weight") else weighted(batch, 1.0)


def for_evaluation(options: Options) -> Options:
    """Every sample, in order."""
    return {k: v for k, v in options.items() if k not in ("sampler", "batch_sampler", "drop_last")}


def shuffles(options: Options) -> bool:
    return options.get("sampler") is None and options.get("batch_sampler") is None


def usable(options: Options) -> Options:
    """Without the arguments that others rule out."""
    ruled_out = {name for name in ("sampler", "batch_sampler") if options.get(name) is None}
    if "batch_sampler" not in ruled_out:
        ruled_out |= {"batch_size", "drop_last"}
    if not options.get("num_workers"):
        ruled_out |= {"persistent_workers", "prefetch_factor", "multiprocessing_context"}
    return {name: value for name, value in options.items() if name not in ruled_out}
