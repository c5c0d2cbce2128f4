"""The one way in which a subgraph and its rows become a PyG object.

Loaders differ only in where the rows are: among a batch's arrays, in a `Data`, or in a store.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from raygraph.store.schema import Group

Batch = TypeVar("Batch", Data, HeteroData)
# From each type's ids in the whole graph to its attributes, as (type, name, rows).
Rows = Callable[[Mapping[Group, Tensor]], Iterable[tuple[Group, str, Any]]]

PLAIN_NODES, PLAIN_EDGES = None, (None, None)  # the groups of a homogeneous graph


def assemble(batch: Batch, stores: Mapping[Group, dict[str, Any]]) -> Batch:
    """Gives `batch` these fields for each type. A `HeteroData` must be empty.

    Its stores are made as unpickling makes them. PyG's constructors and setters would take most of
    the time of a database's batch, which has dozens of types.
    """
    if not isinstance(batch, HeteroData):
        for fields in stores.values():
            batch._store._mapping.update(fields)
        return batch
    for group, fields in stores.items():
        is_edge = isinstance(group, tuple)
        store = object.__new__(EdgeStorage if is_edge else NodeStorage)
        store.__setstate__({"_mapping": fields, "_key": group, "_parent": batch})
        (batch._edge_store_dict if is_edge else batch._node_store_dict)[group] = store
    return batch


def attach(rows: Rows, batch: Batch, ids: Mapping[Group, Tensor] | None = None) -> Batch:
    """Adds the attributes of `ids`, which are the batch's `n_id` and `e_id` by default."""
    for group, name, values in rows(_ids_in(batch) if ids is None else ids):
        store_of(batch, group)[name] = values
    return batch


def store_of(batch: Data | HeteroData, group: Group) -> Any:
    return batch[group] if isinstance(batch, HeteroData) else batch


def _ids_in(batch: Data | HeteroData) -> dict[Group, Tensor]:
    if isinstance(batch, HeteroData):
        return batch.collect("n_id", allow_empty=True) | batch.collect("e_id", allow_empty=True)
    names: dict[Group, str] = {PLAIN_NODES: "n_id", PLAIN_EDGES: "e_id"}
    return {group: batch[name] for group, name in names.items() if name in batch}
