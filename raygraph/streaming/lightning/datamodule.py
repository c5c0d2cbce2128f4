"""A pipeline's loaders under Lightning's names."""

from collections.abc import Callable
from typing import Any

from raygraph.batching.settings import ALL_NODES
from raygraph.streaming.lightning.package import pl
from raygraph.streaming.lightning.precision import in_precision_of
from raygraph.streaming.loader import Loader


class DataModule(pl.LightningDataModule):
    def __init__(self, loader: Callable[[str], Loader], *, has_validation: bool) -> None:
        super().__init__()
        self._loader = loader
        self._train: Loader | None = None
        self._resumed: dict[str, Any] | None = None
        if not has_validation:
            # This is how Lightning is told that a hook is absent.
            self.val_dataloader = None  # type: ignore[assignment]

    def train_dataloader(self) -> Loader:
        self._train = self._loader("train")
        if self._resumed:
            self._train.load_state_dict(self._resumed)
        self._resumed = None
        return self._train

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader(ALL_NODES)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return in_precision_of(self.trainer, batch)

    def state_dict(self) -> dict[str, Any]:
        """The training loader's, in mid-epoch. Lightning saves that too, but may never load it."""
        trainer = self.trainer
        if self._train is None or trainer is None or trainer.is_last_batch:
            return {}
        return self._train.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self._resumed = state_dict
