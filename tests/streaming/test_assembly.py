"""Batches are put together past PyG's setters, and must not differ for that."""

import copy
import pickle

import torch
from torch_geometric.data import Batch, HeteroData

from raygraph.streaming.assembly import assemble


def test_a_typed_batch_has_the_state_that_pyg_would_give_it():
    stores = {
        "a": {"x": torch.ones(3, 2), "num_nodes": 3},
        ("a", "to", "a"): {"edge_index": torch.tensor([[0, 1], [1, 2]])},
    }
    ours, theirs = assemble(HeteroData(), copy.deepcopy(stores)), HeteroData(stores)
    for batch in ours, ours.clone(), pickle.loads(pickle.dumps(ours)):
        assert batch.validate()
        for found, expected in zip(batch.stores, theirs.stores, strict=True):
            assert type(found) is type(expected)
            assert vars(found).keys() == vars(expected).keys()
            assert found._parent() is batch
            assert found._key == expected._key
            torch.testing.assert_close(found.to_dict(), expected.to_dict())
    assert Batch.from_data_list([ours, ours])["a", "to", "a"].edge_index.max() == 5
