"""What is too large gets one quick message, under a cap on memory and time, and leaves nothing."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pytest

from raygraph import Graph, RaygraphError
from raygraph.store.scratch import ScratchFolder
from tests.clusters import private_mounts
from tests.graphs import write_table

ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)
GIGABYTE = gzip.compress(b"1" * (1 << 20)) * 1024
TOO_LARGE = {
    "--schema aliases": (f"{ALIASES}edges: [{{file: *a9, from: a, to: b}}]", "1,000,000 values"),
    "--schema circle": ("edges: &e [*e]", "1,000,000 values"),
    "--schema brackets": ("edges: " + "[" * 2000 + "]" * 2000, "more than 20 levels deep"),
    "--schema long": ("#" * (2 << 20), "more than 1 MiB"),
    "--edges line": (GIGABYTE, "a row of more than 4 MiB"),
    "--edges later": (gzip.compress(b"src,dst\n1,2\n") + GIGABYTE, "a row of more than 4 MiB"),
    "--edges quote": ('src,dst\n1,"2\n' + "3,4\n" * (3 << 20), "a quote that is never closed"),
    "--edges json": ('{"src": ' + "[" * 100_000 + "\n", "Cannot read json as JSON lines"),
}

# Runs imports with so many more bytes than it has once it has started.
CAPPED = """
import resource, sys, psutil, pyarrow as pa
from raygraph.cli import main
main(["import", "--edges", "small", "--out", "small-graph"])
cap = psutil.Process().memory_info().data + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for flags in sys.argv[2:]:
    print(main(["import", *flags.split(), "--out", "graph", "--spill", "spill"]))
"""


def capped(folder, room, *imports):
    """The exit codes and the errors."""
    write_table(folder / "small", "src,dst\n1,2\n")
    words = [sys.executable, "-c", CAPPED, str(room), *imports]
    threads = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        words, cwd=folder, env=threads, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert not [*(folder / "spill").iterdir(), *folder.glob(".raygraph*"), *folder.glob("graph")]
    return done.stdout.split(), [line for line in done.stderr.splitlines() if "error: " in line]


def many_edges(folder, count):
    src, dst = np.random.default_rng(0).integers(count, size=(2, count))
    return write_table(folder / "edges", {"src": src, "dst": dst})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_inputs_past_the_limits(tmp_path):
    for flags, (content, _) in TOO_LARGE.items():
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / flags.split()[1]).write_bytes(data)
    codes, errors = capped(tmp_path, 1500 << 20, *TOO_LARGE)
    assert codes == ["1"] * len(TOO_LARGE)
    for error, (_, expected) in zip(errors, TOO_LARGE.values(), strict=True):
        assert expected in error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_running_out_of_memory(tmp_path):
    many_edges(tmp_path, 6_000_000)
    codes, errors = capped(tmp_path, 100 << 20, "--edges edges --memory 64GB")
    assert codes == ["1"]
    assert "ran out of memory with --memory 64GB. Lower that" in errors[0]


def test_a_full_spill_folder(tmp_path):
    edges = many_edges(tmp_path, 100_000)
    (small := tmp_path / "small").mkdir()
    script = (
        f"mount -t tmpfs -o size=1m none {small}; {sys.executable} -m raygraph import "
        f"--edges {edges} --out {tmp_path}/graph --spill {small}; echo $?; ls -A {small}"
    )
    done = subprocess.run(
        [*private_mounts(), "sh", "-c", script], capture_output=True, text=True, timeout=60
    )
    assert done.stdout.split() == ["1"]
    assert done.stderr.splitlines()[-1].startswith(f"raygraph: error: The disk of {small} is full")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges", "small"]


def test_what_a_killed_import_has_spilled_goes_with_the_next(tmp_path):
    (spill := tmp_path / "spill").mkdir()
    write_table(spill / "mine", "kept")
    dies = "import os, pathlib, sys; from raygraph.store.scratch import ScratchFolder as S\n"
    dies += "kept = S(pathlib.Path(sys.argv[1])); os._exit(0)"
    subprocess.run([sys.executable, "-c", dies, spill], check=True, timeout=60)
    assert len(list(spill.iterdir())) == 3
    Graph.from_tables(None, many_edges(tmp_path, 9), tmp_path / "a", spill=spill)
    assert list(spill.iterdir()) == [spill / "mine"]
    in_use = ScratchFolder(spill)
    Graph.from_tables(None, tmp_path / "edges", tmp_path / "b", spill=spill)
    assert in_use.path.is_dir()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "2"}, "memory must be a size of at least 500MB, such as 8GB, not '2'"),
        ({"memory": "much"}, "memory must be a size"),
        ({"spill": "s3://bucket/spill"}, "spill must be a folder on a local disk"),
        ({"spill": __file__}, "Cannot spill to"),
    ],
)
def test_a_bad_bound(imported, options, message):
    with pytest.raises(RaygraphError, match=message):
        imported(**options)
