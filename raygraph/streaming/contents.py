"""Which stored attributes a batch carries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.schema import (
    FEATURES,
    TARGET,
    Attribute,
    EdgeType,
    Group,
    NodeType,
    RowType,
    group_of,
)

# What every batch has, and what PyG layers would read with another meaning.
_RESERVED = frozenset(
    {"n_id", "e_id", "edge_index", "output_node_mask", "loss_weight", "batch_size", "hop_ends"}
    | {"num_nodes", "num_edges", "gcn_edge_index", "gcn_edge_weight", "step_seed", TARGET}
    | {"in_degree", "edge_label_index", "input_id", "seed_time"}
)


class Field(NamedTuple):
    group: Group
    name: str  # in a batch
    column: str  # among a batch's arrays
    attribute: Attribute


@dataclass(frozen=True, kw_only=True)
class Contents:
    typed: bool
    nodes: list[tuple[NodeType, list[Attribute]]]
    edges: list[tuple[EdgeType, list[Attribute]]]
    gcn_norm: bool = False
    links: EdgeType | None = None
    timed: bool = False
    in_time: bool = False  # whether the outputs are targets
    resident: Sequence[NodeType] = ()  # whose features are not among `nodes`, but on the GPU

    def for_a_gpu(self) -> "Contents":
        nodes = [(kind, [a for a in own if a.name != FEATURES]) for kind, own in self.nodes]
        resident = [kind for kind, own in self.nodes if kind.attribute(FEATURES) in own]
        return replace(self, nodes=nodes, resident=resident)

    def group(self, rows: RowType) -> Group:
        return group_of(rows, typed=self.typed)

    @cached_property
    def groups(self) -> list[Group]:
        """Of the node types, and then of the edge types."""
        return [self.group(rows) for rows, _ in [*self.nodes, *self.edges]]

    @cached_property
    def fields(self) -> list[Field]:
        """The attributes and the labels."""
        labels = [(nodes, [nodes.target]) for nodes, _ in self.nodes if nodes.target]
        name_of = partial(_field, self.typed, self.nodes[0][0])
        return [
            Field(self.group(rows), name_of(rows, each), column_of(rows, each), each)
            for rows, attributes in [*self.nodes, *labels, *self.edges]
            for each in attributes
        ]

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
        field_of = partial(_field, store.typed, store.node_types[0])
        stored = [
            field_of(rows, attribute) for rows in store.row_types for attribute in rows.attributes
        ]
        wanted = set(stored if names is None else [names] if isinstance(names, str) else names)
        for name in wanted - set(stored):
            raise InputError(f'The graph has no attribute "{name}". It has {stored}.')
        nodes = [
            (rows, [each for each in rows.attributes if field_of(rows, each) in wanted])
            for rows in store.node_types
        ]
        edges = [
            (rows, [each for each in rows.attributes if field_of(rows, each) in wanted])
            for rows in store.edge_types
        ]
        chosen = [field_of(rows, each) for rows, own in [*nodes, *edges] for each in own]
        for name in chosen:
            taken = (
                name in _RESERVED
                or (links and name == "edge_label")
                or (store.has_targets and name == "age")
            )
            if taken or (chosen.count(name) > 1 and not store.typed):
                raise InputError(
                    f'The attribute "{name}" has the name of another field of a batch. Rename it '
                    "and import again, or list the attributes to keep in Pipeline(attributes=...)."
                )
        return cls(
            typed=store.typed,
            nodes=nodes,
            edges=edges,
            gcn_norm=gcn_norm,
            links=links,
            in_time=store.has_targets,
        )


def column_of(rows: RowType, attribute: Attribute) -> str:
    """The attribute's key among a batch's arrays, apart from the keys of the subgraph."""
    return f"{rows.folder}/{attribute.name}"


def edge_field(name: str, of_nodes: Collection[str]) -> str:
    """A homogeneous batch has one namespace, so beside the nodes' "time" there is "edge_time"."""
    return f"edge_{name}" if name in of_nodes else name


def _field(typed: bool, nodes: NodeType, rows: RowType, attribute: Attribute) -> str:
    if typed or isinstance(rows, NodeType):
        return attribute.name
    return edge_field(attribute.name, [each.name for each in nodes.attributes])
