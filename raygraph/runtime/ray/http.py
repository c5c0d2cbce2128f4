"""A handler of HTTP requests on Ray Serve."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Answer, Handler
from raygraph.runtime.ray import private

# Serve backs off from a full replica, which then idles. So requests wait in the replica first.
_THREADS, _MOST_IN_A_REPLICA, _MOST_WAITING = 2, 64, 192
_SECONDS_FOR_A_BODY, _SECONDS_FOR_A_REQUEST = 5.0, 60.0


class _Replica:
    def __init__(self, make: Callable[[], Handler]) -> None:
        private.keep_the_replica_on_loopback()
        self._handler, self._threads = make(), ThreadPoolExecutor(_THREADS)
        threading.Thread(target=self._watch, daemon=True).start()

    async def __call__(self, request: Request) -> Response:
        answer = self._handler.refusal(request.method, request.headers.get)
        try:
            if answer is None:
                body = await asyncio.wait_for(self._body(request), _SECONDS_FOR_A_BODY)
                answer = await asyncio.wrap_future(self._threads.submit(self._handler.answer, body))
        except TimeoutError:
            answer = Answer(408, b'{"error": "The request has not arrived in time."}')
        return Response(answer.body, answer.status, media_type="application/json")

    async def _body(self, request: Request) -> bytes:
        """Or enough of it to be too long."""
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._handler.most_bytes:
                break
        return bytes(body)

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            self._handler.refresh()


@contextmanager
def serving(make: Callable[[], Handler], host: str, port: int, replicas: int) -> Iterator[None]:
    if serve.status().proxies:  # Its proxies would listen where they do, and not on `host`.
        raise RaygraphError(
            "Ray Serve runs on this cluster already. Shut it down, or unset RAY_ADDRESS."
        )
    options: Any = {"host": host, "port": port, "request_timeout_s": _SECONDS_FOR_A_REQUEST}
    quiet = {"enable_access_log": False, "log_level": "WARNING"}
    deployment: Any = serve.deployment(
        _Replica,
        name="raygraph",
        num_replicas=replicas,
        max_ongoing_requests=_MOST_IN_A_REPLICA,
        max_queued_requests=_MOST_WAITING,
        logging_config=quiet,
    )
    try:
        serve.start(http_options=options, logging_config=quiet)
        serve.run(deployment.bind(make), name="raygraph")
        yield
    finally:
        serve.shutdown()
