"""Reports from workers to the driver, as they are made."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray.util.queue import Queue

from raygraph.runtime.ray.sharing import on_node


@contextmanager
def relayed(report: Callable[[Any], None]) -> Iterator[Callable[[Any], None]]:
    """Yields a function that any worker can call, and that calls `report` in this process."""
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_node()})

    def relay() -> None:
        for content in iter(queue.get, None):
            report(content)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        thread.join()
        queue.shutdown(force=True)
