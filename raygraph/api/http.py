"""Serving a run over HTTP."""

import hashlib
import os
import socket
import sys
import threading
from dataclasses import replace
from functools import partial

from raygraph import progress
from raygraph.api.answering import Answering, Served
from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.models.choice import is_stock
from raygraph.models.own.factory import Factory
from raygraph.settings import Flags
from raygraph.store.location import Location

_TOKEN, _SHORTEST_TOKEN = "RAYGRAPH_TOKEN", 16
_USUAL_MAX_NODES = 250_000


def serve_run(flags: Flags) -> None:
    """For `raygraph serve`, until it is interrupted."""
    host, port, token = (
        flags.get("host", "127.0.0.1"),
        flags.get("port", 8000),
        os.environ.get(_TOKEN),
    )
    if host not in ("127.0.0.1", "localhost", "::1") and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Others could reach {host}, so set {_TOKEN} to a secret of at least {_SHORTEST_TOKEN} "
            "characters, which each request then has to bring."
        )
    served = Served(
        run=Location.of(flags["run"]).address,
        graph=flags.get("graph") and Location.of(flags["graph"]).address,
        model=flags.get("model"),
        threshold=flags.get("threshold"),
        max_nodes=require_integer(
            "--max-nodes", flags.get("max_nodes", _USUAL_MAX_NODES), minimum=1
        ),
        token=hashlib.sha256(token.encode()).hexdigest() if token else None,
    )
    replicas = require_integer("--workers", flags.get("workers", 1), minimum=1)
    try:
        from raygraph.runtime.ray.http import serving
    except ImportError as error:
        raise RaygraphError(
            f"serve needs the extra `serve`: pip install 'raygraph[serve]' ({error})"
        ) from error
    if served.model is not None and not is_stock(served.model):  # Its code travels with it.
        served = replace(served, model=Factory.of(served.model))
    served.opened()  # A fault shows here, and not in a replica's log.
    if not 0 < port < 1 << 16:
        raise InputError(f"--port must be from 1 to 65535, not {port}.")
    socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
    ).close()
    runtime = flags["runtime"]
    runtime.start()
    runtime.require(replicas, {"CPU": 1}, "replica")
    runtime.require_shared(Location.of(served.run), "the run")
    with serving(partial(Answering, served), host, port, replicas):
        progress.conclude(f"Serving {served.run} at http://{host}:{port}. Ctrl-C ends it.")
        sys.stdout.flush()
        threading.Event().wait()
