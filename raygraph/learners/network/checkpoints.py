"""The checkpoints from which an interrupted `raygraph train` goes on."""

from collections.abc import Callable
from typing import Any

import torch

from raygraph.errors import RaygraphError
from raygraph.store.location import Location
from raygraph.store.publish import publish_file
from raygraph.streaming.lightning.package import pl


class EverySoManySteps(pl.callbacks.Checkpoint):
    """Replaces one file, whole or not at all. An epoch's last step waits for the validation.

    It also saves after the last epoch, since the final evaluation may fail. If `lost_input` gives
    a reason at the end of an epoch, it saves and stops the run.
    """

    def __init__(self, file: Location, steps: int, lost_input: Callable[[], str | None]) -> None:
        self._file = file
        self._steps = steps
        self._lost_input = lost_input
        self._last = 0

    def on_train_start(self, trainer: pl.Trainer, _: Any) -> None:
        self._last = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if not trainer.is_last_batch and self._is_due(trainer):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        reason = trainer.strategy.broadcast(self._lost_input() if trainer.is_global_zero else None)
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if reason or is_last or self._is_due(trainer):
            self._save(trainer)
        if reason:
            trainer.strategy.barrier()  # The first error ends all ranks, and one is still writing.
            raise RaygraphError(reason)

    def _is_due(self, trainer: pl.Trainer) -> bool:
        return trainer.global_step - self._last >= self._steps

    def _save(self, trainer: pl.Trainer) -> None:
        self._last = trainer.global_step
        # Lightning's own writing is not atomic. Every rank has to take part in the dump.
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        if trainer.is_global_zero:
            with publish_file(self._file) as path, path.open("wb") as file:
                try:
                    torch.save(checkpoint, file)
                except RuntimeError as error:  # On a full disk, torch's writer hides the cause.
                    raise error.__context__ or error from None
