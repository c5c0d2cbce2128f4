"""Refusing a graph on which the link task would misread its links, or see their future."""

from raygraph import progress
from raygraph.batching.link_split import LinkSplit
from raygraph.errors import InputError
from raygraph.importing.meaning.labels import may_label_links
from raygraph.importing.meaning.sides import names_one_kind
from raygraph.importing.meaning.times import possible_times, stored_times
from raygraph.importing.options import NONE
from raygraph.progress import listed
from raygraph.store.graph import GraphStore
from raygraph.store.schema import DATES, EdgeType, NodeType, RowType
from raygraph.tasks.links.settings import LinkSettings


def check_links(store: GraphStore, edges: EdgeType, links: LinkSettings) -> None:
    table = store.roles(edges)
    is_bare = not store.typed and store.roles(store.node_types[0]).get("from_edges")
    is_unjudged = is_bare and "src" in table and not table.get("one_type")
    if is_unjudged and not names_one_kind(table["src"], table["dst"]):
        raise InputError(
            f'"{table["src"]}" and "{table["dst"]}" were imported as one type of node, so equal '
            "ids are one node. Import with --task link, which judges whether they are two, such as "
            "users and items, or say which in a --schema."
        )
    unused = [a for a in edges.attributes if a.name not in (links.edge_split, links.edge_time)]
    if labels := [each.name for each in unused if may_label_links(store, edges, each)]:
        raise InputError(
            f'The edges have a "{labels[0]}", but every row would count as a link. Remove the rows '
            f'that are no links, or if all are, import with --encode "{labels[0]}=skip".'
        )
    if unused:
        way = "" if links.edge_time else " If one is a time, split by it with --edge-time."
        progress.warn(
            f"Each link counts once, whatever its {listed([a.name for a in unused])}.{way}"
        )


def check_the_future(
    store: GraphStore, edges: EdgeType, links: LinkSettings, split: LinkSplit, num_held_out: int
) -> None:
    """`num_held_out` counts the splits, of validation and test, that have links."""
    if not num_held_out or not links.edge_time:
        return
    if len(split.starts) < num_held_out:
        raise InputError(
            f'"{links.edge_split}" holds out links that are earlier than training ones, so the '
            "model would learn from their future. Pass --edge-split none to split by time, or "
            "--edge-time none if that is meant."
        )
    for rows in store.row_types:
        if rows != edges and (times := _uncut_times(store, rows, edges, links.edge_time)):
            raise InputError(
                f'The links are split by time, but nothing says that "{times[0]}" is when the rows '
                f'of {rows.name} appeared. Give that table "time: {times[0]}" in the schema, or '
                '"time: none" if its rows were always there.'
            )
    for nodes in store.node_types:
        roles = store.roles(nodes)
        latest, dated = roles.get("encoded_through"), roles.get("dated")
        again = "Import again with --task link, and with any --holdout as --split-shares"
        if latest is not None and latest >= split.starts[0]:
            raise InputError(
                f"The encoders of {nodes.name} were fitted on rows from after the training period. "
                f"{again}."
            )
        if dated and (dated["through"] is None or dated["through"] > split.starts[0]):
            raise InputError(
                f'The feature "{dated["columns"][0]}" of {nodes.name} may hold times after the '
                f'training period. {again}, or with --encode "{dated["columns"][0]}=skip".'
            )


def _uncut_times(store: GraphStore, rows: RowType, edges: EdgeType, link_time: str) -> list[str]:
    """Of rows that tell of events: edges, and nodes that refer to others."""
    if store.is_timed(rows) or store.roles(rows).get("time") == NONE:
        return []
    if isinstance(rows, NodeType):
        return list(stored_times(store, rows)) if store.roles(rows).get("refers") else []
    assert isinstance(rows, EdgeType)
    if rows.reverse_of or rows.attribute(link_time):
        return []
    times = possible_times(rows.attributes, stored_times(store, rows))
    if times or store.time_unit == DATES or stored_times(store, edges).get(link_time) == DATES:
        return times
    # Where times are plain numbers, any number could be one.
    numbers = [each.name for each in rows.attributes if not (each.shape or each.categorical)]
    return numbers if "src" in store.roles(rows) else []
