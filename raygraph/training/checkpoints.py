"""The checkpoints from which an interrupted `raygraph train` goes on."""

from pathlib import Path
from typing import Any

import torch

from raygraph.store.location import Location
from raygraph.store.publish import publish_file
from raygraph.training.lightning import pl


class EverySoManySteps(pl.callbacks.Checkpoint):
    """Replaces one file, whole or not at all. An epoch's last step waits for the validation."""

    def __init__(self, file: Location, steps: int) -> None:
        self._file, self._steps, self._last = file, steps, 0

    def on_train_start(self, trainer: pl.Trainer, _: Any) -> None:
        self._last = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if not trainer.is_last_batch:
            self.on_train_epoch_end(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.global_step - self._last >= self._steps:
            self._last = trainer.global_step
            # Lightning's own writing is not atomic. Every rank has to take part in the dump.
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
            if trainer.is_global_zero:
                with publish_file(self._file) as path:
                    _save(checkpoint, path)


def _save(checkpoint: dict[str, Any], path: Path) -> None:
    with path.open("wb") as file:  # so that a full disk is an OSError
        torch.save(checkpoint, file)
