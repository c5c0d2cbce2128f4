"""`raygraph run` through `ray job submit` on three hosts, while links are counted and cut."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pyarrow import parquet

from raygraph.synthetic import generate_graph
from tests.clusters import wait_until
from tests.hosts import three_hosts
from tests.s3 import BUCKET, HOME, PREFIX, keys

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

NUM_NODES, WIDTH, EPOCHS = 40_000, 512, 3
FLAGS = f"--workers 2 --actors 2 --partitions 4 --epochs {EPOCHS} --hidden 16 --layers 2"
FLAGS += " --checkpoint-steps 5 --probabilities"

# Each worker reads its batches once, and says how many of their rows the other host has.
READ = """
import sys, numpy as np, psutil, ray, raygraph
pipeline = raygraph.Pipeline(sys.argv[1], cache_bytes=0).prepare(["train"])
store, actors = pipeline._store, pipeline._features.actors
here = lambda _=None: ray.get_runtime_context().get_node_id()
hosts = np.array(ray.get([actor.__ray_call__.remote(here) for actor in actors]))

@ray.remote(num_cpus=2)
class Reader:
    def read(self, rank):
        owners = [store.owners(store.nodes, batch.n_id.numpy())
                  for batch in pipeline.loader("train", rank=rank, world_size=2)]
        return int((hosts[np.concatenate(owners)] != here()).sum())

    def received(self):
        return psutil.net_io_counters(pernic=True)["eth0"].bytes_recv

readers = [Reader.remote() for _ in range(2)]
read = lambda: sum(ray.get([reader.read.remote(rank) for rank, reader in enumerate(readers)]))
received = lambda: sum(ray.get([reader.received.remote() for reader in readers]))
read()  # The hosts download their files.
before, rows = received(), read()
print("Counted:", rows, received() - before)
"""


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    sizes = {"num_edges": 5 * NUM_NODES, "num_features": WIDTH, "num_classes": 4}
    made = generate_graph(num_nodes=NUM_NODES, **sizes)
    parquet.write_table(made.nodes, folder / "nodes", row_group_size=8192, use_dictionary=False)
    parquet.write_table(made.edges, folder / "edges")
    return folder


@pytest.fixture(scope="module")
def on_one_machine(tables):
    command = f"{sys.executable} -m raygraph run --nodes nodes --edges edges --out job {FLAGS}"
    variables = {"OMP_NUM_THREADS": "1", "RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 0}'}
    subprocess.run(command.split(), cwd=tables, env=os.environ | variables, check=True, timeout=900)
    return tables / "job"


@pytest.fixture(scope="module")
def hosts(tables, on_one_machine):
    with three_hosts() as hosts:
        for name in ("nodes", "edges"):
            hosts.s3.upload_file(tables / name, BUCKET, f"{PREFIX}/{name}")
        yield hosts


def run_words(name):
    paths = f"--nodes {HOME}/nodes --edges {HOME}/edges --out {HOME}/{name}"
    return f"python -m raygraph run {paths} {FLAGS}".split()


def assert_is_one_machines(hosts, name, job):
    def fetched(key):
        return hosts.s3.get_object(Bucket=BUCKET, Key=f"{PREFIX}/{name}/{key}")["Body"].read()

    def scores(metrics):
        names = "epoch", "train_nodes", "val_nodes", "val_accuracy"
        return [[epoch[name] for name in names] for epoch in json.loads(metrics)["epochs"]]

    assert scores(fetched("run/metrics.json")) == scores((job / "run/metrics.json").read_text())
    found = parquet.read_table(io.BytesIO(fetched("predictions.parquet")))
    expected = parquet.read_table(job / "predictions.parquet")
    assert found["id"].to_pylist() == list(range(NUM_NODES))
    assert found["prediction"].equals(expected["prediction"])
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-6)
    assert not [key for key in keys(hosts.s3, name) if "checkpoint" in key or ".raygraph" in key]


def test_the_job_is_one_machines_and_leaves_the_head_alone(
    hosts, on_one_machine, tmp_path, record_property
):
    before = hosts.bytes_so_far()
    with hosts.job(tmp_path / "log", *run_words("calm")):
        pass
    moved = {name: np.subtract(now, before[name]) for name, now in hosts.bytes_so_far().items()}
    record_property("bytes", {name: counts.tolist() for name, counts in moved.items()})
    assert moved["head"].sum() < 0.05 * sum(sent for sent, _ in moved.values())
    assert_is_one_machines(hosts, "calm", on_one_machine)


def test_a_row_crosses_the_network_once(hosts, tmp_path, record_property):
    with hosts.job(tmp_path / "log", "python", "-c", READ, f"{HOME}/calm/graph"):
        pass
    rows, received = map(int, (tmp_path / "log").read_text().rpartition("Counted:")[2].split()[:2])
    record_property("rows and bytes", [rows, received])
    assert 1 <= received / (4 * WIDTH * rows) <= 1.2


def has_files(hosts, pattern):
    return any(hosts.disk("two").glob(f"raygraph-*/{pattern}"))


MOMENTS = {
    "import": lambda hosts: has_files(hosts, "spill/*/*"),
    "epoch": lambda hosts: "epoch/run/checkpoint/last.ckpt" in keys(hosts.s3, "epoch"),
    "predict": lambda hosts: keys(hosts.s3, "predict/run/best.pt") and has_files(hosts, "rows/*/*"),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_cut_link_changes_no_prediction(hosts, on_one_machine, tmp_path, moment):
    try:
        with hosts.job(tmp_path / "log", *run_words(moment)):
            wait_until(lambda: MOMENTS[moment](hosts), 600)
            hosts.cut("two")
    finally:
        hosts.replace("two")
    printed = (tmp_path / "log").read_text()
    assert ("Restarting the workers" in printed) == (moment == "epoch")
    assert ("again from the first layer" in printed) == (moment == "predict")
    assert_is_one_machines(hosts, moment, on_one_machine)
