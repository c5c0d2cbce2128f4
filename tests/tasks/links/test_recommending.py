from collections import Counter

import numpy as np
import pytest
from pyarrow import parquet

from raygraph import Graph, RaygraphError, train
from raygraph.tasks.links import ranker, scores
from tests.graphs import write_table
from tests.tasks.links.shop import pairs_in, purchases, shop

BOUGHT = set(pairs_in(purchases(), "customer", "product"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return train(shop(folder), folder / "run", task="link", epochs=3, top=4, holdout=(0.2, 0.2))


@pytest.fixture
def written(run, tmp_path, command):
    def table(name, *flags):
        command(name, run.path, "--out", tmp_path / "out", *flags)
        return parquet.read_table(tmp_path / "out")

    return table


def test_the_top_k_are_the_best_of_all_pairs_that_the_graph_lacks(written, tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "_CANDIDATES_PER_BLOCK", 7)
    monkeypatch.setattr(ranker, "_MOST_SOURCES_PER_PIECE", 50)
    customers = sorted({customer for customer, _ in BOUGHT})
    lines = [f"{product},{customer}" for product in range(60) for customer in customers]
    file = write_table(tmp_path / "pairs.csv", "\n".join(["product,customer", *lines]))
    scored = written("predict", "--pairs", file)
    assert [f"{dst},{src}" for src, dst in pairs_in(scored)] == lines
    score = dict(zip(pairs_in(scored), scored["score"].to_pylist(), strict=True))
    for k in (3, 100):
        expected = []
        for customer in customers:
            new = [(customer, n) for n in range(60) if (customer, n) not in BOUGHT]
            best = sorted(new, key=lambda pair: -score[pair])[:k]
            expected += [(*pair, rank, score[pair]) for rank, pair in enumerate(best, start=1)]
        found = written("recommend", "--top", k)
        assert found.column_names == ["src", "dst", "rank", "score"]
        assert [tuple(row.values()) for row in found.to_pylist()] == expected


def test_the_embeddings_have_the_scores_as_their_products(written):
    rows = written("predict", "--embeddings").to_pylist()
    src, dst = (
        {r[end]: r["embedding"] for r in rows if r[end] is not None} for end in ("src", "dst")
    )
    top = written("recommend")
    assert (len(src), len(dst), len(top)) == (120, 60, 4 * 120)
    products = [np.dot(src[a], dst[b]) for a, b in pairs_in(top)]
    np.testing.assert_allclose(products, top["score"], atol=1e-4)


def test_chosen_sources_keep_their_order_and_a_new_one_gets_the_popular(
    run, written, tmp_path, capsys
):
    everyone = written("recommend").to_pylist()
    assert run.recommend(tmp_path / "some", nodes={"customer": ["c9", "new", "c1"]}) == {"rows": 12}
    assert 'lacks the source of 1 row, such as "new"' in capsys.readouterr().err
    rows = parquet.read_table(tmp_path / "some").to_pylist()
    assert rows[:4] + rows[8:] == [r for src in ("c9", "c1") for r in everyone if r["src"] == src]
    counts = Counter(product for _, product in BOUGHT)
    popular = sorted(counts, key=lambda product: (-counts[product], product))[:4]
    assert [(row["src"], row["dst"]) for row in rows[4:8]] == [("new", n) for n in popular]
    assert run.recommend(tmp_path / "none", nodes={"id": []}) == {"rows": 0}


def test_within_one_type_nobody_gets_themselves_or_a_friend(tmp_path):
    edges = {"src": [0, 0, 1, 3], "dst": [1, 2, 2, 0]}
    graph = Graph.from_tables({"id": range(5)}, edges, tmp_path / "graph")
    train(graph, tmp_path / "run", task="link", epochs=2, holdout=(0, 0)).recommend(
        tmp_path / "out"
    )
    found = pairs_in(parquet.read_table(tmp_path / "out"))
    assert {pair for pair in found if 4 not in pair} == {(1, 3), (2, 3), (3, 1), (3, 2)}
    assert [dst for src, dst in found if src == 4] == [0, 1, 2, 3]  # by popularity, then by row


def test_run_goes_from_a_table_to_recommendations_and_keeps_them(tmp_path, command):
    file = write_table(tmp_path / "purchases", purchases())
    words = (
        "run",
        "--edges",
        file,
        "--task",
        "link",
        "--top",
        2,
        "--epochs",
        2,
        "--out",
        tmp_path / "job",
    )
    printed = command(*words)
    assert "Recall@2 " in printed
    assert "Wrote 240 recommendations" in printed
    before = (tmp_path / "job/recommendations.parquet").stat().st_mtime_ns
    assert "has the 240 recommendations already" in command(*words)
    assert (tmp_path / "job/recommendations.parquet").stat().st_mtime_ns == before


def test_what_cannot_be_answered_names_its_cause(run, numbered, tmp_path):
    out, other = tmp_path / "out", shop(tmp_path, purchases(count=900))
    of_nodes = train(numbered, tmp_path / "nodes", epochs=1)
    for call, message in (
        (lambda: run.predict(out), "either `pairs` or embeddings=True"),
        (lambda: run.predict(out, pairs={"src": ["c1"], "dst": [77]}), 'no "product" node "77"'),
        (lambda: run.predict(out, pairs={"src": [None], "dst": [7]}), '"src" is empty'),
        (lambda: run.score(["c1"], time=3), "takes only the sources"),
        (lambda: run.recommend(out, top=0), "top must be"),
        (lambda: run.recommend(out, graph=other), "an embedding for each node"),
        (lambda: run.recommend(write_table(tmp_path / "own", "text")), "will not touch"),
        (lambda: of_nodes.recommend(out), "trained with task=.link"),
        (lambda: of_nodes.predict(out, pairs=out), "trained with task=.link"),
    ):
        with pytest.raises(RaygraphError, match=message):
            call()
    assert not out.exists()
