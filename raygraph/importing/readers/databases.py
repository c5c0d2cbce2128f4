"""The tables of a SQLite or DuckDB file, which is only read. No view or extension is run."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from raygraph.errors import InputError
from raygraph.importing.readers.parts import ParquetPart
from raygraph.importing.readers.table import Table
from raygraph.store.location import Location, PathLike
from raygraph.store.workspace import Workspace, deliver

_ROWS_AT_ONCE = 1 << 16
_OF_SQLITE = {frozenset(["integer"]): pa.int64(), frozenset(["blob"]): pa.binary()}
_OF_SQLITE |= dict.fromkeys(map(frozenset, (["real"], ["real", "integer"])), pa.float64())


class Declared(NamedTuple):
    """A table's primary key, and for each foreign key its columns, its table and those there."""

    key: list[str]
    references: list[tuple[list[str], str, list[str]]]


def kind_of_database(file: Location) -> str | None:
    if not file.is_file():
        return None
    with file.open() as source:
        start = source.read(16)
    return (
        "sqlite" if start == b"SQLite format 3\0" else "duckdb" if start[8:12] == b"DUCK" else None
    )


def declared_tables(file: Location) -> dict[str, Declared]:
    with _connected(file) as connection:
        return _declared(connection)


def read_database(workspace: Workspace, source: PathLike, name: str) -> Table:
    """By way of a Parquet file in the workspace."""
    file, copy = Location.of(source), workspace.new_place() / "table.parquet"
    with _connected(file) as connection, workspace.scratch() as folder:
        if name not in (names := list(_declared(connection))):
            raise InputError(f'{file.name} has no table "{name}". It has {names}.')
        if isinstance(connection, sqlite3.Connection):
            rows = _sqlite_rows(connection, _quoted(name))
        else:
            rows = connection.sql(f"FROM {_quoted(name)}").to_arrow_reader(_ROWS_AT_ONCE)
        with parquet.ParquetWriter(folder / copy.name, rows.schema) as writer:
            for chunk in rows:
                writer.write_batch(chunk)
        deliver(folder / copy.name, copy)
    return Table(workspace, name, [replace(ParquetPart.of(copy), name=name)])


@contextmanager
def _connected(file: Location) -> Iterator[Any]:
    import duckdb

    if (kind := kind_of_database(file)) is None:
        raise InputError(f'{file} is no SQLite or DuckDB file, so it has no "table" to choose.')
    settings: dict[str, Any] = {"enable_external_access": False, "autoload_known_extensions": False}
    try:
        with file.on_disk(uuid.uuid4().hex) as path:
            if kind == "sqlite":
                connection: Any = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
            else:
                connection = duckdb.connect(str(path), read_only=True, config=settings)
            with closing(connection):
                yield connection
    except (sqlite3.Error, duckdb.Error) as error:
        raise InputError(f"Cannot read {file.name}: {str(error)[:200]}") from error


def _declared(connection: Any) -> dict[str, Declared]:
    def rows(query: str, *values: str) -> list[Any]:
        return list(connection.execute(query, values).fetchall())

    found = {}
    if not isinstance(connection, sqlite3.Connection):
        columns = (
            "constraint_type, constraint_column_names, referenced_table, referenced_column_names"
        )
        for (name,) in rows("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'"):
            own = rows(f"SELECT {columns} FROM duckdb_constraints() WHERE table_name = ?", name)
            key: list[Any] = next((each[1] for each in own if each[0] == "PRIMARY KEY"), [])
            found[name] = Declared(key, [each[1:] for each in own if each[0] == "FOREIGN KEY"])
        return found
    for (name,) in rows(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    ):
        key = rows("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", name)
        references: dict[int, tuple[list[str], str, list[str]]] = {}
        query = 'SELECT id, "from", "table", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        for number, column, parent, theirs in rows(query, name):
            columns_here, _, there = references.setdefault(number, ([], parent, []))
            columns_here.append(column)
            there += [theirs] if theirs else []
        found[name] = Declared([column for (column,) in key], list(references.values()))
    return found


def _sqlite_rows(connection: sqlite3.Connection, table: str) -> pa.RecordBatchReader:
    """A column has the type that all of its cells have, or else is text. Empty text is null."""
    fields, terms = {}, []
    for name, *_ in connection.execute(f"SELECT * FROM {table} LIMIT 0").description:
        cell = f"nullif({_quoted(name)}, '')"
        kinds = {
            kind for (kind,) in connection.execute(f"SELECT DISTINCT typeof({cell}) FROM {table}")
        }
        fields[name] = kind = _OF_SQLITE.get(frozenset(kinds - {"null"}), pa.string())
        cast = {pa.string(): "TEXT", pa.float64(): "REAL"}.get(kind)
        terms.append(f"CAST({cell} AS {cast})" if cast else cell)
    schema, cursor = (
        pa.schema(fields),
        connection.execute(f"SELECT {', '.join(terms)} FROM {table}"),
    )
    chunks = iter(lambda: cursor.fetchmany(_ROWS_AT_ONCE), [])
    batches = (pa.record_batch([*zip(*rows, strict=True)], schema=schema) for rows in chunks)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
