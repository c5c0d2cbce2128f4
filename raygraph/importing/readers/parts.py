"""The parts of a table: Parquet files, Arrow files in a workspace, and tables in memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from raygraph.errors import InputError
from raygraph.importing.readers.files import Keys
from raygraph.store.location import Location
from raygraph.store.workspace import Workspace, deliver

Chunks = Iterator[tuple[int, list[pa.Array]]]  # each with the number of its first row


@dataclass(kw_only=True)
class Part:
    """This one has no rows. `notes` tell the user how a part was read."""

    name: str = ""
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    num_rows: int = 0
    keys: Keys = field(default_factory=dict)
    is_text: bool = False
    has_header: bool = True
    decimal: str | None = None  # "point" or "comma", if any cell tells
    notes: list[str] = field(default_factory=list)
    skipped: int = 0  # lines that are comments

    def chunks(self, places: Sequence[int], rows: int, first: int) -> Chunks:
        """The columns at `places`, about `rows` at a time, from row `first` or an earlier one."""
        raise NotImplementedError


@dataclass(kw_only=True)
class ParquetPart(Part):
    file: Location

    @staticmethod
    def of(file: Location) -> "ParquetPart":
        part = ParquetPart(file=file, name=file.name)
        with part._opened() as source:
            part.schema, part.num_rows = source.schema_arrow, source.metadata.num_rows
        return part

    def chunks(self, places: Sequence[int], rows: int, first: int) -> Chunks:
        names = [self.schema.names[place] for place in places]
        with self._opened() as source:
            start = 0
            for group in range(source.num_row_groups):
                if start + (size := source.metadata.row_group(group).num_rows) <= first:
                    start += size
                    continue
                for batch in source.iter_batches(rows, [group], names, use_threads=False):
                    yield start, batch.select(names).columns
                    start += len(batch)

    @contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        try:
            with self.file.open() as file:
                # Buffered reads keep even a single huge row group from being loaded whole.
                yield parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.name} as Parquet: {str(error)[:200]}") from error


@dataclass(kw_only=True)
class StagedPart(Part):
    file: Location
    starts: np.ndarray  # each record batch's first row

    def chunks(self, places: Sequence[int], rows: int, first: int) -> Chunks:
        wanted = sorted(set(places))
        position = {place: number for number, place in enumerate(wanted)}
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        with self.file.open() as file:
            reader = pa.ipc.open_file(file, options=options)
            for number in range(self.starts.searchsorted(first, "right") - 1, len(self.starts)):
                columns = reader.get_batch(number).columns
                yield int(self.starts[number]), [columns[position[place]] for place in places]


@dataclass(kw_only=True)
class MemoryPart(Part):
    table: pa.Table

    def chunks(self, places: Sequence[int], rows: int, first: int) -> Chunks:
        for batch in self.table.select(places).slice(first).to_batches(rows):
            yield first, batch.columns
            first += len(batch)


def stage(workspace: Workspace, schema: pa.Schema, chunks: Iterable[pa.RecordBatch]) -> StagedPart:
    """Writes the chunks where any task can read any of their rows and columns."""
    starts = [0]
    with workspace.scratch() as folder:
        with pa.ipc.new_file(str(folder / "part"), schema) as writer:
            for chunk in filter(len, chunks):
                writer.write_batch(chunk)
                starts.append(starts[-1] + len(chunk))
        deliver(folder / "part", file := workspace.new_place())
    return StagedPart(file=file, schema=schema, num_rows=starts.pop(), starts=np.array(starts))


def parts_in_memory(source: object, name: str, workspace: Workspace) -> list[Part]:
    """Of an Arrow table, a pandas DataFrame or a Ray Dataset, whose blocks come one by one."""
    if hasattr(source, "materialize"):
        dataset = source.materialize()
        dataset.context.execution_options.preserve_order = True
        blocks = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    else:
        blocks = [table := _as_arrow(source, name)]
        if workspace.workers is None:
            return [MemoryPart(name=name, schema=table.schema, num_rows=len(table), table=table)]
    parts: list[Part] = []
    for schema, alike in itertools.groupby(map(_decoded, blocks), lambda block: block.schema):
        size = workspace.chunk_bytes
        chunks = (c for b in alike for c in b.to_batches(size * len(b) // (b.nbytes + 1) + 1))
        parts.append(stage(workspace, schema, chunks))
        parts[-1].name = name
    return parts or [Part(name=name)]


def _decoded(table: pa.Table) -> pa.Table:
    """An Arrow file can have only one dictionary for a column."""
    types = [t.value_type if pa.types.is_dictionary(t) else t for t in table.schema.types]
    return table.cast(pa.schema(zip(table.schema.names, types, strict=True)))


def _is_of_objects(cells: object) -> bool:
    return isinstance(cells, list | tuple) or (
        isinstance(cells, np.ndarray) and cells.dtype == object
    )


def _as_arrow(source: object, name: str) -> pa.Table:
    try:
        if hasattr(source, "iloc") and hasattr(source, "index"):
            return pa.Table.from_pandas(source, preserve_index=source.index.name is not None)
        if isinstance(source, dict):  # NaN is a gap in any column, as it is in pandas.
            source = {
                name: pa.array(cells, from_pandas=True) if _is_of_objects(cells) else cells
                for name, cells in source.items()
            }
        return source if isinstance(source, pa.Table) else pa.table(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Cannot use {name}, a {type(source).__name__}, as a table: {error}. Give each column "
            "one type."
        ) from error
