"""What a user can say about an import. `Graph`'s docstrings and docs/import.md explain each."""

from collections.abc import Sequence
from dataclasses import dataclass

from raygraph.batching.settings import check_shares
from raygraph.errors import require_choice, require_integer
from raygraph.importing.readers.dialect import TextOptions
from raygraph.store.tasks import TASKS

# Looked for when a column has its default name.
USUAL_NAMES = {
    "id": ["id", "node_id", "node", "vertex", "vertex_id"],
    "src": [
        "src",
        "source",
        "from",
        "src_id",
        "source_id",
        "from_id",
        "FromNodeId",
        "node_1",
        "id_1",
    ],
    "dst": [
        "dst",
        "target",
        "to",
        "dst_id",
        "target_id",
        "to_id",
        "ToNodeId",
        "node_2",
        "id_2",
        "dest",
        "destination",
    ],
    "label": ["label", "labels", "class", "target"],
    "split": ["split", "subset"],
    "time": ["time", "timestamp", "date"],
}


@dataclass(frozen=True, kw_only=True)
class TableOptions(TextOptions):
    id: str = "id"
    src: str = "src"
    dst: str = "dst"
    label: str | None = None
    split: str | None = None
    features: Sequence[str] | None = None
    attributes: Sequence[str] | None = None
    task: str | None = None
    directed: bool = False
    drop_dangling: bool = False
    fill_missing: float | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task is not None:
            require_choice("--task", self.task, TASKS)
        for role in ("features", "attributes"):
            given = getattr(self, role)
            if given is not None:
                names = given if isinstance(given, list | tuple) else [given]
                object.__setattr__(self, role, [str(name) for name in names])

    def names(self, role: str) -> list[str]:
        given = getattr(self, role, None)
        return USUAL_NAMES[role] if given in (None, role) else [str(given)]


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    partitions: int | None = None
    layout: str = "ranges"
    num_actors: int | None = None
    dtype: str | None = None
    split_shares: tuple[float, float] = (0.2, 0.2)
    split_seed: int = 0

    def __post_init__(self) -> None:
        if self.dtype is not None:
            require_choice("dtype", self.dtype, ("float32", "float16", "bfloat16"))
        object.__setattr__(self, "split_shares", check_shares("split_shares", self.split_shares))
        seed = require_integer("split_seed", self.split_seed, minimum=0)
        object.__setattr__(self, "split_seed", seed)
