"""Reading a loader that has no state again, up to where it was."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch_geometric.data.data import BaseData

from raygraph.dropins.samplers import IBMBOrderedSampler, IBMBWeightedSampler
from raygraph.errors import InputError
from raygraph.recordings.samplers import RandomFixedWindowSampler, SequentialFixedWindowSampler
from raygraph.streaming.dealer import Dealer
from raygraph.tensors import as_stored

# An order that follows from the epoch, or one that is drawn anew for each pass.
_REPEATS = (
    Sequence,
    Dealer,
    data.SequentialSampler,
    data.DistributedSampler,
    IBMBOrderedSampler,
    SequentialFixedWindowSampler,
)
_SHUFFLES = (
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    IBMBWeightedSampler,
    RandomFixedWindowSampler,
)
_VALUES_IN_A_CHECKSUM = 256  # of each tensor or list
_WAY_OUT = (
    "Resume from the end of an epoch. To resume in mid-epoch, use a loader that has a state_dict, "
    "or shuffle by the epoch, as DistributedSampler does."
)


def samplers_of(loader: Any) -> list[Any]:
    batches = getattr(loader, "batch_sampler", None)
    # Beside a batch sampler of the user's, a DataLoader has a sampler that it never reads.
    if batches is not None:
        return [batches, getattr(batches, "sampler", None)]
    return [getattr(loader, "sampler", None)]


def require_repeatable(name: str, loader: Any) -> None:
    if any(isinstance(sampler, _SHUFFLES) for sampler in samplers_of(loader)):
        raise InputError(
            f'The state is from the middle of "{name}", which shuffles anew in each pass, so what '
            f"was left of it is unknown. {_WAY_OUT}"
        )


class Replay:
    """One pass over a loader.

    Attributes:
        checksum: Of the batches so far, where nothing else tells whether they will come again.
    """

    def __init__(self, name: str, loader: Any) -> None:
        self._name, self._batches = name, iter(loader)
        parts = loader, *samplers_of(loader)
        is_known = any(isinstance(part, (*_REPEATS, *_SHUFFLES)) for part in parts)
        self.checksum = None if is_known else 0

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        batch = next(self._batches)
        if self.checksum is not None:
            self.checksum = _checksum(batch, self.checksum)
        return batch

    def skip(self, count: int, checksum: int | None) -> int:
        """Returns how many batches there were to skip."""
        skipped = sum(1 for _ in islice(self, count))
        if checksum is not None and checksum != self.checksum:
            raise InputError(
                f'"{self._name}" does not give the batches that it gave before the state was '
                f"saved, so what was left of it is unknown. {_WAY_OUT}"
            )
        return skipped


def _checksum(value: Any, before: int) -> int:
    if isinstance(value, BaseData):
        # A sampled batch has the same seeds again, but other neighbours.
        seeds = [store.input_id for store in value.stores if "input_id" in store]
        value = seeds or value.to_dict()
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        value = as_stored(value.reshape(-1)[:_VALUES_IN_A_CHECKSUM])
    if isinstance(value, np.ndarray):
        value = str(value.flat[:_VALUES_IN_A_CHECKSUM].tolist())
    if isinstance(value, list | tuple):
        for part in value[:_VALUES_IN_A_CHECKSUM]:
            before = _checksum(part, before)
    elif isinstance(value, str | bytes | int | float | np.generic):
        before = zlib.crc32(repr(value).encode(), before)
    return before
