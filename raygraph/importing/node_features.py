"""A node type's features: which columns and files they come from, and how those are read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.arrays import NumpyRows, narrowed, side_by_side
from raygraph.importing.encoders.fitted import Encoder, from_bytes, to_bytes
from raygraph.importing.encoders.fitting import fit_encoders
from raygraph.importing.encoders.rows import EncodedRows
from raygraph.importing.features import Matrix, is_numeric
from raygraph.importing.names import is_bookkeeping
from raygraph.importing.options import TableOptions
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import IsEarly
from raygraph.progress import listed
from raygraph.store.columns import Column, Reader
from raygraph.store.location import Location
from raygraph.store.schema import FEATURES, PLAIN_NODES, Attribute
from raygraph.store.workspace import Workspace


@dataclass(frozen=True)
class Chosen:
    """Some of a table's columns, and their stored encoders unless all are plain numbers."""

    table: Table
    columns: list[str]
    encoders: bytes | None = None
    considered: Sequence[str] = ()  # those that were reported as used or as left out
    named: Collection[str] = ()  # those that the user has asked for

    @cached_property
    def fitted(self) -> dict[str, Encoder]:
        encoders = from_bytes(self.encoders) if self.encoders else []
        return {each.column: each for each in encoders}

    def rows(self, fill: float | None, remedy: str) -> Matrix | EncodedRows:
        if self.encoders is None:
            return Matrix(self.table, self.columns, remedy, fill=fill)
        return EncodedRows(self.table, list(self.fitted.values()), self.columns, fill)


def choose_features(
    table: Table,
    options: TableOptions,
    named: list[str],
    *,
    never: Collection[str | None],
    taken: Collection[str],
    later: Collection[str],
    is_early: IsEarly | None,
) -> Chosen:
    """`named` are those of --features. `taken` are features only on request, and `never` not so.

    `later` hold times after that of a prediction, and are left out.
    """
    kinds = {table.require(c, "--encode"): kind for c, kind in (options.kinds or {}).items()}
    if refused := [c for c, kind in kinds.items() if c in never and kind != "skip"]:
        raise InputError(f'"{refused[0]}" is the id, the label or the split, so it is no feature.')
    free = [c for c in table.columns if not (c in never or c in taken or is_bookkeeping(c))]
    columns = free if options.features is None else named
    if late := [column for column in columns if column in later]:
        progress.say(
            f"Left out, later than a prediction that would see it: {listed(late)}. If it is known "
            f'beforehand, as a due date is, say so with --encode "{late[0]}=KIND".'
        )
    columns = [column for column in columns if column not in late]
    if options.kinds is None:
        return Chosen(
            table, [c for c in columns if c in named or is_numeric(table, c)], None, late, named
        )
    columns = [c for c in dict.fromkeys([*columns, *kinds]) if kinds.get(c) != "skip"]
    encoders = fit_encoders(table, columns, kinds, options, is_early)
    is_plain = all(each.kind == "plain" for each in encoders)
    used = [each.column for each in encoders]
    return Chosen(
        table, used, None if is_plain else to_bytes(encoders), [*columns, *late], [*named, *kinds]
    )


def feature_columns(
    workspace: Workspace,
    kind: str,
    chosen: Chosen | None,
    options: TableOptions,
    count: int,
    names: Sequence[str] | None = None,
) -> list[Column]:
    """One or none. `names` are those to store for the chosen columns, if not their own."""
    readers: list[tuple[Reader, np.dtype, int]] = []
    columns = chosen.columns if chosen else []
    if chosen and columns:
        remedy = "Mend the values, or choose other columns with --features."
        matrix = chosen.rows(options.fill_missing, remedy)
        readers.append((matrix, matrix.dtype, matrix.width))
    files = [Location.of(name) for name in options.features or () if name.endswith(".npy")]
    for file in files:
        array = NumpyRows(file, None).array()
        if len(array) != count:
            raise InputError(f"{file.name} has {len(array):,} rows, but there are {count:,} nodes.")
        rows = NumpyRows(workspace.reachable(file), options.fill_missing)
        readers.append((rows, narrowed(array.dtype), array.shape[1]))
    subject = "Features" if kind == PLAIN_NODES else f"Features of {kind}"
    if not readers:
        progress.say(f"{subject}: none.")
        return []
    reads, dtypes, widths = zip(*readers, strict=True)
    dtype, sources = np.result_type(*dtypes), [*(names or columns), *[".npy"] * len(files)]
    progress.say(
        f"{subject}: {sum(widths):,} ({dtype}) from {listed(columns + [f.name for f in files])}."
    )
    attribute = Attribute(name=FEATURES, dtype=dtype.name, shape=[sum(widths)], columns=sources)
    return [Column(attribute, reads[0] if len(reads) == 1 else side_by_side(reads, dtype))]
