"""The sections of a report."""

from collections.abc import Iterator, Mapping
from html import escape

import numpy as np

from raygraph.leaderboard import leaderboard_table, verdicts
from raygraph.metrics import METRIC_TITLES, SPLIT_TITLES, Metrics, described, headline
from raygraph.report.findings import Findings
from raygraph.report.markup import chart, code, section, table

MARK = "<!doctype html><!-- raygraph's report -->"

_BINS, _GROUPS, _MOST_CLASSES, _MOST_POINTS = 10, 6, 10, 500
_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_HEAD = """<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root{color-scheme:light dark}
body{font:15px/1.5 system-ui,sans-serif;max-width:940px;margin:2em auto;padding:0 1em}
h1,p{overflow-wrap:anywhere}h2{font-size:1.2em;margin:1.8em 0 0}p{margin:.3em 0 .8em}
section>div{display:flex;flex-wrap:wrap;gap:1em 2.5em;align-items:start;overflow-x:auto}
svg{width:440px;max-width:100%;font-size:12px;fill:currentColor}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th,td{padding:.15em .7em;text-align:right;border-bottom:1px solid #8884;max-width:24em}
th:first-child,td:first-child{text-align:left;padding-left:0;overflow-wrap:break-word}
pre{white-space:pre-wrap;overflow-wrap:anywhere;background:#8882;padding:.7em;margin:0;width:100%}
</style>"""


def page(
    title: str,
    metrics: Metrics,
    findings: Findings | None,
    command: str,
    versions: Mapping[str, str],
) -> str:
    scores = "".join(described(metrics, split) for split in ("val", "test"))[2:]
    parts = [MARK, _HEAD, f"<title>{escape(title)}</title><h1>{escape(title)}</h1>"]
    parts += [f"<p>{escape(scores[:1].upper() + scores[1:])}</p>", *_of_the_run(metrics)]
    parts += _of_the_rows(findings) if findings else ()
    about = "The command, and the versions that wrote this report."
    parts.append(
        section(
            "To repeat it", about, code(command), table(list(versions), [list(versions.values())])
        )
    )
    return "\n".join(parts) + "</html>\n"


def _of_the_run(metrics: Metrics) -> Iterator[str]:
    if "leaderboard" in metrics:
        header, *rows = leaderboard_table(metrics)
        about = [
            "Each method on the same held-out rows. The last is the run's.",
            *verdicts(metrics),
        ]
        if scores := described(metrics.get("earlier", {}), "test"):
            about.append(f"The earlier run has{scores[1:]}.")
        yield section("Leaderboard", " ".join(about), table(header, rows))
    epochs, charts = metrics["epochs"], []
    for name in ("loss", headline(epochs[0], "val")):
        splits = [split for split in ("train", "val") if f"{split}_{name}" in epochs[0]]
        numbers = [epoch["epoch"] for epoch in epochs]
        lines = {
            SPLIT_TITLES[s]: (numbers, [epoch[f"{s}_{name}"] for epoch in epochs]) for s in splits
        }
        charts += [chart("epoch", METRIC_TITLES[name], lines)] if name and lines else []
    yield section("Learning curves", f"Epoch {metrics['best_epoch']} was kept.", *charts)
    if len(errors := metrics.get("test_rmse_by_horizon", ())) > 1 and None not in errors:
        line = np.arange(len(errors)) + 1, errors
        yield section("By horizon", "On the test steps.", chart("steps ahead", "RMSE", {"": line}))


def _of_the_rows(found: Findings) -> Iterator[str]:
    on = f"On {len(found.labels):,} {SPLIT_TITLES[found.split]} rows"
    if found.classes is None:
        yield _residuals(found, on)
    elif found.scores is not None:
        if len(found.classes) == 2 and len(np.unique(found.labels)) == 2:
            yield _thresholds(found, on)
        yield from (_calibration(found, on), _confusion(found, on))
    kinds = {"Degree": found.degrees, "Time": found.times}
    if tables := [_by(name, values, found) for name, values in kinds.items() if values is not None]:
        title = " and ".join(name.lower() for name, values in kinds.items() if values is not None)
        yield section(f"By {title}", f"{on}, in groups of about one size.", *tables)
    if found.columns:
        about = "How far a score moves on average without the column, over a few held-out rows."
        yield section("Columns that matter", about, table(["Column", "Mean effect"], found.columns))


def _thresholds(found: Findings, on: str) -> str:
    assert found.scores is not None
    assert found.classes is not None
    is_rare, sign = found.labels == found.rare_class, 1 if found.rare_class else -1
    order = np.argsort(-sign * found.scores, kind="stable")
    hits, ends = (
        is_rare[order].cumsum(),
        np.flatnonzero(np.diff(found.scores[order], append=np.inf)),
    )
    ends = ends[np.linspace(0, len(ends) - 1, _MOST_POINTS).astype(int)]
    curve = chart("recall", "precision", {"": (hits[ends] / hits[-1], hits[ends] / (ends + 1))})
    rows = []
    for threshold in _THRESHOLDS:
        if (is_flagged := (found.scores >= threshold) == found.rare_class).any():
            shares = is_rare[is_flagged].mean(), is_flagged[is_rare].mean()
            rows.append([threshold, int(is_flagged.sum()), *(f"{share:.1%}" for share in shares)])
    about = (
        f'{on}, for "{found.classes[found.rare_class]}". A threshold is the least probability of '
        f'"{found.classes[1]}". predict --threshold changes it without training.'
    )
    return section(
        "Precision and recall",
        about,
        curve,
        table(["Threshold", "Flagged", "Precision", "Recall"], rows),
    )


def _calibration(found: Findings, on: str) -> str:
    assert found.scores is not None
    is_so = found.labels == (1 if len(found.classes or ()) == 2 else found.predictions)
    groups = np.array_split(found.scores.argsort(kind="stable"), min(_BINS, len(is_so)))
    line = [found.scores[own].mean() for own in groups], [is_so[own].mean() for own in groups]
    about = f"{on}, in {len(groups)} groups by probability: how often it came true."
    return section(
        "Calibration",
        about,
        chart("probability", "came true", {"the run": line, "ideal": ([0, 1], [0, 1])}),
    )


def _confusion(found: Findings, on: str) -> str:
    assert found.classes is not None
    counts = np.bincount(np.concatenate([found.labels, found.predictions]))
    shown = np.sort(
        np.argsort(-counts, kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts))]
    )
    places, names = np.full(len(counts), len(shown)), [str(found.classes[n]) for n in shown]
    places[shown] = np.arange(len(shown))
    if np.count_nonzero(counts) > len(shown):
        names.append("all others")
    matrix = np.zeros((len(names), len(names)), np.int64)
    np.add.at(matrix, (places[found.labels], places[found.predictions]), 1)
    rows = [[name, *own] for name, own in zip(names, matrix.tolist(), strict=True)]
    return section(
        "Confusion",
        f"{on}: a row for each true class, and a column for each predicted one.",
        table(["", *names], rows),
    )


def _residuals(found: Findings, on: str) -> str:
    errors, some = (
        found.labels - found.predictions,
        slice(None, None, len(found.labels) // _MOST_POINTS + 1),
    )
    ends = [found.predictions[some].min(), found.predictions[some].max()]
    lines = {"rows": (found.predictions[some], errors[some]), "no error": (ends, [0, 0])}
    shares = [0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99]
    rows = zip(
        (f"{share:.0%}" for share in shares), np.quantile(errors, shares).tolist(), strict=True
    )
    parts = chart("prediction", "residual", lines, dots=True), table(["Quantile", "Residual"], rows)
    return section("Residuals", f"{on}: the label less the prediction.", *parts)


def _by(name: str, values: np.ndarray, found: Findings) -> str:
    """Equal values stay in one group."""
    starts = np.unique(np.sort(values)[np.arange(_GROUPS) * len(values) // _GROUPS])
    groups, rows = starts.searchsorted(values, "right") - 1, []
    for own in (groups == group for group in range(len(starts))):
        span = " to ".join(map(str, np.unique([values[own].min(), values[own].max()])))
        errors = found.labels[own] - found.predictions[own]
        score = (
            float(np.sqrt(np.mean(errors**2)))
            if found.classes is None
            else f"{np.mean(errors == 0):.1%}"
        )
        rows.append([span, int(own.sum()), score])
    return table([name, "Rows", "RMSE" if found.classes is None else "Accuracy"], rows)
