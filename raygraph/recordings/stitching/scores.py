"""Any torchmetrics metrics, for each recording and overall, across ranks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from raygraph.errors import InputError
from raygraph.runtime.ranks import from_all_ranks

Metrics = Metric | MetricCollection | Mapping[str, Metric] | None

_OVERALL = ()  # among the recordings' ids


class WindowScores:
    def __init__(self, metrics: Metrics) -> None:
        named = (
            {type(metrics).__name__: metrics}
            if isinstance(metrics, Metric)
            else dict((metrics or {}).items())
        )
        if not all(isinstance(metric, Metric) for metric in named.values()):
            raise InputError("metrics must be a torchmetrics Metric, or several by name.")
        self._blank = {name: metric.clone().cpu() for name, metric in named.items()}
        for metric in self._blank.values():
            metric.reset()
            for part in _parts(metric):
                part.sync_on_compute = part._to_sync = False
        self._own: dict[Any, dict[str, Metric]] = {}

    def update(self, recording: Any, predictions: Tensor, targets: Tensor) -> None:
        for key in (_OVERALL, recording):
            if key not in self._own:
                self._own[key] = self._fresh()
            for metric in self._own[key].values():
                metric.update(predictions, targets)

    def compute(self, *, across_ranks: bool) -> dict[str, Any]:
        """torchmetrics' own syncing would hang or fail where a rank has never seen a recording."""
        own = {
            key: {name: [part.metric_state for part in _parts(m)] for name, m in metrics.items()}
            for key, metrics in self._own.items()
        }
        ranks, results = from_all_ranks(own) if across_ranks else [own], {}
        for key in dict.fromkeys(key for rank in ranks for key in rank):
            metrics = self._fresh()
            for name, metric in metrics.items():
                shares = zip(*(rank[key][name] for rank in ranks if key in rank), strict=True)
                for part, states in zip(_parts(metric), shares, strict=True):
                    _merge(part, states)
            results[key] = {name: metric.compute() for name, metric in metrics.items()}
        overall = results.pop(_OVERALL, {})
        return {
            "overall": overall,
            "recordings": dict(sorted(results.items(), key=lambda item: str(item[0]))),
        }

    def reset(self) -> None:
        self._own = {}

    def _fresh(self) -> dict[str, Metric]:
        return {name: metric.clone() for name, metric in self._blank.items()}


def _parts(metric: Metric) -> list[Metric]:
    return [module for module in metric.modules() if isinstance(module, Metric)]


def _merge(metric: Metric, states: tuple[dict[str, Any], ...]) -> None:
    metric._update_count = len(states)
    for name, reduce in metric._reductions.items():
        shares = [state[name] for state in states]
        if isinstance(shares[0], list):
            merged: Any = [item for share in shares for item in share]
        elif len(shares) == 1:
            merged = shares[0]
        else:
            merged = reduce(torch.stack(shares)) if callable(reduce) else torch.stack(shares)
        setattr(metric, name, merged)
