"""What a user can say about an import. docs/import.md explains each setting."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raygraph.errors import InputError, require_choice
from raygraph.importing.names import is_called
from raygraph.settings import (
    COLUMN,
    SHARES,
    SWITCH,
    Settings,
    Takes,
    choice,
    integer,
    setting,
    text,
    texts,
)
from raygraph.store.tasks import ENCODINGS, LINK, TASKS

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
    "graph": ["graph", "graph_id"],
    "time": ["time", "timestamp", "date"],
}

ENDS_OF_LINKS = {
    "src": ["user", "user_id", "customer", "customer_id"],
    "dst": ["item", "item_id", "product", "product_id"],
}

NONE = "none"  # in place of a column: no column has that role

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_LEAST_MEMORY = 500 * 10**6


def is_split(column: str) -> bool:
    return is_called(column, USUAL_NAMES["split"])


@dataclass(frozen=True, kw_only=True)
class TextOptions(Settings):
    """What settles an ambiguous text file. A setting that is None is judged from the file."""

    delimiter: str | None = setting(None, text("C"), "a character, tab or space")
    quote: str | None = setting(None, choice("double", "none"), "whether cells can be quoted")
    header: bool | None = setting(
        None,
        Takes({"choices": ("yes", "no")}, read="yes".__eq__),
        "whether the first row names the columns",
    )
    encoding: str | None = setting(None, text("NAME"), "if not UTF-8, UTF-16 or Windows-1252")
    decimal: str | None = setting(None, choice("point", "comma"), "the decimal mark")

    def __post_init__(self) -> None:
        super().__post_init__()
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
    id: str = setting("id", COLUMN, "the nodes' ids; other usual names are found too")
    src: str = setting("src", COLUMN, "the edges' sources")
    dst: str = setting("dst", COLUMN, "the edges' destinations")
    label: str | None = setting(None, COLUMN, "what to predict, or none (default: label)")
    split: str | None = setting(
        None, COLUMN, "says train, val or test; or none (default: split, else drawn by id)"
    )
    edge_label: str | None = setting(None, COLUMN, "of the edges, to predict for each of them")
    edge_time: str | None = setting(None, COLUMN, "when each labelled edge appeared, or none")
    features: Sequence[str] | None = setting(
        None, texts("COLUMN"), "columns or .npy files that the model reads (default: the others)"
    )
    attributes: Sequence[str] | None = setting(
        None, texts("COLUMN"), "node columns to keep by name, for your own loop (default: time)"
    )
    task: str | None = setting(
        None, choice(*TASKS, LINK), "the kind of label, or link to recommend (default: judged)"
    )
    accept: Sequence[str] | None = setting(
        None,
        texts("COLUMN"),
        "with --like or --from, columns that are meant to have changed wholly",
    )
    directed: bool = setting(False, SWITCH, "do not add the reverse of each edge")
    drop_dangling: bool = setting(False, SWITCH, "drop edges with an unknown end")
    fill_missing: float | None = setting(
        None, Takes({"type": float, "metavar": "X"}), "the value for missing features"
    )
    date_format: str | None = setting(None, text("PATTERN"), "such as %d/%m/%Y (default: judged)")
    null: Sequence[str] | None = setting(
        None, texts("VALUE"), "what stands for no label or no key, beside an empty cell"
    )
    encode: str | Sequence[str] | Mapping[str, str] | None = setting(
        None,
        Takes({"nargs": "+", "action": "extend", "metavar": "HOW"}),
        f"auto, none or COLUMN=KIND; KIND is {', '.join(ENCODINGS)} (default: auto in run only)",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for column, kind in (self.kinds or {}).items():
            named = "sentence" if kind.startswith("sentence:") else kind
            require_choice(f'In --encode, the kind of "{column}"', named, ENCODINGS)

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

    @property
    def joins_pairs(self) -> bool:
        """Whether what is asked is about the edges, whose two ends may then be of two types."""
        return self.task == LINK or self.edge_label is not None

    def names(self, role: str) -> list[str]:
        given = getattr(self, role, None)
        if given not in (None, role):
            return [str(given)]
        return USUAL_NAMES[role] + (ENDS_OF_LINKS.get(role, []) if self.joins_pairs else [])


@dataclass(frozen=True, kw_only=True)
class StoreOptions(Settings):
    partitions: int | None = setting(
        None, integer(1, "K"), "of the features (default: one for each 2 GiB, and at least 2)"
    )
    layout: str = setting("ranges", choice("ranges", "metis"), "metis keeps linked nodes together")
    num_actors: int | None = setting(None, integer(1), "work in N Ray processes")
    dtype: str | None = setting(
        None, choice("float32", "float16", "bfloat16"), "of the stored features"
    )
    split_shares: tuple[float, float] = setting((0.2, 0.2), SHARES, "of a split that is drawn")
    split_seed: int = setting(0, integer(0, "S"), "of a split that is drawn")


@dataclass(frozen=True, kw_only=True)
class WorkOptions(Settings):
    """How an import runs. None of it changes the store."""

    overwrite: bool = False
    resume: Any = False  # or the `Location` of one more store that will do if it is equal
    runtime: Any = "auto"
    device: str = "auto"  # Unless it is "cpu", a sentence model in this process may take a GPU.
    memory: int | str = setting("2GB", text("SIZE"), "for each process of the import")
    spill: str | os.PathLike[str] | None = setting(
        None, text("FOLDER"), "for what does not fit in that (default: beside --out)"
    )

    def __post_init__(self) -> None:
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
