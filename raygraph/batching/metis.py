"""METIS, in a process of its own.

It draws from the C library's one `rand()`, which Ray's threads call too. In a shared process, the
same graph would therefore get other parts from time to time. The child runs this very file.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def run_metis(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, num_parts: int, *, recursive: bool
) -> np.ndarray:
    """Each node's part. The graph must be symmetric, without loops or repeated edges."""
    from raygraph.errors import RaygraphError  # The child needs no more than numpy and pymetis.

    with tempfile.TemporaryDirectory(prefix="raygraph-metis-") as name:
        folder = Path(name)
        arrays = {"indptr": indptr, "indices": indices, "weights": weights}
        np.savez(folder / "graph.npz", allow_pickle=False, **arrays)
        command = [sys.executable, "-P", __file__, name, str(num_parts), str(int(recursive))]
        child = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if child.returncode:
            raise RaygraphError(
                f"METIS failed with status {child.returncode} on {len(weights):,} nodes and "
                f"{len(indices):,} edges. If it ran out of memory, use node-wise batching. "
                f"{child.stderr.strip()[-500:]}"
            )
        return np.load(folder / "parts.npy")


def _child(folder: Path, num_parts: int, recursive: bool) -> None:
    import pymetis

    with np.load(folder / "graph.npz") as graph:
        arrays = {key: graph[key].astype(pymetis.zero_copy_dtype(), copy=False) for key in graph}
    result = pymetis.part_graph(
        num_parts,
        pymetis.CSRAdjacency(arrays["indptr"], arrays["indices"]),
        vweights=arrays["weights"],
        recursive=recursive,
        options=pymetis.Options(seed=0),
    )
    np.save(folder / "parts.npy", np.asarray(result.vertex_part))


if __name__ == "__main__":
    _child(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "1")
