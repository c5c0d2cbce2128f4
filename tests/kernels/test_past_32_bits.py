"""More than 2^31 edges and values, in files whose holes take no disk."""

import numpy as np
import pytest
import torch

from raygraph.batching.neighbors import Relation, Sampling
from raygraph.inference.device_rows import DeviceRows
from raygraph.inference.incoming import Incoming
from raygraph.kernels import ppr
from raygraph.kernels.aggregation import add_rows
from raygraph.kernels.csr import CSR
from raygraph.kernels.edges import bucket, find, symmetrize
from raygraph.kernels.rows import copy_rows
from raygraph.kernels.subgraph import induce
from raygraph.store.arrays import read_array, write_array
from raygraph.store.location import Location

PAST, WIDTH = (1 << 32) + 5, 128  # Unsigned 32 bits are too few as well.
SEEDS = np.arange(1, 20)


def holes(path, dtype, shape):
    return np.asarray(np.memmap(path, dtype, "w+", shape=shape))


@pytest.fixture(scope="module")
def small():
    src, dst = np.random.default_rng(0).integers(1, 50, (2, 200), np.int32)
    return symmetrize(bucket(dst, src, 50))


@pytest.fixture(scope="module")
def large(small, tmp_path_factory):
    """The same graph, in which node 0 has `PAST` loops."""
    indices = holes(tmp_path_factory.mktemp("edges") / "file", np.int32, PAST + len(small.indices))
    indices[PAST:] = small.indices
    return CSR(np.append(0, small.indptr[1:] + PAST), indices)


def test_planning(small, large):
    expected, found = (ppr.push(graph, SEEDS, 0.25, 1e-4) for graph in (small, large))
    np.testing.assert_array_equal(found.values, expected.values)
    expected, found = (induce(graph, SEEDS, found.nodes.indices) for graph in (small, large))
    np.testing.assert_array_equal(found.src, expected.src)
    np.testing.assert_array_equal(found.e_id - PAST, expected.e_id)


def test_sampling(small, large):
    expected, found = (
        Sampling(fanouts=[[3, -1]])([50], [Relation(0, 0, graph)], {0: SEEDS}, None, (0,))
        for graph in (small, large)
    )
    np.testing.assert_array_equal(found.nodes[0], expected.nodes[0])
    np.testing.assert_array_equal(found.edges[0].places - PAST, expected.edges[0].places)


def test_looking_edges_up(small, large):
    asked, places = (small.row_of_each_entry(), small.indices), PAST + np.arange(len(small.indices))
    np.testing.assert_array_equal(find(large, *asked)[1], places)
    np.testing.assert_array_equal(large.search(*asked), places)
    np.testing.assert_array_equal(large.entries_of(SEEDS), small.entries_of(SEEDS))


def test_reading_and_summing_rows(small, large, tmp_path):
    first, rows = PAST // WIDTH + 1, np.random.default_rng(0).random((50, WIDTH), np.float32)
    table = holes(tmp_path / "rows", np.float32, (first + 50, WIDTH))
    table[first:] = rows
    copy_rows(
        copied := np.empty_like(rows), np.arange(50), table, first + np.arange(50, dtype="i4")
    )
    np.testing.assert_array_equal(copied, rows)

    expected = np.stack([rows[small.entries_of(np.array([node]))].sum(0) for node in range(1, 50)])
    edges, on = CSR(large.indptr[1:], large.indices), DeviceRows(torch.device("cpu"))
    incoming = Incoming(np.arange(1, 50), edges, lambda _, ids: (table, ids + first), on)
    np.testing.assert_allclose(incoming.total("", WIDTH), expected, rtol=1e-5)
    totals, extremes = np.zeros((49, WIDTH)), np.zeros((49, 2, 0), np.float32)
    add_rows(small.indptr[1:], small.indices + first, table, totals, extremes)
    np.testing.assert_allclose(totals, expected, rtol=1e-5)


@pytest.mark.slow
def test_a_stored_array(tmp_path):
    values = holes(tmp_path / "holes", np.int8, ((1 << 31) // WIDTH + 3, WIDTH))
    values[-1] = np.arange(WIDTH)
    digest = write_array(file := tmp_path / "array.arrow", values)
    assert read_array(Location.of(file), digest)[-1].tolist() == list(range(WIDTH))
    file.unlink()
