"""An edge table with labels. Each row is stored as a node, with an edge to it from either end.

No edge leaves such a node, so no message can carry one row's cells to another. With times, the rows
are not stored as edges between their ends at all, since those would show a row its future.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.schedule import mixed
from raygraph.errors import InputError
from raygraph.importing.drawn_splits import as_bits
from raygraph.importing.edges import EdgeInput
from raygraph.importing.ids import Ids, as_ids
from raygraph.importing.leaks import LabelSample, check_columns, check_table
from raygraph.importing.meaning.copies import are_copies, reverses_are_copies
from raygraph.importing.meaning.times import link_time, times_in
from raygraph.importing.names import is_called
from raygraph.importing.node_features import Chosen
from raygraph.importing.nodes import Context, read_nodes
from raygraph.importing.opened import OpenedTables
from raygraph.importing.options import NONE
from raygraph.importing.references import one_way_edges
from raygraph.importing.row_times import finite_time
from raygraph.importing.splits import in_memory
from raygraph.importing.targets import Shares, Targets
from raygraph.progress import counted
from raygraph.store.columns import Values
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Recipe
from raygraph.store.schema import ENDS, Attribute, EdgeKey, is_labelled
from raygraph.store.tasks import EDGES


def pair_ids(src: pa.Array, dst: pa.Array, *, is_one_type: bool) -> np.ndarray:
    """A hash of the two ends' ids. A pair's two directions differ in the last bit alone."""
    a, b = as_bits(src), as_bits(dst)
    is_turned = (a > b) & is_one_type
    a, b = np.where(is_turned, b, a), np.where(is_turned, a, b)
    return (mixed(mixed(a + np.uint64(1)) + b) << np.uint64(1) | is_turned).view(np.int64)


class LabelledEdges:
    """`targets` is None without times. With them, it has the labels and the split."""

    def __init__(
        self, tables: OpenedTables, key: EdgeKey, like: Recipe | None, shares: Shares
    ) -> None:
        edges = tables.edges[key]
        self.key, self._like, self._ids = key, like, [tables.ids[end] for end in key[::2]]
        self._table, self._ends, given = edges.table, edges.ends, edges.given
        if not self._table.num_rows:
            raise InputError(f"{self._table.name} has no rows, so there is nothing to predict.")
        self._label = given.optional(self._table, "label")
        if self._label in self._ends:
            raise InputError(
                f'"{self._label}" is an end of the edges, so it cannot be their label.'
            )
        others = [c for c in self._table.columns if c not in (*self._ends, self._label)]
        others = [c for c in others if (given.options.kinds or {}).get(c) != "skip"]
        self._units = times_in(self._table, others)
        columns = [Attribute(name=column, dtype="", shape=[]) for column in others]
        time = given.time or given.earlier.get("time") or link_time(columns, self._units) or NONE
        self._given, self.targets = replace(given, time=time), None
        if time != NONE:
            column = self._table.require(time, "--edge-time")
            times = finite_time(self._table, column, given.options.date_format)
            rows = np.arange(self._table.num_rows)
            self.targets = Targets(self._table, self._given, EDGES, rows, times, shares)
            progress.say(f'Each edge is predicted at its "{column}", from the edges before it.')

    def stored(self, features: Mapping[str, Chosen]) -> tuple[Nodes, list[EdgeInput]]:
        """`features` are those of the node tables, which must not give the label away either."""
        table, targets = self._table, self.targets
        remedy = "Every row gets a prediction, so none is dropped. Add the node, or remove the row."
        ends = []
        for kind, column, name, ids in zip(self.key[::2], self._ends, ENDS, self._ids, strict=True):
            turned = one_way_edges(table, column, (EDGES, name, kind), ids, remedy)
            turned = turned.flipped(table.workspace)
            ends.append(replace(turned, key=(kind, name, EDGES), reverse_of=None))
        context = Context(
            time=targets.time if targets else None,
            units=self._units,
            has_targets=targets is not None,
            period=targets.period if targets else None,
            keys=[column for column in table.columns if is_called(column, ["id"])],
            of_targets=targets.columns if targets else (),
            ends=self._ends,
        )
        ids = Ids(count=table.num_rows, type=pa.int64(), chunks=partial(self._pairs, 0))
        nodes, chosen = read_nodes(EDGES, table, None, ids, self._given, self._like, context)
        roles = {"is_asked": True, "key": self.key, "directed": bool(self._given.options.directed)}
        roles |= {"src": self._ends[0], "dst": self._ends[1]}
        if targets is not None:
            nodes = replace(nodes, target=targets.label, splits=in_memory(targets.splits))
            roles |= targets.roles
        elif nodes.target is not None and nodes.splits and "train" in nodes.splits:
            training = table.workspace.run("Looking for copies", partial(_without_copies, nodes))
            if training is not None:
                nodes = replace(nodes, splits={**nodes.splits, **in_memory({"train": training})})
        if nodes.target is not None and self._like is None:
            if targets is not None:
                check_table(chosen, nodes.target)
            check = partial(self._check_ends, nodes, ends, features)
            table.workspace.run("Looking for the label among the features", check)
        split_by = Values(count=ids.count, type=ids.type, chunks=partial(self._pairs, 1))
        return replace(nodes, split_by=split_by, table={**nodes.table, **roles}), ends

    def _pairs(self, shift: int) -> Iterator[pa.Array]:
        for chunk, first in self._table.numbered(self._ends):
            ends = zip(self._ids, self._ends, chunk.columns, strict=True)
            keys = [ids.keys(as_ids(self._table, name, cells, first)) for ids, name, cells in ends]
            yield pa.array(pair_ids(*keys, is_one_type=self.key[0] == self.key[2]) >> shift)

    def _check_ends(
        self, nodes: Nodes, ends: list[EdgeInput], features: Mapping[str, Chosen]
    ) -> None:
        assert nodes.target is not None
        labels = LabelSample.sample(nodes.target, count := nodes.ids.count)
        for end in (end for end in ends if end.key[0] in features):
            rows = np.concatenate([*end.edges.reader("src")(0, count)])[labels.rows]
            check_columns(features[end.key[0]], labels, rows, " for its edges")


def _without_copies(nodes: Nodes) -> np.ndarray | None:
    """The training rows, if some have to go: a model would learn a held-out row's copy by heart."""
    assert nodes.target is not None
    ids, y = nodes.ids.whole().to_numpy(), nodes.target.values(nodes.ids.count)
    known = is_labelled(y, categorical=nodes.target.attribute.categorical)
    held_out = {name: np.concatenate([*read()]) for name, read in (nodes.splits or {}).items()}
    training, theirs = (
        held_out.pop("train"),
        ids[np.concatenate([[], *held_out.values()]).astype(int)],
    )
    is_copy = np.zeros(len(training), bool)
    for turn, judge in enumerate((are_copies, reverses_are_copies)):
        if judge(ids[known], y[known]):
            is_copy |= np.isin(ids[training] ^ turn, theirs)
    if not is_copy.any():
        return None
    progress.say(
        f"Left out of training: {counted(int(is_copy.sum()), 'row')} that repeat or reverse a "
        "held-out edge, as such rows share one label here. --split none splits by pair."
    )
    return training[~is_copy]
