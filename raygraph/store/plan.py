"""Stored batch plans: node ids and local edges, never features."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import RaygraphError
from raygraph.store import node_cache
from raygraph.store.location import Location, PathLike
from raygraph.store.manifest import MANIFEST, Format, digest_of
from raygraph.store.publish import (
    SCRATCH_PREFIX,
    NotWritableError,
    check_writable,
    publish_folder,
    visible_entries,
)

PLAN_FORMAT = Format(
    name="raygraph.plan", version=1, noun="plan", remedy="delete that folder to plan again"
)
_BATCHES = "batches.arrow"

Arrays = dict[str, np.ndarray]


def to_row(arrays: dict[str, pa.Array]) -> pa.RecordBatch:
    """One row whose cells are the given arrays, without a copy."""
    return pa.record_batch(
        {
            name: pa.LargeListArray.from_arrays([0, len(values)], values)
            for name, values in arrays.items()
        }
    )


def from_row(row: pa.RecordBatch | pa.Table) -> Arrays:
    """Read-only views of a row's cells."""
    return {name: row[name][0].values.to_numpy() for name in row.column_names}


@dataclass(frozen=True)
class PlanFile:
    """Enough to read a plan's batches, and small enough to send with each task."""

    folder: Location
    key: str

    def read(self, batches: Sequence[int] | None) -> list[Arrays]:
        """None reads all."""
        try:
            with (
                (self.folder / _BATCHES).on_disk(self.key) as path,
                pa.memory_map(str(path)) as source,
            ):
                reader = pa.ipc.open_file(source)
                if (reader.schema.metadata or {}).get(b"key") != self.key.encode():
                    raise PLAN_FORMAT.damaged(self.folder, f"{_BATCHES} is another plan's")
                return [
                    from_row(reader.get_batch(batch))
                    for batch in (range(reader.num_record_batches) if batches is None else batches)
                ]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise PLAN_FORMAT.damaged(self.folder, f"cannot read {_BATCHES} ({error})") from error


class Plan:
    """An opened plan.

    Attributes:
        inputs: Everything that decides the batches. Its digest is the plan's `key`.
        digest: Of the batches themselves.
        num_outputs, num_nodes, num_edges: One count for each batch.
    """

    def __init__(self, folder: Location) -> None:
        manifest = PLAN_FORMAT.read(folder)
        try:
            self.name: str = manifest["name"]
            self.inputs: dict[str, Any] = manifest["inputs"]
            self.digest: str = manifest["digest"]
            self.num_outputs: list[int] = manifest["num_outputs"]
            self.num_nodes: list[int] = manifest["num_nodes"]
            self.num_edges: list[int] = manifest["num_edges"]
        except KeyError as error:
            raise PLAN_FORMAT.damaged(folder, f"its manifest lacks {error}") from error
        self.num_bytes: int = sum(manifest["files"].values())
        self.file = PlanFile(folder, digest_of(self.inputs))

    def check(self) -> None:
        """Compares the batches with the manifest."""
        summary = {
            name: getattr(self, name)
            for name in ("digest", "num_outputs", "num_nodes", "num_edges")
        }

        def matches() -> bool:
            return _summary(self.file.read(None)) == summary

        with (self.file.folder / _BATCHES).on_disk(self.file.key) as path:
            if not node_cache.check_once(path, digest_of(summary), matches):
                node_cache.forget(path)
                raise PLAN_FORMAT.damaged(self.file.folder, f"{_BATCHES} has been altered")

    def __len__(self) -> int:
        return len(self.num_outputs)


def plans_root(graph: Location, chosen: PathLike | None) -> Location:
    return graph / "plans" if chosen is None else Location.of(chosen)


def find_plan(root: Location, inputs: dict[str, Any]) -> Plan | None:
    folder = _folder_for(root, inputs)
    # An upload is not atomic, so without a manifest a remote plan is unfinished and not damaged.
    if not (visible_entries(folder) if folder.local else (folder / MANIFEST).is_file()):
        return None
    plan = Plan(folder)
    if plan.inputs != inputs:
        differing = ", ".join(name for name in inputs if plan.inputs.get(name) != inputs[name])
        raise RaygraphError(
            f"The plan at {folder} is stale: it was made for other {differing or 'inputs'}. "
            "Delete that folder to plan again."
        )
    plan.check()
    return plan


def check_plans_writable(root: Location) -> None:
    with _naming_the_flag():
        check_writable(root / MANIFEST)


@contextmanager
def _naming_the_flag() -> Iterator[None]:
    try:
        yield
    except NotWritableError as error:
        raise RaygraphError(f"{error} Keep the plans elsewhere with --plans.") from error


def write_plan(
    root: Location, name: str, inputs: dict[str, Any], batches: Iterable[Arrays]
) -> Plan:
    """Stores one or more batches as they come."""
    folder = _folder_for(root, inputs)
    try:
        with _naming_the_flag(), publish_folder(folder, PLAN_FORMAT, identical=True) as staged:
            summary = _write_batches(staged / _BATCHES, digest_of(inputs), batches)
            PLAN_FORMAT.write(staged, {"name": name, "inputs": inputs, **summary})
    except (RaygraphError, OSError):
        # If another job published first, its plan is equal to this one.
        if PLAN_FORMAT.peek(folder) is None:
            raise
    return Plan(folder)


def plan_folders(root: Location) -> list[Location]:
    return [root / name for name in visible_entries(root) if (root / name).is_folder()]


def pieces_folder(root: Location, inputs: dict[str, Any]) -> Location:
    """Where the finished pieces of a plan wait while it is being made."""
    return root / f"{SCRATCH_PREFIX}{_folder_for(root, inputs).name}"


def _folder_for(root: Location, inputs: dict[str, Any]) -> Location:
    return root / digest_of(inputs)[:20]


def _write_batches(path: Path, key: str, batches: Iterable[Arrays]) -> dict[str, Any]:
    def written() -> Iterator[Arrays]:
        writer = None
        with pa.OSFile(str(path), "wb") as sink:
            for batch in batches:
                row = to_row({name: pa.array(values) for name, values in batch.items()})
                writer = writer or pa.ipc.new_file(sink, row.schema.with_metadata({"key": key}))
                writer.write_batch(row)
                yield batch
            if writer is None:
                raise ValueError("A plan needs at least one batch.")
            writer.close()

    return _summary(written())


def _summary(batches: Iterable[Arrays]) -> dict[str, Any]:
    digest = hashlib.sha256()
    counts: dict[str, list[int]] = {"num_outputs": [], "num_nodes": [], "num_edges": []}
    for batch in batches:
        for values in batch.values():
            digest.update(len(values).to_bytes(8, "little"))
            digest.update(values.data)
        counts["num_outputs"].append(int(batch["hop_ends"][0]))
        counts["num_nodes"].append(len(batch["n_id"]))
        counts["num_edges"].append(len(batch["src"]))
    return {"digest": digest.hexdigest(), **counts}
