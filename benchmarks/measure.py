"""Timing and reporting."""

import json
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from raygraph.runtime.choice import choose_runtime


@contextmanager
def ray_session() -> Iterator[None]:
    """A Ray as the commands start it."""
    with closing(choose_runtime("ray", quiet=True, owns_process=True)) as runtime:
        runtime.start()
        yield


def medians(contenders: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    return [statistics.median(record) for record in timings(contenders, repeats)]


def timings(contenders: Sequence[Callable[[], object]], repeats: int) -> list[list[float]]:
    """Each one's seconds. They take turns, so that a drift in the machine hits all alike."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, record in zip(contenders, seconds, strict=True):
            start = time.perf_counter()
            contender()
            record.append(time.perf_counter() - start)
    return seconds


class Table:
    """Prints Markdown as rows come, and remembers the targets that were missed."""

    def __init__(self, title: str, *columns: str) -> None:
        self.title, self.missed = title, []
        print(f"\n### {title}\n")
        self.row(*columns)
        print("|---" * len(columns) + "|")

    def row(self, *cells: object, met: bool = True) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if not met:
            self.missed.append(f"{self.title}: {', '.join(map(str, cells))}")


class PeakMemory:
    """Samples a process and all that it starts. Mapped files do not count.

    Attributes:
        own_private: The most bytes that the process had to itself.
        largest_private: The most bytes that any one process had to itself.
        total: The most bytes of all together, with the largest mapping of Ray's object store.
    """

    def __init__(self, pid: int | None = None) -> None:
        self._root, self._done = psutil.Process(pid), threading.Event()
        self.own_private = self.largest_private = self.total = 0
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.25):
            private, shared = [0], [0]
            with suppress(psutil.Error):
                for process in [self._root, *self._root.children(recursive=True)]:
                    with suppress(OSError, IndexError):
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        private.append(1024 * int(status.partition("RssAnon:")[2].split()[0]))
                        shared.append(1024 * int(status.partition("RssShmem:")[2].split()[0]))
            self.own_private = max(self.own_private, *private[:2])
            self.largest_private = max(self.largest_private, *private)
            self.total = max(self.total, sum(private) + max(shared))


def probe(python: Path | str, script: str, *arguments: object) -> Any:
    """Runs a file of this folder in a fresh process, and returns the JSON on its last line."""
    command = [python, "-W", "ignore", Path(__file__).with_name(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])
