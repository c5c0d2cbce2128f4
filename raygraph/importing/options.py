"""What a user can say about an import. `Graph`'s docstrings and docs/import.md explain each."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raygraph.batching.settings import RUNTIMES, check_shares
from raygraph.errors import InputError, require_choice, require_integer
from raygraph.importing.readers.names import is_called
from raygraph.store.location import Location
from raygraph.store.schema import Attribute
from raygraph.store.tasks import ENCODINGS, LINK, TASKS
from raygraph.store.workspace import DEFAULT_MEMORY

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

ENDS_OF_LINKS = {
    "src": ["user", "user_id", "customer", "customer_id"],
    "dst": ["item", "item_id", "product", "product_id"],
}

NONE = "none"  # in place of a column: no column has that role

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_LEAST_MEMORY = 500 * 10**6


def is_split(attribute: Attribute) -> bool:
    return is_called(attribute.name, USUAL_NAMES["split"])


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """What settles an ambiguous file. None judges from the file."""

    delimiter: str | None = None
    quote: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("--decimal", self.decimal, ("point", "comma"))
        if self.quote is not None:
            require_choice("--quote", self.quote, ("double", "none"))
        if self.delimiter is not None and len(self.character) != 1:
            raise InputError(
                f'--delimiter must be one character, tab or space, not "{self.delimiter}".'
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f'--encoding "{self.encoding}" is unknown.') from error

    @property
    def character(self) -> str:
        given = self.delimiter or ""
        return _SPELLED.get(given, given)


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
    null: Sequence[str] | None = None
    encode: str | Sequence[str] | Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for column, kind in (self.kinds or {}).items():
            named = "sentence" if kind.startswith("sentence:") else kind
            require_choice(f'In --encode, the kind of "{column}"', named, ENCODINGS)
        if self.task is not None:
            require_choice("--task", self.task, [*TASKS, LINK])
        for role in ("features", "attributes", "null"):
            given = getattr(self, role)
            if given is not None:
                names = given if isinstance(given, list | tuple) else [given]
                object.__setattr__(self, role, [str(name) for name in names])

    @property
    def kinds(self) -> dict[str, str] | None:
        """Those that `encode` names, by column. None if nothing is to be encoded."""
        given = self.encode
        if isinstance(given, Mapping):
            return {str(column): str(kind) for column, kind in given.items()}
        words = list(map(str, given)) if isinstance(given, list | tuple) else [str(given)]
        if given is None or words == ["none"]:
            return None
        kinds: dict[str, str] = {}
        for word in filter("auto".__ne__, words):
            column, sign, kind = word.rpartition("=")
            if not sign or kinds.setdefault(column, kind) != kind:
                raise InputError(
                    f'--encode takes auto, none, or COLUMN=KIND once for a column, not "{word}".'
                )
        return kinds

    def names(self, role: str) -> list[str]:
        given = getattr(self, role, None)
        if given not in (None, role):
            return [str(given)]
        return USUAL_NAMES[role] + (ENDS_OF_LINKS.get(role, []) if self.task == LINK else [])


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


@dataclass(frozen=True, kw_only=True)
class WorkOptions:
    """How an import runs. None of it changes the store."""

    overwrite: bool = False
    resume: bool | Location = False  # or the place of one more store that will do if it is equal
    runtime: Any = "auto"
    memory: int | str = DEFAULT_MEMORY
    spill: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.runtime, str):
            require_choice("runtime", self.runtime, RUNTIMES)
        if self.memory_bytes < _LEAST_MEMORY:
            raise InputError(
                f"--memory must be a size of at least {_LEAST_MEMORY // 10**6}MB, such as 8GB, not "
                f"{self.memory!r}."
            )
        if self.spill is not None and "://" in os.fspath(self.spill):
            raise InputError(f"--spill must be a folder on a local disk, not {self.spill}.")

    @property
    def memory_bytes(self) -> int:
        size = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(self.memory).lower())
        if size is None:
            return 0
        return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))
