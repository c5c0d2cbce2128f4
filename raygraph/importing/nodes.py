"""A node table: which column is what."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.arrays import NumpyRows
from raygraph.importing.attributes import read_attribute
from raygraph.importing.given import Given, report_unused
from raygraph.importing.ids import Ids, numbered_ids, read_node_ids, rows_of, unknown
from raygraph.importing.later_cells import Period, later_cells, refuse_later_cells
from raygraph.importing.leaks import check_table
from raygraph.importing.meaning.labels import read_target
from raygraph.importing.meaning.times import Units
from raygraph.importing.names import is_called
from raygraph.importing.node_features import Chosen, choose_features, feature_columns
from raygraph.importing.options import TableOptions
from raygraph.importing.precision import with_precision
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import span_of, up_to
from raygraph.importing.shifts import profiles_of_features
from raygraph.importing.splits import given_splits, in_memory, mask_columns
from raygraph.progress import listed
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.location import Location
from raygraph.store.recipe import Recipe
from raygraph.store.schema import FEATURES, TIME, UNLABELLED
from raygraph.store.tasks import LINK
from raygraph.store.workspace import Workspace


@dataclass(frozen=True)
class Context:
    """What the rest of a schema means for a node table."""

    time: Column | None = None
    units: Units = field(default_factory=dict)  # of the columns that hold times
    has_targets: bool = False  # so it has no labels of its own, and no time among its features
    period: Period | None = None  # if predictions are made in time
    foreign_keys: Collection[str] = ()
    keys: Collection[str] = ()  # names of edges' ends, which are features only on request
    of_targets: Collection[str | None] = ()  # the columns that make its rows targets
    ends: Collection[str] = ()  # the columns that name its graph, or its two ends


def read_id_column(table: Table, given: Given, *, is_needed: bool) -> tuple[str | None, Ids]:
    """Where it is neither needed nor there, rows go by their numbers."""
    if not table.columns or not table.num_rows:
        raise InputError(f"{table.name} has no rows, and each type of node needs at least one.")
    if is_needed or given.options.id != "id" or table.find(given.options.names("id"), "--id"):
        id = given.required(table, "id", 0)
        return id, read_node_ids(table, id)
    return None, numbered_ids(table.num_rows)


def read_nodes(
    kind: str,
    table: Table,
    id: str | None,
    ids: Ids,
    given: Given,
    like: Recipe | None,
    context: Context,
) -> tuple[Nodes, Chosen]:
    options, earlier = given.options, given.earlier
    label, split = (given.optional(table, role) for role in ("label", "split"))
    named = list(dict.fromkeys(n for n in options.features or () if not n.endswith(".npy")))
    features = [_feature(table, name, like) for name in named]
    if label in features:
        raise InputError(f'"{label}" is the label, so it cannot be among --features too.')
    kept = [table.require(name, "--attributes") for name in options.attributes or ()]
    taken = [
        *context.keys,
        *context.foreign_keys,
        *kept,
        *(context.time.attribute.columns if context.time else ()),
    ]
    if context.time is not None and TIME in kept:
        raise InputError(f'An attribute cannot be called "{TIME}", as the table\'s time is.')
    if options.attributes is None and context.time is None and not context.has_targets:
        free = (c for c in table.columns if c not in (id, label, *features))
        kept = [column for column in free if is_called(column, options.names("time"))]
        taken += kept if options.kinds is None else []

    attributes = [
        found for name in kept if (found := read_attribute(table, name, options.date_format))
    ]
    if FEATURES in kept:
        raise InputError(f'An attribute cannot be called "{FEATURES}", as the features are.')
    attributes += [context.time] if context.time else []
    splits, split_columns = (
        (None, [])
        if context.has_targets
        else given_splits(table, split, options, [label, *features, *kept])
    )
    is_predicted = options.task != LINK and not context.has_targets
    target = read_target(table, label, options, splits) if label and is_predicted else None
    # The times that could be features, unless the user has said that they are known beforehand.
    known = earlier.get("known", context.units) if like else options.kinds or ()
    dated = [c for c in context.units if c not in known and (c in features or c not in taken)]
    later, end = {}, context.period.end if context.period else None
    if context.period is not None:
        units = {column: context.units[column] for column in dated}
        later = later_cells(table, units, context.time, context.period, options.date_format)
    if like is None:
        masks = [c for c in mask_columns(table).values() if c not in (*features, *kept)]
        chosen = choose_features(
            table,
            options,
            features,
            never=(id, label, split, *masks, *context.ends),
            taken=taken,
            later=[column for column, hits in later.items() if hits["early"].rows],
            is_early=None if context.time is None or end is None else up_to(end, context.time),
        )
    else:
        chosen = Chosen(table, features, like.encoders.get(kind))
    refuse_later_cells(table, {c: later[c]["all"] for c in chosen.columns if c in later})
    if like is None and target is not None:
        check_table(chosen, target)
    roles = {
        "id": id or "id",
        "split": split,
        "time": given.time,
        "fill_missing": None if options.fill_missing is None else float(options.fill_missing),
        "times": {c: unit for c, unit in context.units.items() if c in kept or c not in taken},
        "refers": bool(context.foreign_keys),
        "known": [column for column in known if column in context.units],
        "drawn": earlier.get("drawn") if target and splits is None else None,
        "encoded_through": earlier.get("encoded_through"),
    }
    if like is None and chosen.encoders and context.time is not None:
        roles["encoded_through"] = max(span_of(context.time, ids.count, end), default=None)
    if kept_dates := [column for column in chosen.columns if column in dated]:
        roles["dated"] = {"columns": kept_dates, "through": None if end is None else float(end)}
    stored_as = named if like else None
    roles["profiles"] = profiles_of_features(chosen, stored_as or chosen.columns, given)
    nodes = Nodes(
        name=kind,
        ids=ids,
        columns=feature_columns(table.workspace, kind, chosen, options, ids.count, stored_as)
        + attributes,
        target=target,
        splits=splits,
        encoders=chosen.encoders,
        table=roles | given.reading(table),
    )
    if names := [column.attribute.name for column in attributes if column is not context.time]:
        progress.say(f"Node attributes: {listed(names)}.")
    used = [id, label if target else None, *split_columns, *chosen.columns, *chosen.considered]
    used += context.time.attribute.columns if context.time else []
    report_unused(table, [*used, *names, *context.foreign_keys, *context.of_targets, *context.ends])
    return with_precision(nodes, earlier.get("dtype")), chosen


def bare_ids(ids: Ids, options: TableOptions) -> Ids:
    """Of nodes without a table. With .npy features, row `i` there is the node with the id `i`."""
    named = [name for name in options.features or () if not name.endswith(".npy")]
    if named or options.kinds or options.label or options.split or options.attributes:
        way = ", or for links --edge-split" if options.split else ""
        raise InputError(
            f"Columns of nodes are named, but there is no node table. Pass --nodes{way}."
        )
    if options.features:
        count = len(NumpyRows(Location.of(options.features[0]), None).array())
        ends = [end.as_py() for chunk in ids.chunks() for end in (chunk[0], chunk[-1])]
        if not pa.types.is_integer(ids.type) or ends[0] < 0 or ends[-1] >= count:
            raise InputError(
                f"Without a node table, ids must be row numbers of {options.features[0]}, "
                f'from 0 to {count - 1}, but they run from "{ends[0]}" to "{ends[-1]}". '
                "Pass --nodes."
            )
        return numbered_ids(count)
    return ids


def bare_nodes(workspace: Workspace, kind: str, ids: Ids, options: TableOptions) -> Nodes:
    columns = feature_columns(workspace, kind, None, options, ids.count)
    return Nodes(name=kind, ids=ids, columns=columns, table={"from_edges": not columns})


def with_labels(workspace: Workspace, nodes: Nodes, source: Any, options: TableOptions) -> Nodes:
    """Adds labels and splits from a table of some of the numbered nodes, in any order."""
    asked = Given(source, options)
    table = asked.open(workspace, "the node table", "id", "label", "split")
    label = table.require(options.names("label"), "--label")
    ids = read_node_ids(table, id := asked.required(table, "id", 0))
    if (found := rows_of(ids.whole(), nodes.ids.whole())).null_count:
        known = replace(numbered_ids(nodes.ids.count), where="the partitions")
        row = cells.first_true(found.is_null()) or 0
        raise InputError(unknown(table, id, row, found.null_count, known))
    splits, _ = given_splits(table, asked.optional(table, "split"), options)
    target, rows = read_target(table, label, options, splits), found.to_numpy()
    given, absent = target.values(ids.count), UNLABELLED if target.attribute.categorical else np.nan
    values = np.full((nodes.ids.count, *given.shape[1:]), absent, target.attribute.storage)
    values[rows] = given
    if splits is not None:
        splits = in_memory({name: rows[np.concatenate([*read()])] for name, read in splits.items()})
    target = replace(target, read=Column.whole("", values, "").read)
    return replace(nodes, target=target, splits=splits)


def _feature(table: Table, name: str, like: Recipe | None) -> str:
    if like is not None and table.find([name], "its exact name") is None:
        raise InputError(
            f'{table.name} has no column "{name}", which is a feature of the graph of --like. Add '
            "it, with empty cells if it is not known."
        )
    return table.require(name, "--features")
