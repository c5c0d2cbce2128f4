"""The drop-ins for PyG's IBMB samplers."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from raygraph.batching.ordering import weighted_walk
from raygraph.errors import InputError


class IBMBOrderedSampler(Sampler[int]):
    """Yields the batch numbers in `data_source`, in that order, in every epoch."""

    def __init__(self, data_source: np.ndarray | Tensor | Sequence[int]) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return map(int, self.data_source)

    def __len__(self) -> int:
        return len(self.data_source)


class IBMBWeightedSampler(Sampler[int]):
    """Yields each batch once an epoch, drawn in proportion to its distance from the one before.

    The very first batch is uniform, and an epoch goes on from the last batch of the one before.

    Args:
        batch_kl_div: The square matrix of distances between batches.
        generator: The source of randomness; torch's global one by default.
    """

    def __init__(
        self, batch_kl_div: np.ndarray | Tensor, *, generator: torch.Generator | None = None
    ) -> None:
        distances = torch.as_tensor(batch_kl_div, dtype=torch.float64).detach().cpu().numpy()
        if distances.ndim != 2 or distances.shape[0] != distances.shape[1]:
            raise InputError(f"batch_kl_div must be square, not of shape {list(distances.shape)}.")
        if (invalid := distances[~((distances >= 0) & np.isfinite(distances))]).size:
            raise InputError(f"batch_kl_div holds {invalid[0]}, which is not a distance.")
        self.batch_kl_div = distances
        self.data_source = np.arange(len(distances))
        self.generator = generator
        self.last_train_batch_id: int | None = None

    def __iter__(self) -> Iterator[int]:
        uniform = torch.rand(len(self), dtype=torch.float64, generator=self.generator).numpy()
        for batch in weighted_walk(
            self.batch_kl_div.__getitem__, self.last_train_batch_id, uniform
        ):
            self.last_train_batch_id = batch
            yield batch

    def __len__(self) -> int:
        return len(self.data_source)
