"""A job stays whole through whatever fails, can be moved, and is never kept when it is stale."""

import os
import shutil
import subprocess
import sys

import pytest
from pyarrow import parquet

import raygraph
from raygraph.learners.network import checkpoints
from raygraph.store import successor
from raygraph.store.publish import hidden_folder
from tests.graphs import snapshot, write_table

RUN = ["run", "--nodes=nodes", "--edges=edges", "--out=job", "--epochs=2", "--hidden=4"]
MODEL = """
import torch
from torch_geometric.nn import GCNConv

SCALE = 1


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels, hidden_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels, cached=True)

    def forward(self, x, edge_index):
        return self.conv(SCALE * x, edge_index)
"""


def write_tables(folder, count=30, label="{}"):
    rows = "".join(f"{n},{n % 7},{label.format(n % 2)}\n" for n in range(count))
    write_table(folder / "nodes", "id,a,label\n" + rows)
    write_table(folder / "edges", "src,dst\n0,1\n1,2\n")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path)
    return tmp_path


def assert_whole(job, count):
    names = {path.name for path in job.iterdir()}
    assert names == {"graph", "predictions.parquet", "report.html", "run"}
    run = raygraph.Run.open(job / "run")
    run.predict(job.parent / "again")
    rows = parquet.read_table(job / "predictions.parquet")
    assert (len(rows), rows.equals(parquet.read_table(job.parent / "again"))) == (count, True)


def test_a_refused_or_failed_overwrite_leaves_the_job_as_it_was(folder, command, refusal):
    command(*RUN)
    before = snapshot(folder / "job")
    write_tables(folder, 40)
    for flags, message in (
        (["--label=lable"], 'no column "lable"'),
        (["--edge-weight=w"], 'no column "w"'),
        (["--lr=1e30", "--epochs=9"], "diverged"),
    ):
        assert message in refusal(*RUN, "--overwrite", *flags)
        assert snapshot(folder / "job") == before
    for name in ("run/notes.txt", "graph/plans/notes.txt"):
        notes = write_table(folder / "job" / name, "The model in production.")
        assert "notes.txt" in refusal(*RUN, "--overwrite")
        notes.unlink()
    assert snapshot(folder / "job") == before
    assert f"The run is in {folder / 'job/run'}" in command(*RUN, "--overwrite")
    assert_whole(folder / "job", 40)
    raygraph.Run.open((folder / "job/run").rename(folder / "alone")).predict(folder / "again")


def test_an_interrupted_overwrite_goes_on_beside_the_whole_job(
    folder, command, monkeypatch, capsys
):
    command(*RUN)
    write_tables(folder, 40)
    save, words = checkpoints.EverySoManySteps._save, [*RUN, "--overwrite", "--checkpoint-steps=1"]

    def save_and_stop(self, trainer):
        save(self, trainer)
        raise OSError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.EverySoManySteps, "_save", save_and_stop)
        assert raygraph.cli.main(words) == 1
    assert raygraph.Run.open("job/run").predict("again")["nodes"] == 30
    assert raygraph.cli.main([*words, "--resume"]) == 0
    assert "to resume auto" in capsys.readouterr().err
    assert_whole(folder / "job", 40)


@pytest.mark.parametrize("moves", [1, 2])
def test_a_kill_while_the_jobs_change_places_is_made_good(folder, command, monkeypatch, moves):
    command(*RUN)
    write_tables(folder, 40)
    move, done = successor._move, []

    def move_or_stop(*places):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(move(*places))

    with monkeypatch.context() as patch:
        patch.setattr(successor, "_move", move_or_stop)
        assert raygraph.cli.main([*RUN, "--overwrite"]) == 130
    assert "finished already" in command(*RUN)
    assert_whole(folder / "job", 40)


def test_a_copy_of_a_job_has_its_own_graph(folder, command):
    command(*RUN)
    (folder / "elsewhere").mkdir()
    shutil.copytree(folder / "job", folder / "elsewhere/copy")
    write_tables(folder, 40)
    command(*RUN, "--overwrite")
    assert_whole(folder / "elsewhere/copy", 30)
    assert_whole((folder / "job").rename(folder / "moved"), 40)
    assert "finished already" in command(*RUN, "--out=moved")


def test_another_table_of_the_same_size_and_mtime_is_noticed(folder, command, refusal):
    command(*RUN)
    status = (folder / "nodes").stat()
    write_table(folder / "nodes", (folder / "nodes").read_text().replace(",1\n", ",2\n"))
    os.utime(folder / "nodes", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "from other tables" in refusal(*RUN)


def test_a_run_and_a_search_know_their_models_code(folder, command, refusal):
    write_table(folder / "model.py", MODEL)
    model, predict = "--model=model.py:Net", ["predict", "job/run", "--out=again"]
    search = ["tune", "job/graph", "--out=search", "--trials=1", "--epochs=1", model]
    command(*RUN, model)
    command(*search)
    write_table(folder / "model.py", f"# A comment.\n{MODEL}\n\ndef unrelated(): ...\n")
    assert "finished already" in command(*RUN, model)
    write_table(folder / "model.py", MODEL.replace("SCALE = 1", "SCALE = 2"))
    for words in ([*RUN, model], [*predict, model], search):
        assert "has changed" in refusal(*words)
    command(*predict, model, "--changed-model")
    assert not parquet.read_table("again").equals(parquet.read_table("job/predictions.parquet"))


def test_a_search_is_replaced_only_by_a_whole_one_and_without_a_users_file(
    folder, command, refusal
):
    command("import", *RUN[1:3], "--out=graph")
    words = ["tune", "graph", "--out=search", "--trials=1", "--epochs=1"]
    command(*words)
    notes = write_table(folder / "search/trials/1/analysis.ipynb", "A day's work.")
    assert "analysis.ipynb" in refusal(*words, "--overwrite")
    notes.unlink()
    before = snapshot(folder / "search")
    assert raygraph.cli.main([*words, "--overwrite", "--lr=1e30", "--epochs=9"]) == 1
    assert before.items() <= snapshot(folder / "search").items()
    command(*words, "--overwrite", "--hidden=4")
    assert sorted(path.name for path in (folder / "search").iterdir()) == [
        "best",
        "manifest.json",
        "trials",
    ]
    assert "Kept trial" in command(*words, "--hidden=4", "--trials=2")


def test_what_a_killed_write_has_left_goes_with_the_next(folder, command):
    alive, killed = hidden_folder(folder), hidden_folder(folder)
    killed._lock.release()
    killed.path.with_suffix(".lock").touch()
    command("import", *RUN[1:3], "--out=graph")
    assert (alive.path.exists(), list(folder.glob(f"{killed.path.name}*"))) == (True, [])
    alive.close()


@pytest.mark.parametrize(
    ("flags", "message", "needs_graph"),
    [
        (["--workers=0"], "--workers must be", False),
        (["--checkpoint-steps=0"], "--checkpoint-steps must be", False),
        (["--task=link", "--plans=plans"], "--plans is not for", False),
        (["--model-arg", "a=" + "[" * 5000], "nested too deeply", False),
        (["--probabilities"], "--probabilities needs classes", True),
        (["--embeddings", "--model=MLP"], "your own model, --embeddings needs", True),
    ],
)
def test_flags_are_checked_before_the_work(folder, refusal, flags, message, needs_graph):
    write_tables(folder, label="{}.5")
    assert message in refusal(*RUN, *flags)
    assert [path.name for path in folder.glob("job/*")] == ["graph"] * needs_graph
    assert not (folder / "job/graph/plans").exists()


def test_a_users_file_where_the_predictions_go_is_noticed_first(folder, refusal):
    (folder / "job").mkdir()
    write_table(folder / "job/predictions.parquet", "Mine.")
    assert "will not touch" in refusal(*RUN)
    assert not (folder / "job/graph").exists()


def test_a_reader_that_has_had_enough_is_no_error(command):
    command("import", *RUN[1:3], "--out=graph")
    read, write = os.pipe()
    os.close(read)
    words = [sys.executable, "-m", "raygraph", "info", "graph"]
    done = subprocess.run(words, stdout=write, stderr=subprocess.PIPE, timeout=60)
    os.close(write)
    assert done.stderr == b""
