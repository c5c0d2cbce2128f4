"""Everything on an S3 server on the loopback address."""

import io
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL

import boto3
import pytest
from pyarrow import parquet

from raygraph import Graph, NodeWise, RaygraphError
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.store import publish
from raygraph.store.location import Location
from raygraph.store.plan import find_plan
from tests.clusters import ended_at_exit, three_nodes, wait_until
from tests.graphs import generated_tables, numbered_data


@pytest.fixture(scope="module")
def s3():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with ended_at_exit(server, stderr=DEVNULL), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            patch.setenv(f"AWS_{name}", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        client = boto3.client("s3")
        client.create_bucket(Bucket="bucket")
        yield client


def keys(s3, prefix):
    listed = s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    return [each["Key"] for each in listed if not each["Key"].endswith("/")]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_whole_job_on_three_nodes_without_a_local_file(s3, tmp_path, command):
    (tmp_path / "in").mkdir()
    tables = generated_tables(tmp_path / "in")
    labels = parquet.read_table(tables[0])["label"].to_numpy()
    expected = Graph.from_tables(*tables, tmp_path / "in/graph", partitions=3)._store.fingerprint
    for table in tables:
        s3.upload_file(table, "bucket", f"job/{table.name}")
    shutil.rmtree(tmp_path / "in")
    at = "s3://bucket/job"
    with three_nodes(tmp_path):
        command(
            "import",
            "--nodes",
            f"{at}/nodes*",
            "--edges",
            f"{at}/edges.parquet",
            "--out",
            f"{at}/graph",
            "--actors",
            3,
        )
        assert Graph.open(f"{at}/graph")._store.fingerprint == expected
        command(
            "train",
            f"{at}/graph",
            "--out",
            f"{at}/run",
            "--workers",
            2,
            "--epochs",
            8,
            "--checkpoint-steps",
            3,
        )
        command("predict", f"{at}/run", "--out", f"{at}/out.parquet", "--workers", 2)
    body = s3.get_object(Bucket="bucket", Key="job/out.parquet")["Body"].read()
    assert (parquet.read_table(io.BytesIO(body))["prediction"].to_numpy() == labels).mean() > 0.8
    assert not [key for key in keys(s3, "job") if "checkpoint" in key or ".raygraph" in key]
    assert all(any((tmp_path / f"cache-{node}/files").iterdir()) for node in range(3))


def test_an_interrupted_upload_does_not_open_and_can_be_repeated(s3, monkeypatch):
    upload, uri = publish.upload, "s3://bucket/cut"

    def failing(path, file):
        if len(keys(s3, "cut")) == 5:
            raise KeyboardInterrupt
        upload(path, file)

    monkeypatch.setattr(publish, "upload", failing)
    with pytest.raises(KeyboardInterrupt):
        Graph.from_pyg(numbered_data(), uri, partitions=3)
    monkeypatch.undo()
    with pytest.raises(RaygraphError, match="half-written"):
        Graph.open(uri)
    assert Graph.from_pyg(numbered_data(), uri, partitions=1).num_nodes == 200
    assert not [key for key in keys(s3, "cut") if "part-00001" in key or ".raygraph" in key]


@pytest.mark.parametrize("remote", [False, True])
def test_two_jobs_that_build_the_same_plan_both_get_it(s3, numbered, tmp_path, remote):
    store, root = numbered._store, Location.of("s3://bucket/plans" if remote else tmp_path)
    request = PlanRequest.of(store, NodeWise(batch_size=9), "train")
    with ThreadPoolExecutor() as pool:
        plans = list(
            pool.map(lambda _: request.build(Threads(store.topology(), 1), root), range(4))
        )
    assert {plan.digest for plan in plans} == {find_plan(root, request.inputs(gpu=False)).digest}
    assert len(root.listing()) == 1
