"""A trained link model's metrics on all sources, beside those of popularity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from raygraph import progress
from raygraph.leaderboard import POPULARITY, as_leaderboard
from raygraph.metrics import METRIC_TITLES, SPLIT_TITLES, Metrics
from raygraph.runtime.workers import Workers
from raygraph.tasks.links.ranker import Ranker, asked_sources
from raygraph.tasks.links.settings import RANKING_METRICS, LinkSettings

_HALF_LIVES = (None, 0.3, 0.1, 0.03)
_TASTES = (1.0, 0.5, 0.25, 0.1)


def evaluated(
    rankers: Mapping[str, Ranker], workers: Workers, names: Sequence[str]
) -> tuple[LinkSettings, Metrics]:
    """`rankers` has one for "val" and one for "test". With times, validation tunes the settings.

    `names` has the model's name on the leaderboard, or nothing if none is wanted.
    """
    validation, grouped = rankers["val"], {}
    links = validation.links
    watched = RANKING_METRICS.index(links.metric or "recall")
    if links.edge_time and len(sample := asked_sources(validation.stage.get(), sample=True)):
        tried = [replace(links, half_life=h, taste=t) for h in _HALF_LIVES for t in _TASTES]
        links = tried[int(validation.sums(workers, sample, *tried).sum(1)[:, watched].argmax())]
    scorings = {"": links, "popularity_": replace(links, taste=0, half_life=None)}
    metrics: Metrics = {"top": links.top}
    if links.edge_time:
        metrics |= {"half_life": links.half_life, "taste": links.taste}
    if links.half_life is not None:
        scorings["recent_"] = replace(links, taste=0)
    for split, ranker in rankers.items():
        if len(sources := asked_sources(stage := ranker.stage.get(), sample=False)):
            keys = (f"{split}_{prefix}{name}" for prefix in scorings for name in RANKING_METRICS)
            sums = ranker.sums(workers, sources, *scorings.values())
            grouped[split] = dict(zip(scorings, sums[:, sums[0, :, -1] > 0], strict=True))
            means = sums.sum(1)[:, :-1] / len(sources)
            metrics |= dict(zip(keys, means.ravel().tolist(), strict=True))
            metrics[f"{split}_sources"] = len(sources)
            metrics[f"{split}_links"] = len(stage.wanted.indices)
    _warn_if_no_better(metrics)
    if names and grouped:
        titles = {"popularity_": POPULARITY, "recent_": "recent popularity", "": names[0]}
        by_method = {
            title: {split: sums[prefix] for split, sums in grouped.items()}
            for prefix, title in titles.items()
            if prefix in scorings
        }
        metrics |= as_leaderboard(
            RANKING_METRICS[watched], by_method, lambda sums: float(sums[watched] / sums[-1])
        )
    return links, metrics


def described_rankings(metrics: Metrics) -> list[str]:
    """Lines such as "Test: 950 sources, Recall@20 0.18 (popularity 0.04), ..."."""

    def beside(split: str, name: str) -> str:
        title = METRIC_TITLES[name] + ("" if name == "mrr" else f"@{metrics['top']}")
        own, popular = metrics[f"{split}_{name}"], metrics[f"{split}_popularity_{name}"]
        recent = metrics.get(f"{split}_recent_{name}")
        lately = "" if recent is None else f", recent {recent:.4f}"
        return f"{title} {own:.4f} (popularity {popular:.4f}{lately})"

    return [
        f"{title.capitalize()}: {metrics[f'{split}_sources']:,} sources, "
        + ", ".join(beside(split, name) for name in RANKING_METRICS)
        for split, title in SPLIT_TITLES.items()
        if f"{split}_sources" in metrics
    ]


def _warn_if_no_better(metrics: Metrics) -> None:
    for prefix, title in (("popularity", "popularity"), ("recent", "recent popularity")):
        if metrics.get("val_recall", 1) <= metrics.get(f"val_{prefix}_recall", 0):
            progress.warn(
                f"On validation, the model finds no more links than {title} does. Try more "
                "--epochs, another --model, or raygraph tune."
            )
            return
