"""Parts of a table whose columns have types: a Parquet file, or a table in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from raygraph.errors import InputError
from raygraph.store.location import Location

Pieces = Iterator[tuple[int, list[pa.Array]]]


class ParquetPart:
    is_text, notes = False, ()

    def __init__(self, file: Location) -> None:
        self.name, self.file = file.name, file
        with self._opened() as source:
            self.schema, self.num_rows = source.schema_arrow, source.metadata.num_rows
        self.columns = [name.strip() for name in self.schema.names]

    def batches(self, places: Sequence[int], rows: int, first: int) -> Pieces:
        names = [self.schema.names[place] for place in places]
        with self._opened() as source:
            start, groups = 0, list(range(source.num_row_groups))
            while groups and start + source.metadata.row_group(groups[0]).num_rows <= first:
                start += source.metadata.row_group(groups.pop(0)).num_rows
            for batch in source.iter_batches(rows, groups, names, use_threads=False):
                yield start, batch.select(names).columns
                start += len(batch)

    @contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        try:
            with self.file.open() as file:
                # Buffered reads keep even a single huge row group from being loaded whole.
                yield parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.name} as Parquet: {str(error)[:200]}") from error


class MemoryPart:
    """An Arrow table, a pandas DataFrame or a Ray Dataset. A Dataset's blocks come one by one."""

    is_text, notes = False, ()

    def __init__(self, source: Any, name: str) -> None:
        self.name = name
        if hasattr(source, "materialize"):
            self._source = source.materialize()  # Or each pass could have other rows.
            self._source.context.execution_options.preserve_order = True
            self.num_rows = self._source.count()
            self.schema = next(iter(self._blocks(256)), pa.table({})).schema
        else:
            self._source = _arrow(source, name)
            self.schema, self.num_rows = self._source.schema, len(self._source)
        self.columns = [each.strip() for each in self.schema.names]

    def batches(self, places: Sequence[int], rows: int, first: int) -> Pieces:
        start = 0
        for block in self._blocks(rows):
            yield start, [block.column(place) for place in places]
            start += len(block)

    def _blocks(self, rows: int) -> Any:
        if isinstance(self._source, pa.Table):
            return self._source.to_batches(rows)
        return self._source.iter_batches(batch_size=rows, batch_format="pyarrow")


def _arrow(source: Any, name: str) -> pa.Table:
    try:
        if hasattr(source, "iloc"):
            return pa.Table.from_pandas(source, preserve_index=source.index.name is not None)
        return source if isinstance(source, pa.Table) else pa.table(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot use {name}, a {type(source).__name__}, as a table: {error}. Give each column "
            "one type."
        ) from error
