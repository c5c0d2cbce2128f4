"""From spans of steps to the splits that loaders read."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.pipeline import window_split
from raygraph.recordings.supplier import Source, WindowSupplier
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime
from raygraph.store.plan import Arrays
from raygraph.streaming.stream import Split

# Random windows start up to one length after their interval does. With this much room at its end,
# none is pushed out, so that they always lie back to back.
NEARLY_A_WINDOW = 1 - 2**-20


def split_of(
    runtime: Runtime, name: str, source: Source, windows: WindowBatches, graph: Split | None = None
) -> Split:
    """With a `graph`, each batch of windows is cut to each of its batches of sensors."""
    supplier = WindowSupplier(name, windows, runtime.share(source), None, runtime.dumps)
    split = window_split(supplier, graph, windows.seed)
    return split._replace(finisher=partial(_finisher, split.finisher))


def batches_here(source: Source, windows: WindowBatches, graph: Split | None = None) -> Iterator:
    """In their order, and in this process."""
    split = split_of(choose_runtime("local"), "", source, windows, graph)
    return map(split.finisher(), split.supplier(0, range(len(split.supplier.num_outputs))))


def _finisher(of_windows: Callable[[], Any]) -> Callable[[Arrays | None], Any]:
    from raygraph.tasks.recordings.batch import as_questions  # Loads torch.

    finish = of_windows()
    return lambda arrays: as_questions(finish(arrays))
