"""Layers that are computed once in a job: for its evaluation, and then for its predictions."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from raygraph.inference.whole import ForwardOf, Outputs, exact_outputs, from_last_layer
from raygraph.runtime.interface import HiddenRows
from raygraph.runtime.workers import Workers

_Kept = dict[Hashable, tuple[HiddenRows, ExitStack]]  # with what removes the rows

_kept: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@contextmanager
def layers_kept() -> Iterator[None]:
    """The rows of `outputs_once` stay on disk until the outermost of these blocks ends."""
    if _kept.get() is not None:
        yield
        return
    kept: _Kept = {}
    _kept.set(kept)
    try:
        yield
    finally:
        _kept.set(None)
        with ExitStack() as all_rows:
            for _, stack in kept.values():
                all_rows.push(stack)


@contextmanager
def outputs_once(workers: Workers, forward_of: ForwardOf, digest: str) -> Iterator[Outputs | None]:
    """As `exact_outputs`. `digest` is of all that decides the layers before the last."""
    key, kept = (digest, workers.runtime.name, workers.gpu), _kept.get()
    hidden, stack = (kept or {}).pop(key, (None, ExitStack()))
    with stack:  # After an error, such as the loss of a machine, nothing is kept.
        if hidden is None:
            hidden = stack.enter_context(workers.runtime.hidden_rows())
            outputs = exact_outputs(workers, hidden, forward_of)
        else:
            outputs = from_last_layer(workers, hidden, forward_of)
        yield outputs
        if kept is not None and outputs is not None:
            kept[key] = hidden, stack.pop_all()
