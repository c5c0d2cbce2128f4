import shutil

import numpy as np
import pytest

from raygraph import Graph, NodeWise, RaygraphError
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.store.location import Location
from raygraph.store.plan import find_plan, write_plan
from tests.graphs import numbered_data


def request_for(graph, split="train", **settings):
    return PlanRequest.of(graph._store, NodeWise(batch_size=13, **settings), split)


def build(graph, root, **options):
    return request_for(graph, **options).build(Threads(graph._store.topology(), 1), root)


@pytest.fixture
def root(tmp_path):
    return Location.of(tmp_path / "plans")


def test_a_plan_is_found_for_its_own_inputs_only(numbered, root, tmp_path):
    plan = build(numbered, root)
    assert find_plan(root, request_for(numbered).inputs(gpu=False)).digest == plan.digest
    assert (
        find_plan(root, request_for(numbered, eval_batch_size=5).inputs(gpu=False)).digest
        == plan.digest
    )

    rewired, relabelled = numbered_data(), numbered_data()
    rewired.edge_index[0, 0] += 1
    relabelled.y[0] = -1
    others = [
        request_for(numbered, "val"),
        request_for(numbered, alpha=0.2),
        request_for(numbered, eps=1e-4),
        request_for(numbered, group_size=4),
        request_for(numbered, num_auxiliary_nodes=4),
        request_for(Graph.from_pyg(rewired, tmp_path / "rewired")),
        request_for(Graph.from_pyg(relabelled, tmp_path / "relabelled")),
    ]
    assert [find_plan(root, other.inputs(gpu=False)) for other in others] == [None] * len(others)


def test_a_plan_does_not_depend_on_the_partitioning(numbered, root, tmp_path):
    other = Graph.from_pyg(numbered_data(), tmp_path / "other", partitions=7)
    assert build(other, root / "a").digest == build(numbered, root / "b").digest


def test_a_stale_plan_is_an_error(numbered, root):
    plan, other = build(numbered, root), build(numbered, root, alpha=0.5)
    shutil.copytree(other.file.folder.local, plan.file.folder.local, dirs_exist_ok=True)
    with pytest.raises(RaygraphError, match=r"is stale: .* other settings\. Delete"):
        find_plan(root, plan.inputs)
    with pytest.raises(RaygraphError, match="another plan's"):
        plan.file.read([0])


def test_a_truncated_plan_is_an_error(numbered, root):
    plan = build(numbered, root)
    (plan.file.folder.local / "batches.arrow").write_bytes(b"")
    with pytest.raises(RaygraphError, match=r"batches\.arrow has 0 bytes"):
        find_plan(root, plan.inputs)


def test_an_interrupted_plan_leaves_nothing(root):
    def batches():
        yield {name: np.ones(1, np.int64) for name in ("n_id", "src", "hop_ends")}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_plan(root, "train", {}, batches())
    assert root.listing() == {}


def test_the_slower_of_two_builders_takes_the_others_plan(numbered, root):
    faster = build(numbered, Location.of(root.local.with_name("elsewhere")))

    def batches():
        yield from faster.file.read(range(len(faster)))
        build(numbered, root)

    assert write_plan(root, "train", faster.inputs, batches()).digest == faster.digest
    assert len(root.listing()) == 1


def test_a_place_that_cannot_be_written_names_the_flag(numbered, root):
    root.local.write_text("a file")
    with pytest.raises(RaygraphError, match=r"Cannot write .* `plans`"):
        build(numbered, root)
