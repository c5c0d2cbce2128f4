"""The drop-in for PyG's `LightningDataset`."""

from functools import partial
from typing import Any

from torch.utils.data import IterableDataset
from torch_geometric.loader import DataLoader

from raygraph.dropins.datamodules.base import DataModuleBase, for_evaluation, shuffles
from raygraph.errors import InputError


class LightningDataset(DataModuleBase):
    """Datasets of whole graphs under Lightning. `kwargs` go to PyG's `DataLoader`.

    On several ranks each graph is on exactly one, and batches have a `loss_weight`.
    """

    def __init__(
        self,
        train_dataset: Any,
        val_dataset: Any = None,
        test_dataset: Any = None,
        pred_dataset: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(val_dataset is not None, test_dataset is not None, **kwargs)
        self.train_dataset, self.val_dataset = train_dataset, val_dataset
        self.test_dataset, self.pred_dataset = test_dataset, pred_dataset

    def dataloader(self, dataset: Any, **kwargs: Any) -> Any:
        return DataLoader(dataset, **kwargs)

    def train_dataloader(self) -> Any:
        shuffle = shuffles(self.kwargs) and not isinstance(self.train_dataset, IterableDataset)
        make = partial(self.dataloader, self.train_dataset)
        return self._for_this_rank(make, self.kwargs | {"shuffle": shuffle})

    def val_dataloader(self) -> Any:
        return self._in_order(self.val_dataset)

    def test_dataloader(self) -> Any:
        return self._in_order(self.test_dataset)

    def predict_dataloader(self) -> Any:
        if self.pred_dataset is None:
            raise InputError("There is nothing to predict on. Pass a pred_dataset.")
        return self._in_order(self.pred_dataset)

    def __repr__(self) -> str:
        names = (f"{split}_dataset" for split in ("train", "val", "test", "pred"))
        return self._shown(**{name: getattr(self, name) for name in names})

    __str__ = __repr__

    def _in_order(self, dataset: Any) -> Any:
        options = for_evaluation(self.kwargs) | {"shuffle": False}
        return self._for_this_rank(partial(self.dataloader, dataset), options)
