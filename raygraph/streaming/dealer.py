"""The one loop that hands a rank its batches, so that each is on exactly one rank."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from raygraph.batching.schedule import Step, deal, steps_per_rank
from raygraph.errors import require_integer
from raygraph.runtime.ranks import Place, rank_and_world_size
from raygraph.streaming.own_sampler import OwnSampler


class Dealer(OwnSampler):
    """Every rank takes `len(self)` steps, and one that has no batch in a step gets a filler.

    The epoch goes up when a pass reaches its last batch, so that peeking at a batch on one rank
    does no harm; a loop that stops early should call `set_epoch`.
    """

    def __init__(self, num_batches: int, place: Place | None) -> None:
        """Without a `place`, each pass finds its rank and the world size."""
        self._num_batches = num_batches
        self._place = place
        self._next = 0, 0  # the epoch and the position at which the next pass starts
        self._cursor = 0, 0  # how far all ranks together have got

    @property
    def epoch(self) -> int:
        """That of the next pass."""
        return self._next[0]

    def set_epoch(self, epoch: int) -> None:
        if require_integer("epoch", epoch, minimum=0) != self.epoch:
            self._next = self._cursor = int(epoch), 0

    def __len__(self) -> int:
        _, world_size = self._place or rank_and_world_size()
        return steps_per_rank(self._num_batches, world_size)

    def __iter__(self) -> Iterator[Any]:
        # A generator reads the epoch at the first batch, and Lightning may set it after iter().
        epoch, first = self._next
        rank, world_size = self._place or rank_and_world_size()
        order, num_outputs = self._epoch_of(epoch)
        steps = deal(order[first:], num_outputs, rank, world_size)
        positions = range(first, len(order), world_size)
        with closing(self._batches(epoch, steps, first + rank, world_size)) as batches:
            for position, batch in zip(positions, batches, strict=True):
                self._cursor = epoch, min(position + world_size, len(order))
                if self._cursor[1] == len(order):
                    self._next = epoch + 1, 0
                yield batch

    def _epoch_of(self, epoch: int) -> tuple[Sequence[int], Sequence[int]]:
        """The batches' numbers in that epoch's order, and by number how many outputs each has."""
        raise NotImplementedError

    def _batches(
        self, epoch: int, steps: list[Step], first: int, stride: int
    ) -> Generator[Any, None, None]:
        """A batch or a filler for each step. Step `i` is at `first + i * stride` in the epoch."""
        raise NotImplementedError
