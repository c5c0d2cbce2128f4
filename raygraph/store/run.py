"""A training run: its manifest, its best weights and its metrics, or else its last checkpoint."""

import csv
import hashlib
import json
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from raygraph.errors import RaygraphError
from raygraph.store.location import Location
from raygraph.store.manifest import Format, root_of
from raygraph.store.publish import publish_folder
from raygraph.store.recipe import Recipe
from raygraph.store.schema import GRAPH_FORMAT

_FOLDERS_UP_TO_A_GRAPH = 3  # as from search/trials/1
_UNFINISHED = "checkpoint"
RUN_FORMAT = Format(
    name="raygraph.run",
    version=3,
    noun="training run",
    remedy="train again",
    unfinished=_UNFINISHED,
    is_browsed=True,
)
CHECKPOINT_FORMAT = Format(
    name="raygraph.checkpoint", version=3, noun="checkpoint", remedy="train with --overwrite"
)
WEIGHTS = "best.pt"
_METRICS = "metrics.json"
CURVES = "curves.png"
RUN_FILES = r"(manifest|metrics|tables)\.json|metrics\.csv|best\.pt|curves\.png|encoders-\d+\.arrow"


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The manifest of a run or of its checkpoint."""

    graph: str
    graph_fingerprint: str
    plans: str | None  # None where they are kept beside the graph
    problem: dict[str, Any]
    model: dict[str, Any]
    batching: dict[str, Any]
    fit: dict[str, Any]
    workers: int
    algorithm_version: int  # of the planner
    drawn_split: dict[str, Any] | None  # how the import drew the split, if it did


def write_run(
    folder: Path,
    run: RunRecord,
    weights: bytes,
    metrics: dict[str, Any],
    recipe: Recipe | None = None,
) -> None:
    if recipe is not None:
        recipe.write(folder)
    (folder / WEIGHTS).write_bytes(weights)
    (folder / _METRICS).write_text(json.dumps(metrics, indent=1) + "\n")
    with (folder / "metrics.csv").open("w", newline="") as file:
        writer = csv.DictWriter(
            file, list({name: 0 for each in metrics["epochs"] for name in each})
        )
        writer.writeheader()
        writer.writerows(metrics["epochs"])
    RUN_FORMAT.write(folder, asdict(run) | {"weights_digest": hashlib.sha256(weights).hexdigest()})


def read_run(folder: Location) -> tuple[RunRecord, bytes]:
    """The manifest, and the best weights as a torch file."""
    checkpoint = Checkpoint(folder)
    if RUN_FORMAT.peek(folder) is None and CHECKPOINT_FORMAT.peek(checkpoint.folder):
        graph = graph_of(checkpoint.run(), folder)
        command = ["raygraph", "train", str(graph), "--out", str(folder), "--resume"]
        raise RaygraphError(
            f"The run in {folder} is not finished. If it was interrupted, go on with: "
            f"{shlex.join(command)}"
        )
    manifest = RUN_FORMAT.read(folder)
    with (root_of(folder, manifest) / WEIGHTS).open() as file:
        weights = file.read()
    if hashlib.sha256(weights).hexdigest() != manifest.get("weights_digest"):
        raise RUN_FORMAT.damaged(folder, f"{WEIGHTS} has been altered")
    return _run_of(RUN_FORMAT, folder, manifest), weights


def graph_of(run: RunRecord, folder: Location) -> Location:
    """Where the graph of the run in `folder` is. It may have been moved or copied with the run."""
    recorded = Location.of(run.graph)
    for _ in range(_FOLDERS_UP_TO_A_GRAPH):
        if not folder.local and "/" not in folder.path.strip("/"):  # It is a whole bucket.
            break
        folder = folder.parent
        with suppress(OSError):  # The user's rights may end here.
            manifest = GRAPH_FORMAT.peek(beside := folder / recorded.name) or {}
            if manifest.get("fingerprint") == run.graph_fingerprint:
                return beside
    return recorded


def read_metrics(folder: Location) -> dict[str, Any]:
    try:
        with (root_of(folder, RUN_FORMAT.peek(folder) or {}) / _METRICS).open() as file:
            return dict(json.loads(file.read()))
    except (OSError, TypeError, ValueError) as error:
        raise RUN_FORMAT.damaged(folder, f"cannot read {_METRICS} ({error})") from error


class Checkpoint:
    """The folder that a run has until it is finished: what is being trained, and `file`."""

    def __init__(self, run_folder: Location) -> None:
        self.folder = run_folder / _UNFINISHED
        self.file = self.folder / "last.ckpt"

    def run(self) -> RunRecord:
        return _run_of(CHECKPOINT_FORMAT, self.folder, CHECKPOINT_FORMAT.read(self.folder))

    def start(self, run: RunRecord) -> None:
        self.remove()
        with publish_folder(self.folder, CHECKPOINT_FORMAT) as staged:
            CHECKPOINT_FORMAT.write(staged, asdict(run))

    def remove(self) -> None:
        if CHECKPOINT_FORMAT.peek(self.folder) is not None:
            self.folder.remove()


def run_to_resume(folder: Location, *, resume: bool, overwrite: bool) -> RunRecord | None:
    """The unfinished run in the folder, or else the finished one. None if training starts anew."""
    checkpoint = Checkpoint(folder)
    if checkpoint.folder.listing() and CHECKPOINT_FORMAT.peek(checkpoint.folder) is None:
        raise RaygraphError(
            f"{checkpoint.folder} holds something else. Choose a new or empty folder."
        )
    if checkpoint.file.is_file() and not (resume or overwrite):
        raise RaygraphError(
            f"{folder} holds an unfinished run. Pass --resume to go on with it, or --overwrite to "
            "start again."
        )
    if resume and checkpoint.file.is_file():
        return checkpoint.run()
    if resume and not overwrite and RUN_FORMAT.peek(folder) is not None:
        return read_run(folder)[0]
    return None


def _run_of(kind: Format, folder: Location, manifest: dict[str, Any]) -> RunRecord:
    try:
        if manifest["version"] == 1:  # It had no early stopping, and one planner.
            manifest["fit"] = {**manifest["fit"], "patience": None}
            manifest["algorithm_version"] = 1
        if manifest["version"] <= 2:
            manifest["drawn_split"] = None
        return RunRecord(**{field.name: manifest[field.name] for field in fields(RunRecord)})
    except (KeyError, TypeError) as error:
        raise kind.damaged(folder, f"its manifest lacks {error}") from error
