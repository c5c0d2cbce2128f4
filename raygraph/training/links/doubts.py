"""Warnings about what the link task ignores or may have misread, and where the future gets in."""

import pyarrow as pa

from raygraph import progress
from raygraph.batching.link_graph import LinkSplit
from raygraph.importing.sides import names_two_kinds
from raygraph.store.graph import GraphStore
from raygraph.store.schema import EdgeType, is_time
from raygraph.training.links.settings import LinkSettings


def warn_of_the_graph(store: GraphStore, edges: EdgeType, links: LinkSettings) -> None:
    used = links.edge_split, links.edge_time
    if unused := [each.name for each in edges.attributes if each.name not in used]:
        way = "" if links.edge_time else " If one is a time, split by it with --edge-time."
        progress.warn(f"Each link counts once, whatever its {progress.listed(unused)}.{way}")
    table, nodes = store.roles(edges), store.node_types[0]
    is_bare = not store.typed and store.roles(nodes).get("from_edges")
    is_numbered = is_bare and pa.types.is_integer(store.ids(nodes).type)
    if is_numbered and "src" in table and names_two_kinds(table["src"], table["dst"]):
        progress.warn(
            f'"{table["src"]}" and "{table["dst"]}" were imported as one type of node, so equal '
            "ids are one node. If they are two, such as users and items, import with --task link."
        )


def warn_of_the_future(
    store: GraphStore, edges: EdgeType, links: LinkSettings, split: LinkSplit, num_held_out: int
) -> None:
    """`num_held_out` counts the splits, of validation and test, that have links."""
    if not num_held_out:
        return
    if links.edge_time and len(split.starts) < num_held_out:
        progress.warn(
            f'"{links.edge_split}" holds out links that are earlier than training ones, so they '
            "will score better than later ones can. Without that column, the split is by time."
        )
    for rows in store.row_types:
        is_edges = isinstance(rows, EdgeType)
        is_cut = store.is_timed(rows) or (is_edges and rows.attribute(links.edge_time or ""))
        is_other = not (isinstance(rows, EdgeType) and (rows == edges or rows.reverse_of))
        times = [each.name for each in rows.attributes if is_time(each)]
        if times and is_other and not (is_cut and links.edge_time):
            progress.warn(
                f'The split ignores the "{times[0]}" of {rows.name}, so training sees later rows. '
                'To keep them out, give that table and the links a "time" in a --schema.'
            )
    for nodes in store.node_types if split.starts else ():
        latest = store.roles(nodes).get("encoded_through")
        if latest is not None and latest >= split.starts[0]:
            progress.warn(
                f"The encoders of {nodes.name} were fitted on rows from after the training period. "
                "Import again with --task link, and with any --holdout as --split-shares."
            )
