"""METIS, in a process of its own.

It draws from the C library's one `rand()`, which Ray's threads call too. In a shared process, the
same graph would therefore get other parts from time to time.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from raygraph.errors import RaygraphError
from raygraph.kernels.contraction import WeightedGraph
from raygraph.kernels.csr import offsets_of

# With fewer nodes than this in a part, METIS's k-way method leaves parts empty or far too large.
_FEWEST_NODES_FOR_K_WAY = 32
_CHILD = Path(__file__).with_name("metis_child.py")


def run_metis(graph: WeightedGraph, num_parts: int, *, recursive: bool = False) -> np.ndarray:
    """Each node's part. Some may be empty. The graph must have no loops or repeated edges."""
    num_nodes, num_edges = len(graph.weights), len(graph.edges.indices)
    if num_parts >= num_nodes:
        return np.arange(num_nodes)
    if num_parts == 1 or num_edges == 0:
        before = offsets_of(graph.weights)
        return before[:-1] * num_parts // before[-1]
    try:
        import pymetis
    except ImportError as error:
        raise RaygraphError(
            "Partitioning needs pymetis, which has no wheel for some systems. Install it with "
            "`pip install pymetis`, which may need a compiler, or from conda-forge. Node-wise "
            "batches and the default layout do without it."
        ) from error
    recursive = recursive or num_nodes < _FEWEST_NODES_FOR_K_WAY * num_parts
    dtype = pymetis.zero_copy_dtype()
    with tempfile.TemporaryDirectory(prefix="raygraph-metis-") as folder:
        for number, array in enumerate(graph.arrays()):
            array.astype(dtype, copy=False).tofile(Path(folder, str(number)))
        arguments = [folder, dtype.char, str(num_parts), str(int(recursive))]
        child = subprocess.run(
            [sys.executable, "-P", _CHILD, *arguments],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        if child.returncode:
            raise RaygraphError(
                f"METIS failed with status {child.returncode} on {num_nodes:,} nodes and "
                f"{num_edges:,} edges. If it ran out of memory, ask for fewer parts. "
                f"{child.stderr.strip()[-500:]}"
            )
        return np.fromfile(Path(folder, "parts"), dtype)
