"""Running an import: in this process, or as tasks on a runtime's workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from raygraph import progress
from raygraph.errors import RaygraphError, require_choice
from raygraph.importing.encoders.sentences import on_any_gpu
from raygraph.importing.layout import Partitioning
from raygraph.importing.options import StoreOptions, WorkOptions
from raygraph.importing.sources import Files, Stamp, has_stamp, write_stamp
from raygraph.importing.write import GraphInput, prepared, report, write_graph
from raygraph.runtime.choice import choose_runtime, executor_for
from raygraph.runtime.interface import Runtime
from raygraph.runtime.settings import RUNTIMES
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.publish import outbox_of, publish_folder
from raygraph.store.schema import GRAPH_FORMAT
from raygraph.store.scratch import ScratchFolder
from raygraph.store.workspace import Workspace

_BYTES_WORTH_WORKERS = 256 << 20


@dataclass(frozen=True)
class Input:
    read: Callable[[Workspace], GraphInput]
    files: Callable[[], Files]
    is_tables: bool  # whether other processes can do the work


class _UnchangedError(Exception):
    """Leaves the block that would publish a store. Its argument is an equal one that exists."""


def import_graph(
    given: Input, out: Location, options: StoreOptions, work: WorkOptions, stamp: Stamp | None
) -> GraphStore:
    """With `resume`, an earlier store stays if it has that `stamp`, or if the import equals it."""
    if isinstance(work.runtime, str):
        require_choice("--runtime", work.runtime, RUNTIMES)
    places = [out, work.resume] if isinstance(work.resume, Location) else [out] * bool(work.resume)
    earlier = list(filter(None, map(_store_at, places)))
    for store in earlier:
        if has_stamp(store, stamp, of_any_version=not work.overwrite):
            progress.say(f"The graph in {store.location} is imported already.")
            return store
    try:
        with publish_folder(out, GRAPH_FORMAT, overwrite=work.overwrite or bool(earlier)) as staged:
            _write(given, staged, out, options, work)
            for store in earlier:
                _compare(store, staged, overwrite=work.overwrite)
    except _UnchangedError as unchanged:
        (store,) = unchanged.args
        progress.say(f"The graph in {store.location} is what these tables give, so it stays.")
    except MemoryError as error:
        raise RaygraphError(
            f"The import ran out of memory with --memory {work.memory_bytes / 1e9:g}GB. Lower "
            "that if the machine does not have so much free, and else raise it."
        ) from error
    else:
        report(store := GraphStore(out))
    if work.resume:
        write_stamp(store, stamp)
    return store


def _store_at(folder: Location) -> GraphStore | None:
    try:
        return GraphStore(folder)
    except RaygraphError:  # Publishing says what is there, if it is in the way.
        return None


def _write(
    given: Input, staged: Path, out: Location, options: StoreOptions, work: WorkOptions
) -> None:
    actors = options.num_actors
    executor = partial(
        executor_for, num_actors=actors, threads=pa.cpu_count(), runtime=work.runtime
    )
    layout = Partitioning(options.partitions, options.layout, actors, executor)
    spill = None if work.spill is None else Path(work.spill).expanduser().absolute()
    outbox = outbox_of(out, staged)
    with ExitStack() as stack:
        if (runtime := _runtime_for(given, outbox, actors, work.runtime)) is None:
            outbox = Location(staged.as_posix())
            folder = stack.enter_context(closing(_scratch_in(spill or staged.parent))).path
            workspace = Workspace(Location(folder.as_posix()), folder, work.memory_bytes)
            if work.device != "cpu":
                stack.enter_context(on_any_gpu())
        else:
            shared = (outbox.parent if outbox.local else outbox) / "work"
            stack.callback(shared.remove)
            workers = partial(_on_workers, runtime, actors, shared / "failed")
            workspace = Workspace(shared, spill, work.memory_bytes, workers)
        graph = prepared(workspace, given.read(workspace), options)
        write_graph(workspace, graph, layout, staged, outbox)


def _scratch_in(root: Path) -> ScratchFolder:
    try:
        return ScratchFolder(root)
    except OSError as error:
        raise RaygraphError(f"Cannot spill to {root}: {error.strerror}. See --spill.") from error


def _runtime_for(
    given: Input, outbox: Location, actors: int | None, runtime: str | Runtime
) -> Runtime | None:
    """None for this process. Unless actors are asked for, a cluster is used only if it can be."""
    if not given.is_tables:
        return None
    files = list(given.files() or ())
    if actors is None and sum(file.info().size or 0 for file in files) < _BYTES_WORTH_WORKERS:
        return None
    if (chosen := choose_runtime(runtime, num_actors=actors)).name == "local":
        return None
    chosen.start()
    try:
        chosen.require(actors or 1, {"CPU": 1}, "import task")
        chosen.bring_up(1, {"CPU": 1}, "import task")
        chosen.require_shared(outbox, "the graph store")
        for folder in {file.parent for file in files[:1] + files[-1:] if outbox.local}:
            chosen.require_shared(folder, "the tables")
    except RaygraphError as error:
        if actors is not None:
            raise
        progress.warn(f"Importing in this process. {error}")
        return None
    return chosen


def _on_workers(
    runtime: Runtime,
    actors: int | None,
    failed: Location,
    work: Callable[[Any], Any],
    tasks: Sequence[Any],
) -> Iterator[Any]:
    """After a fault, tasks that run are left to end, so that they remove what they have spilled."""
    faults: list[Exception] = []
    for result, messages, fault in runtime.map(partial(_task, work, failed), tasks, workers=actors):
        if fault is not None and not faults:
            faults.append(fault)
            with suppress(OSError):
                failed.touch()
        for message in messages:
            progress.say(message)
        yield result
    if faults:
        raise faults[0]


def _task(work: Callable[[Any], Any], failed: Location, task: Any) -> tuple[Any, list[str], Any]:
    messages: list[str] = []
    with progress.redirected(messages.append, stages=False):
        try:
            return None if failed.is_file() else work(task), messages, None
        except (RaygraphError, OSError) as fault:
            return None, messages, fault
        except MemoryError as fault:
            return None, messages, MemoryError(str(fault))


def _compare(earlier: GraphStore, staged: Path, *, overwrite: bool) -> None:
    manifest = GRAPH_FORMAT.peek(Location.of(staged)) or {}
    if manifest["fingerprint"] == earlier.fingerprint:
        raise _UnchangedError(earlier)
    if not overwrite:
        raise RaygraphError(
            f"{earlier.location} holds a graph from other tables or options. Choose another "
            "folder, or pass --overwrite to start again."
        )
