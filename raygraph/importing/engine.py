"""DuckDB, which joins, groups and sorts within a bound on memory by spilling to disk.

It gets Arrow's chunks and files of our own, under names of our own. So it needs no extension, and
no path or column name of a user's is ever part of a query.
"""

import errno
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from raygraph.store.workspace import Workspace

_SHARE_OF_MEMORY = 0.5  # The rest is for Python, Arrow's chunks, and what DuckDB does not count.
_BYTES_PER_THREAD = 250 * 10**6
_MOST_ROWS_PER_CHUNK = 1 << 19


class Engine:
    """An empty database. Its `folder` is on this machine's disk, and ends with it."""

    def __init__(self, connection: Any, folder: Path, chunk_bytes: int) -> None:
        self._connection, self.folder, self._chunk_bytes = connection, folder, chunk_bytes

    def load(self, name: str, schema: pa.Schema, chunks: Iterable[pa.RecordBatch]) -> None:
        self._connection.register("chunk", schema.empty_table())
        self._connection.execute(f"CREATE TABLE {name} AS FROM chunk")
        for table in joined(chunks, self._chunk_bytes):
            self._connection.register("chunk", table)
            self._connection.execute(f"INSERT INTO {name} FROM chunk")
        self._connection.unregister("chunk")

    def chunks(self, query: str, *values: Any, row_bytes: int = 32) -> Iterator[pa.RecordBatch]:
        """The query's rows, with `values` for its $1, $2, ..."""
        rows = max(min(self._chunk_bytes // row_bytes, _MOST_ROWS_PER_CHUNK), 1)
        with self._connection.sql(query, params=list(values)).to_arrow_reader(rows) as reader:
            yield from (chunk for chunk in reader if len(chunk))

    def over(self, table: pa.Table, query: str, *values: Any) -> pa.Table:
        """For a query on one chunk, which it knows as `chunk`."""
        self._connection.register("chunk", table)
        return self._connection.sql(query, params=list(values)).to_arrow_table()


@contextmanager
def engine(workspace: Workspace, *, keeps_order: bool = False) -> Iterator[Engine]:
    """Running out of memory or disk raises what Python would."""
    import duckdb

    limit = int(workspace.memory * _SHARE_OF_MEMORY)
    with workspace.scratch() as folder:
        settings: dict[str, Any] = {
            "memory_limit": f"{limit}B",
            "threads": max(min(pa.cpu_count(), limit // _BYTES_PER_THREAD), 1),
            "temp_directory": str(folder / "spill"),
            "preserve_insertion_order": keeps_order,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        try:
            with closing(duckdb.connect(config=settings)) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                yield Engine(connection, folder, workspace.chunk_bytes)
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow wraps a reader's.
            if "No space left" in str(error) or "max_temp_directory_size" in str(error):
                raise OSError(errno.ENOSPC, str(error)) from error
            if isinstance(error, duckdb.OutOfMemoryException) or "Out of Memory" in str(error):
                raise MemoryError(str(error)) from error
            raise


def joined(chunks: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Small chunks put together, up to about `size` bytes."""
    waiting, total = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        total += chunk.nbytes
        if total >= size:
            yield pa.Table.from_batches(waiting)
            waiting, total = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
