"""How a graph was made from its tables: the columns' roles and the fitted encoders.

A run keeps a copy, so that newer tables can be imported alike when its graph is gone.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygraph.errors import InputError, RaygraphError
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.schema import FEATURES, NodeType

RECIPE = "tables.json"
Roles = dict[str, Any]  # by the names of the import's options


@dataclass(frozen=True)
class Recipe:
    nodes: dict[str, Roles]
    edges: dict[tuple[str, str, str], Roles]
    encoders: dict[str, bytes]  # by node type, where it has any

    @staticmethod
    def of(store: GraphStore) -> "Recipe":
        encoders = {nodes.name: store.encoders(nodes) for nodes in store.node_types}
        return Recipe(
            {nodes.name: _of_nodes(store, nodes) for nodes in store.node_types},
            {e.key: store.roles(e) for e in store.edge_types if e.reverse_of is None},
            {name: content for name, content in encoders.items() if content is not None},
        )

    @staticmethod
    def read(folder: Location) -> "Recipe":
        try:
            stored = json.loads(_read(folder / RECIPE))
            encoders = {
                name: _read(folder / _file(number))
                for number, name in enumerate(stored["encoders"])
            }
            if {name: digest(content) for name, content in encoders.items()} != stored["encoders"]:
                raise ValueError("an encoder has been altered")
            edges = {tuple(key): dict(roles) for key, roles in stored["edges"]}
            return Recipe(dict(stored["nodes"]), edges, encoders)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise RaygraphError(
                f"Cannot read {folder / RECIPE}: {error}. Restore the run."
            ) from error

    @property
    def asked(self) -> str | None:
        """The type of its graphs, or of its labelled edges."""
        return next((name for name, roles in self.nodes.items() if roles.get("is_asked")), None)

    @property
    def has_two_bare_types(self) -> bool:
        """Whether it is of one edge table alone, such as of users and items."""
        is_bare = all(roles.get("from_edges") for roles in self.nodes.values())
        return is_bare and len(self.nodes) == 2 and len(self.edges) == 1

    @property
    def drawing(self) -> dict[str, Any]:
        """The options that draw the same split, if it was drawn."""
        for drawn in filter(None, (roles.get("drawn") for roles in self.nodes.values())):
            return {"split_seed": drawn["seed"], "split_shares": drawn["shares"]}
        return {}

    @property
    def fingerprint(self) -> str:
        return digest_of(self._stored())

    def write(self, folder: Path) -> None:
        for number, content in enumerate(self.encoders.values()):
            (folder / _file(number)).write_bytes(content)
        (folder / RECIPE).write_text(json.dumps(self._stored(), indent=1) + "\n")

    def check_types(self, nodes: set[str], edges: set[tuple[str, str, str]]) -> None:
        if nodes - self.nodes.keys() or edges != self.edges.keys():
            raise InputError(
                f"--like names a graph with the nodes {list(self.nodes)} and the edges "
                f"{list(self.edges)}, and these tables have {sorted(nodes)} and {sorted(edges)}. "
                "Give the same types, with --schema if there are several."
            )

    def _stored(self) -> dict[str, Any]:
        digests = {name: digest(content) for name, content in self.encoders.items()}
        return {"nodes": self.nodes, "edges": list(self.edges.items()), "encoders": digests}


def digest(encoders: bytes | None) -> str | None:
    return None if encoders is None else hashlib.sha256(encoders).hexdigest()


def _of_nodes(store: GraphStore, nodes: NodeType) -> Roles:
    features, target = nodes.attribute(FEATURES), nodes.target
    roles = {
        "features": features.columns if features else [],
        "dtype": features and features.dtype,
        "attributes": [
            each.name for each in nodes.attributes if each.name != FEATURES and not each.task
        ],
        "label": target.columns[0] if target and target.columns else None,
        "task": target and ("multiclass" if target.categorical else target.task),
    }
    return roles | store.roles(nodes)


def _file(number: int) -> str:
    return f"encoders-{number}.arrow"


def _read(file: Location) -> bytes:
    with file.open() as source:
        return source.read()
