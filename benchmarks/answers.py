"""`--model auto` on the real graphs, beside sage and a script of boosted trees."""

import re
from pathlib import Path

import numpy as np
from pyarrow import parquet

from benchmarks.measure import Table
from benchmarks.whole_job import RAYGRAPH, tables_of, timed
from raygraph import Run

GRAPHS = [
    *["amlsim", "county", "wiki_traffic_chameleon", "squirrel_filtered", "twitch_de"],
    *["minesweeper", "reddit_anomaly", "cora", "pubmed", "facebook", "wordnet", "debian"],
]
# The script takes only a list column of features, and grows a tree for each class.
BEYOND_THE_SCRIPT = {"amlsim", "county", "wordnet", "debian"}
MOST_OF_SAGES_TIME = 2


def beside_trees(data: Path, script: Path | None, scratch: Path) -> Table:
    columns = "sage", "s", "The script", "trees", "Network", "auto", "95% interval", "s", "Ratio"
    table = Table("The answer: test scores", "Graph", "Metric", *columns)
    for name in GRAPHS:
        nodes, edges = tables_of(data, name)
        words = *RAYGRAPH, "run", "--nodes", nodes, "--edges", edges
        words += ("--label=section",) if name == "debian" else ()
        seconds, rows = {}, {}
        for model in ("sage", "auto"):
            job = scratch / f"{name}-{model}"
            seconds[model], _ = timed(*words, "--model", model, "--out", job)
            metrics = Run.open(job / "run").metrics
            rows |= {row["name"]: row for row in metrics["leaderboard"]}
        metric, theirs = metrics["leaderboard_metric"], ""
        if script and name not in BEYOND_THE_SCRIPT:
            theirs = re.search(r"\d\.\d+", timed(script, nodes, edges, scratch / "out")[1])[0]
        variance = variance_of_test_labels(nodes) if metric == "rmse" else None

        def shown(score, variance=variance):
            return f"{score if variance is None else 1 - score**2 / variance:.3f}"

        sage, *ours = (shown(rows[each]["test"]) for each in ("sage", "trees", "network", "blend"))
        interval = " to ".join(sorted(map(shown, rows["blend"]["interval"])))
        ratio = seconds["auto"] / seconds["sage"]
        table.row(
            name,
            "R2" if variance else metric,
            *(sage, f"{seconds['sage']:.0f}", theirs),
            *(*ours, interval, f"{seconds['auto']:.0f}", f"{ratio:.1f}"),
            met=ratio <= MOST_OF_SAGES_TIME,
        )
    return table


def variance_of_test_labels(nodes: Path) -> float:
    labels = parquet.read_table(nodes, columns=["label"], filters=[("split", "=", "test")])
    return float(np.var(labels["label"].to_numpy()))
