"""A finished training run: its manifest, its best weights and its metrics."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from raygraph.store.location import Location
from raygraph.store.manifest import Format

RUN_FORMAT = Format(name="raygraph.run", version=1, noun="training run", remedy="train again")
WEIGHTS = "best.pt"
METRICS = "metrics.json"


@dataclass(frozen=True, kw_only=True)
class Run:
    graph: str
    graph_fingerprint: str
    plans: str | None  # None where they are kept beside the graph
    feature_columns: list[str]
    num_features: int
    classes: list[Any]
    model: dict[str, Any]
    batching: dict[str, Any]
    fit: dict[str, Any]
    workers: int


def write_run(folder: Path, run: Run, weights: bytes, metrics: dict[str, Any]) -> None:
    (folder / WEIGHTS).write_bytes(weights)
    (folder / METRICS).write_text(json.dumps(metrics, indent=1) + "\n")
    RUN_FORMAT.write(folder, asdict(run) | {"weights_digest": hashlib.sha256(weights).hexdigest()})


def read_run(folder: Location) -> tuple[Run, bytes]:
    """The manifest, and the best weights as a torch file."""
    manifest = RUN_FORMAT.read(folder)
    with (folder / WEIGHTS).open() as file:
        weights = file.read()
    try:
        if hashlib.sha256(weights).hexdigest() != manifest["weights_digest"]:
            raise RUN_FORMAT.damaged(folder, f"{WEIGHTS} has been altered")
        return Run(**{field.name: manifest[field.name] for field in fields(Run)}), weights
    except KeyError as error:
        raise RUN_FORMAT.damaged(folder, f"its manifest lacks {error}") from error
