"""What a column's name says, also in the headers of Neo4j and Neptune."""

import re
from collections.abc import Iterable

_SAVED_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_TYPES = "bool(ean)?|byte|short|int|long|float|double|char|string|date|(local)?(date)?time|point"
_DECLARED = re.compile(
    rf"(?P<name>.*):(?P<type>(start_|end_)?id|label|type|ignore|{_TYPES})(\[\]|\(.*\)|\{{.*\}})*",
    re.IGNORECASE,
)
_ROLES = {"id": "id", "start_id": "src", "end_id": "dst", "label": "label"}
_KEY = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|pk|fk))$|[a-z](Id|ID|Key)$|^(?i:id)_")
_APOC_ROLES = {"_start": "src", "_end": "dst"}


def spellings(column: str) -> set[str]:
    """What it goes by, without case or punctuation: "User_Id:ID(U)" is "userid", "id", ..."""
    names = [column, _APOC_ROLES.get(column, "")]
    if declared := _DECLARED.fullmatch(column):
        names += [declared["name"], _ROLES.get(declared["type"].lower(), "")]
    return {re.sub(r"[\s_\-.:]|^~", "", name).casefold() for name in names if name}


def is_called(column: str, names: Iterable[str]) -> bool:
    """Whether it has exactly one of the names, apart from case and punctuation."""
    return any(spellings(column) & spellings(name) for name in names)


def declared_type(column: str) -> str | None:
    """For "age:Int", it is "int"."""
    declared = _DECLARED.fullmatch(column)
    return declared["type"].lower() if declared else None


def is_system_label(column: str) -> bool:
    """A graph database's type of node, which is the label only if there is no other."""
    return column in (":LABEL", "~label", "_labels")


def names_a_key(column: str) -> bool:
    """Such as "user_id", "raceId" or "uuid"."""
    return _KEY.search(column) is not None


def is_bookkeeping(column: str) -> bool:
    """The row number that pandas saves, a database's own id, or a column marked as ignored."""
    is_ignored = column == "~id" or declared_type(column) == "ignore"
    return is_ignored or _SAVED_INDEX.fullmatch(column) is not None
