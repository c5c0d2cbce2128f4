"""The drop-in for PyG's `LightningNodeData`."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler
from torch_geometric.transforms import Compose

from raygraph.dropins.datamodules.sampled import OneGraph
from raygraph.dropins.ibmb import IBMBBatchLoader, IBMBNodeLoader
from raygraph.dropins.neighbor_loaders import SampledNodeLoader, checked_nodes
from raygraph.dropins.rows import StoreRows
from raygraph.dropins.sampling_graph import count_nodes, is_stores, stored_edges, stored_rows
from raygraph.dropins.stores.mapped_graph import MappedGraphStore
from raygraph.errors import InputError
from raygraph.streaming.assembly import attach
from raygraph.tensors import SPLIT_KEYS

_KEYS = SPLIT_KEYS | {"pred": ["pred_mask", "pred_idx", "pred_index"]}
_IBMB_DEFAULTS: dict[str, dict[str, Any]] = {
    "ibmb-node": {
        "num_auxiliary_nodes": 16,
        "num_nodes_per_batch": 1024,
        "alpha": 0.25,
        "eps": 2e-4,
    },
    "ibmb-batch": {},
}


class LightningNodeData(OneGraph):
    """One graph's nodes under Lightning, with PyG's arguments.

    Splits that are not given come from `train_mask`, `train_idx` or `train_index`, and so on, or
    from a served graph store. On several ranks each node is on exactly one, and batches have a
    `loss_weight`.

    Args:
        data: A graph, or `(FeatureStore, GraphStore)`, of which workers need no copy.
        loader: "neighbor", "full", or "ibmb-node" and "ibmb-batch", whose batches mark their
            outputs with `output_node_mask`.
        eval_loader_kwargs: What differs from `kwargs` outside training.
        **kwargs: The arguments of `NeighborLoader`, `IBMBNodeLoader` or `IBMBBatchLoader`.
    """

    _LOADERS = (*OneGraph._LOADERS, *_IBMB_DEFAULTS)
    _INPUTS = "nodes", "time", "id"

    def __init__(
        self,
        data: Any,
        input_train_nodes: Any = None,
        input_train_time: Tensor | None = None,
        input_val_nodes: Any = None,
        input_val_time: Tensor | None = None,
        input_test_nodes: Any = None,
        input_test_time: Tensor | None = None,
        input_pred_nodes: Any = None,
        input_pred_time: Tensor | None = None,
        loader: str = "neighbor",
        node_sampler: BaseSampler | None = None,
        eval_loader_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        given = input_train_nodes, input_val_nodes, input_test_nodes, input_pred_nodes
        nodes = {
            split: _inferred(data, split, checked=loader != "full") if own is None else own
            for split, own in zip(_KEYS, given, strict=True)
        }
        if loader in _IBMB_DEFAULTS and None not in count_nodes(data):
            raise InputError(f"For loader='{loader}' on a heterogeneous graph, use a Pipeline.")
        present = nodes["val"] is not None, nodes["test"] is not None
        super().__init__(data, *present, loader, node_sampler, eval_loader_kwargs, **kwargs)
        times = input_train_time, input_val_time, input_test_time, input_pred_time
        self._set_inputs(**dict(zip(nodes, zip(nodes.values(), times, strict=True), strict=True)))
        # Where a heterogeneous graph has no split for predicting, all nodes of the splits' type.
        typed = (each for each in nodes.values() if isinstance(each, tuple | str))
        self._everything = next(
            (each if isinstance(each, str) else each[0] for each in typed), None
        )

    def dataloader(
        self,
        input_nodes: Any,
        input_time: Tensor | None = None,
        input_id: Tensor | None = None,
        node_sampler: BaseSampler | None = None,
        **kwargs: Any,
    ) -> DataLoader:
        if self.loader == "full":
            return self.full_dataloader(**kwargs)
        nodes = self._everything if input_nodes is None else input_nodes
        if self.loader in _IBMB_DEFAULTS:
            return self._ibmb(checked_nodes("input_nodes", self.data, nodes), **kwargs)
        options = {"input_time": input_time, "input_id": input_id, **kwargs}
        return SampledNodeLoader(self.data, node_sampler, nodes, **options)

    def _ibmb(
        self, nodes: Tensor, shuffle: bool, batch_order: str = "rand", **kwargs: Any
    ) -> DataLoader:
        if self.loader == "ibmb-batch" and "num_partitions" not in kwargs:
            raise InputError("loader='ibmb-batch' needs num_partitions.")
        data, options = self.data, _IBMB_DEFAULTS[self.loader] | kwargs
        if is_stores(data):
            if options.get("num_workers"):
                raise InputError("IBMB batches from stores need num_workers=0.")
            first = [options["transform"]] if options.get("transform") else []
            options["transform"] = Compose([partial(attach, StoreRows(data[0])), *first])
            data = _edges_and_labels(data, labels=batch_order != "rand")
        kind = IBMBNodeLoader if self.loader == "ibmb-node" else IBMBBatchLoader
        in_order = not shuffle and not kwargs.keys() & {"sampler", "batch_sampler"}
        order = None if in_order else batch_order
        return kind(data, order, input_nodes=nodes, **options)


def _inferred(data: Any, split: str, *, checked: bool) -> Any:
    if is_stores(data):
        if not isinstance(data[1], MappedGraphStore):
            return None
        store = data[1].store
        found = [(n.name, torch.tensor(store.labelled(n, split))) for n in store.node_types]
        holders = {kind if store.typed else None: ids for kind, ids in found if len(ids)}
        key = split
    elif (key := next((key for key in _KEYS[split] if key in data), "")) == "":
        return None
    else:
        stores = dict(data.node_items()) if isinstance(data, HeteroData) else {None: data}
        holders = {kind: store[key] for kind, store in stores.items() if key in store}
    if len(holders) > 1:
        raise InputError(
            f"The node types {list(holders)} all have '{key}'. Pass input_{split}_nodes."
        )
    for kind, nodes in holders.items():
        chosen = nodes if kind is None else (kind, nodes)
        if checked and key.endswith("_mask") and torch.as_tensor(nodes).dtype != torch.bool:
            raise InputError(f"'{key}' is {nodes.dtype}, and would be read as ids. Use .bool().")
        if checked:
            checked_nodes(f"'{key}'", data, chosen)
        return chosen
    return None


def _edges_and_labels(stores: Any, *, labels: bool) -> Data:
    src, dst, ids = stored_edges(stores[1], None)
    count = count_nodes(stores)[None]
    data = Data(edge_index=torch.from_numpy(np.stack([src, dst])), num_nodes=count)
    if ids is not None:
        data.e_id = torch.from_numpy(ids)
    for attr in stores[0].get_all_tensor_attrs():
        if labels and (attr.group_name, attr.attr_name) == (None, "y"):
            (data.y,) = stored_rows(stores[0], [(attr, torch.arange(count))])
    return data
