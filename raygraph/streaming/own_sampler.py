"""How an iterable that is no `DataLoader` is told its epoch."""

from typing import Self


class OwnSampler:
    """Lightning, like many torch loops, calls `loader.sampler.set_epoch`."""

    batch_sampler = None  # Lightning reads this from whatever has a `sampler`.

    @property
    def sampler(self) -> Self:
        return self
