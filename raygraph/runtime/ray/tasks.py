"""A map over Ray tasks that does not wait for a machine which has been cut off.

Ray declares such a machine dead within a minute. But it repeats the machine's tasks only when their
connections time out, which takes seven.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import ray

from raygraph import progress
from raygraph.batching.executor import Result
from raygraph.bounded import bounded_map
from raygraph.runtime.ray import private
from raygraph.runtime.ray.hosts import anywhere_but, spared_head
from raygraph.runtime.ray.relay import relayed
from raygraph.runtime.ray.session import result_of

_SECONDS_BETWEEN_LOOKS = 3.0
_SECONDS_TO_KEEP_WORK = 30.0

_latest: dict[str, Callable[[Any], Any]] = {}
_timers: list[threading.Timer] = []


class _Call(NamedTuple):
    piece: Any
    tries: list[ray.ObjectRef]
    losses: int  # the machines that were known to be lost when it was made


def map_tasks(
    work: Callable[[Any], Any], pieces: Iterable[Any], at_once: int, **options: Any
) -> Iterator[Any]:
    """After a loss, a piece that is waited for runs a second time, and the first result counts."""
    task, shared = _apply.options(**options), [ray.put(work)]
    losses = private.count_lost_nodes()

    def result(call: _Call) -> Any:
        nonlocal losses
        known = call.losses
        try:
            while not (done := ray.wait(call.tries, timeout=_SECONDS_BETWEEN_LOOKS)[0]):
                if (losses := private.count_lost_nodes()) > known:
                    known = losses
                    call.tries.append(task.remote(shared, call.piece))
            call.tries.remove(done[0])
            return result_of(done[0])
        finally:
            _cancel(call)

    def submit(piece: Any) -> _Call:
        return _Call(piece, [task.remote(shared, piece)], losses)

    return bounded_map(pieces, at_once - 1, submit=submit, result=result, cancel=_cancel)


def off_head(work: Callable[[], Result]) -> Result:
    """Calls `work` on a worker machine, if one is up and this is a head without CPUs."""
    head = ray.get_runtime_context().get_node_id()
    if head != spared_head() or sum(node["Alive"] for node in ray.nodes()) == 1:
        return work()

    def telling(say: Callable[[str], None]) -> Result:
        with progress.redirected(say):
            return work()

    with relayed(progress.say) as say:
        (result,) = map_tasks(telling, [say], 1, num_cpus=0, label_selector=anywhere_but(head))
    return result


def _cancel(call: _Call) -> None:
    for each in call.tries:
        ray.cancel(each, force=True)


def work_in(boxed: list[ray.ObjectRef]) -> Callable[[Any], Any]:
    """A process unpickles a map's work once, so a model in it is built once for all pieces.

    The work is let go soon after, since it may keep deleted files mapped.
    """
    (reference,) = boxed
    for earlier in _timers:
        earlier.cancel()
    work = _latest.get(key := reference.hex())
    _latest.clear()
    work = _latest[key] = work or ray.get(reference)
    _timers[:] = [timer := threading.Timer(_SECONDS_TO_KEEP_WORK, _latest.clear)]
    timer.daemon = True
    timer.start()
    return work


@ray.remote
def _apply(boxed: list[ray.ObjectRef], piece: Any) -> Any:
    return work_in(boxed)(piece)
