"""A trained link model's metrics on all sources, beside those of popularity."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import progress
from raygraph.runtime.interface import Runtime
from raygraph.training.inference.job import nearest_runtime, retried
from raygraph.training.links.pipeline import LinkPipeline
from raygraph.training.links.ranker import Ranker, asked_sources
from raygraph.training.links.settings import LinkSettings
from raygraph.training.settings import RANKING_METRICS
from raygraph.training.setup import Setup

if TYPE_CHECKING:
    from raygraph.training.job import Job


_HALF_LIVES = (None, 0.3, 0.1, 0.03)
_TASTES = (1.0, 0.5, 0.25, 0.1)


def evaluated_links(
    job: "Job", weights: bytes, runtime: Runtime, workers: int, gpu: bool
) -> tuple[Setup, dict[str, Any]]:
    """The set-up with what validation has chosen, and the metrics."""
    assert isinstance(job.splits, LinkPipeline)
    stages, links = job.splits.stages, job.setup.problem.link_settings
    runtime = nearest_runtime(runtime, job.store, workers, gpu)

    def means(split: str, sources: np.ndarray, *scorings: LinkSettings) -> np.ndarray:
        ranker = Ranker(job.setup, job.store, job.features, stages[split], weights, gpu)
        sums = retried(partial(ranker.sums, runtime, workers, sources, *scorings))
        return sums[:, :-1] / len(sources)

    if links.edge_time and len(sample := asked_sources(stages["val"].get(), sample=True)):
        tried = [replace(links, half_life=h, taste=t) for h in _HALF_LIVES for t in _TASTES]
        watched = RANKING_METRICS.index(job.setup.fit.metric or "recall")
        links = tried[int(means("val", sample, *tried)[:, watched].argmax())]
    scorings = {"": links, "popularity_": replace(links, taste=0, half_life=None)}
    metrics: dict[str, Any] = {"top": links.top}
    if links.edge_time:
        metrics |= {"half_life": links.half_life, "taste": links.taste}
    if links.half_life is not None:
        scorings["recent_"] = replace(links, taste=0)
    for split, stage in stages.items():
        if len(sources := asked_sources(stage.get(), sample=False)):
            names = (f"{split}_{prefix}{name}" for prefix in scorings for name in RANKING_METRICS)
            found = means(split, sources, *scorings.values()).ravel().tolist()
            metrics |= dict(zip(names, found, strict=True))
            metrics[f"{split}_sources"] = len(sources)
            metrics[f"{split}_links"] = job.splits.counts[split]
    _warn_if_no_better(metrics)
    return replace(job.setup, problem=replace(job.setup.problem, links=links)), metrics


def _warn_if_no_better(metrics: dict[str, Any]) -> None:
    for prefix, title in (("popularity", "popularity"), ("recent", "recent popularity")):
        if metrics.get("val_recall", 1) <= metrics.get(f"val_{prefix}_recall", 0):
            progress.warn(
                f"On validation, the model finds no more links than {title} does. Try more "
                "--epochs, another --model, or raygraph tune."
            )
            return
