"""What raygraph tells the user while it works, on standard error.

`logging.getLogger("raygraph").setLevel(logging.WARNING)` leaves only the warnings.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10.0


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


logger = logging.getLogger("raygraph")
if not logger.handlers:
    logger.addHandler(_AboveBars())
    logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def say(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    logger.warning("Warning: %s", message)


@contextmanager
def stage(
    name: str, total: int, unit: str, *, in_logs: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`, which moves a bar on a terminal and writes sparse lines in a log."""
    on_terminal = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    done, last_line = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if on_terminal:
            bar.update(count)
        elif in_logs and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{name}: {done:,} of {total:,} {unit}")

    with tqdm(desc=name, total=total, unit=f" {unit}", leave=False, disable=not on_terminal) as bar:
        yield advance


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`counted(1200, "node")` is "1,200 nodes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
