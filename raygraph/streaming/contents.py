"""Which stored attributes a batch carries."""

from collections.abc import Sequence
from dataclasses import dataclass

from raygraph.batching.subgraphs import key
from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.schema import TARGET, Attribute, EdgeType, Group, NodeType, RowType, group_of

# What every batch has, and what PyG layers would read with another meaning.
_RESERVED = frozenset(
    {"n_id", "e_id", "edge_index", "output_node_mask", "loss_weight", "batch_size", "hop_ends"}
    | {"num_nodes", "num_edges", "gcn_edge_index", "gcn_edge_weight", "step_seed", TARGET}
    | {"in_degree", "edge_label_index", "input_id", "seed_time"}
)


@dataclass(frozen=True, kw_only=True)
class Contents:
    typed: bool
    nodes: list[tuple[NodeType, list[Attribute]]]
    edges: list[tuple[EdgeType, list[Attribute]]]
    gcn_norm: bool = False
    links: EdgeType | None = None
    timed: bool = False

    def group(self, rows: RowType) -> Group:
        return group_of(rows, typed=self.typed)

    @classmethod
    def select(
        cls,
        store: GraphStore,
        names: Sequence[str] | None,
        *,
        gcn_norm: bool,
        links: EdgeType | None = None,
    ) -> "Contents":
        """The named attributes, or all of them. Labels always come along."""
        if gcn_norm and (store.typed or links):
            raise InputError("gcn_norm is for predicting the nodes of a homogeneous graph.")
        stored = [attribute.name for rows in store.row_types for attribute in rows.attributes]
        wanted = set(stored if names is None else [names] if isinstance(names, str) else names)
        for name in wanted - set(stored):
            raise InputError(f'The graph has no attribute "{name}". It has {stored}.')
        nodes = [(rows, _among(rows, wanted)) for rows in store.node_types]
        if names is not None and not store.typed:
            # Asked for by name, "x" is the features even if an edge column is called so too.
            wanted -= {attribute.name for attribute in nodes[0][1]}
        edges = [(rows, _among(rows, wanted)) for rows in store.edge_types]
        chosen = [attribute.name for _, own in [*nodes, *edges] for attribute in own]
        for name in chosen:
            taken = name in _RESERVED or (links and name == "edge_label")
            if taken or (chosen.count(name) > 1 and not store.typed):
                raise InputError(
                    f'The attribute "{name}" has the name of another field of a batch. Rename it '
                    "and import again, or list the attributes to keep in Pipeline(attributes=...)."
                )
        return cls(typed=store.typed, nodes=nodes, edges=edges, gcn_norm=gcn_norm, links=links)


def column_of(rows: RowType, attribute: Attribute) -> str:
    """The attribute's key among a batch's arrays, apart from the keys of the subgraph."""
    return key(rows, f"attribute:{attribute.name}")


def _among(rows: RowType, names: set[str]) -> list[Attribute]:
    return [attribute for attribute in rows.attributes if attribute.name in names]
