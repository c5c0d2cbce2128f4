"""Which stored attributes a batch carries."""

from collections.abc import Sequence
from dataclasses import dataclass

from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.schema import TARGET, Attribute

# What every batch has, and what PyG layers would read with another meaning.
_RESERVED = frozenset(
    {"n_id", "e_id", "edge_index", "output_node_mask", "loss_weight", "batch_size", "hop_ends"}
    | {"num_nodes", "num_edges", "gcn_edge_index", "gcn_edge_weight", TARGET}
)


@dataclass(frozen=True)
class Contents:
    of_nodes: list[Attribute]
    of_edges: list[Attribute]
    target: Attribute | None
    gcn_norm: bool = False

    @classmethod
    def select(
        cls, store: GraphStore, names: Sequence[str] | None, *, gcn_norm: bool
    ) -> "Contents":
        """The named attributes, or all of them. Labels always come along."""
        stored = [attribute.name for attribute in store.nodes.attributes + store.edges.attributes]
        wanted = stored if names is None else [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in stored:
                raise InputError(f'The graph has no attribute "{name}". It has {stored}.')
        of_nodes = [attribute for attribute in store.nodes.attributes if attribute.name in wanted]
        # Asked for by name, "x" is the features even if an edge column is called so too.
        taken = set() if names is None else {attribute.name for attribute in of_nodes}
        of_edges = [each for each in store.edges.attributes if each.name in set(wanted) - taken]
        chosen = [attribute.name for attribute in of_nodes + of_edges]
        for name in chosen:
            if name in _RESERVED or chosen.count(name) > 1:
                raise InputError(
                    f'The attribute "{name}" has the name of another field of a batch. Rename it '
                    "and import again, or list the attributes to keep in Pipeline(attributes=...)."
                )
        return cls(of_nodes, of_edges, store.nodes.target, gcn_norm)

    @property
    def attributes(self) -> list[Attribute]:
        return [*self.of_nodes, *self.of_edges, *([self.target] if self.target else [])]


def column_of(attribute: Attribute) -> str:
    """The attribute's key among a batch's arrays, apart from the keys of the subgraph."""
    return f"attribute:{attribute.name}"
