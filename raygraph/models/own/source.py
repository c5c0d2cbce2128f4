"""A digest of a user's model's code, by which a run knows the code that made its weights."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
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
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from _imported(module, node, name, seen)
            else:
                yield ast.unparse(node)
                waiting += [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _imported(
    module: ModuleType,
    statement: ast.Import | ast.ImportFrom,
    name: str,
    seen: set[tuple[str, str]],
) -> Iterator[str]:
    alias = next(each for each in statement.names if _bound_by(each) == name)
    owner, start = getattr(module, name, None), None
    if isinstance(statement, ast.ImportFrom) and not isinstance(owner, ModuleType):
        path = "." * statement.level + (statement.module or "")
        owner, start = sys.modules.get(resolve_name(path, module.__package__)), alias.name
    if isinstance(owner, ModuleType) and _is_beside(owner, module):
        yield from _reached(owner, start, seen)
    elif alias.asname:
        yield f"{alias.asname} = {alias.name}"


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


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
                bindings.setdefault(_bound_by(alias), []).append(statement)
        elif isinstance(statement, _DEFINITIONS):
            bindings.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    bindings.setdefault(node.id, []).append(statement)
    return bindings
