"""Scores nodes over HTTP with Ray Serve, which `pip install 'ray[serve]'` adds.

From the root of this checkout:
    serve run jobs.serve:build run=/data/job/run replicas=2
    curl localhost:8000 -d '{"ids": [7, 12]}'

A request can also have "nodes" and "edges", each a list of rows with the import's columns, which
count for that request only. For a heterogeneous graph, each is an object of such lists by type.
Anyone who reaches the port can ask, so put your own authentication in front of it.
"""

import asyncio
import json

import pyarrow as pa
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import raygraph

MOST_BYTES = 1 << 20
MOST_IDS = 1000


class RefusedError(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


@serve.deployment(max_ongoing_requests=8)
class Scorer:
    def __init__(self, run: str) -> None:
        self.run = raygraph.Run.open(run)
        self.run.score([])  # Loads the model, so that a fault in the run fails the deployment.

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            ids, nodes, edges = arguments_of(await body_of(request))
            rows = await asyncio.to_thread(self.run.score, ids, nodes, edges)
        except RefusedError as error:
            return JSONResponse({"error": str(error)}, error.status)
        except raygraph.RaygraphError as error:
            # A fault in the request is a ValueError too. Any other is the server's.
            return JSONResponse(
                {"error": str(error)}, 422 if isinstance(error, ValueError) else 500
            )
        # Ids and classes can be decimals or dates, which JSON lacks.
        return JSONResponse(json.loads(json.dumps(rows.to_pylist(), default=str)))


async def body_of(request: Request) -> object:
    if request.method != "POST":
        raise RefusedError("Send a POST request.", 405)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise RefusedError(f"The request has more than {MOST_BYTES:,} bytes.", 413)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"The request is not JSON: {error}") from error


def arguments_of(body: object) -> tuple[list, object, object]:
    if not isinstance(body, dict) or not isinstance(body.get("ids"), list):
        raise RefusedError('The request needs a list of "ids".')
    if unknown := sorted(body.keys() - {"ids", "nodes", "edges"}):
        raise RefusedError(f'The request has "{unknown[0]}". It can have ids, nodes and edges.')
    if len(body["ids"]) > MOST_IDS:
        raise RefusedError(f"The request has more than {MOST_IDS:,} ids.", 413)
    return body["ids"], tables_of("nodes", body.get("nodes")), tables_of("edges", body.get("edges"))


def tables_of(name: str, given: object) -> object:
    if isinstance(given, dict):
        return {kind: table_of(name, rows) for kind, rows in given.items()}
    return None if given is None else table_of(name, given)


def table_of(name: str, rows: object) -> pa.Table:
    """Only rows: `score` would take a string for the path of a file on this machine."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise RefusedError(f'"{name}" must be a list of rows, each of them an object.')
    try:
        return pa.Table.from_struct_array(pa.array(rows, None if rows else pa.struct([])))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise RefusedError(f'"{name}" is no table: {error}') from error


def build(arguments: dict[str, str]) -> serve.Application:
    return Scorer.options(num_replicas=int(arguments.get("replicas", 1))).bind(arguments["run"])
