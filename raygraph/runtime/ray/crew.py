"""One actor for each GPU, for as long as a prediction lasts.

Ray would run a GPU's task in a process that had another GPU before, and CUDA looks at its devices
only once.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import ray
from ray.exceptions import RayActorError

from raygraph.bounded import bounded_map
from raygraph.runtime.interface import Map, RowsLostError
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.session import result_of
from raygraph.runtime.ray.tasks import work_in


class GpuActor:
    def run(self, boxed: list[ray.ObjectRef], piece: Any) -> Any:
        return work_in(boxed)(piece)


@contextmanager
def gpu_crew(count: int) -> Iterator[Map]:
    resources.require(count, {"CPU": 1, "GPU": 1}, "prediction worker")
    free, cpus = resources.free(), resources.share_for_each(count, gpu=True)["CPU"]
    actor: Any = ray.remote(num_cpus=cpus, num_gpus=1)(GpuActor)
    actors = [actor.remote() for _ in range(count)]

    def mapped(work: Callable[[Any], Any], pieces: Iterable[Any]) -> Iterator[Any]:
        boxed, turns = [ray.put(work)], cycle(actors)
        try:
            yield from bounded_map(  # Each has its next piece waiting.
                pieces,
                2 * count - 1,
                submit=lambda piece: next(turns).run.remote(boxed, piece),
                result=result_of,
            )
        except RayActorError as error:
            raise RowsLostError("A prediction worker or its machine was lost.") from error

    try:
        yield mapped
    finally:
        for each in actors:
            ray.kill(each)
        resources.await_free(free)
