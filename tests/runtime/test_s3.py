"""Object storage, for a user whose rights end at one prefix."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyarrow import parquet

from raygraph import Graph, NodeWise, Pipeline, RaygraphError, Run, train
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.runtime.workers import Workers
from raygraph.store import location, predictions, publish
from raygraph.store.location import Location
from raygraph.store.plan import find_plan
from raygraph.store.run import RUN_FORMAT
from tests.conftest import ROOT
from tests.graphs import generated_tables, numbered_data
from tests.s3 import BUCKET, HOME, PREFIX, READ_ONLY, keys, s3_server, start_outage


@pytest.fixture(scope="module")
def s3():
    with s3_server() as (variables, owner), pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        location._connected.cache_clear()
        yield owner


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return Graph.from_tables(*generated_tables(folder, 300), folder / "graph")


@pytest.fixture(scope="module")
def run(s3, graph):
    return train(graph, f"{HOME}/run", epochs=1)


def test_a_short_outage_costs_only_time_and_a_long_one_is_named(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGRAPH_CACHE", str(tmp_path))
    store = Graph.from_pyg(numbered_data(), f"{HOME}/outage")._store
    start_outage(s3, 6)
    assert store.shard(store.nodes, "x", 0)[1].tolist() == [1, -1]
    with monkeypatch.context() as patch:
        patch.setattr(location, "_TRIES_OF_A_REQUEST", 2)
        location._connected.cache_clear()
        start_outage(s3, 60)
        try:
            with pytest.raises(RaygraphError, match=r"Cannot fetch .* once the storage answers"):
                store.origin(store.edges)
        finally:
            start_outage(s3, 0)
            location._connected.cache_clear()
    assert len(store.origin(store.edges)[0]) == store.num_edges


class Cut:
    """Interrupts the n-th step that changes the bucket, and all later ones, as a kill would."""

    def __init__(self, monkeypatch, steps):
        self.left = steps
        for owner, name in ((publish, "upload"), (Location, "remove"), (predictions, "_copy")):
            monkeypatch.setattr(owner, name, self._counted(getattr(owner, name)))

    def _counted(self, step):
        def counted(*arguments):
            self.left -= 1
            if self.left < 0:
                raise KeyboardInterrupt
            step(*arguments)

        return counted


def is_cut_short(steps, work):
    with pytest.MonkeyPatch.context() as patch:
        cut = Cut(patch, steps)
        try:
            work()
        except KeyboardInterrupt:
            assert cut.left < 0
    return cut.left < 0


def test_the_rights_end_at_the_prefix(s3):
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        Location.of(HOME).filesystem.create_dir(f"{BUCKET}/{PREFIX}/folder")


def test_any_name_of_an_object(s3, tmp_path):
    names = ["nodes (1).csv", "a#1.csv", "100%25.csv", "why?.csv", "thé + lait.csv"]
    for number, name in enumerate(names):
        s3.put_object(
            Bucket=BUCKET, Key=f"{PREFIX}/odd names/{name}", Body=f"src,dst\n{number},9\n"
        )
    every = Graph.from_tables(None, f"{HOME}/odd names", f"{HOME}/graph #1 (new)")
    assert every.node_ids.to_pylist() == [0, 1, 2, 3, 4, 9]
    for number, name in enumerate(["nodes (1).csv", "a#1.csv", "100%2525.csv", "why%3F.csv"]):
        one = Graph.from_tables(None, f"{HOME}/odd%20names/{name}", tmp_path / str(number))
        assert one.node_ids.to_pylist() == [number, 9]
    assert Location.of(f"{HOME}/a").filesystem is Location.of(f"{HOME}/b").filesystem


def test_what_cannot_be_written_is_refused_before_the_work(s3, graph, run, monkeypatch):
    shelf = f"s3://{BUCKET}/{READ_ONLY}"
    monkeypatch.setattr(PlanRequest, "build", lambda *_, **__: pytest.fail("planned"))
    monkeypatch.setattr(Workers, "predicting", lambda *_: pytest.fail("predicted"))
    for work in (
        lambda: Graph.from_tables(None, "there is no such file", f"{shelf}/graph"),
        lambda: Pipeline(graph, plans=f"{shelf}/plans").plan(runtime="local"),
        lambda: train(graph, f"{shelf}/run", batch_size=7),
        lambda: run.predict(f"{shelf}/out.parquet"),
        lambda: run.predict(f"{shelf}/parts/"),
    ):
        with pytest.raises(RaygraphError, match=f"Cannot write to {shelf}.*ACCESS_DENIED"):
            work()


@pytest.mark.slow
def test_an_overwrite_leaves_the_old_graph_or_the_new(s3):
    old = ROOT / "tests/samples/v1/graph"
    for file in filter(lambda path: path.is_file(), old.rglob("*")):
        s3.upload_file(file, BUCKET, f"{PREFIX}/replaced/{file.relative_to(old)}")
    uri, edges = f"{HOME}/replaced", pa.table({"src": [0], "dst": [1]})
    found = [Graph.open(uri).num_nodes]
    for steps in range(2, 99, 3):
        is_cut = is_cut_short(steps, lambda: Graph.from_tables(None, edges, uri, overwrite=True))
        found.append(len(Graph.open(uri).node_ids))
        if found[-1] == 2:
            break
    assert (is_cut, found[-2:]) == (True, [Graph.open(old).num_nodes, 2])
    Graph.from_pyg(numbered_data(), uri, partitions=1, overwrite=True)
    with (Location.of(uri) / "manifest.json").open() as file:
        manifest = json.loads(file.read())
    own = [f"replaced/{manifest['under']}/{name}" for name in manifest["files"]]
    assert keys(s3, "replaced/") == [*own, "replaced/manifest.json"]


def test_a_store_that_is_copied_from_object_storage_opens(s3, tmp_path):
    Graph.from_pyg(numbered_data(), f"{HOME}/copied", partitions=1)
    for key in keys(s3, "copied/"):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(BUCKET, f"{PREFIX}/{key}", tmp_path / key)
    assert len(Graph.open(tmp_path / "copied").node_ids) == 200
    Graph.from_pyg(numbered_data(), tmp_path / "copied", overwrite=True)
    assert not list(tmp_path.glob("copied/files-*"))


@pytest.mark.slow
def test_an_overwrite_leaves_the_old_run_or_the_new(s3, graph, run, tmp_path):
    train(graph, tmp_path, epochs=2)

    def replace():
        with publish.publish_folder(Location.of(run.path), RUN_FORMAT, overwrite=True) as staged:
            for file in tmp_path.iterdir():
                (staged / file.name).write_bytes(file.read_bytes())

    found = []
    for steps in range(3, 99, 2):
        is_cut = is_cut_short(steps, replace)
        found.append(len(Run.open(run.path).metrics["epochs"]))
        if not is_cut:
            break
    assert found == sorted(found)
    assert (found[0], found[-2]) == (1, 2)
    assert keys(s3, "run/") == sorted(f"run/{file.name}" for file in tmp_path.iterdir())


def test_parts_that_were_not_put_in_place_are_kept(s3, graph, capsys, tmp_path):
    run = train(graph, tmp_path, epochs=1)
    run.predict(f"{HOME}/parts/")
    assert keys(s3, "parts/") == ["parts/_SUCCESS", "parts/part-000000.parquet"]
    assert is_cut_short(4, lambda: run.predict(f"{HOME}/parts/"))
    kept = Location.of(capsys.readouterr().err.partition("predictions are in ")[2].strip(".\n"))
    assert (
        len(parquet.read_table(kept.path + "/part-000000.parquet", filesystem=kept.filesystem))
        == 300
    )


@pytest.mark.parametrize("remote", [False, True])
def test_two_jobs_that_build_the_same_plan_both_get_it(s3, numbered, tmp_path, remote):
    store, root = numbered._store, Location.of(f"{HOME}/plans" if remote else tmp_path)
    request = PlanRequest.of(store, NodeWise(batch_size=9), "train")
    with ThreadPoolExecutor() as pool:
        plans = list(
            pool.map(lambda _: request.build(Threads(store.topology(), 1), root), range(4))
        )
    assert {plan.digest for plan in plans} == {find_plan(root, request.inputs(gpu=False)).digest}
    assert len(root.listing()) == 1


@pytest.mark.slow
def test_a_job_is_replaced_only_by_a_whole_one(s3, tmp_path, command, refusal):
    def words(count):
        nodes, edges = generated_tables(tmp_path, count)
        return "run", "--nodes", nodes, "--edges", edges, "--out", f"{HOME}/job", "--epochs=1"

    command(*words(200))
    before = keys(s3, "job")
    assert 'no column "w"' in refusal(*words(300), "--overwrite", "--edge-weight=w")
    assert keys(s3, "job") == before
    command(*words(300), "--overwrite")
    assert len(keys(s3, "job")) == len(before)
    assert Run.open(f"{HOME}/job/run").predict(tmp_path / "out")["nodes"] == 300
    assert "300 nodes already" in command(*words(300))
