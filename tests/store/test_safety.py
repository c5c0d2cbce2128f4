"""Altered files, full disks, interruptions, and the cache of remote files."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from raygraph import BatchWise, Graph, NodeWise, RaygraphError
from raygraph.batching import journal, nodewise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.store import node_cache
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.plan import find_plan
from tests.clusters import private_mounts
from tests.graphs import generated_tables, numbered_data, snapshot


@pytest.fixture
def folder(numbered, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGRAPH_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(
        numbered.path, tmp_path / "graph", ignore=shutil.ignore_patterns("plans")
    )


def flip(path, values):
    content = path.read_bytes()
    at = content.index(values.tobytes())
    path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])


@pytest.mark.parametrize("recorded", [False, True])
def test_one_altered_bit_is_noticed(folder, monkeypatch, recorded):
    monkeypatch.setattr(node_cache, "_SMALLEST_WORTH_A_RECORD", 0 if recorded else 1 << 30)
    store = Graph.open(folder)._store
    request = PlanRequest.of(store, NodeWise(), "val")
    plan = request.build(Threads(store.topology(), 1), Location.of(folder / "plans"))
    plan.check()
    flip(plan.file.folder.local / "batches.arrow", plan.file.read([0])[0]["src"])
    with pytest.raises(RaygraphError, match=r"batches\.arrow has been altered"):
        find_plan(Location.of(folder / "plans"), plan.inputs)
    flip(folder / "edges/0/indices.arrow", store.topology().incoming.indices)
    with pytest.raises(RaygraphError, match=r"indices\.arrow is not the file .* altered"):
        Graph.open(folder)._store.topology()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["node_types"][0].update(count=10**15), "cannot hold"),
        (lambda m: m["node_types"][0]["attributes"][0].update(shape=[10**12]), "cannot hold"),
        (lambda m: m.update(num_partitions=10**12), "cannot hold"),
        (lambda m: m["edge_types"][0].update(folder="../other"), "cannot hold"),
        (lambda m: m["files"].update({"../secret": 1}), "outside it"),
        (lambda m: m["files"].update({"/etc/hostname": 1}), "outside it"),
    ],
)
def test_a_manifest_with_absurd_claims_is_refused(folder, change, message):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    described = manifest.keys() - {"format", "version", "files", "fingerprint", "tables"}
    manifest["fingerprint"] = digest_of({name: manifest[name] for name in described})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RaygraphError, match=message):
        Graph.open(folder)


def test_a_full_disk_is_named_and_nothing_is_left(tmp_path):
    nodes, edges = generated_tables(tmp_path)
    (small := tmp_path / "small").mkdir()
    script = (
        f"mount -t tmpfs -o size=128k none {small}; {sys.executable} -m raygraph import "
        f"--nodes {nodes} --edges {edges} --out {small}/graph; echo $?; ls -A {small}"
    )
    done = subprocess.run([*private_mounts(), "sh", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["1"]
    assert done.stderr.splitlines()[-1].startswith(f"raygraph: error: The disk of {small} is full")


@pytest.mark.parametrize(
    "settings", [NodeWise(), BatchWise(eval_batch_size=4)], ids=lambda s: s.kind
)
def test_a_plan_resumes_from_its_finished_pieces(numbered, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(journal, "_SECONDS_BEFORE_KEEPING", 0)
    monkeypatch.setattr(nodewise, "_FEWEST_SEEDS_WORTH_A_ROUND", 10)
    request, root = PlanRequest.of(numbered._store, settings, "all"), Location.of(tmp_path)

    def build(where, stop_after=None):
        done = []

        class Watched(Threads):
            def map(self, work, shared, pieces):
                for result in super().map(work, shared, pieces):
                    if getattr(work, "__name__", "") in ("_score_piece", "_add_context"):
                        if len(done) == stop_after:
                            raise KeyboardInterrupt
                        done.append(work)
                    yield result

        return request.build(Watched(numbered._store.topology(), 1), where).digest, len(done)

    digest, pieces = build(root / "calm")
    with pytest.raises(KeyboardInterrupt):
        build(root / "rough", stop_after=2)
    assert find_plan(root / "rough", request.inputs(gpu=False)) is None
    assert build(root / "rough") == (digest, pieces - 2)
    assert len((root / "rough").listing()) == 1


def test_the_cache_fetches_once_and_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGRAPH_CACHE", str(tmp_path))
    monkeypatch.setenv("RAYGRAPH_CACHE_BYTES", "250")
    fetched = []

    def use(key, size=100):
        time.sleep(0.02)
        return node_cache.cached(
            key, lambda: size, lambda p: fetched.append(key) or p.write_text(key * size)
        )

    for key in "abacab":
        with use(key) as path:
            assert path.read_text() == key * 100
    assert fetched == [*"abcb"]
    assert sum(path.stat().st_size for path in (tmp_path / "files").iterdir()) == 200
    with use("a") as held, use("d"), use("d"), use("e"):
        assert held.exists()
    with pytest.raises(RaygraphError, match="RAYGRAPH_CACHE_BYTES"), use("f", 251):
        pass


@pytest.mark.parametrize("renames", range(5))
def test_an_overwrite_that_is_interrupted_leaves_the_old_store(tmp_path, monkeypatch, renames):
    Graph.from_pyg(numbered_data(), tmp_path)
    before, rename, left = snapshot(tmp_path), Path.rename, itertools.count(renames, -1)

    def interrupted(path, target):
        if tmp_path in (path.parent, Path(target).parent) and next(left) == 0:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Graph.from_tables(None, {"src": [0], "dst": [1]}, tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before
