"""Rows of mapped tables, on the device that computes with them."""

import weakref
from functools import cache

import numpy as np
import torch
from torch import Tensor

from raygraph import gpus
from raygraph.tensors import for_reading

_SHARE_OF_A_GPU_FOR_A_TABLE = 0.2
# A whole table is copied in order, which is many times quicker for each row than picking it.
_SHARE_OF_ROWS_WORTH_THE_TABLE = 0.1


class DeviceRows:
    """The CPU's, which reads a table where it is."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def tensor(self, array: np.ndarray) -> Tensor:
        """Never write to it."""
        return torch.from_numpy(for_reading(array)).to(self.device)

    def table(self, matrix: np.ndarray, places: np.ndarray) -> tuple[Tensor, Tensor]:
        """A matrix that has those rows, and their places in it."""
        return self.tensor(matrix), self.tensor(places)


class CopiedRows(DeviceRows):
    """A table of up to `largest` bytes stays on the device, for as long as its matrix exists."""

    def __init__(self, device: torch.device, largest: float) -> None:
        super().__init__(device)
        self._largest = largest
        self._tables: dict[int, Tensor | int] = {}  # or else how many rows were asked for so far

    def table(self, matrix: np.ndarray, places: np.ndarray) -> tuple[Tensor, Tensor]:
        if (key := id(matrix)) not in self._tables:
            weakref.finalize(matrix, self._tables.pop, key)
        if not isinstance(known := self._tables.get(key, 0), Tensor):
            self._tables[key] = known = known + len(places)
            if (
                known < _SHARE_OF_ROWS_WORTH_THE_TABLE * len(matrix)
                or matrix.nbytes > self._largest
            ):
                distinct, places = np.unique(places, return_inverse=True)
                return super().table(matrix.take(distinct, axis=0), places)
            copy = torch.from_numpy(for_reading(matrix)).to(self.device, copy=True)
            self._tables[key] = known = copy
        return known, self.tensor(places)


@cache
def rows_on(device: torch.device) -> DeviceRows:
    if device.type == "cpu":
        return DeviceRows(device)
    return CopiedRows(device, gpus.free_bytes(device) * _SHARE_OF_A_GPU_FOR_A_TABLE)
