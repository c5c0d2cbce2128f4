"""A target's context, beside a search that looks at every edge."""

import numpy as np
import pytest

from raygraph.batching.executor import Threads
from raygraph.batching.in_time import Timeline
from raygraph.kernels.csr import CSR
from tests.tasks.labels.in_time import imported, shop_tables


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("shop"), shop_tables())._store


def times_of(store, rows):
    return store.times(rows) if store.is_timed(rows) else np.full(rows.count, -np.inf)


def searched(store, target, fanouts):
    """The tree's edge ids, and each node's hop, degree and age."""
    born = np.concatenate([times_of(store, nodes) for nodes in store.node_types])
    types = []
    for edges in store.edge_types:
        first_src, first_dst = (store.offset(store.node_type(end)) for end in edges.key[::2])
        src = store.incoming(edges).indices + first_src
        dst = store.incoming(edges).row_of_each_entry() + first_dst
        types.append((store.offset(edges), src, dst, np.maximum(times_of(store, edges), born[src])))
    now, hops, degrees, since, ids = born[target], {target: 0}, {}, {target: -np.inf}, set()
    for hop, fanout in enumerate([1, *fanouts, 0]):
        for node in [node for node in hops if hops[node] == hop]:
            degrees[node] = 0
            for first, src, dst, time in types:
                seen = sorted(np.flatnonzero((dst == node) & (time <= now)), key=time.__getitem__)
                degrees[node] += len(seen)
                for edge in seen if fanout < 0 else seen[::-1][:fanout]:
                    ids.add(first + edge)
                    hops.setdefault(sender := src[edge], hop + 1)
                    own = born[sender] if born[sender] > -np.inf else time[edge]
                    since[sender] = max(since.get(sender, -np.inf), own)
    return ids, {node: (hops[node], degrees[node], now - since[node]) for node in hops}


@pytest.mark.parametrize("fanouts", [[], [2], [3, 0, 2], [2, -1, 1]])
def test_each_tree_has_the_latest_edges_of_each_type(store, fanouts):
    targets = np.arange(0, 200, 7)
    batch = Timeline(Threads(store.topology(), 2), store).of_targets(targets, fanouts)
    dst = CSR(batch["indptr"], batch["src"]).row_of_each_entry()
    hops = batch["hop_ends"].searchsorted(np.arange(len(batch["n_id"])), "right")
    tree = np.arange(len(hops))
    for sender, receiver in zip(batch["src"], dst, strict=True):
        tree[sender] = tree[receiver]
    ages = np.nan_to_num(batch["age"], nan=np.inf)
    for place, target in enumerate(targets + store.offset(store.nodes)):
        ids, nodes = searched(store, target, fanouts)
        own = np.flatnonzero(tree == place)
        assert sorted(batch["e_id"][tree[dst] == place]) == sorted(ids)
        assert len(own) == len(nodes)
        assert {batch["n_id"][i]: (hops[i], batch["in_degree"][i], ages[i]) for i in own} == nodes
    assert (np.diff(batch["indptr"])[: len(targets)] == 0).any()  # asked about before they joined
