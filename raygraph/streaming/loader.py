"""The iterable that a training loop sees."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from raygraph.batching.ordering import Order
from raygraph.batching.schedule import deal, random_bits, steps_per_rank
from raygraph.errors import InputError, require_integer
from raygraph.runtime.ranks import Place, rank_and_world_size
from raygraph.runtime.ray.features import Traffic
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays
from raygraph.streaming.own_sampler import OwnSampler
from raygraph.streaming.stream import TRAFFIC, Stream

STATE_FORMAT, _STATE_VERSION = "raygraph.loader", 1


class Loader(OwnSampler):
    """One rank's share of a split. Over all ranks, a pass has each output exactly once.

    Every rank takes `len(loader)` steps. The order depends on the seed and the epoch alone. The
    epoch goes up when a pass reaches its last batch, so that peeking at a batch on one rank does
    no harm; a loop that stops early should call `set_epoch`.

    Attributes:
        seconds_waited: For batches, so far.
    """

    def __init__(
        self,
        stream: Stream,
        order: Order,
        finish: Callable[[Arrays | None], Any],
        seed: int,
        place: Place | None,
    ) -> None:
        """`finish` makes a batch, or a filler from None. Without a `place`, each pass finds it."""
        self._stream, self._order, self._finish = stream, order, finish
        self._seed, self._place = seed, place
        self._count = len(stream.supplier.num_outputs)
        self._next = 0, 0  # the epoch and the position at which the next pass starts
        self._cursor = 0, 0  # how far all ranks together have got
        self._traffic, self.seconds_waited = Traffic(), 0.0

    @property
    def epoch(self) -> int:
        """That of the next pass."""
        return self._next[0]

    def set_epoch(self, epoch: int) -> None:
        if require_integer("epoch", epoch, minimum=0) != self.epoch:
            self._next = self._cursor = int(epoch), 0

    @property
    def traffic(self) -> dict[str, int]:
        """The feature rows so far: `local_rows`, `remote_rows`, `cached_rows`, `remote_bytes`."""
        return self._traffic._asdict()

    def state_dict(self) -> dict[str, Any]:
        """Where the epoch stands after the batch that was last handed out; equal on all ranks."""
        epoch, position = self._cursor
        identity = {"format": STATE_FORMAT, "version": _STATE_VERSION, "digest": self._digest()}
        return identity | {"epoch": epoch, "position": position, "batches": self._count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass yield exactly the batches that were left, on any number of ranks."""
        if (state.get("format"), state.get("version")) != (STATE_FORMAT, _STATE_VERSION):
            raise InputError(
                f"That is not a loader's state of version {_STATE_VERSION}, which this raygraph "
                f"reads: it has format {state.get('format')!r} and version {state.get('version')}."
            )
        if state["digest"] != self._digest():
            raise InputError(
                "That state is of other batches: the graph, the split, the batching settings, the "
                "order or the seed has changed. Restore those, or start from the beginning."
            )
        epoch, position = self._cursor = state["epoch"], state["position"]
        self._next = (epoch + 1, 0) if position == self._count else (epoch, position)

    def __len__(self) -> int:
        _, world_size = self._place or rank_and_world_size()
        return steps_per_rank(self._count, world_size)

    def __iter__(self) -> Iterator[Any]:
        # A generator reads the epoch at the first batch, and Lightning may set it after iter().
        (epoch, first), asked = self._next, time.perf_counter()
        rank, world_size = self._place or rank_and_world_size()
        steps = deal(
            self._order(epoch)[first:], self._stream.supplier.num_outputs, rank, world_size
        )
        numbers = [step.batch for step in steps if step.batch is not None]
        with closing(_one_ahead(self._batches(epoch, numbers))) as batches:
            for position, step in zip(range(first, self._count, world_size), steps, strict=True):
                # On this thread, since a filler may run a user's code, which may draw at random.
                is_filler = step.batch is None
                batch, traffic = (self._finish(None), Traffic()) if is_filler else next(batches)
                self._traffic = self._traffic.plus(traffic)
                batch.loss_weight = step.loss_weight
                batch.step_seed = int(random_bits(1, self._seed, epoch, position + rank, 3)[0]) >> 1
                self._cursor = epoch, min(position + world_size, self._count)
                if self._cursor[1] == self._count:
                    self._next = epoch + 1, 0
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()

    def _batches(self, epoch: int, numbers: list[int]) -> Generator[Any, None, None]:
        with closing(self._stream.read(epoch, numbers)) as stream:
            for arrays in stream:
                yield self._finish(arrays), Traffic(*arrays.get(TRAFFIC, ()))

    def _digest(self) -> str:
        return digest_of([self._stream.supplier.digest, self._order.key, self._seed])


def _one_ahead(items: Generator[Any, None, None]) -> Generator[Any, None, None]:
    """Makes each item on another thread while the one before it is in use. None is the end."""
    with closing(items), ThreadPoolExecutor(1, "raygraph-loader") as pool:
        item = next(items, None)  # Nothing overlaps the first, and a new thread is slow to start.
        while item is not None:
            upcoming = pool.submit(next, items, None)
            yield item
            item = upcoming.result()
