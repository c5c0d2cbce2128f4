"""The one loop that hands a rank its batches, so that each is on exactly one rank."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from raygraph.batching.schedule import Step, deal, steps_per_rank
from raygraph.errors import require_integer
from raygraph.runtime.ranks import Place, rank_and_world_size
from raygraph.streaming.cursor import Cursor, Position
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
        self._cursor = Cursor()  # counts the batches of all ranks together

    @property
    def epoch(self) -> int:
        """That of the next pass."""
        return self._cursor.start.epoch

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(require_integer("epoch", epoch, minimum=0))

    def __len__(self) -> int:
        _, world_size = self._place or rank_and_world_size()
        return steps_per_rank(self._num_batches, world_size)

    def __iter__(self) -> Iterator[Any]:
        return self._pass(self._cursor.start)

    def _pass(self, promised: Position) -> Iterator[Any]:
        # A generator reads the epoch at the first batch, and Lightning may set it after iter().
        epoch, first = self._cursor.start_for(promised)
        rank, world_size = self._place or rank_and_world_size()
        order, num_outputs = self._epoch_of(epoch)
        steps = deal(order[first:], num_outputs, rank, world_size)
        positions = range(first, len(order), world_size)
        with (
            self._cursor.following(len(order)) as advance,
            closing(self._batches(epoch, steps, first + rank, world_size)) as batches,
        ):
            for position, batch in zip(positions, batches, strict=True):
                advance(Position(epoch, min(position + world_size, len(order))))
                yield batch

    def _epoch_of(self, epoch: int) -> tuple[Sequence[int], Sequence[int]]:
        """The batches' numbers in that epoch's order, and by number how many outputs each has."""
        raise NotImplementedError

    def _batches(
        self, epoch: int, steps: list[Step], first: int, stride: int
    ) -> Generator[Any, None, None]:
        """A batch or a filler for each step. Step `i` is at `first + i * stride` in the epoch."""
        raise NotImplementedError
