"""A digest of a user's model's code, by which a run knows the code that made its weights."""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_DEFINITIONS = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def source_digest(module: ModuleType, name: str) -> str | None:
    """Covers the definition of `name` and all that it names, also in the files beside the module.

    Comments, layout, other definitions and the module's own name do not count. None where there is
    no source, as in a notebook.
    """
    statements = set(_reached(module, name, set()))
    return (
        hashlib.sha256("\n".join(sorted(statements)).encode()).hexdigest() if statements else None
    )


def _reached(module: ModuleType, start: str | None, seen: set[tuple[str, str]]) -> Iterator[str]:
    """`start` None stands for all of the module's names."""
    bindings = _bindings(module)
    waiting = list(bindings) if start is None else [start]
    while waiting:
        if (module.__name__, name := waiting.pop()) in seen:
            continue
        seen.add((module.__name__, name))
        for node in bindings.get(name, ()):
            if isinstance(node, ast.alias):
                yield from _imported(module, node, seen)
            else:
                yield ast.unparse(node)
                waiting += [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _imported(module: ModuleType, alias: ast.alias, seen: set[tuple[str, str]]) -> Iterator[str]:
    value = getattr(module, alias.asname or alias.name.partition(".")[0], None)
    owner = inspect.getmodule(value)
    if owner is not None and _is_beside(owner, module):
        yield from _reached(owner, None if value is owner else alias.name, seen)
    elif alias.asname:
        yield f"{alias.asname} = {alias.name}"


def _is_beside(other: ModuleType, module: ModuleType) -> bool:
    file, folder = Path(getattr(other, "__file__", None) or "/"), Path(str(module.__file__)).parent
    return file.is_relative_to(folder) and "site-packages" not in file.relative_to(folder).parts


def _bindings(module: ModuleType) -> dict[str, list[ast.AST]]:
    """For each name, the module's top-level statements that bind it."""
    try:
        statements = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError, SyntaxError):
        return {}
    bindings: dict[str, list[ast.AST]] = {}
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                bindings.setdefault(alias.asname or alias.name.partition(".")[0], []).append(alias)
        elif isinstance(statement, _DEFINITIONS):
            bindings.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    bindings.setdefault(node.id, []).append(statement)
    return bindings
