"""A job computes each model's layers once, and leaves none of their rows behind."""

from collections import Counter

import numpy as np
import pytest
from pyarrow import parquet

import raygraph
from raygraph.store.row_files import RowFiles
from tests.graphs import generated_tables


@pytest.mark.parametrize("model", ["sage", "auto"])
def test_run_computes_each_layer_once(tmp_path, monkeypatch, model):
    put, written, folders = RowFiles.put, Counter(), set()

    def counting(self, name, count, start, rows):
        written[name, rows.shape[1]] += len(rows)
        folders.add(self._folder)
        put(self, name, count, start, rows)

    monkeypatch.setattr(RowFiles, "put", counting)
    run = raygraph.run(*generated_tables(tmp_path, 300), tmp_path / "job", model=model, epochs=1)
    assert set(written.values()) == {300}
    assert not any(folder.exists() for folder in folders)
    run.predict(tmp_path / "again")
    assert set(written.values()) == {600}
    np.testing.assert_array_equal(
        run.predictions()["score"], parquet.read_table(tmp_path / "again")["score"]
    )


def test_a_layer_that_cannot_fit_is_refused_at_its_first_rows(tmp_path):
    with pytest.raises(raygraph.RaygraphError, match=r"take 4,000,000.0 GB, and the disk of"):
        RowFiles(tmp_path).put("layer", 10**12, 0, np.zeros((1, 1000), np.float32))
