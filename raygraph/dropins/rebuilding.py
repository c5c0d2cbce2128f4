"""Lightning makes a loader again to predict, or to give it a `DistributedSampler`.

It calls the class with the attributes that are named like its arguments, and among them with the
first loader's `collate_fn`. So a drop-in keeps its required arguments under their names, and takes
all that it has computed from the first.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DataLoader

_OF_A_DATA_LOADER = frozenset(inspect.signature(DataLoader).parameters)


def rebuild(
    loader: Any, state: Mapping[str, Any], collate: Callable[..., Any], kwargs: Mapping[str, Any]
) -> None:
    """Gives `loader` the attributes in `state`, and the batching in `kwargs`."""
    vars(loader).update(state)
    vars(loader).pop("_DataLoader__initialized", None)
    batching: Any = {name: kwargs[name] for name in kwargs.keys() & _OF_A_DATA_LOADER}
    DataLoader.__init__(loader, **batching | {"collate_fn": collate})
