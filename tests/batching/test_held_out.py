"""A held-out link never reaches the model through another edge type."""

import pytest
import torch
from torch_geometric.data import HeteroData

from raygraph import Graph, Links, Pipeline, RaygraphError

BOUGHT = ("user", "bought", "item")
PAIRS = torch.tensor([(user, (user + k) % 12) for user in range(10) for k in (0, 2, 5, 7)]).T
OTHERS = torch.tensor([(user, (user + k) % 12) for user in range(10) for k in (1, 3, 4, 6, 8)]).T


def shop(folder, key, pairs, **attributes):
    data = HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 10, 12
    data[BOUGHT].update({"edge_index": PAIRS, **attributes})
    data[key].edge_index = pairs if key[0] == "user" else pairs.flip(0)
    return Graph.from_pyg(data, folder)


def links_and_messages(graph, key):
    """For each batch of each split: its links, and the pairs that `key` joins in it."""
    settings = Links(edge_type=BOUGHT, num_neighbors=[-1, -1], batch_size=8)
    with Pipeline(graph, settings).prepare(runtime="local") as pipeline:
        for split in ("train", "val", "test"):
            for batch in pipeline.loader(split):
                joined = batch[key].edge_index
                links = batch[BOUGHT].edge_label_index[:, : batch.batch_size]
                yield (
                    split,
                    named(batch, links),
                    named(batch, joined if key[0] == "user" else joined.flip(0)),
                )


def named(batch, pairs):
    ends = batch["user"].n_id[pairs[0]], batch["item"].n_id[pairs[1]]
    return set(zip(*(end.tolist() for end in ends), strict=True))


@pytest.mark.parametrize(
    ("key", "pairs"),
    [
        (("item", "bought_by", "user"), PAIRS),
        (("item", "bought", "user"), PAIRS),
        (("user", "purchased", "item"), PAIRS),
        (("item", "reviewed_by", "user"), PAIRS[:, ::2]),
        (("item", "owned_by", "user"), torch.cat([PAIRS, OTHERS[:, :9]], 1)),
    ],
    ids=["renamed", "same name", "copy", "part", "with a few more"],
)
def test_a_mirror_is_known_by_its_edges(tmp_path, capsys, key, pairs):
    batches = list(links_and_messages(shop(tmp_path, key, pairs), key))
    held_out = set().union(*(links for split, links, _ in batches if split == "test"))
    assert held_out
    for _, links, messages in batches:
        assert messages
        assert messages.isdisjoint(links | held_out)
    assert f"{key} mirrors {BOUGHT}" in capsys.readouterr().err


@pytest.mark.parametrize("covers", [False, True])
def test_another_relation_stays_whole_unless_it_has_most_links(tmp_path, capsys, covers):
    key = ("item", "viewed_by", "user")
    graph = shop(tmp_path, key, torch.cat([PAIRS if covers else PAIRS[:, ::3], OTHERS], 1))
    assert any(links & messages for _, links, messages in links_and_messages(graph, key)) != covers
    assert (f"{key} mirrors {BOUGHT}" in capsys.readouterr().err) == covers


def test_a_mirror_of_timed_links_needs_their_time(tmp_path):
    graph = shop(tmp_path, ("item", "bought_by", "user"), PAIRS, time=torch.arange(40))
    with pytest.raises(RaygraphError, match=r"bought_by.* needs their time"):
        Pipeline(graph, Links(edge_type=BOUGHT, time_attr="time")).prepare(runtime="local")
