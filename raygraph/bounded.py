"""The one map that keeps order and runs only a few pieces ahead of its reader."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from raygraph.errors import InputError

Piece = TypeVar("Piece")
Call = TypeVar("Call")
Result = TypeVar("Result")


def bounded_map(
    pieces: Iterable[Piece],
    ahead: int,
    *,
    submit: Callable[[Piece], Call],
    result: Callable[[Call], Result],
    cancel: Callable[[Call], object] = lambda call: None,
) -> Generator[Result, None, None]:
    """Yields each piece's result in order. While one is in use, `ahead` more are under way.

    After an error, or if the reader stops early, the calls that are left are cancelled.
    """
    calls: deque[Call] = deque()
    try:
        for piece in pieces:
            calls.append(submit(piece))
            if len(calls) > ahead:
                yield result(calls.popleft())
        while calls:
            yield result(calls.popleft())
    finally:
        for call in calls:
            cancel(call)


def thread_map(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], *, threads: int, ahead: int
) -> Generator[Result, None, None]:
    """`bounded_map` on threads, which have all ended when it is closed."""
    with ThreadPoolExecutor(threads, "raygraph") as pool:
        yield from bounded_map(
            pieces,
            ahead,
            submit=lambda piece: pool.submit(work, piece),
            result=Future.result,
            cancel=Future.cancel,
        )


_most_neighbours: ContextVar[int | None] = ContextVar("most_neighbours", default=None)


class TooMuchWorkError(InputError):
    """A request would read more than it may."""


@contextmanager
def work_limited(neighbours: int) -> Iterator[None]:
    """In this thread, no hop may read more."""
    token = _most_neighbours.set(neighbours)
    try:
        yield
    finally:
        _most_neighbours.reset(token)


def check_work(neighbours: int) -> None:
    if (most := _most_neighbours.get()) is not None and neighbours > most:
        raise TooMuchWorkError(
            f"One hop of this request has {neighbours:,} neighbours, and the limit is {most:,}. "
            "Ask for fewer at a time, or look them up in the predictions."
        )
