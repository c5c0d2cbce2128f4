import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import raygraph
from raygraph import Graph, RaygraphError, Run
from raygraph.learners.space import with_settings
from raygraph.literals import values_of
from tests.clusters import ended_at_exit, wait_until
from tests.graphs import generated_tables, numbered_data, snapshot

pytestmark = pytest.mark.slow_on_ray

FRAIL = """
import os
import torch
from torch_geometric.nn import GraphSAGE

class Frail(GraphSAGE):
    def __init__(self, in_channels, out_channels, fate):
        super().__init__(in_channels, 8, 2, out_channels)
        self.fate = fate

    def forward(self, x, edge_index):
        if self.training and self.fate == "greedy":
            torch.empty(1 << 50)
        if self.training and self.fate == "killed":
            os.kill(os.getpid(), 9)
        return super().forward(x, edge_index) * (torch.nan if self.fate == "wild" else 1)
"""


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return Graph.from_tables(*generated_tables(folder, 600), folder / "graph")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frail.py").write_text(FRAIL)


def trials():
    return json.loads(Path("search/manifest.json").read_text())["trials"]


def test_the_best_is_an_ordinary_run_and_no_worse_than_the_defaults(
    graph, runtime, command, capsys
):
    workers = 2 if runtime == "ray" else 1
    where = "--runtime", runtime, "--workers", workers, "--plans", "plans"
    printed = command("tune", graph.path, "--out", "search", "--trials", 7, "--epochs", 8, *where)
    best, ended = Run.open("search/best"), trials()
    starts = [line.split()[0] for line in printed.splitlines() if line]
    assert starts[:8] == ["trial", *"1234567"]
    assert {"constant", "Kept"} < set(starts)
    assert [ended[0]["settings"], ended[0]["state"]] == [{}, "finished"]
    assert {trial["state"] for trial in ended} == {"finished", "ended early"}
    assert len(list(Path("plans").iterdir())) == 6  # Three sizes of context, for two splits.
    finished = [trial["value"] for trial in ended if trial["state"] == "finished"]
    assert best.predict("out")["val_accuracy"] == best.metrics["val_accuracy"] >= max(finished)
    if runtime == "local":
        for trial in (t for t in ended if t["state"] == "finished"):
            alone = raygraph.train(
                graph, f"run{trial['number']}", **with_settings({"epochs": 8}, trial["settings"])
            )
            weights = Run.open(f"search/trials/{trial['number']}").model().state_dict()
            torch.testing.assert_close(alone.model().state_dict(), weights, rtol=0, atol=0)


def test_a_trial_that_fails_costs_only_itself(graph, runtime):
    causes = {"fine": None, "wild": "diverged", "greedy": "can't allocate memory"}
    causes |= {"killed": "Its process ended"} if runtime == "ray" else {}
    space = {"model_arg.fate": np.array(list(causes))}
    best = raygraph.tune(
        graph, "search", "frail.py:Frail", trials=7, space=space, epochs=1, runtime=runtime
    )
    errors = {t["settings"]["model_arg.fate"]: t.get("error") for t in best.metrics["trials"]}
    assert len(best.metrics["trials"]) == len(errors)
    assert errors.pop("fine") is causes.pop("fine")
    assert all(causes[fate] in errors[fate] for fate in causes)
    assert best.model().net.fate == "fine"


@pytest.mark.slow
def test_a_trial_that_takes_the_process_with_it_is_given_up(graph, command):
    words = "tune", graph.path, "--out=search", "--epochs=1", "--model=frail.py:Frail"
    words += ("--space=model_arg.fate=killed,fine",)
    for _ in range(2):
        assert (
            subprocess.run([sys.executable, "-m", "raygraph", *words], timeout=200).returncode == -9
        )
    command(*words)
    assert [trial["state"] for trial in trials()] == ["failed", "finished"]


def test_a_search_in_which_all_fail_says_why(graph):
    with pytest.raises(RaygraphError, match=r"No trial has finished.*\n.*diverged"):
        raygraph.tune(graph, "search", "frail.py:Frail", trials=1, model_args={"fate": "wild"})


def test_test_labels_play_no_part(tmp_path):
    data, found = numbered_data(), []
    for name in ("one", "other"):
        data.y[data.test_idx] = (data.y[data.test_idx] + 1) % 3
        run = raygraph.tune(
            Graph.from_pyg(data, f"{name}-graph"), name, trials=3, epochs=3, hidden=8
        )
        found.append([run.metrics["trial"], [t["value"] for t in run.metrics["trials"]]])
    assert found[0] == found[1]


def test_a_search_goes_on_and_is_replaced_only_when_asked(graph, command, refusal):
    words = "tune", graph.path, "--out", "search", "--epochs=2", "--hidden=8", "--metric=loss"
    space = "--space", "weight-decay=0..0.01", "layers=1..3", "model=gcn,sage"
    command(*words, *space, "--trials=2")
    before = trials()
    assert "validation loss" in command(*words, *space, "--trials=4")
    assert trials()[:2] == before
    assert len({json.dumps(trial["settings"]) for trial in trials()}) == 4
    assert Run.open("search/best").metrics["val_loss"] == min(t["value"] for t in trials())
    files = snapshot(Path("search"))
    assert "began with the space" in refusal(*words, "--trials=5")
    assert snapshot(Path("search")) == files
    command(*words, "--trials=1", "--overwrite")
    assert [path.name for path in Path("search/trials").iterdir()] == ["1"]


@pytest.mark.slow
def test_a_killed_search_goes_on(graph, runtime, command, request):
    words = "tune", graph.path, "--out=search", "--trials=6", "--epochs=30", f"--runtime={runtime}"
    address = {"RAY_ADDRESS": request.getfixturevalue("two_cpus")} if runtime == "ray" else {}
    with ended_at_exit(
        [sys.executable, "-m", "raygraph", *words], env=os.environ | address
    ) as driver:
        wait_until(lambda: Path("search/manifest.json").exists() and trials(), 200)
        driver.kill()
    before = trials()
    assert len(before) < 6
    command(*words)
    assert trials()[: len(before)] == before
    assert [trial["number"] for trial in trials()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space epochs=1,2", 'Cannot search "epochs"'),
        ("--space lr=0.1..0.01", "The space of lr must be"),
        ("--space lr=0.1,0.2 --lr 0.1", "--lr is both given and searched"),
        ("--space dropout=0,1", "--dropout must be"),
        ("--space lr=fast,slow", "--lr must be"),
        ("--space num_auxiliary_nodes=4..8", "give choices and no range"),
        ("--model sage --space model_arg.heads=1,2", "not for sage"),
        ("--trials 0", "--trials must be"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(graph, refusal, flags, message):
    assert message in refusal("tune", graph.path, "--out=search", *flags.split())
    assert not Path("search").exists()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3..0.1", (0.001, 0.1)),
        ("2,3", [2, 3]),
        ("true,false", [True, False]),
        ("gcn,../my.py:Net", ["gcn", "../my.py:Net"]),
        ("None,cat", [None, "cat"]),
        ("[10,5],[4]", [[10, 5], [4]]),
    ],
)
def test_values_on_the_command_line(text, values):
    assert values_of(text) == values
