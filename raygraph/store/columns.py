"""An attribute on its way into a graph store, and writing its shards."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.store.arrays import write_array
from raygraph.store.schema import Attribute

# From a first and an end row to those rows, in consecutive pieces.
Reader = Callable[[int, int], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Column:
    attribute: Attribute
    read: Reader
    categories: pa.Array | None = None
    in_files: bool = False  # whether another process can read it as well

    def values(self, count: int) -> np.ndarray:
        return np.concatenate(list(self.read(0, count)))

    @staticmethod
    def whole(
        name: str, values: np.ndarray, source: str, categories: pa.Array | None = None
    ) -> "Column":
        attribute = Attribute(
            name=name,
            dtype=values.dtype.name,
            shape=list(values.shape[1:]),
            columns=[source],
            categorical=categories is not None,
        )
        return Column(attribute, lambda start, stop: [values[start:stop]], categories)


def write_shards(column: Column, owners: np.ndarray, files: Mapping[int, Path]) -> list[str]:
    """Writes the given partitions' shards, reading no more than the rows that they span.

    Arrow writes a record batch in one go. Rows are first appended to raw files, whose mapping
    lets a shard be one batch, and so one array to gather from, without its ever being in memory.
    """
    attribute = column.attribute
    spools = {k: file.with_suffix(".spool") for k, file in files.items()}
    for spool in spools.values():
        spool.parent.mkdir(parents=True, exist_ok=True)
        spool.write_bytes(b"")
    wanted = np.flatnonzero(np.isin(owners, list(files)))
    start, stop = (int(wanted[0]), int(wanted[-1]) + 1) if len(wanted) else (0, 0)
    with progress.stage(f"Writing {attribute.name}", stop - start, "rows") as advance:
        for piece in column.read(start, stop) if len(wanted) else ():
            own = owners[start : start + len(piece)]
            start += len(piece)
            for partition in files.keys() & set(np.unique(own).tolist()):
                with spools[partition].open("ab") as sink:
                    sink.write(np.ascontiguousarray(piece[own == partition]).data)
            advance(len(piece))
    digests, sizes = [], np.bincount(owners, minlength=max(files) + 1)
    for partition, spool in spools.items():
        rows = (
            np.memmap(spool, attribute.storage, "r")
            if sizes[partition]
            else np.empty(0, attribute.storage)
        )
        digests.append(
            write_array(files[partition], rows.reshape(sizes[partition], *attribute.shape))
        )
        spool.unlink()
    return digests
