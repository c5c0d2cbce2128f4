"""Changes to a process's global state that last for one block."""

import logging
import multiprocessing
import os
import signal
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

_QUIETING = threading.RLock()  # The garbage collector may end a pass at any moment.
_blocks: Counter[str] = Counter()  # by logger, how many are running
_levels_before: dict[str, int] = {}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Processes that the block starts keep the variables."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def environment_defaults(variables: Mapping[str, str]) -> AbstractContextManager[None]:
    return environment({name: os.environ.get(name, value) for name, value in variables.items()})


@contextmanager
def log_level(name: str, level: int) -> Iterator[None]:
    """Blocks may overlap, as two loaders' passes do. The last to end restores the level."""
    logger = logging.getLogger(name)
    with _QUIETING:
        _levels_before.setdefault(name, logger.level)
        _blocks[name] += 1
        logger.setLevel(level)
    try:
        yield
    finally:
        with _QUIETING:
            _blocks[name] -= 1
            if not _blocks[name]:
                logger.setLevel(_levels_before.pop(name))


@contextmanager
def handler_kept(number: signal.Signals) -> Iterator[None]:
    """Puts the program's own handler of a signal back, where a library replaces it for good."""
    handler = signal.getsignal(number)
    try:
        yield
    finally:
        if callable(handler) and signal.getsignal(number) is not handler:
            signal.signal(number, handler)


@contextmanager
def sklearn_leaving_no_trace() -> Iterator[None]:
    """Importing scikit-learn sets variables and warning filters, and fixes how processes start."""
    method = multiprocessing.get_start_method(allow_none=True)
    variables = {"KMP_DUPLICATE_LIB_OK": "True", "KMP_INIT_AT_FORK": "FALSE"}
    try:
        with environment_defaults(variables), warnings.catch_warnings():
            yield
    finally:
        multiprocessing.set_start_method(method, force=True)
