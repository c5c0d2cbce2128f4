"""How `raygraph info` shows a graph's description."""

from typing import Any

from raygraph.progress import counted

Facts = dict[str, Any]


def as_text(facts: Facts) -> str:
    types = [tuple(edges["type"]) for edges in facts["edge_types"]]
    typed = len(facts["node_types"]) > 1 or types != [("node", "to", "node")]
    kind = "directed" if facts["directed"] else "stored in both directions"
    rows = [("Graph", f"{facts['path']} ({_size(facts['bytes'])}, {facts['fingerprint'][:12]})")]
    for nodes in facts["node_types"]:
        sizes = nodes["partition_sizes"]
        of = f" {nodes['type']}" if typed else ""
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
    if signal := facts.get("signal"):
        steps = counted(signal["recordings"][-1][1], "step")
        rows.append(
            ("Signal", f"{steps} of {counted(len(signal['units']), 'unit')}, to {signal['task']}")
        )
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
            (
                "    context",
                f"{counted(plan['outputs_without_neighbors'], 'output')} without a neighbour in "
                f"their batch, {plan['isolated_outputs']:,} without one in the graph",
            ),
            (
                "    made by",
                f"{plan['batching']} v{plan['algorithm_version']} on {plan['device']}: {settings}",
            ),
        ]
    return "\n".join([*(f"{name:<14}{value}" for name, value in rows), *facts["damaged_plans"]])


def _range(spread: Facts) -> str:
    return ", ".join(
        f"{name} {value:{',.0f' if 1000 <= abs(value) < 1e15 else '.4g'}}"
        for name, value in spread.items()
    )


def _split(name: str, split: Facts) -> str:
    if split["labelled"] == split["nodes"]:
        return f"{name} {split['nodes']:,}"
    return f"{name} {split['nodes']:,} ({split['labelled']:,} labelled)"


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
