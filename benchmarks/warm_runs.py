"""What `raygraph train` does, timed in a process that has imported and compiled."""

import time
from contextlib import suppress
from pathlib import Path

import raygraph
from raygraph import Graph
from raygraph.runtime.local import LocalRuntime
from raygraph.runtime.tuning import tune_process

Curve = list[tuple[float, float]]  # for each epoch, the seconds so far and the validation accuracy


class _ReachedError(Exception):
    pass


def curve(graph: Graph, seed: int, until: float, scratch: Path) -> Curve:
    """After one epoch of warming up. The timed run plans anew, and has an empty cache."""

    def record(metrics):
        points.append((time.perf_counter() - start, metrics["val_accuracy"]))
        if metrics["val_accuracy"] >= until:
            raise _ReachedError

    class Recording(LocalRuntime):
        def launch(self, work, **options):
            return super().launch(work, **options | {"report": record})

    tune_process()
    raygraph.train(graph, scratch / "warm-up", "sage", epochs=1, runtime="local")
    points, start = [], time.perf_counter()
    with suppress(_ReachedError):
        raygraph.train(
            graph, scratch / "run", "sage", seed=seed, plans=scratch / "plans", runtime=Recording()
        )
    return points
