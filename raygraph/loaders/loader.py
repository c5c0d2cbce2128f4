"""The iterable that a training loop sees."""

from collections.abc import Iterator
from contextlib import closing

from torch_geometric.data import Data

from raygraph.batching.ordering import Order
from raygraph.batching.schedule import deal, steps_per_rank
from raygraph.errors import require_integer
from raygraph.loaders.batch import to_data
from raygraph.loaders.filler import filler
from raygraph.loaders.ranks import rank_and_world_size
from raygraph.loaders.stream import Stream


class Loader:
    """One rank's share of a plan. Over all ranks, a pass has each output node exactly once.

    Every rank takes `len(loader)` steps. The order depends on the seed and the epoch alone. The
    epoch goes up when a pass reaches its last batch, so that peeking at a batch on one rank does
    no harm; a loop that stops early should call `set_epoch`.
    """

    batch_sampler = None  # Lightning reads this from whatever has a `sampler`.

    def __init__(self, stream: Stream, order: Order, place: tuple[int, int] | None) -> None:
        """`place` is the rank and the world size; None finds them wherever this is iterated."""
        self._stream, self._order, self._place = stream, order, place
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = require_integer("epoch", epoch, minimum=0)

    @property
    def sampler(self) -> "Loader":
        """Lightning, like many torch loops, calls `loader.sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        _, world_size = self._place or rank_and_world_size()
        return steps_per_rank(len(self._stream.plan), world_size)

    def __iter__(self) -> Iterator[Data]:
        # A generator reads the epoch at the first batch, and Lightning may set it after iter().
        plan, contents, epoch = self._stream.plan, self._stream.contents, self._epoch
        place = self._place or rank_and_world_size()
        steps = deal(self._order(epoch), plan.num_outputs, *place)
        numbers = [step.batch for step in steps if step.batch is not None]
        with closing(self._stream.read(numbers)) as batches:
            for count, step in enumerate(steps, start=1):
                if step.batch is None:
                    batch = filler(contents)
                else:
                    batch = to_data(next(batches), contents, step.loss_weight)
                if count == len(steps):
                    self._epoch = epoch + 1
                yield batch
