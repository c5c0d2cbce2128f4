"""The schema that raygraph would use for a folder of tables or a database, as a draft."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.given import Given
from raygraph.importing.ids import as_ids, read_node_ids, rows_of
from raygraph.importing.meaning.times import times_in
from raygraph.importing.names import is_bookkeeping, is_called, names_a_key, spellings
from raygraph.importing.options import USUAL_NAMES, TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.databases import Declared, declared_tables
from raygraph.importing.readers.files import in_natural_order, is_hidden
from raygraph.importing.readers.table import Table
from raygraph.store.location import Location
from raygraph.store.publish import publish_file
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import temporary_workspace

_TABLE_FILE = re.compile(r"(.+?)\.(parquet|csv|tsv|jsonl|ndjson)(\.(gz|bz2|zst))?", re.IGNORECASE)
_ROWS_TO_JOIN, _LEAST_SHARE_THAT_JOINS = 1 << 16, 0.95
# Without a name that fits, small numbers would join any dense ids by chance.
_FEWEST_VALUES, _DENSEST_IDS = 10, 0.2
_QUESTION = """
# Add the question, as in docs/databases.md:
# targets:
#   node_type: TABLE   # whose rows are asked about
#   table: TABLE       # whose later rows give the answer
#   predict: none      # or any, count, sum(COLUMN), mean(COLUMN), max(COLUMN)
#   within: 30d
"""


@dataclass
class _Draft:
    name: str
    table: Table
    declared: Declared
    entry: dict[str, Any]
    ids: pa.Array | None = None
    notes: list[str] = field(default_factory=list)


def write_draft(source: Location, file: Location, options: TableOptions) -> NoReturn:
    """It ends in an error, since nothing is to be trained on a guess."""
    with temporary_workspace() as workspace, progress.redirected(lambda _: None):
        drafts = {}
        for name, (place, declared) in _tables_in(source).items():
            inside = None if source.is_folder() else name
            table = Given(place.address, options, table=inside).open(workspace, name, "id")
            entry = {"file": _seen_from(file, place)} | ({"table": inside} if inside else {})
            drafts[name] = _Draft(name, table, declared, entry)
        filled = {name: each for name, each in drafts.items() if each.table.num_rows}
        for step in (_find_key, _find_references, _find_time, _inherit_time):
            for draft in filled.values():
                step(draft, filled)
    text = "".join(_lines(filled, [name for name in drafts if name not in filled]))
    if file.is_file():
        with file.open() as earlier:
            if earlier.read() != text.encode():
                raise InputError(
                    f"{file} exists. Pass it as --schema, or remove it for a new draft."
                )
    with publish_file(file) as staged:
        staged.write_text(text, "utf-8")
    raise InputError(
        f"raygraph trains on no guess, so it has written the schema that it would use to {file}. "
        "Check its keys and times, add the question, and pass that file as --schema."
    )


def _tables_in(source: Location) -> dict[str, tuple[Location, Declared]]:
    if not source.is_folder():
        found = {name: (source, own) for name, own in declared_tables(source).items()}
    else:
        found, listing = {}, source.listing()
        for name in in_natural_order([name for name in listing if not is_hidden(name)]):
            if (match := _TABLE_FILE.fullmatch(name)) or not listing[name].is_file:
                stem = match[1] if match and match[1] not in found else name
                found[stem] = source / name, Declared([], [])
    if not found:
        raise InputError(f"{source} has no tables.")
    return found


def _seen_from(file: Location, place: Location) -> str:
    if file.local is None or place.local is None:
        return place.address
    return os.path.relpath(place.local.resolve(), file.local.parent.resolve())


def _find_key(draft: _Draft, drafts: dict[str, _Draft]) -> None:
    """The declared one, or else the first column that is called like a key and has no repeat."""
    table, named = draft.table, [_is_called_for(c, draft.name) for c in draft.table.columns]
    own = [c for c, fits in zip(table.columns, named, strict=True) if fits or is_called(c, ["id"])]
    first = [column for column in table.columns if not is_bookkeeping(column)][:1]
    if len(draft.declared.key) > 1:
        draft.entry["id"] = "+".join(draft.declared.key)
        return
    for column in draft.declared.key or [*own, *first]:
        with suppress(InputError):
            if column in (*own, *draft.declared.key) or not times_in(table, [column]):
                draft.ids, draft.entry["id"] = read_node_ids(table, column).whole(), column
                return


def _find_references(draft: _Draft, drafts: dict[str, _Draft]) -> None:
    references, by_case = {}, {name.casefold(): each for name, each in drafts.items()}
    for columns, name, theirs in draft.declared.references:
        parent = by_case.get(name.casefold())
        key = [part.casefold() for part in parent.entry.get("id", "").split("+")] if parent else []
        named = [part.casefold() for part in theirs] or key
        if parent is None or sorted(named) != sorted(key):
            draft.notes.append(
                f"Left out: {json.dumps(columns)} names no id of {json.dumps(name)}."
            )
        else:
            references["+".join(columns[named.index(part)] for part in key)] = parent.name
    taken = {part for key in references for part in key.split("+")}
    for column in (c for c in draft.table.columns if c not in taken and not is_bookkeeping(c)):
        parents = [each for each in drafts.values() if _joins(draft, column, each)]
        named_ones = [each for each in parents if _is_called_for(column, each.name)]
        if len(parents := named_ones or parents) == 1:
            references[column] = parents[0].name
            draft.notes.append(
                f"From its values: {json.dumps(column)} refers to {json.dumps(parents[0].name)}."
            )
        elif parents:
            draft.notes.append(
                f"{json.dumps(column)} joins each of {json.dumps([p.name for p in parents])}."
            )
    for column, name in references.items():
        if (ids := drafts[name].ids) is not None and (
            count := _count_unknown(draft.table, column, ids)
        ):
            draft.notes.append(
                f"Rows whose {json.dumps(column)} is unknown: {count:,}. See drop_dangling."
            )
    draft.entry |= {"references": references} if references else {}


def _joins(draft: _Draft, column: str, parent: _Draft) -> bool:
    """Nearly all of its first values are ids there, and that is no accident."""
    ids, key = parent.ids, parent.entry.get("id", "")
    is_named = _is_called_for(column, parent.name)
    if ids is None or (column == draft.entry.get("id") and (parent is draft or not is_named)):
        return False
    try:
        values = _keys(draft.table, column, draft.table.read(column, 0, _ROWS_TO_JOIN), 0)
    except InputError:
        return False
    if not len(values) or rows_of(values, ids).null_count > (1 - _LEAST_SHARE_THAT_JOINS) * len(
        values
    ):
        return False
    if is_named or (column == key and names_a_key(key) and not is_called(key, ["id"])):
        return True
    is_dense = cells.is_number(ids.type) and len(ids) > _DENSEST_IDS * np.ptp(ids.to_numpy())
    return not is_dense and len(pc.unique(values)) >= min(_FEWEST_VALUES, len(ids))


def _keys(table: Table, column: str, values: pa.Array, first: int) -> pa.Array:
    keys = as_ids(table, column, values, first)
    return keys.filter(~cells.is_missing(keys)) if cells.is_text(keys.type) else keys.drop_null()


def _count_unknown(table: Table, column: str, ids: pa.Array) -> int:
    chunks = (_keys(table, column, chunk[0], first) for chunk, first in table.numbered([column]))
    return sum(rows_of(keys, ids).null_count for keys in chunks)


def _is_called_for(column: str, table: str) -> bool:
    """As "raceId" and "race" are for "races"."""
    stems = {re.sub(r"(id|key|fk|no)$", "", name) for name in spellings(column)} | spellings(column)
    forms = {form for stem in stems for form in (stem, f"{stem}s", f"{stem}es", f"{stem[:-1]}ies")}
    return bool(forms & spellings(table))


def _find_time(draft: _Draft, drafts: dict[str, _Draft]) -> None:
    keys = [draft.entry.get("id"), *draft.entry.get("references", ())]
    dated = list(times_in(draft.table, [c for c in draft.table.columns if c not in keys]))
    if dated:
        usual = [column for column in dated if is_called(column, USUAL_NAMES["time"])]
        draft.entry["time"] = (usual or dated)[0]
        others = [column for column in dated if column != draft.entry["time"]]
        draft.notes += [f"Its rows could also appear at {json.dumps(others)}."] * bool(others)


def _inherit_time(draft: _Draft, drafts: dict[str, _Draft]) -> None:
    """Where a column that holds no dates would be taken for the time."""
    usual = [c for c in draft.table.columns if is_called(c, USUAL_NAMES["time"])]
    if usual and "time" not in draft.entry:
        timed = [
            key
            for key, name in draft.entry.get("references", {}).items()
            if "time" in drafts[name].entry
        ]
        draft.entry["time"] = f"{timed[0]}.time" if timed else usual[0]


def _lines(drafts: dict[str, _Draft], empty: list[str]) -> Iterator[str]:
    """Names in comments are JSON, so that none can end one."""
    yield "# A draft. Check each id, reference and time: a row is seen from its time on.\n"
    yield f"# Left out, without rows: {json.dumps(empty)}\n" * bool(empty)
    yield "nodes:\n"
    for name, draft in drafts.items():
        if name == TARGETS:  # That name is taken, and such a table holds the answers.
            yield f"  # Left out: {json.dumps(draft.entry)}. It may have the targets.\n"
            continue
        yield from (f"  # {note}\n" for note in draft.notes)
        text = yaml.safe_dump(
            {name: draft.entry}, sort_keys=False, default_flow_style=None, width=1000
        )
        yield from (f"  {line}\n" for line in text.splitlines())
    yield _QUESTION
