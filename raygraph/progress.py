"""What raygraph tells the user while it works, on standard error.

It sets nothing up in `logging`, but heeds the logger "raygraph": at the level WARNING only the
warnings are left, and if that logger has a handler, messages go there.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from raygraph.spelling import is_command, spelled

_SECONDS_BETWEEN_LINES = 10.0

logger = logging.getLogger("raygraph")
_sink: ContextVar[Callable[[str], None] | None] = ContextVar("sink", default=None)
_shows_stages = ContextVar("shows_stages", default=True)


class _Bar(tqdm):
    # tqdm would start a lasting thread, and its own lock fixes multiprocessing's start method.
    monitor_interval = 0
    _lock = threading.RLock()


def say(message: str) -> None:
    _tell(logging.INFO, message)


def conclude(message: str) -> None:
    """Tells a result. A command prints it on standard output."""
    if is_command():
        print(message)
    else:
        say(message)


def warn(message: str) -> None:
    _tell(logging.WARNING, f"Warning: {message}")


@contextmanager
def redirected(sink: Callable[[str], None], *, stages: bool = True) -> Iterator[None]:
    """Gives the block's messages to `sink`, for a worker to pass them on."""
    tokens = _sink.set(sink), _shows_stages.set(stages)
    try:
        yield
    finally:
        _sink.reset(tokens[0])
        _shows_stages.reset(tokens[1])


def _tell(level: int, message: str) -> None:
    if not _is_wanted(level):
        return
    if (sink := _sink.get()) is not None:
        sink(message)
    elif logger.handlers:
        text = spelled(message)
        logger.handle(logger.makeRecord(logger.name, level, __file__, 0, text, (), None))
    else:
        _Bar.write(spelled(message), file=sys.stderr)


def _is_wanted(level: int) -> bool:
    return level >= logger.level and level > logger.manager.disable and not logger.disabled


@contextmanager
def stage(
    name: str, total: int, unit: str, *, in_logs: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`, which moves a bar on a terminal and writes sparse lines in a log."""
    in_logs = in_logs and _shows_stages.get()
    on_terminal = sys.stderr.isatty() and _is_wanted(logging.INFO)
    done, last_line = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if on_terminal:
            bar.update(count)
        elif in_logs and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{name}: {done:,} of {total:,} {unit}")

    shown = {"desc": name, "total": total, "unit": f" {unit}", "disable": not on_terminal}
    with _Bar(**shown, leave=False, delay=0.2) as bar:
        yield advance


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`counted(1200, "node")` is "1,200 nodes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(columns: Sequence[str]) -> str:
    quoted = [f'"{column}"' for column in columns]
    if len(quoted) > 20:
        quoted[12:-4] = [f"{len(quoted) - 16:,} more"]
    return ", ".join(quoted)
