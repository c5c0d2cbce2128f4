"""Digests and plan keys keep their released values, and follow no Python name."""

import json
from dataclasses import dataclass, fields, replace

import pytest

from raygraph import BatchWise, Graph, Links, Neighbors, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.batching.settings import planned_by
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from tests.conftest import ROOT

SAMPLE = ROOT / "tests/samples/v1/hubs"


@pytest.fixture(scope="module")
def store():
    return Graph.open(SAMPLE / "graph")._store


def test_the_same_tables_give_the_released_fingerprint(tmp_path):
    graph = Graph.from_tables(SAMPLE / "nodes.csv", SAMPLE / "edges.csv", tmp_path, partitions=1)
    manifest = json.loads((SAMPLE / "graph/manifest.json").read_text())
    assert graph._store.fingerprint == manifest["fingerprint"]


@pytest.mark.parametrize(
    ("batching", "folder"),
    [
        (NodeWise(batch_size=8, eps=0.1), "fa684703a6cdc2386e7f"),
        (BatchWise(batch_size=8), "bb7ac23ba3cb17744d11"),
    ],
)
def test_plans_have_their_released_keys(store, batching, folder):
    assert (
        digest_of(PlanRequest.of(store, planned_by(batching, 1), "train").inputs(gpu=False))[:20]
        == folder
    )


def test_a_plan_of_targets_keeps_its_key_and_its_batches(tmp_path):
    store = Graph.open(ROOT / "tests/samples/v2/targets/graph")._store
    request = PlanRequest.of(store, Neighbors(num_neighbors=(2, 2), batch_size=2), "train")
    plan = request.build(Threads(store.topology(), 1), Location.of(tmp_path))
    assert (plan.file.key[:20], plan.digest[:20]) == (
        "f3139a80eb6fd5d04092",
        "78fb5953e7b21ee38620",
    )


def with_a_new_field(value):
    """The same values, in a class with another name and one more setting."""

    @dataclass(frozen=True, kw_only=True)
    class Renamed(type(value)):
        added: int = 7

    return Renamed(**vars(value))


def key_of(value):
    return value._key() if isinstance(value, Neighbors) else value.key()


def keyed(store):
    kinds = NodeWise(max_nodes=99), BatchWise(max_nodes=99)
    return [*(PlanRequest.of(store, kind, "train").planner for kind in kinds), Neighbors(), Links()]


def test_a_class_name_or_a_new_field_changes_no_key(store):
    for value in keyed(store):
        assert key_of(with_a_new_field(value)) == key_of(value)
    for rows in store.row_types:
        assert with_a_new_field(rows).stored() == rows.stored()


def test_every_setting_changes_its_key(store):
    others = {"num_neighbors": [1], "edge_type": ("a", "b", "c"), "split": "x", "time_attr": "x"}
    for value in keyed(store):
        for name in {field.name for field in fields(value)} - {"version"}:
            other = others.get(name) or getattr(value, name) * 2
            assert key_of(replace(value, **{name: other})) != key_of(value), name
