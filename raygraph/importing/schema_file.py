"""The YAML file that names a heterogeneous graph's tables. See docs/import.md."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

import yaml

from raygraph.errors import InputError
from raygraph.importing.given import Given, Question
from raygraph.importing.options import TableOptions
from raygraph.settings import among
from raygraph.store.location import Location
from raygraph.store.tasks import TARGETS

_SECTIONS = ("nodes", "edges", "targets")
_OF_A_QUESTION = ["table", "predict", "within", "every", "active", "where"]
_LISTS = ("features", "attributes", "null", "encode", "accept")
_MOST_BYTES = 1 << 20
_MOST_LEVELS = 20
_MOST_VALUES = 1_000_000  # with each alias written out


class _Loader(yaml.SafeLoader):
    """Every value stays text, so that a column called "on" or "007" keeps its name."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("^<<$"), ["<"])


def tables_in_schema(
    schema: Location | Mapping[str, Any], defaults: TableOptions
) -> tuple[dict[str, Given], dict[tuple[str, str, str], Given], Given | None]:
    """The node tables and the edge tables by type, and the targets."""
    if isinstance(schema, Mapping):  # Messages name the keyword, and paths start in this folder.
        file, content = Location.of("schema"), _as_loaded(schema)
    else:
        file, content = schema, _load(schema)
    if isinstance(content, dict) and (others := [key for key in content if key not in _SECTIONS]):
        raise InputError(
            f'{file.name} must have "nodes", "edges" or "targets" at the top, not "{others[0]}".'
        )
    if not (
        isinstance(content, dict)
        and isinstance(content.get("nodes", {}), dict)
        and isinstance(content.get("edges", []), list)
    ):
        raise InputError(
            f'{file.name} must have "nodes", a table for each type, and a list of "edges". It may '
            'have "targets".'
        )
    nodes = {
        kind: _given(file, entry, defaults, "references", "time", "table")
        for kind, entry in content.get("nodes", {}).items()
    }
    edges: dict[tuple[str, str, str], Given] = {}
    for number, entry in enumerate(content.get("edges", []), start=1):
        if not isinstance(entry, dict) or not entry.keys() >= {"file", "from", "to"}:
            raise InputError(f'{file.name}: edge table {number} needs "file", "from" and "to".')
        entry = dict(entry)  # An alias may stand for it again.
        key = str(entry.pop("from")), str(entry.pop("name", "to")), str(entry.pop("to"))
        for kind in set(key[::2]) - set(nodes) if nodes else ():
            raise InputError(f'{file.name}: "{kind}" is not among the nodes {list(nodes)}.')
        if key in edges:
            raise InputError(f'{file.name} has the edges {key} twice. Give each its own "name".')
        entry = {"edge_label" if name == "label" else name: value for name, value in entry.items()}
        edges[key] = _given(file, entry, defaults, "time", "table")
    if not nodes and not edges:
        raise InputError(f"{file.name} names no table.")
    _check_references(file, nodes)
    if "edges" not in content and not any(given.references for given in nodes.values()):
        raise InputError(f'{file.name} must have "nodes" with "references", or a list of "edges".')
    if "targets" not in content:
        return nodes, edges, None
    entry, question = content["targets"], None
    if isinstance(entry, dict) and "predict" in entry:
        question, entry = _question(file, entry, nodes), among(entry, ["node_type"])
    targets = replace(
        _given(file, entry, defaults, "time", "node_type", "table"), question=question
    )
    kinds = list(dict.fromkeys([*nodes, *(end for key in edges for end in key[::2])]))
    if (
        (targets.source is None and question is None)
        or targets.node_type not in kinds
        or TARGETS in kinds
    ):
        raise InputError(
            f'{file.name}: "targets" needs a "file" or "predict", and a "node_type" among {kinds}, '
            f'of which none may be called "{TARGETS}".'
        )
    return nodes, edges, targets


def _question(file: Location, entry: dict[str, Any], nodes: dict[str, Given]) -> Question:
    own = {name: value for name, value in entry.items() if name != "node_type"}
    if unknown := [name for name in own if name not in _OF_A_QUESTION]:
        raise InputError(f'{file.name}: a question has {_OF_A_QUESTION}, and no "{unknown[0]}".')
    where = own.pop("where", {})
    if not isinstance(where, dict) or {*map(type, [*own.values(), *where.values()])} - {str}:
        raise InputError(
            f'{file.name}: each key of the question, and of its "where", has one value.'
        )
    if own.get("table") not in nodes or "within" not in own:
        raise InputError(
            f'{file.name}: the question needs "within", and a "table" among {list(nodes)}.'
        )
    if not (
        asked := re.fullmatch(
            r"(?s)(none|any|count)|(sum|mean|max)\((.+)\)", own.pop("predict").strip()
        )
    ):
        raise InputError(
            f'{file.name}: "predict" must be none, any, count, sum(COLUMN), mean(COLUMN) or '
            f'max(COLUMN), not "{entry["predict"]}".'
        )
    return Question(**own, measure=asked[1] or asked[2], column=asked[3], where=where)


def _check_references(file: Location, nodes: dict[str, Given]) -> None:
    for kind, given in nodes.items():
        if given.source is None and (given.references or given.time):
            raise InputError(f'{file.name}: {kind} needs a "file" for its references or its time.')
        if absent := [parent for parent in given.references.values() if parent not in nodes]:
            raise InputError(
                f'{file.name}: {kind} refers to "{absent[0]}", which is not among the nodes '
                f"{list(nodes)}."
            )


def _as_loaded(value: Any) -> Any:
    """A dict as `_load` would give it from a file, with text for each value but the tables."""
    if isinstance(value, Mapping):
        return {str(key): _as_loaded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_loaded(each) for each in value]
    return str(value) if isinstance(value, int | float | os.PathLike) else value


def _load(file: Location) -> Any:
    """Without the top-level entries that are there only to be referred to."""
    try:
        with file.open() as source:
            text = source.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise InputError(f"{file.name} has more than 1 MiB, which is the most for a schema.")
        _check_limits(text, file.name)
        templates = _check_keys(yaml.compose(text, _Loader), file.name)
        content = yaml.load(text, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(
            f"Cannot read {file.name} as YAML: {' '.join(str(error).split())}"
        ) from error
    return {k: v for k, v in content.items() if k not in templates} if templates else content


def _check_keys(root: yaml.Node | None, name: str) -> list[str]:
    """Refuses a repeated key. Returns the top-level keys that hold only what aliases refer to."""
    uses: Counter[int] = Counter()
    waiting = [root]
    while waiting:
        uses[id(node := waiting.pop())] += 1
        waiting += _children(node) if uses[id(node)] == 1 else []
        keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        counts = Counter(key for key in keys if isinstance(key, str) and key != "<<")
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise InputError(
                f'{name} has the key "{repeated[0]}" twice in one place. Merge the two.'
            )

    def is_referred_to(node: yaml.Node) -> bool:
        return (
            uses[id(node)] > 1 or min((uses[id(each)] for each in _children(node)), default=0) > 1
        )

    return [
        key.value
        for key, value in (root.value if isinstance(root, yaml.MappingNode) else ())
        if is_referred_to(value)
        and not get_close_matches(str(key.value).lower(), _SECTIONS, 1, 0.8)
    ]


def _children(node: yaml.Node | None) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_limits(text: bytes, name: str) -> None:
    """It builds nothing, so no nesting and no alias can make it slow."""
    total, sizes = 0, {}
    unclosed: list[tuple[str | None, int]] = []  # each one's anchor, and the total at its start
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            sizes[event.anchor] = _MOST_VALUES  # Inside itself, it is endless.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > _MOST_LEVELS:
            raise InputError(f"{name} is nested more than {_MOST_LEVELS} levels deep. Flatten it.")
        if total > _MOST_VALUES:
            raise InputError(
                f"With its aliases written out, {name} has more than {_MOST_VALUES:,} values. "
                "Use fewer aliases."
            )


def _given(schema: Location, entry: Any, defaults: TableOptions, *extras: str) -> Given:
    """`extras` are the keys that this kind of entry has beside the options."""
    options = (
        {k.replace("-", "_"): v for k, v in entry.items()}
        if isinstance(entry, dict)
        else {"file": entry}
    )
    own = {name: options.pop(name) for name in extras if name in options}
    for name, value in own.items():
        texts = list(value.values()) if isinstance(value, dict) else [value]
        if isinstance(value, dict) != (name == "references") or {*map(type, texts)} - {str}:
            form = "like {KEY: TABLE, ...}" if name == "references" else "a name"
            raise InputError(f'{schema.name}: "{name}" must be {form}, not {value!r}.')
    path, known = options.pop("file", None), {field.name: field for field in fields(TableOptions)}
    for name, value in options.items():
        if name not in known:
            raise InputError(
                f'{schema.name}: "{name}" is not among the options {[*known, *extras]}.'
            )
        cells = value if isinstance(value, list) and name in _LISTS else [value]
        cells = list(value.values()) if isinstance(value, dict) and name == "encode" else cells
        try:
            if not all(isinstance(cell, str) for cell in cells):
                raise TypeError(name)
            if name in ("directed", "drop_dangling", "header"):
                options[name] = {"true": True, "yes": True, "false": False, "no": False}[
                    value.lower()
                ]
            elif name == "fill_missing":
                options[name] = float(value)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f'{schema.name}: "{name}" cannot be {value!r}.') from error
    if isinstance(path, list | dict):
        raise InputError(
            f'{schema.name}: "file" must be one path, folder or pattern, not {path!r}.'
        )
    chosen = replace(defaults, **options)
    if chosen.features:
        features = [
            _beside(schema, name) if name.endswith(".npy") else name for name in chosen.features
        ]
        chosen = replace(chosen, features=features)
    if isinstance(path, str):
        path = None if path in ("", "null", "~") else _beside(schema, path)
    return Given(path, chosen, **own)


def _beside(schema: Location, path: str) -> str:
    return path if "://" in path or path.startswith(("/", "~")) else (schema.parent / path).address
