"""Where a loader stands, whoever else reads it meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Position(NamedTuple):
    epoch: int
    taken: int  # batches of that epoch


class Cursor:
    """The epoch goes up when a pass reaches its last batch, so a peek at a batch does no harm.

    Attributes:
        start: Of the next pass.
        reached: After the batch that was last handed out. This is what a state holds.
    """

    def __init__(self) -> None:
        self.start = self.reached = Position(0, 0)
        self._handed_out: dict[object, int] = {}  # by each pass that is under way

    def move_to(self, position: Position, total: int | None = None) -> None:
        self.reached = position
        self.start = Position(position.epoch + 1, 0) if position.taken == total else position
        self._handed_out = {}

    def set_epoch(self, epoch: int) -> None:
        """Keeps a resumed epoch's position."""
        if epoch != self.start.epoch:
            self.move_to(Position(epoch, 0))

    def start_for(self, promised: Position) -> Position:
        """Where a pass starts whose iterator was made when `start` was `promised`.

        Lightning makes the iterator when it has loaded a state, then lets hooks run, which may
        read the loader to its end, and only then sets the epoch again.
        """
        return (
            promised if promised.epoch == self.start.epoch and not self.start.taken else self.start
        )

    @contextmanager
    def following(self, total: int | None) -> Iterator[Callable[[Position], None]]:
        """For one pass. Yields the function to call before each batch is handed out.

        A pass that is dropped while an earlier one is under way was a peek, and leaves no trace.
        """
        key, before = object(), (self.start, self.reached)
        others = dict(self._handed_out)

        def advance(position: Position) -> None:
            self._handed_out[key] = self._handed_out.get(key, 0) + 1
            self.reached = position
            if position.taken == total:
                self.start = Position(position.epoch + 1, 0)

        try:
            yield advance
        except GeneratorExit:
            own = self._handed_out.get(key, 0)
            # An earlier pass that has stood at its first batch may itself be a forgotten peek.
            if any(self._handed_out.get(k) == n and (n > 1 or own == 1) for k, n in others.items()):
                self.start, self.reached = before
            raise
        finally:
            self._handed_out.pop(key, None)
