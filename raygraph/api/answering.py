"""What `raygraph serve` does with a request, and how it takes a newer run. It knows no server."""

import hashlib
import hmac
import json
import logging
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raygraph.api.graph import Graph
from raygraph.api.run import Run
from raygraph.api.start import run_at
from raygraph.bounded import TooMuchWorkError, work_limited
from raygraph.errors import InputError, RaygraphError
from raygraph.runtime.interface import Answer
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.run import RUN_FORMAT, graph_of
from raygraph.store.schema import GRAPH_FORMAT

MOST_BYTES, _MOST_IDS, _MOST_CELLS, _MOST_KEYS = 1 << 20, 1000, 1 << 18, 4096
_TABLES = ("nodes", "edges", "graphs")
_KEYS = ("ids", *_TABLES, "time", "top", "probabilities")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1])(:\d+)?")

_log = logging.getLogger("ray.serve")


class _RefusedError(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True, kw_only=True)
class Served:
    """`token` is the SHA-256 of the one that requests have to bring."""

    run: str
    graph: str | None
    model: Any
    threshold: Any
    max_nodes: int
    token: str | None

    def opened(self) -> tuple[Run, Graph]:
        """With the model loaded and tried."""
        run = run_at(self.run, self.model)
        run = run if self.threshold is None else run.with_threshold(self.threshold)
        graph = Graph.open(self.graph or graph_of(run._record, run._folder).address)
        run._scorer(graph).warm()
        return run, graph


class Answering:
    """Threads can share it."""

    most_bytes = MOST_BYTES

    def __init__(self, served: Served) -> None:
        self._served, self._current = served, served.opened()
        self._seen, self._refreshing = self._versions(), threading.Lock()

    def refusal(self, method: str, header: Callable[[str], str | None]) -> Answer | None:
        """Before the body is read."""
        if (wanted := self._served.token) is not None:
            given = (header("authorization") or "").removeprefix("Bearer ").encode(errors="replace")
            if not hmac.compare_digest(hashlib.sha256(given).hexdigest(), wanted):
                return _error(401, "Send the token, as in: Authorization: Bearer TOKEN")
        elif not _LOOPBACK.fullmatch(header("host") or ""):  # as a web page's request would have
            return _error(403, "Without a token, the server answers only as localhost.")
        return None if method == "POST" else _error(405, "Send a POST request.")

    def answer(self, body: bytes) -> Answer:
        run, graph = self._current
        try:
            if len(body) > MOST_BYTES:
                raise _RefusedError(f"The request has more than {MOST_BYTES:,} bytes.", 413)
            with work_limited(self._served.max_nodes):
                rows = run.score(**_arguments(body), graph=graph)
        except _RefusedError as error:
            return _error(error.status, str(error))
        except InputError as error:
            return _error(413 if isinstance(error, TooMuchWorkError) else 422, str(error))
        except (RaygraphError, OSError) as error:  # Its files may have just been replaced.
            self.refresh()
            return self.answer(body) if self._current[0] is not run else _error(500, str(error))
        # Ids, times and classes can be decimals or dates, which JSON lacks.
        return Answer(200, json.dumps(rows.to_pylist(), default=str).encode())

    def refresh(self) -> None:
        """The earlier ones answer until a newer run or graph is loaded, or if it cannot be."""
        with self._refreshing:
            try:
                if (versions := self._versions()) != self._seen and all(versions):
                    self._seen = versions
                    self._current = self._served.opened()
                    _log.warning("Serving the newer %s.", self._current[0].path)
            except (RaygraphError, OSError) as error:
                _log.warning("The earlier run goes on serving. %s", error)

    def _versions(self) -> list[str | None]:
        run, graph = self._current
        manifests = RUN_FORMAT.peek(run._folder), GRAPH_FORMAT.peek(Location.of(graph.path))
        return [digest_of(manifest) if manifest else None for manifest in manifests]


def _error(status: int, cause: str) -> Answer:
    return Answer(status, json.dumps({"error": cause}).encode())


def _arguments(body: bytes) -> dict[str, Any]:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise _RefusedError(f"The request is not JSON: {error}") from error
    if (
        not isinstance(given, dict)
        or not given.keys() & {"ids", *_TABLES}
        or not isinstance(given.get("ids", []), list)
    ):
        raise _RefusedError('The request needs a list of "ids", or new rows.')
    if unknown := sorted(given.keys() - set(_KEYS)):
        raise _RefusedError(f'The request has "{unknown[0]}". It can have {", ".join(_KEYS)}.')
    for name in ("ids", "time"):
        values = given[name] if isinstance(given.get(name), list) else [given.get(name)]
        if len(values) > _MOST_IDS:
            raise _RefusedError(f"The request has more than {_MOST_IDS:,} {name}.", 413)
        if any(isinstance(value, dict | list) for value in values):
            raise _RefusedError(f'"{name}" takes numbers or strings.')
    for name in (name for name in _TABLES if given.get(name) is not None):
        by_type = given[name] if isinstance(given[name], dict) else None
        given[name] = (
            _table(name, given[name])
            if by_type is None
            else {kind: _table(name, rows) for kind, rows in by_type.items()}
        )
    return given


def _table(name: str, rows: Any) -> pa.Table:
    """Only rows: `score` would take a string for the path of a file on this machine."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise _RefusedError(f'"{name}" must be a list of rows, each of them an object.')
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(rows) > 10 * _MOST_IDS or len(keys) > _MOST_KEYS or len(keys) * len(rows) > _MOST_CELLS:
        raise _RefusedError(
            f'"{name}" has {len(rows):,} rows and {len(keys):,} columns, which is too many.', 413
        )
    cells = (
        cell
        for row in rows
        for each in row.values()
        for cell in (each if isinstance(each, list) else [each])
    )
    if any(isinstance(cell, dict | list) for cell in cells):
        raise _RefusedError(f'A cell of "{name}" must be a value, or a list of those.')
    try:
        return pa.table({key: [row.get(key) for row in rows] for key in keys})
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise _RefusedError(f'"{name}" is no table: {error}') from error
