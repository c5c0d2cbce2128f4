"""`raygraph info`: what a store and its plans hold."""

import json
from dataclasses import asdict
from typing import Any

from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Plan, plan_folders, plans_root
from raygraph.store.schema import GRAPH_FORMAT, Attribute


def info(graph: str, *, plans: str | None, as_json: bool) -> None:
    store = GraphStore(Location.of(graph))
    facts = _describe_graph(store)
    facts["plans"], facts["damaged_plans"] = _describe_plans(store, plans)
    print(json.dumps(facts, indent=1) if as_json else "\n".join(_lines(store, facts)))


def _describe_graph(store: GraphStore) -> dict[str, Any]:
    nodes, classes = store.nodes, store.classes(store.nodes)
    return {
        "path": store.location.address,
        "format_version": GRAPH_FORMAT.version,
        "fingerprint": store.fingerprint,
        "bytes": store.num_bytes,
        "num_nodes": nodes.count,
        "num_edges": store.edges.count,
        "directed": store.directed,
        "num_partitions": store.num_partitions,
        "node_attributes": [asdict(attribute) for attribute in nodes.attributes],
        "edge_attributes": [asdict(attribute) for attribute in store.edges.attributes],
        "classes": None if classes is None else classes.to_pylist(),
        "splits": {
            name: {
                "nodes": len(store.split(nodes, name)),
                "labelled": len(store.labelled(nodes, name)),
            }
            for name in nodes.splits
        },
    }


def _describe_plans(store: GraphStore, root: str | None) -> tuple[list[dict[str, Any]], list[str]]:
    described, damaged = [], []
    for folder in plan_folders(plans_root(store.location, root)):
        try:
            plan = Plan(folder)
        except RaygraphError as error:
            damaged.append(str(error))
            continue
        if plan.inputs["topology"] == store.topology_digest:
            described.append(
                {
                    "path": folder.address,
                    "split": plan.name,
                    "batching": plan.inputs["batching"],
                    "settings": plan.inputs["settings"],
                    "digest": plan.digest,
                    "bytes": plan.num_bytes,
                    "num_batches": len(plan),
                    "num_outputs": sum(plan.num_outputs),
                    "largest_batch": {"nodes": max(plan.num_nodes), "edges": max(plan.num_edges)},
                }
            )
    return sorted(described, key=lambda plan: plan["split"]), damaged


def _lines(store: GraphStore, facts: dict[str, Any]) -> list[str]:
    kind = "directed" if store.directed else "stored in both directions"
    splits = [
        f"{name} {split['nodes']:,}"
        + ("" if split["labelled"] == split["nodes"] else f" ({split['labelled']:,} labelled)")
        for name, split in facts["splits"].items()
    ]
    rows = {
        "Graph": f"{facts['path']} ({_size(facts['bytes'])}, {store.fingerprint[:12]})",
        "Nodes": f"{facts['num_nodes']:,} in {counted(store.num_partitions, 'partition')}",
        "Edges": f"{facts['num_edges']:,}, {kind}",
        "Node attributes": _attributes(store.nodes.attributes),
        "Edge attributes": _attributes(store.edges.attributes),
        "Labels": _labels(store.nodes.target, facts["classes"]),
        "Splits": ", ".join(splits) or "none",
        "Plans": str(len(facts["plans"]) or "none"),
    }
    lines = [f"{name:<17}{value}" for name, value in rows.items()]
    for plan in facts["plans"]:
        settings = [f"{key}={value}" for key, value in plan["settings"].items()]
        lines += [
            f"  {plan['split']:<15}{counted(plan['num_outputs'], 'output')} in "
            f"{counted(plan['num_batches'], 'batch', 'batches')} of up to "
            f"{plan['largest_batch']['nodes']:,} nodes and {plan['largest_batch']['edges']:,} edges"
            f" ({_size(plan['bytes'])})",
            f"{'':<17}{plan['batching']}: {' '.join(settings)}",
        ]
    return lines + facts["damaged_plans"]


def _attributes(attributes: list[Attribute]) -> str:
    shown = [
        f"{each.name}: " + ("category" if each.categorical else f"{each.dtype}{each.shape or ''}")
        for each in attributes
    ]
    return ", ".join(shown) or "none"


def _labels(target: Attribute | None, classes: list[Any] | None) -> str:
    if classes is None:
        return _attributes([target] if target else [])
    shown = ", ".join(map(str, classes[:6])) + (", ..." if len(classes) > 6 else "")
    return f"{counted(len(classes), 'class', 'classes')}: {shown}"


def _size(num_bytes: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6)):
        if num_bytes >= factor:
            return f"{num_bytes / factor:,.1f} {unit}"
    return f"{num_bytes / 1e3:.1f} kB"
