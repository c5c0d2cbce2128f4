"""A pipeline's loaders under Lightning's names."""

from collections.abc import Callable

from raygraph.batching.settings import ALL_NODES
from raygraph.streaming.loader import Loader
from raygraph.training.lightning import pl


class DataModule(pl.LightningDataModule):
    def __init__(self, loader: Callable[[str], Loader], *, has_validation: bool) -> None:
        super().__init__()
        self._loader = loader
        if not has_validation:
            # This is how Lightning is told that a hook is absent.
            self.val_dataloader = None  # type: ignore[assignment]

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader(ALL_NODES)
