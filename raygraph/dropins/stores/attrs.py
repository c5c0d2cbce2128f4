"""How the feature stores name a tensor."""

from dataclasses import dataclass
from typing import Any

from torch_geometric.data import TensorAttr

from raygraph.store.schema import Group


@dataclass
class WholeByDefault(TensorAttr):
    """Without an index, this names the whole tensor."""

    index: Any = None

    def is_set(self, key: str) -> bool:
        # PyG's own test compares the index to a marker, which is ambiguous for an array.
        return getattr(self, key) is not TensorAttr.index


def looked_up(is_node_feat: bool, input_type: Any, attr_name: str | None) -> tuple[Group, str]:
    """The group and the attribute that `lookup_features` means by its arguments."""
    group = tuple(input_type) if isinstance(input_type, list) else input_type
    if is_node_feat:
        return group, attr_name or "x"
    return group or (None, None), attr_name or "edge_attr"
