"""The iterable that a training loop sees."""

import copy
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

from raygraph.batching.schedule import Step, random_bits
from raygraph.bounded import thread_map
from raygraph.errors import InputError
from raygraph.runtime.interface import BatchCache, Runtime, Traffic
from raygraph.runtime.ranks import Place
from raygraph.store.manifest import digest_of
from raygraph.streaming.cursor import Position
from raygraph.streaming.dealer import Dealer
from raygraph.streaming.kept import KeptBatches
from raygraph.streaming.stream import TRAFFIC, Split, Stream

STATE_FORMAT, _STATE_VERSION = "raygraph.loader", 2


def _unchanged(batch: Any) -> Any:
    return batch


class Tuning(NamedTuple):
    """For a stock model, which never writes to a batch."""

    finish: Callable[[Any], Any] = _unchanged  # for each batch, ahead of its step
    prepare: Callable[[Any], Any] = _unchanged  # for those that are kept
    overlaps: bool = True  # whether a batch is made during the step before it


class Loader(Dealer):
    """One rank's share of a split. Over all ranks, a pass has each output exactly once.

    The order depends on the seed and the epoch alone.

    Attributes:
        seconds_waited: For batches, so far.
    """

    def __init__(
        self,
        split: Split,
        runtime: Runtime,
        cache: BatchCache | None = None,
        seed: int = 0,
        place: Place | None = None,
    ) -> None:
        super().__init__(len(split.supplier.num_outputs), place)
        self._split, self._finish = split, split.finisher()
        self._runtime, self._cache = runtime, cache
        self._seed = seed
        self._traffic = Traffic()
        self.seconds_waited = 0.0
        self._tuning = Tuning()
        self._kept = KeptBatches(copy.copy, 0, self._num_batches)

    @property
    def traffic(self) -> dict[str, int]:
        """The feature rows so far: `local_rows`, `remote_rows`, `cached_rows`, `remote_bytes`."""
        return self._traffic._asdict()

    def state_dict(self) -> dict[str, Any]:
        """Where the epoch stands after the batch that was last handed out; equal on all ranks."""
        epoch, position = self._cursor.reached
        return {
            "format": STATE_FORMAT,
            "version": _STATE_VERSION,
            "digest": self._digest(self._split),
            "algorithm_version": self._split.algorithm_version,
            "epoch": epoch,
            "position": position,
            "batches": self._num_batches,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass yield exactly the batches that were left, on any number of ranks.

        A state from an earlier planner puts this loader on the plan that the state began with.
        """
        if state.get("format") != STATE_FORMAT or state.get("version") not in (1, _STATE_VERSION):
            raise InputError(
                f"That is not a loader's state up to version {_STATE_VERSION}, which this raygraph "
                f"reads: it has format {state.get('format')!r} and version {state.get('version')}."
            )
        split = self._split
        if state["digest"] != self._digest(split) and split.replanned:
            split = split.replanned(state.get("algorithm_version", 1))
        if state["digest"] != self._digest(split):
            raise InputError(
                "That state is of other batches: the graph, the split, the batching settings, the "
                "order or the seed has changed. Restore those, or start from the beginning."
            )
        self._split, self._finish = split, split.finisher()
        self._num_batches = len(split.supplier.num_outputs)
        self._cursor.move_to(Position(state["epoch"], state["position"]), self._num_batches)

    def _tune(self, tuning: Tuning, budget: int) -> None:
        """`budget` is the bytes for `KeptBatches`."""
        self._tuning = tuning
        if not self._split.supplier.varies:
            self._kept = KeptBatches(tuning.prepare, budget, self._num_batches)

    def _epoch_of(self, epoch: int) -> tuple[Sequence[int], Sequence[int]]:
        return self._split.order(epoch), self._split.supplier.num_outputs

    def _batches(
        self, epoch: int, steps: list[Step], first: int, stride: int
    ) -> Generator[Any, None, None]:
        asked = time.perf_counter()
        kept = self._kept
        numbers = [s.batch for s in steps if s.batch is not None and s.batch not in kept]
        fresh = set(numbers)
        source = Stream(self._runtime, self._split.supplier, self._cache, self._split.completed)
        stream = source.read(epoch, numbers)

        def make(number: int) -> tuple[Any, Traffic]:
            arrays = next(stream)
            traffic = Traffic(*map(int, arrays.get(TRAFFIC, ())))
            batch = self._tuning.finish(self._finish(arrays))
            return kept.offer(number, batch, traffic), traffic

        if self._tuning.overlaps:
            made = thread_map(make, numbers, threads=1, ahead=1)
        else:
            made = (make(number) for number in numbers)
        with closing(stream), closing(made):
            for position, step in zip(count(first, stride), steps):
                if step.batch is None:
                    # On this thread, since it may run a user's code, which may draw at random.
                    batch = self._finish(None)
                else:
                    batch, traffic = next(made) if step.batch in fresh else kept[step.batch]
                    self._traffic = self._traffic.plus(traffic)
                batch.loss_weight = step.loss_weight
                batch.step_seed = int(random_bits(1, self._seed, epoch, position, 3)[0]) >> 1
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()

    def _digest(self, split: Split) -> str:
        return digest_of([split.supplier.digest, split.order.key, self._seed])
