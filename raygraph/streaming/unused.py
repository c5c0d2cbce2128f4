"""What a graph has that training will not use."""

from collections.abc import Collection

from raygraph import progress
from raygraph.batching.settings import Batching, Links
from raygraph.errors import InputError
from raygraph.importing.meaning.times import possible_times, stored_times
from raygraph.importing.options import NONE
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, Attribute, EdgeType, NodeType, RowType
from raygraph.store.tasks import EDGES, TARGETS


def check_unused_times(store: GraphStore, batching: Batching, asked_for: Collection[str]) -> None:
    """Whoever names a time among a batch's attributes knows of it."""
    if store.asked in (TARGETS, EDGES) or (isinstance(batching, Links) and batching.time_attr):
        return
    times = [
        (rows, attribute)
        for rows in store.row_types
        for attribute in rows.attributes
        if attribute.name in _times(store, rows) and attribute.name not in asked_for
        if attribute.name not in getattr(rows.attribute(FEATURES), "columns", ()) or attribute.task
    ]
    if not times:
        return
    is_named = any(store.is_timed(rows) for rows, _ in times)
    if is_named and isinstance(batching, Links):
        raise InputError(
            "The schema says when rows appeared, and these links would see later ones. Pass "
            'Links(time_attr="time"), or name "time" among the attributes to see to that yourself.'
        )
    if not isinstance(batching, Links) and store.roles(store.nodes).get("time") == NONE:
        return
    if is_named:
        raise InputError(
            f"The schema says when rows appeared, but not when {store.nodes.name} are predicted, "
            'so they would see later rows. Import again with "targets" or with a "time" for that '
            'table, or with "time: none" there if its labels hold for all time.'
        )
    of_edges = [attribute.name for rows, attribute in times if isinstance(rows, EdgeType)]
    if isinstance(batching, Links) and of_edges:
        way = f'pass Links(time_attr="{of_edges[0]}")'
    else:
        kind = "LinkNeighborLoader" if isinstance(batching, Links) else "NeighborLoader"
        way = f'train your own model on raygraph.{kind}(time_attr="{times[0][1].name}")'
        if not isinstance(batching, Links):
            way = f'import a --schema with "time" and "targets", or {way}'
    named = ", ".join(dict.fromkeys(_named(*each) for each in times))
    progress.warn(
        f"Training ignores {named}, so a prediction can draw on later nodes and edges, and score "
        f"better than it will in use. To keep the future out, {way}."
    )


def warn_of_unused_attributes(store: GraphStore, edge_columns: Collection[str]) -> None:
    """For the stock models, which read the nodes' features and those columns of the edges."""
    unused = [
        (rows, attribute)
        for rows in store.row_types
        for attribute in rows.attributes
        if attribute.name not in _times(store, rows)
        and attribute.name not in (edge_columns if isinstance(rows, EdgeType) else [FEATURES])
    ]
    if not unused:
        return
    way = "Your own model gets every attribute in the batches of a raygraph.Pipeline."
    if any(isinstance(rows, EdgeType) and not each.shape for rows, each in unused):
        way = f"They take a column of the edges by --edge-weight or --edge-kind. {way}"
    named = ", ".join(dict.fromkeys(_named(*each) for each in unused))
    progress.warn(f"The stock models do not use {named}. {way}")


def _times(store: GraphStore, rows: RowType) -> list[str]:
    return possible_times(rows.attributes, stored_times(store, rows))


def _named(rows: RowType, attribute: Attribute) -> str:
    return f'the {"nodes" if isinstance(rows, NodeType) else "edges"}\' "{attribute.name}"'
