"""A job's report, and another threshold afterwards."""

import re
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
from pyarrow import parquet

import raygraph
from raygraph.errors import InputError
from tests.tasks.labels.accounts import QUICK, accounts
from tests.tasks.labels.parts import ratings

NODES, EDGES = accounts()
MARKUP = "</td><script>alert(1)</script><img src=x>"
NOISY = NODES.label ^ (np.arange(900) % 9 == 0)
TAGS = {"html", "meta", "style", "title", "section", "div", "h1", "h2", "p", "pre"}
TAGS |= {"table", "tr", "th", "td", "svg", "text", "path"}


class Report(HTMLParser):
    """Its texts, by section."""

    def __init__(self, job):
        super().__init__()
        self.tags, self.attributes, self.sections, self._texts = set(), set(), {}, []
        self.feed((job / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        if self.lasttag == "h2":
            self._texts = self.sections[text] = []
        elif text.strip():
            self._texts.append(text)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    nodes = NODES.assign(label=np.where(NOISY, "x" + MARKUP, "ok")).rename(columns={"age": MARKUP})
    nodes.to_parquet(folder / "my nodes.parquet")
    EDGES.to_parquet(folder / "edges.parquet")
    raygraph.run(folder / "my nodes.parquet", folder / "edges.parquet", folder / "job", **QUICK)
    return folder / "job"


def rows_in(run, split):
    return run.predictions(labels=True).to_pandas().query("split == @split")


def test_users_text_stays_text_and_nothing_is_loaded(job):
    report = Report(job)
    assert report.tags == TAGS
    assert not report.attributes & {"src", "href"}
    assert MARKUP in report.sections["Columns that matter"][:6]
    assert "x" + MARKUP in report.sections["Confusion"]


def test_its_figures_are_those_of_the_predictions(job):
    sections, run = Report(job).sections, raygraph.Run.open(job / "run")
    rows = rows_in(run, "test")
    counts = rows.groupby(["label", "prediction"]).size().tolist()
    assert [int(text) for text in sections["Confusion"] if text.isdigit()] == counts
    flagged, texts = rows[rows.probability >= 0.7], sections["Precision and recall"]
    at = len(texts) - texts[::-1].index("0.7")
    assert texts[at : at + 2] == [str(len(flagged)), f"{(flagged.label != 'ok').mean():.1%}"]
    assert sum(map(int, sections["By degree"][5::3])) == len(rows)
    assert f"{run.metrics['test_roc_auc']:.4f}" in sections["Leaderboard"]
    assert {"Learning curves", "Calibration"} < sections.keys()


def test_its_command_repeats_the_job(job, command):
    words = shlex.split(Report(job).sections["To repeat it"][1])
    assert "finished already" in command(*words[1:])


def test_quantities_have_residuals_and_times_their_groups(tmp_path):
    edges = ratings(timed=True).assign(good=lambda rows: rows.good + rows.amount / 7)
    raygraph.run(None, edges, tmp_path, edge_label="good", epochs=1, runtime="local")
    assert {"Residuals", "By degree and time"} < Report(tmp_path).sections.keys()


def test_a_report_of_the_users_stays(tmp_path):
    raygraph.run(NODES, EDGES, tmp_path, model="gcn", epochs=1, runtime="local")
    (tmp_path / "report.html").write_text("mine")
    raygraph.run(NODES, EDGES, tmp_path, model="gcn", epochs=1, runtime="local")
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize("wanted", [0.6, 0.85])
def test_a_threshold_for_a_wanted_precision_has_the_best_recall(job, wanted):
    run = raygraph.Run.open(job / "run")
    rows = rows_in(run.with_threshold(f"precision={wanted}"), "val")
    rows = rows.sort_values("probability", ascending=False)
    is_rare = rows.label != "ok"
    found, is_flagged = is_rare.cumsum(), rows.prediction != "ok"
    assert is_rare[is_flagged].mean() >= wanted
    assert is_rare[is_flagged].sum() == found[found >= wanted * np.arange(1, len(rows) + 1)].max()


def test_the_commands_change_it_without_training(job, tmp_path, command, refusal):
    weights = {file: file.read_bytes() for file in (job / "run").iterdir() if file.is_file()}
    words = shlex.split(Report(job).sections["To repeat it"][1])[1:]
    command("predict", job / "run", "--threshold", 0.05, "--out", tmp_path / "low")
    assert "Epoch" not in command(*words, "--threshold", 0.05)
    for file in (tmp_path / "low", job / "predictions.parquet"):
        rows = parquet.read_table(file).to_pandas()
        assert ((rows.prediction != "ok") == (rows.probability >= 0.05)).all()
    command(*words)
    rows = parquet.read_table(job / "predictions.parquet").to_pandas()
    assert ((rows.prediction != "ok") == (rows.probability >= 0.5)).all()
    assert all(file.read_bytes() == was for file, was in weights.items())
    assert "precision=0.9" in refusal(
        "predict", job / "run", "--threshold", "x", "--out", tmp_path / "x"
    )


def test_a_precision_out_of_reach_is_refused():
    coin = NODES.assign(noise=0.0, age=1.0, flag=0, shop="a", label=np.arange(900) % 3 == 0)
    run = raygraph.run(coin, EDGES[:0], model="gcn", epochs=1, runtime="local")
    with pytest.raises(InputError, match=re.escape("a precision above 0.")):
        run.with_threshold("precision=0.9")
