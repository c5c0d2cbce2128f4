"""The drop-in for PyG's `LightningLinkData`."""

from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.sampler import BaseSampler

from raygraph.dropins.datamodules.sampled import OneGraph
from raygraph.dropins.neighbor_loaders import SampledLinkLoader


class LightningLinkData(OneGraph):
    """One graph's links under Lightning, with PyG's arguments.

    On several ranks each link is on exactly one, and batches have a `loss_weight`. Messages pass
    along all edges of `data`, so leave the held-out ones out of it, or sample in time.

    Args:
        data: A graph, or `(FeatureStore, GraphStore)`, of which workers need no copy.
        eval_loader_kwargs: What differs from `kwargs` outside training.
        **kwargs: The arguments of `LinkNeighborLoader`.
    """

    _INPUTS = "edges", "labels", "time", "id"

    def __init__(
        self,
        data: Any,
        input_train_edges: Any = None,
        input_train_labels: Tensor | None = None,
        input_train_time: Tensor | None = None,
        input_val_edges: Any = None,
        input_val_labels: Tensor | None = None,
        input_val_time: Tensor | None = None,
        input_test_edges: Any = None,
        input_test_labels: Tensor | None = None,
        input_test_time: Tensor | None = None,
        input_pred_edges: Any = None,
        input_pred_labels: Tensor | None = None,
        input_pred_time: Tensor | None = None,
        loader: str = "neighbor",
        link_sampler: BaseSampler | None = None,
        eval_loader_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        present = input_val_edges is not None, input_test_edges is not None
        super().__init__(data, *present, loader, link_sampler, eval_loader_kwargs, **kwargs)
        self._set_inputs(
            train=(input_train_edges, input_train_labels, input_train_time),
            val=(input_val_edges, input_val_labels, input_val_time),
            test=(input_test_edges, input_test_labels, input_test_time),
            pred=(input_pred_edges, input_pred_labels, input_pred_time),
        )
        # Where a heterogeneous graph has no split for predicting, all edges of the splits' type.
        splits = input_train_edges, input_val_edges, input_test_edges
        typed = (each for each in splits if isinstance(each, tuple))
        self._everything = next(
            (each if len(each) == 3 else (each[0], None) for each in typed), None
        )

    def dataloader(
        self,
        input_edges: Any,
        input_labels: Tensor | None = None,
        input_time: Tensor | None = None,
        input_id: Tensor | None = None,
        link_sampler: BaseSampler | None = None,
        **kwargs: Any,
    ) -> DataLoader:
        if self.loader == "full":
            return self.full_dataloader(**kwargs)
        edges = self._everything if input_edges is None else input_edges
        options = {"edge_label": input_labels, "edge_label_time": input_time, "input_id": input_id}
        return SampledLinkLoader(self.data, link_sampler, edges, **options, **kwargs)
