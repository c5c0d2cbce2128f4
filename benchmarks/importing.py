"""The time and the private memory of `raygraph import`, on ever larger tables."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.measure import Table
from benchmarks.scale import SIZES, Usage, measured, write_tables
from benchmarks.whole_job import tables_of

MOST_GB = 2
STRING_NODES, STRING_EDGES = 4_000_000, 40_000_000


def by_size(data: Path, scratch: Path) -> Table:
    title = "Import (targets: 2 GB; 4 times the size in 5 times the time)"
    table = Table(title, "Tables", "Seconds", "GB")

    def measure(name: str, folder: Path, flags: str, repeats: int = 1) -> float:
        turns = [imported(folder, flags) for _ in range(repeats)]
        usage = Usage(*map(statistics.median, zip(*turns, strict=True)))
        table.row(name, *cells(usage), met=usage.driver <= MOST_GB)
        return usage.seconds

    (folder := scratch / "import").mkdir()
    measure("cora", folder, "--nodes {} --edges {}".format(*tables_of(data, "cora")), repeats=9)
    write_string_ids(folder)
    measure("40 million edges with string ids", folder, "--nodes nodes --edges edges")
    measure("The same from CSV", folder, "--nodes nodes --edges edges.csv")
    shutil.rmtree(folder)
    write_tables(folder, *SIZES["products"])
    seconds = measure("ogbn-products' size", folder, "--nodes nodes --edges edges")
    write_four_times(folder)
    large = imported(folder, "--nodes nodes-* --edges edges-*")
    met = large.seconds <= 5 * seconds and large.driver <= MOST_GB
    table.row("Four times that", *cells(large), met=met)
    shutil.rmtree(folder)
    return table


def imported(folder: Path, flags: str) -> Usage:
    usage = measured(folder, f"import {flags} --out graph")
    shutil.rmtree(folder / "graph")
    return usage


def cells(usage: Usage) -> tuple[str, str]:
    return f"{usage.seconds:.3g}", f"{usage.driver:.2f}"


def write_string_ids(folder: Path) -> None:
    rng = np.random.default_rng(0)
    numbers = pa.array(rng.permutation(STRING_NODES) + 10**9).cast(pa.string())
    ids = pc.binary_join_element_wise("user", numbers, "-")
    parquet.write_table(pa.table({"id": ids}), folder / "nodes")
    ends = {
        name: ids.take(rng.integers(STRING_NODES, size=STRING_EDGES)) for name in ("src", "dst")
    }
    parquet.write_table(pa.table(ends), folder / "edges")
    csv.write_csv(pa.table(ends), folder / "edges.csv", csv.WriteOptions(quoting_style="none"))


def write_four_times(folder: Path) -> None:
    """Each node becomes four, and each edge four that join any of its ends' copies."""
    rng = np.random.default_rng(0)
    nodes, edges = (parquet.read_table(folder / name) for name in ("nodes", "edges"))
    for copy in range(4):
        parquet.write_table(
            nodes.set_column(0, "id", pa.array(4 * nodes["id"].to_numpy() + copy)),
            folder / f"nodes-{copy}",
            row_group_size=1 << 16,
            use_dictionary=False,
        )
        ends = {
            name: 4 * edges[name].to_numpy() + rng.integers(4, size=len(edges))
            for name in ("src", "dst")
        }
        parquet.write_table(pa.table(ends), folder / f"edges-{copy}", use_dictionary=False)
