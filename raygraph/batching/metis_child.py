"""The process that `run_metis` starts. Importing numpy would take longer than many a partition."""

import sys
from array import array
from pathlib import Path

import pymetis


def main(folder: str, typecode: str, num_parts: str, recursive: str) -> None:
    indptr, indices, edge_weights, weights = (
        array(typecode, Path(folder, str(number)).read_bytes()) for number in range(4)
    )
    result = pymetis.part_graph(
        int(num_parts),
        pymetis.CSRAdjacency(indptr, indices),
        vweights=weights,
        eweights=edge_weights or None,
        recursive=recursive == "1",
        options=pymetis.Options(seed=0),
    )
    Path(folder, "parts").write_bytes(array(typecode, result.vertex_part))


if __name__ == "__main__":
    main(*sys.argv[1:])
