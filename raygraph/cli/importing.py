"""`raygraph import`: which kind of input the flags name."""

from typing import Any

from raygraph.errors import InputError
from raygraph.graph import Graph


def run_import(out: str, flags: dict[str, Any]) -> None:
    """`flags` has only those that were given."""
    kinds = [name for name in ("edges", "schema", "ogb", "pyg", "pyg_partitions") if name in flags]
    if len(kinds) != 1:
        raise InputError(
            "Give exactly one of --edges, --schema, --ogb, --pyg and --pyg-partitions."
        )
    source = flags.pop(kinds[0])
    if "header" in flags:
        flags["header"] = flags["header"] == "yes"
    if kinds == ["edges"]:
        Graph.from_tables(flags.pop("nodes", None), source, out, **flags)
        return
    methods: dict[str, Any] = {
        "schema": Graph.from_schema,
        "ogb": Graph.from_ogb,
        "pyg": Graph.from_pyg,
        "pyg_partitions": Graph.from_partitions,
    }
    methods[kinds[0]](source, out, **flags)
