"""The link task on real tables, and its time to a recall beside PyG's LightGCN."""

import shutil
import time
from pathlib import Path

import numpy as np
import torch
from pyarrow import parquet
from torch_geometric.nn import LightGCN

from benchmarks.measure import Table
from benchmarks.whole_job import RAYGRAPH, timed
from raygraph import Run

TOP, FLOOR, MOST_SECONDS = 20, 0.175, 600
GOAL, TARGET = 0.15, 5
PEERS_BATCHES = 8192, 65_536, 262_144


def run(edges: Path, job: Path, *flags: object) -> tuple[dict, float]:
    shutil.rmtree(job, ignore_errors=True)
    seconds, _ = timed(
        *RAYGRAPH, "run", "--edges", edges.resolve(), "--task", "link", "--out", job, *flags
    )
    return Run.open(job / "run").metrics, seconds


def with_defaults(data: Path, scratch: Path) -> Table:
    title = f"Links (targets: gowalla {FLOOR} in {MOST_SECONDS} s; collegemsg above popularity)"
    table = Table(title, "Graph", "Ranking", f"Recall@{TOP}", f"NDCG@{TOP}", "MRR", "Seconds")
    for name, file in (("gowalla", "interactions.parquet"), ("collegemsg", "CollegeMsg.txt.gz")):
        metrics, seconds = run(data / name / file, scratch / "links")
        met = metrics["test_recall"] > metrics["test_popularity_recall"]
        met &= name != "gowalla" or (metrics["test_recall"] >= FLOOR and seconds <= MOST_SECONDS)
        for prefix, ranking in (
            ("", "raygraph"),
            ("popularity_", "Popularity"),
            ("recent_", "Recent"),
        ):
            if f"test_{prefix}recall" in metrics:
                cells = (f"{metrics[f'test_{prefix}{m}']:.4f}" for m in ("recall", "ndcg", "mrr"))
                table.row(name, ranking, *cells, "" if prefix else f"{seconds:.0f}", met=met)
    return table


def beside_pyg(data: Path, scratch: Path) -> Table:
    title = f"To a test Recall@{TOP} of {GOAL} on gowalla (target: {TARGET} times as soon)"
    table = Table(title, "Set-up", "Seconds", "Recall", "Ratio")
    file = data / "gowalla/interactions.parquet"
    for epochs in range(1, 11):
        metrics, seconds = run(file, scratch / "links", "--epochs", epochs)
        if metrics["test_recall"] >= GOAL:
            break
    own = f"{seconds:.0f}", f"{metrics['test_recall']:.4f}"
    table.row(f"`raygraph run --epochs {epochs}`", *own, "", met=metrics["test_recall"] >= GOAL)
    for size in PEERS_BATCHES:
        theirs, recall = peer(file, size, (TARGET + 1) * seconds)
        ratio = f"{'' if recall >= GOAL else 'above '}{theirs / seconds:.1f}"
        cells = f"{theirs:.0f}", f"{recall:.4f}", ratio
        table.row(f"PyG, {size:,} links a step", *cells, met=theirs >= TARGET * seconds)
    return table


def peer(file: Path, batch_size: int, limit: float) -> tuple[float, float]:
    """The seconds in steps, and the best test recall of three looks, by the goal or the limit."""
    rows = parquet.read_table(file)
    users, items = (torch.tensor(rows[name].to_numpy()) for name in ("user", "item"))
    first_item = int(users.max()) + 1
    pairs, is_test = torch.stack([users, items + first_item]), rows["split"].to_numpy() == "test"
    links, count = pairs[:, ~is_test], int(pairs.max()) + 1
    graph = torch.cat([links, links.flip(0)], 1)
    torch.manual_seed(0)
    model = LightGCN(count, embedding_dim=64, num_layers=2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    seconds, looks, best = 0.0, 0, 0.0
    while True:
        for chosen in torch.randperm(links.shape[1]).split(batch_size):
            start, true = time.perf_counter(), links[:, chosen]
            drawn = torch.stack([true[0], torch.randint(first_item, count, (len(chosen),))])
            both = torch.cat([true, drawn], 1)
            optimizer.zero_grad()
            model.recommendation_loss(*model(graph, both).chunk(2), both.unique()).backward()
            optimizer.step()
            seconds += time.perf_counter() - start
            if seconds >= limit * (looks + 1) / 3:
                vectors, looks = model.get_embedding(graph).detach(), looks + 1
                best = max(best, recall_of(vectors, first_item, links, pairs[:, is_test]))
                if best >= GOAL or looks == 3:
                    return seconds, best


def recall_of(
    vectors: torch.Tensor, first_item: int, known: torch.Tensor, wanted: torch.Tensor
) -> float:
    best = []
    for users in torch.arange(first_item).split(2048):
        scores = vectors[users] @ vectors[first_item:].T
        own = known[:, (known[0] >= users[0]) & (known[0] <= users[-1])]
        scores[own[0] - users[0], own[1] - first_item] = -torch.inf
        best.append(scores.topk(TOP).indices + first_item)
    is_found = (torch.cat(best)[wanted[0]] == wanted[1][:, None]).any(1).numpy()
    sizes = np.bincount(wanted[0])
    return float(np.mean(np.bincount(wanted[0], is_found)[sizes > 0] / sizes[sizes > 0]))
