"""What a store and its plans hold, as plain values."""

from dataclasses import asdict
from typing import Any

import numpy as np

from raygraph.errors import RaygraphError
from raygraph.store.coverage import outputs_alone
from raygraph.store.graph import GraphStore
from raygraph.store.location import PathLike
from raygraph.store.plan import Plan, plan_folders, plans_root
from raygraph.store.schema import GRAPH_FORMAT, NodeType, is_labelled

Facts = dict[str, Any]


def describe(store: GraphStore, plans: PathLike | None) -> Facts:
    facts: Facts = {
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
                "attributes": [attribute.stored() for attribute in edges.attributes],
            }
            for edges in store.edge_types
        ],
    }
    if store.signal is not None:
        facts["signal"] = asdict(store.signal)
    facts["plans"], facts["damaged_plans"] = _plan_facts(store, plans)
    return facts


def _node_facts(store: GraphStore, nodes: NodeType) -> Facts:
    degree = store.in_degree(nodes, np.arange(nodes.count))
    return {
        "type": nodes.name,
        "count": nodes.count,
        "attributes": [attribute.stored() for attribute in nodes.attributes],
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


def _plan_facts(store: GraphStore, root: PathLike | None) -> tuple[list[Facts], list[str]]:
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
        alone = outputs_alone(store, plan)
        used = np.zeros(store.num_nodes, bool)
        for batch in plan.file.read(None):
            used[batch["n_id"]] = True
        described.append(
            {
                "path": folder.address,
                "split": plan.name,
                "batching": plan.inputs["batching"],
                "algorithm_version": plan.inputs["algorithm_version"],
                "device": plan.inputs["device"],
                "settings": plan.inputs["settings"],
                "digest": plan.digest,
                "bytes": plan.num_bytes,
                "num_batches": len(plan),
                "num_outputs": sum(plan.num_outputs),
                "outputs_without_neighbors": alone.in_batch,
                "isolated_outputs": alone.in_graph,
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
