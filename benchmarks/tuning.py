"""`raygraph tune` beside the same trials as separate commands, and beside the defaults."""

from pathlib import Path

from benchmarks.measure import Table
from benchmarks.whole_job import RAYGRAPH, tables_of, timed
from raygraph import Run
from raygraph.spelling import as_flag

TRIALS = 8
TIMED, MOST_OF_THE_TIME = "facebook", 0.5


def beside_separate_runs(data: Path, scratch: Path) -> Table:
    title = f"{TRIALS} trials (targets: no worse than the defaults; {MOST_OF_THE_TIME} of the time)"
    columns = "Defaults: validation / test", "Best: validation / test", "Finished", "Seconds"
    table = Table(title, "Graph", "Metric", *columns, "Separately, s", "Ratio")
    for name in ("cora", "facebook", "reddit_anomaly"):
        (folder := scratch / f"tune-{name}").mkdir()
        nodes, edges = tables_of(data, name)
        tables, search = ("--nodes", nodes, "--edges", edges), folder / "search"
        timed(*RAYGRAPH, "run", *tables, "--out", folder / "defaults")  # It compiles the kernels.
        seconds = sum(
            timed(*RAYGRAPH, *words)[0]
            for words in (
                ("import", *tables, "--out", folder / "graph"),
                ("tune", folder / "graph", "--out", search, "--trials", TRIALS),
                ("predict", search / "best", "--out", folder / "predictions.parquet"),
            )
        )
        default, best = (
            Run.open(run).metrics for run in (folder / "defaults/run", search / "best")
        )
        trials = best["trials"]
        metric = trials[0]["metric"]
        met, beside = best[f"val_{metric}"] >= default[f"val_{metric}"], ["", ""]
        if name == TIMED:
            separately = sum(
                timed(*RAYGRAPH, "run", *tables, "--out", folder / str(n), *flags_of(trial))[0]
                for n, trial in enumerate(trials)
            )
            met &= seconds <= MOST_OF_THE_TIME * separately
            beside = [f"{separately:.0f}", f"{seconds / separately:.2f}"]
        scores = (f"{m[f'val_{metric}']:.3f} / {m[f'test_{metric}']:.3f}" for m in (default, best))
        finished = sum(trial["state"] == "finished" for trial in trials)
        table.row(name, metric, *scores, finished, f"{seconds:.0f}", *beside, met=met)
    return table


def flags_of(trial: dict) -> list[str]:
    return [
        as_flag(name) if value is True else f"{as_flag(name)}={value}"
        for name, value in trial["settings"].items()
        if value is not False
    ]
