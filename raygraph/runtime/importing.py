"""Running an import: in this process, with large features written by a runtime's workers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from raygraph import progress
from raygraph.batching.settings import RUNTIMES
from raygraph.errors import RaygraphError, require_choice
from raygraph.importing.layout import Layout
from raygraph.importing.options import StoreOptions
from raygraph.importing.sources import has_stamp, write_stamp
from raygraph.importing.write import GraphInput, feature_bytes, prepared, report, write_graph
from raygraph.runtime.choice import choose_runtime, executor_for
from raygraph.runtime.interface import Runtime
from raygraph.runtime.shards import ShardsOnWorkers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.publish import outbox_of, publish_folder
from raygraph.store.schema import GRAPH_FORMAT

_BYTES_WORTH_WORKERS = 2 << 30


class _UnchangedError(Exception):
    """Leaves the block that would publish a store, since an equal one is there."""


def import_graph(
    read: Callable[[], GraphInput],
    out: Location,
    options: StoreOptions,
    stamp: str | None,
    *,
    overwrite: bool = False,
    resume: bool = False,
    runtime: str | Runtime = "auto",
) -> GraphStore:
    """With `resume`, a store at `out` stays if it has that `stamp`, or if the import equals it."""
    if isinstance(runtime, str):
        require_choice("runtime", runtime, RUNTIMES)
    earlier = _store_at(out) if resume else None
    if earlier is not None and has_stamp(earlier, stamp):
        progress.say(f"The graph in {out} is imported already.")
        return earlier
    try:
        with publish_folder(out, GRAPH_FORMAT, overwrite=overwrite or bool(earlier)) as folder:
            _write(read, folder, out, options, runtime)
            if earlier is not None:
                _compare(earlier, folder, overwrite=overwrite)
    except _UnchangedError:
        progress.say(f"The graph in {out} is what these tables give, so it stays.")
        store = GraphStore(out)
    else:
        report(store := GraphStore(out))
    if resume:
        write_stamp(store, stamp)
    return store


def _store_at(folder: Location) -> GraphStore | None:
    try:
        return GraphStore(folder)
    except RaygraphError:  # Publishing says what is there, if it is in the way.
        return None


def _write(
    read: Callable[[], GraphInput],
    folder: Path,
    out: Location,
    options: StoreOptions,
    runtime: str | Runtime,
) -> None:
    actors = options.num_actors
    executor = partial(executor_for, num_actors=actors, threads=pa.cpu_count(), runtime=runtime)
    layout = Layout(options.partitions, options.layout, actors, executor)
    graph = prepared(read(), options.dtype, options.split_shares, options.split_seed)
    in_files = any(column.in_files for nodes in graph.nodes for column in nodes.columns)
    shards = None
    if in_files and (actors or feature_bytes(graph) >= _BYTES_WORTH_WORKERS):
        chosen = choose_runtime(runtime, num_actors=actors)
        # Each worker reads all rows that its partition spans. One process reads them only once.
        if chosen.name != "local":
            shards = ShardsOnWorkers(chosen, outbox_of(out, folder), actors)
    write_graph(folder, graph, layout, shards)


def _compare(earlier: GraphStore, staged: Path, *, overwrite: bool) -> None:
    manifest = GRAPH_FORMAT.peek(Location.of(staged)) or {}
    if manifest["fingerprint"] == earlier.fingerprint:
        raise _UnchangedError
    if not overwrite:
        raise RaygraphError(
            f"{earlier.location} holds a graph from other tables or options. Choose another "
            "folder, or pass --overwrite (overwrite=True in Python) to start again."
        )
