"""Refusing the rows that give a target's label away: its node's, and those of its very time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.ids import Ids, as_ids, rows_of
from raygraph.importing.leaks import LabelSample, check_columns
from raygraph.importing.node_features import Chosen
from raygraph.importing.readers.table import Table
from raygraph.importing.targets import Targets
from raygraph.store.columns import Column

_HOPS = 2


class Key(NamedTuple):
    """A column of a timed table that holds the ids of `parent`. An edge table has no `kind`."""

    table: Table
    column: str
    time: Column
    parent: str
    kind: str | None = None


@dataclass(frozen=True)
class TargetLeaks:
    targets: Targets
    ids: Mapping[str, Ids]
    keys: Sequence[Key]
    features: Mapping[str, Chosen]

    def check(self) -> None:
        targets = self.targets
        assert targets.label is not None
        labels = LabelSample.sample(targets.label, len(targets.asked))
        asked, times = targets.asked[labels.rows], targets.times[labels.rows]
        if targets.kind in self.features:
            check_columns(self.features[targets.kind], labels, asked)
        for key, rows in self._at_their_times([targets.kind], asked, times):
            if labels.are_given_away_by((rows >= 0).astype(np.float64), labels.rows):
                raise InputError(
                    f"Whether {key.table.name} has a row at a target's very time gives its label "
                    "away. A target sees the rows up to and with its time, so make the targets' "
                    "times earlier, or give those rows the time at which they became known."
                )
            if key.kind is not None:
                check_columns(self.features[key.kind], labels, rows, " at a target's very time")

    def _at_their_times(
        self, path: list[str], parents: np.ndarray, times: np.ndarray
    ) -> Iterator[tuple[Key, np.ndarray]]:
        """For each key to the path's last type, and each target: a row of its time, or -1."""
        for key in self.keys:
            if key.parent == path[-1] and key.kind not in path and (parents >= 0).any():
                yield key, (rows := self._children(key, parents, times))
                if key.kind is not None and len(path) < _HOPS:
                    yield from self._at_their_times([*path, key.kind], rows, times)

    def _children(self, key: Key, parents: np.ndarray, times: np.ndarray) -> np.ndarray:
        wanted = np.unique(parents[parents >= 0])
        found: dict[tuple[int, float], int] = {}
        ids = self.ids[key.parent].whole().take(wanted)
        for chunk, first in key.table.numbered([key.column]):
            own = np.concatenate([*key.time.read(first, first + len(chunk))])
            keys = as_ids(key.table, key.column, chunk[0], first)
            places = rows_of(keys, ids).fill_null(-1).to_numpy()
            rows = np.flatnonzero((places >= 0) & np.isin(own, times))
            pairs = zip(wanted[places[rows]].tolist(), own[rows].tolist(), strict=True)
            found.update(zip(pairs, (first + rows).tolist(), strict=True))
        return np.array(
            [found.get(pair, -1) for pair in zip(parents.tolist(), times.tolist(), strict=True)]
        )
