"""What partition actors serve: a graph store, PyG's partition folder, or workers' own stores."""

from typing import Protocol

import numpy as np

from raygraph.errors import InputError, unknown_id
from raygraph.store.schema import RowType


class Source(Protocol):
    """Small when pickled. Each process maps what it needs, on first use."""

    @property
    def num_partitions(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def typed(self) -> bool:
        """Whether the graph is heterogeneous."""

    @property
    def row_types(self) -> list[RowType]: ...

    def owners(self, rows: RowType, ids: np.ndarray) -> np.ndarray:
        """Each row's partition. An unknown id is an error."""

    def read(self, partition: int, rows: RowType, name: str, ids: np.ndarray) -> np.ndarray:
        """A copy of an attribute's rows, which must be that partition's."""

    def degree(self, rows: RowType) -> np.ndarray | None:
        """For each node of a type, the number of edges that leave it; None if that is unknown."""


def check_rows(rows: RowType, ids: np.ndarray) -> None:
    check_ids(f'"{rows.name}"', rows.count, ids)


def check_ids(owner: str, count: int, ids: np.ndarray) -> None:
    if (unknown := unknown_id(ids, count)) is not None:
        raise InputError(f"Unknown id {unknown}: {owner} has {count:,} rows, numbered from 0.")


class IdIndex:
    """The places of distinct ids, in memory that follows their number and not their size."""

    def __init__(self, ids: np.ndarray, owner: str) -> None:
        self._owner, self._order = owner, np.argsort(ids, kind="stable")
        self._sorted = ids[self._order]
        if len(ids) and self._sorted[0] < 0:
            raise InputError(f"{owner} has the negative id {self._sorted[0]}.")
        if (repeated := self._sorted[1:][np.diff(self._sorted) == 0]).size:
            raise InputError(f"{owner} has the id {repeated[0]} more than once.")
        self._table = None
        if len(ids) and self._sorted[-1] < 8 * len(ids):
            self._table = np.full(self._sorted[-1] + 1, -1, np.int32 if len(ids) < 1 << 31 else int)
            self._table[ids] = np.arange(len(ids))

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self._order, self._sorted, self._table) if a is not None)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that is not there."""
        if len(self._sorted) == 0:
            return np.full(len(ids), -1)
        if self._table is not None:
            inside = (ids >= 0) & (ids < len(self._table))
            return np.where(inside, self._table.take(ids, mode="clip"), -1)
        places = self._sorted.searchsorted(ids).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[places] == ids, self._order[places], -1)

    def places(self, ids: np.ndarray) -> np.ndarray:
        places = self.find(ids)
        if len(ids) and places.min() < 0:
            raise InputError(f"Unknown id {ids[places.argmin()]}: it is not in {self._owner}.")
        return places
