"""What Lightning lacks for resuming exactly: random state, and a change of world size."""

from contextlib import ExitStack
from typing import Any

from raygraph import gpus
from raygraph.batching.schedule import steps_per_rank
from raygraph.errors import InputError
from raygraph.streaming.lightning.package import pl
from raygraph.streaming.loader import STATE_FORMAT
from raygraph.tensors import seeded

_WORLD_SIZE = "raygraph_world_size"


class ExactResume(pl.Callback):
    def __init__(self) -> None:
        self._forked = ExitStack()

    def on_train_start(self, trainer: pl.Trainer, _: Any) -> None:
        """Lightning drops the loaders' states if they were set up before it read the checkpoint.

        That happens for a model that asks for `trainer.estimated_stepping_batches`.
        """
        loop: Any = trainer.fit_loop
        if loop.restarting and loop._combined_loader_states_to_load:
            loop._load_combined_loader_states()
            iter(loop._data_fetcher)

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Any, _: int) -> None:
        """Runs the step in a generator of its own, seeded by its place in the run."""
        is_concatenated = isinstance(batch, tuple | list) and batch
        self._forked.close()
        if (seed := getattr(batch[0] if is_concatenated else batch, "step_seed", None)) is not None:
            gpu = module.device if module.device.type == gpus.NAME else None
            self._forked.enter_context(seeded(seed, gpu))

    def on_train_batch_end(self, *_: Any) -> None:
        self._forked.close()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._forked.close()

    def on_exception(self, *_: Any) -> None:
        self._forked.close()

    def on_save_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[_WORLD_SIZE] = trainer.world_size

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning counts an epoch's steps, and ends it by that count. Makes it fit this world."""
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        states = loop.get("state_dict", {}).get("combined_loader", [])
        if any(None in state.get("lengths", ()) and state.get("taken") for state in states):
            raise InputError(
                "Lightning reads ahead in a ConcatLoader that has no length, so it cannot resume "
                "in mid-epoch. Resume from the end of an epoch, or give each loader a __len__."
            )
        if len(states) != 1 or states[0].get("format") != STATE_FORMAT:
            return
        (state,), progress = states, loop["epoch_loop.batch_progress"]["current"]
        if (
            checkpoint.get(_WORLD_SIZE, trainer.world_size) != trainer.world_size
            and state["position"]
        ):
            left = steps_per_rank(state["batches"] - state["position"], trainer.world_size)
            shift = steps_per_rank(state["batches"], trainer.world_size) - left - progress["ready"]
            progress.update({name: count + shift for name, count in progress.items()})
