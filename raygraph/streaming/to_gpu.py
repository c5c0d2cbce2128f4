"""Copying a batch to a GPU on the loader's thread, while the step before it runs."""

from typing import Any

import torch
from torch import Tensor

from raygraph import gpus


class ToGpu:
    """Make it on the thread that trains."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._steps = gpus.module().current_stream(device)
        self._copies = gpus.module().Stream(device)

    def __call__(self, batch: Any) -> Any:
        with gpus.module().stream(self._copies):
            batch.apply(self._copied)
        self._copies.synchronize()  # Only this thread waits, and only for the copies.
        return batch

    def _copied(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_cpu:
            return value
        copy = value.pin_memory().to(self._device, non_blocking=True)
        copy.record_stream(self._steps)  # Or a later batch could get its memory during its step.
        return copy
