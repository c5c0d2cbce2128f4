"""A node table: which column is what."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.arrays import NumpyRows
from raygraph.importing.attributes import read_attribute
from raygraph.importing.ids import Ids, numbered_ids, read_node_ids, rows_of, unknown
from raygraph.importing.labels import read_target
from raygraph.importing.node_features import Chosen, choose_features, feature_columns
from raygraph.importing.options import TableOptions
from raygraph.importing.precision import with_precision
from raygraph.importing.readers import cells
from raygraph.importing.readers.names import spellings
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import latest_time, up_to
from raygraph.importing.splits import Splits, in_memory, mask_columns, read_masks, read_splits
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
    has_targets: bool = False  # so it has no labels of its own, and no time among its features
    end: float | None = None  # of the training period
    foreign_keys: Collection[str] = ()
    keys: Collection[str] = ()  # names of edges' ends, which are features only on request


def open_table(
    workspace: Workspace, source: Any, noun: str, options: TableOptions, *roles: str
) -> Table:
    expected = [name for role in roles for name in options.names(role)]
    table = Table.open(workspace, source, noun, expected, options)
    if table.notes:
        progress.say(f"Reading {table.name}: {', '.join(table.notes)}.")
    return table


def role_of(table: Table, options: TableOptions, role: str, place: int) -> str:
    """Without a header, a column that is not named goes by its `place`."""
    if not table.has_header and getattr(options, role) == role:
        return table.require(str(place + 1), f"--{role}")
    return table.require(options.names(role), f"--{role}")


def read_id_column(
    table: Table, options: TableOptions, *, is_needed: bool
) -> tuple[str | None, Ids]:
    """Where it is neither needed nor there, rows go by their numbers."""
    if not table.columns or not table.num_rows:
        raise InputError(f"{table.name} has no rows, and each type of node needs at least one.")
    if is_needed or options.id != "id" or table.find(options.names("id"), "--id"):
        id = role_of(table, options, "id", 0)
        return id, read_node_ids(table, id)
    return None, numbered_ids(table.num_rows)


def read_nodes(
    kind: str,
    table: Table,
    id: str | None,
    ids: Ids,
    options: TableOptions,
    like: Recipe | None,
    context: Context,
) -> Nodes:
    earlier = like.nodes[kind] if like else {}
    label, split = (optional_role(table, options, role, earlier) for role in ("label", "split"))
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
        times = {spelling for name in options.names("time") for spelling in spellings(name)}
        kept = [
            c for c in table.columns if spellings(c) & times and c not in (id, label, *features)
        ]
        taken += kept if options.kinds is None else []
    masks = {s: c for s, c in mask_columns(table).items() if c not in (label, *features, *kept)}

    attributes = [
        found for name in kept if (found := read_attribute(table, name, options.date_format))
    ]
    if FEATURES in kept:
        raise InputError(f'An attribute cannot be called "{FEATURES}", as the features are.')
    attributes += [context.time] if context.time else []
    splits, split_columns = (None, []) if context.has_targets else _splits(table, split, masks)
    is_predicted = options.task != LINK and not context.has_targets
    target = read_target(table, label, options.task) if label and is_predicted else None
    if like is None:
        never = id, label, split, *masks.values()
        is_early = None
        if context.time is not None and context.end is not None:
            is_early = up_to(context.end, context.time)
        chosen = choose_features(
            table, options, features, never=never, taken=taken, target=target, is_early=is_early
        )
    else:
        chosen = Chosen(table, features, like.encoders.get(kind))
    latest = earlier.get("encoded_through")
    if like is None and chosen.encoders and context.time is not None:
        latest = latest_time(context.time, ids.count, context.end)
    stored_as = named if like else None
    fill = None if options.fill_missing is None else float(options.fill_missing)
    nodes = Nodes(
        name=kind,
        ids=ids,
        columns=feature_columns(table.workspace, kind, chosen, options, ids.count, stored_as)
        + attributes,
        target=target,
        splits=splits,
        encoders=chosen.encoders,
        table={
            "id": id or "id",
            "split": split,
            "fill_missing": fill,
            "date_format": options.date_format,
        }
        | ({} if latest is None else {"encoded_through": latest}),
    )
    if names := [column.attribute.name for column in attributes if column is not context.time]:
        progress.say(f"Node attributes: {listed(names)}.")
    used = [id, label if target else None, *split_columns, *chosen.columns, *chosen.considered]
    used += context.time.attribute.columns if context.time else []
    report_unused(table, [*used, *names, *context.foreign_keys])
    return with_precision(nodes, earlier.get("dtype"))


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
    table = open_table(workspace, source, "the node table", options, "id", "label", "split")
    label = table.require(options.names("label"), "--label")
    ids = read_node_ids(table, id := role_of(table, options, "id", 0))
    if (found := rows_of(ids.whole(), nodes.ids.whole())).null_count:
        known = replace(numbered_ids(nodes.ids.count), where="the partitions")
        row = cells.first_true(found.is_null()) or 0
        raise InputError(unknown(table, id, row, found.null_count, known))
    target, rows = read_target(table, label, options.task), found.to_numpy()
    given, absent = target.values(ids.count), UNLABELLED if target.attribute.categorical else np.nan
    values = np.full((nodes.ids.count, *given.shape[1:]), absent, target.attribute.storage)
    values[rows] = given
    splits, _ = _splits(table, optional_role(table, options, "split"), mask_columns(table))
    if splits is not None:
        splits = in_memory({name: rows[np.concatenate([*read()])] for name, read in splits.items()})
    target = replace(target, read=Column.whole("", values, "").read)
    return replace(nodes, target=target, splits=splits)


def report_unused(table: Table, used: Sequence[str | None]) -> None:
    taken = set(used)
    if unused := [column for column in table.columns if column not in taken]:
        progress.say(f"Not used from {table.name}: {listed(unused)}.")


def optional_role(
    table: Table, options: TableOptions, role: str, earlier: Mapping[str, Any] | None = None
) -> str | None:
    """A newer table may lack the column that had the role in the `earlier` one."""
    if (given := getattr(options, role)) is not None:
        return table.require(given, f"--{role}")
    name = (earlier or {}).get(role)
    return table.find([name] if name else options.names(role), f"--{role}")


def _feature(table: Table, name: str, like: Recipe | None) -> str:
    if like is not None and table.find([name], "its exact name") is None:
        raise InputError(
            f'{table.name} has no column "{name}", which is a feature of the graph of --like. Add '
            "it, with empty cells if it is not known."
        )
    return table.require(name, "--features")


def _splits(
    table: Table, column: str | None, masks: dict[str, str]
) -> tuple[Splits | None, list[str]]:
    """With the columns that they come from."""
    if column is not None:
        return read_splits(table, column), [column]
    if not masks:
        return None, []
    progress.say(f"Splits: from {listed(list(masks.values()))}.")
    return read_masks(table, masks), list(masks.values())
