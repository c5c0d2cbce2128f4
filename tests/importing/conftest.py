import pytest

from raygraph import Graph
from tests.importing.tables import EDGES, NODES, facts


@pytest.fixture
def imported(tmp_path):
    def run(nodes=NODES, edges=EDGES, **options):
        sources = []
        for name, content in (("nodes", nodes), ("edges", edges)):
            if isinstance(content, str | bytes):
                (tmp_path / name).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
            sources.append(tmp_path / name if isinstance(content, str | bytes) else content)
        return Graph.from_tables(*sources, tmp_path / "graph", overwrite=True, **options)

    return run


@pytest.fixture
def clean(imported):
    found = facts(imported())
    assert found[0] == [10, 20, 30, 40]
    assert found[2][:2] == [[[0.5, 1], [1.25, -2], [3, 4], [0, 0]], [0.5, 0.5, 2, 2, 1.5]]
    return found
