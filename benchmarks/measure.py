"""Timing and reporting."""

import statistics
import time
from collections.abc import Callable, Sequence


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
