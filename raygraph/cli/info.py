"""`raygraph info`: what a store and its plans hold."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Plan, plan_folders, plans_root
from raygraph.store.schema import GRAPH_FORMAT, NodeType, is_labelled

Facts = dict[str, Any]


def info(graph: str, *, plans: str | None, as_json: bool) -> None:
    store = GraphStore(Location.of(graph))
    facts = {
        "path": store.location.address,
        "format_version": GRAPH_FORMAT.version,
        "fingerprint": store.fingerprint,
        "bytes": store.num_bytes,
        "num_nodes": store.num_nodes,
        "num_edges": store.num_edges,
        "directed": store.directed,
        "num_partitions": store.num_partitions,
        "node_types": [_node_facts(store, nodes) for nodes in store.node_types],
        "edge_types": [
            {
                "type": edges.key,
                "count": edges.count,
                "attributes": [*map(asdict, edges.attributes)],
            }
            for edges in store.edge_types
        ],
    }
    facts["plans"], facts["damaged_plans"] = _plan_facts(store, plans)
    print(json.dumps(facts, indent=1, default=str) if as_json else _text(facts, store.typed))


def _node_facts(store: GraphStore, nodes: NodeType) -> Facts:
    degree = store.in_degree(nodes, np.arange(nodes.count))
    return {
        "type": nodes.name,
        "count": nodes.count,
        "attributes": [*map(asdict, nodes.attributes)],
        "in_degree": _spread(degree),
        "isolated": int(np.count_nonzero(degree + store.degree(nodes) == 0)),
        "partition_sizes": np.bincount(
            store.placement(nodes)[0], minlength=store.num_partitions
        ).tolist(),
        "labels": _label_facts(store, nodes),
        "splits": {
            name: {
                "nodes": len(store.split(nodes, name)),
                "labelled": len(store.labelled(nodes, name)),
            }
            for name in nodes.splits
        },
    }


def _label_facts(store: GraphStore, nodes: NodeType) -> Facts | None:
    target, names = store.target(nodes), store.classes(nodes)
    if target is None or nodes.target is None:
        return None
    known = target[is_labelled(target, categorical=nodes.target.categorical)]
    facts: Facts = {"task": nodes.target.task or "regression", "labelled": len(known)}
    if names is not None and nodes.target.categorical:
        facts["task"] = "binary" if len(names) == 2 else "multiclass"
        counts = np.bincount(known, minlength=len(names))
    elif facts["task"] == "multilabel":
        counts = (known == 1).sum(0)
    else:
        return facts | {"values": _spread(known[~np.isnan(known)])}
    classes = list(range(len(counts))) if names is None else names.to_pylist()
    return facts | {"classes": classes, "counts": counts.tolist()}


def _plan_facts(store: GraphStore, root: str | None) -> tuple[list[Facts], list[str]]:
    described, damaged = [], []
    for folder in plan_folders(plans_root(store.location, root)):
        try:
            plan = Plan(folder)
            if plan.inputs.get("topology") != store.topology_digest:
                continue
            plan.check()
        except RaygraphError as error:
            damaged.append(str(error))
            continue
        used = np.zeros(store.num_nodes, bool)
        for batch in plan.file.read(None):
            used[batch["n_id"]] = True
        described.append(
            {
                "path": folder.address,
                "split": plan.name,
                "batching": plan.inputs["batching"],
                "device": plan.inputs["device"],
                "settings": plan.inputs["settings"],
                "digest": plan.digest,
                "bytes": plan.num_bytes,
                "num_batches": len(plan),
                "num_outputs": sum(plan.num_outputs),
                "batch_outputs": _spread(np.array(plan.num_outputs)),
                "batch_nodes": _spread(np.array(plan.num_nodes)),
                "batch_edges": _spread(np.array(plan.num_edges)),
                "overlap": sum(plan.num_nodes) / int(used.sum()),
            }
        )
    return sorted(described, key=lambda plan: plan["split"]), damaged


def _spread(values: np.ndarray) -> Facts:
    if not values.size:
        return {}
    middle = {"median": float(np.median(values)), "mean": float(values.mean())}
    return {"min": values.min().item(), **middle, "max": values.max().item()}


def _text(facts: Facts, typed: bool) -> str:
    kind = "directed" if facts["directed"] else "stored in both directions"
    rows = [("Graph", f"{facts['path']} ({_size(facts['bytes'])}, {facts['fingerprint'][:12]})")]
    for nodes in facts["node_types"]:
        sizes, of = nodes["partition_sizes"], f" {nodes['type']}" * typed
        rows += [
            ("Nodes", f"{nodes['count']:,}{of}, of which {nodes['isolated']:,} have no edge"),
            ("  partitions", f"{len(sizes)}, of {min(sizes):,} to {max(sizes):,} nodes"),
            ("  in-degree", _range(nodes["in_degree"])),
            ("  attributes", _attributes(nodes["attributes"])),
            ("  labels", _labels(nodes["labels"])),
            ("  splits", ", ".join(_split(*each) for each in nodes["splits"].items()) or "none"),
        ]
    for edges in facts["edge_types"]:
        what = f" {' '.join(edges['type'])}" if typed else f", {kind}"
        rows += [
            ("Edges", f"{edges['count']:,}{what}"),
            ("  attributes", _attributes(edges["attributes"])),
        ]
    rows.append(("Plans", str(len(facts["plans"]) or "none")))
    for plan in facts["plans"]:
        outputs = counted(plan["num_outputs"], "output")
        batches = counted(plan["num_batches"], "batch", "batches")
        settings = " ".join(f"{key}={value}" for key, value in plan["settings"].items())
        rows += [
            (f"  {plan['split']}", f"{outputs} in {batches} ({_size(plan['bytes'])})"),
            (
                "    nodes",
                f"{_range(plan['batch_nodes'])}; each is in {plan['overlap']:.1f} batches on "
                "average",
            ),
            ("    edges", _range(plan["batch_edges"])),
            ("    made by", f"{plan['batching']} on {plan['device']}: {settings}"),
        ]
    return "\n".join([*(f"{name:<14}{value}" for name, value in rows), *facts["damaged_plans"]])


def _range(spread: Facts) -> str:
    return ", ".join(
        f"{name} {value:{',.0f' if 1000 <= abs(value) < 1e15 else '.4g'}}"
        for name, value in spread.items()
    )


def _split(name: str, split: Facts) -> str:
    unlike = split["labelled"] != split["nodes"]
    return f"{name} {split['nodes']:,}" + f" ({split['labelled']:,} labelled)" * unlike


def _attributes(attributes: list[Facts]) -> str:
    shown = [
        f"{each['name']}: "
        + ("category" if each["categorical"] else f"{each['dtype']}{each['shape'] or ''}")
        for each in attributes
    ]
    return ", ".join(shown) or "none"


def _labels(labels: Facts | None) -> str:
    if labels is None:
        return "none"
    start = f"{labels['task']}, on {counted(labels['labelled'], 'node')}"
    if "classes" not in labels:
        return f"{start}: {_range(labels['values'])}"
    ranked = sorted(
        zip(labels["counts"], map(str, labels["classes"]), strict=True), key=lambda pair: -pair[0]
    )
    shown = [f"{name} {count / max(labels['labelled'], 1):.1%}" for count, name in ranked]
    if len(shown) > 7:
        shown[4:-2] = ["..."]
    return f"{start}; {counted(len(ranked), 'class', 'classes')}: {', '.join(shown)}"


def _size(num_bytes: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6)):
        if num_bytes >= factor:
            return f"{num_bytes / factor:,.1f} {unit}"
    return f"{num_bytes / 1e3:.1f} kB"
