"""`--model auto` on real graphs, beside sage, a script of boosted trees and published scores."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.measure import Table
from benchmarks.scale import SIZES, measured, write_tables
from benchmarks.whole_job import RAYGRAPH, tables_of, timed
from raygraph import Run

GRAPHS = [
    *["amlsim", "county", "wiki_traffic_chameleon", "squirrel_filtered", "twitch_de"],
    *["minesweeper", "reddit_anomaly", "cora", "pubmed", "acm", "facebook", "wordnet", "debian"],
]
# The script takes one type of node with numbers alone, and grows a tree for each class.
BEYOND_THE_SCRIPT = {"acm", "wordnet", "debian"}
# The best tuned GCN, GraphSAGE or GAT of Luo et al. 2024, as a mean over splits.
PUBLISHED = {"squirrel_filtered": "0.450", "minesweeper": "0.978"}
FLOORS = {"amlsim": 0.89}
MOST_OF_SAGES_TIME = 2
MOST_GB = 3.26  # what sage takes at ten times arxiv's size with a cache of the full default size
ACM = """
nodes:
  paper: {file: FOLDER/paper.parquet, label: label}
  author: FOLDER/author.parquet
  subject: FOLDER/subject.parquet
edges:
  - {file: FOLDER/paper_author.parquet, from: paper, to: author, name: written_by}
  - {file: FOLDER/paper_subject.parquet, from: paper, to: subject, name: about}
"""


def beside_trees(data: Path, script: Path | None, scratch: Path) -> Table:
    columns = "sage", "The script", "Published", "Trees", "Network", "auto", "95% interval"
    table = Table("The answer: test scores", "Graph", "Metric", *columns, "sage, s", "auto, s")
    timed(*RAYGRAPH, "run", *flags_for(data, "cora", scratch), "--out", scratch / "compiling")
    for name in GRAPHS:
        seconds, rows, words = {}, {}, (*RAYGRAPH, "run", *flags_for(data, name, scratch))
        for model in ("sage", "auto"):
            job = scratch / f"{name}-{model}"
            seconds[model], _ = timed(*words, "--model", model, "--out", job)
            metrics = Run.open(job / "run").metrics
            rows |= {row["name"]: row for row in metrics["leaderboard"]}
        metric, theirs = metrics["leaderboard_metric"], None
        if script and name not in BEYOND_THE_SCRIPT:
            theirs = score_of(script, *tables_of(data, name), scratch)
        scores = np.array([rows[each]["test"] for each in ("sage", "trees", "network", "blend")])
        interval = np.array(rows["blend"]["interval"])
        if metric == "rmse":
            variance = variance_of_test_labels(tables_of(data, name)[0])
            scores, interval = 1 - scores**2 / variance, 1 - interval[::-1] ** 2 / variance
        is_level = interval[1] >= max(scores[0], theirs or 0) and scores[3] >= FLOORS.get(name, 0)
        table.row(
            name,
            "R2" if metric == "rmse" else metric,
            f"{scores[0]:.3f}",
            "" if theirs is None else f"{theirs:.3f}",
            PUBLISHED.get(name, ""),
            *(f"{score:.3f}" for score in scores[1:]),
            "{:.3f} to {:.3f}".format(*interval),
            *(f"{each:.0f}" for each in seconds.values()),
            met=is_level and seconds["auto"] <= MOST_OF_SAGES_TIME * seconds["sage"],
        )
    return table


def at_scale(scratch: Path) -> Table:
    """The plans are made first, and one epoch reaches the peak of training."""
    table = Table("Training at ten times arxiv's size", "Model", "Seconds", "Peak GB")
    write_tables(folder := scratch / "blend", *SIZES["10 x arxiv"])
    measured(folder, "import --nodes nodes --edges edges --out graph")
    measured(folder, "plan graph --splits train val")
    for model in ("sage", "auto"):
        usage = measured(folder, f"train graph --out {model} --model {model} --epochs 1")
        table.row(model, f"{usage.seconds:.0f}", f"{usage.peak:.2f}", met=usage.peak <= MOST_GB)
    return table


def flags_for(data: Path, name: str, scratch: Path) -> tuple:
    if name == "acm":
        (schema := scratch / "acm.yaml").write_text(
            ACM.replace("FOLDER", str(data.resolve() / name))
        )
        return "--schema", schema
    nodes, edges = tables_of(data, name)
    return "--nodes", nodes, "--edges", edges, *(["--label=section"] if name == "debian" else [])


def score_of(script: Path, nodes: Path, edges: Path, scratch: Path) -> float:
    """The script needs its columns of numbers as one list."""
    if "features" not in (table := parquet.read_table(nodes)).column_names:
        numbers = np.column_stack(table.drop_columns(["id", "label", "split"]).columns)
        table = table.append_column("features", pa.array(list(numbers)))
        parquet.write_table(table, nodes := scratch / "nodes.parquet")
    return float(re.search(r"\d\.\d+", timed(script, nodes, edges, scratch / "out")[1])[0])


def variance_of_test_labels(nodes: Path) -> float:
    labels = parquet.read_table(nodes, columns=["label"], filters=[("split", "=", "test")])
    return float(np.var(labels["label"].to_numpy()))
