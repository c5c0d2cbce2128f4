"""A user's model: from its name to its code, in this process and in any worker."""

import hashlib
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from raygraph.errors import InputError, RaygraphError
from raygraph.models.own.source import source_digest

_PYG = "torch_geometric.nn"
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_HOW_TO_SEND = (
    "On a cluster, install it on each machine, or send it with `ray job submit --working-dir .` or "
    "`py_modules` in the runtime environment. A model in one .py file travels by itself."
)


@dataclass(frozen=True)
class Factory:
    """Only ever made from what the user gives, and never from a name that is stored.

    Attributes:
        name: `MODULE:NAME`, `FILE.py:NAME`, or the name of one of PyG's models.
        folder: Where its imports are looked for first.
        source: Of the file, which workers therefore need not see.
        unnamed: A callable that cannot be imported, and so is pickled.
    """

    name: str
    folder: str = ""
    source: str | None = field(default=None, repr=False)
    unnamed: Callable[..., Any] | None = None

    @classmethod
    def of(cls, model: object) -> "Factory":
        if isinstance(model, Factory):
            return model
        if isinstance(model, str):
            return cls._named(model)
        if not callable(model) or (hasattr(model, "state_dict") and not isinstance(model, type)):
            raise InputError(
                "model must be a name, or a class or function that builds a model from "
                f"in_channels and out_channels, not a {type(model).__name__}."
            )
        inner = model.func if isinstance(model, partial) else model
        module, name = inner.__module__, getattr(inner, "__qualname__", type(inner).__name__)
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is model:
            return cls(f"{module}:{name}", str(Path.cwd()))
        return cls(f"{module}:{name}", unnamed=model)

    @classmethod
    def _named(cls, name: str) -> "Factory":
        module = name.rpartition(":")[0]
        if name.endswith(".py"):
            raise InputError(f"Name the model in the file too, as in --model {name}:NAME.")
        if not module.endswith(".py"):
            return cls(name, str(Path.cwd()))
        file = Path(module).expanduser().resolve()
        if not file.is_file():
            raise InputError(f"--model {name}: there is no file {file}.")
        with users_code(f"Cannot read {file}"):
            return cls(name, str(file.parent), decode_source(file.read_bytes()))

    def is_named(self, stored: str) -> bool:
        """Its module may have moved."""
        return self.name.rpartition(":")[2] == stored.rpartition(":")[2]

    def load(self) -> Callable[..., Any]:
        if self.unnamed is not None:
            return self.unnamed
        module_name, _, name = self.name.rpartition(":")
        with users_code(f"Cannot import the model {self.name}"), _importing_from(self.folder):
            module = self._module(module_name or _PYG)
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        if callable(found):
            return found
        if module_name:
            raise InputError(f'--model {self.name}: {module_name} has no model "{name}".')
        raise InputError(
            '--model must be "auto", "trees", "sage", "gcn", "gat", one of PyG\'s such as "GIN", '
            f"or your own as MODULE:NAME or FILE.py:NAME, not {name!r}."
        )

    def digest(self) -> str | None:
        """Of its code. None for PyG's own models, and where there is no source."""
        module_name, _, name = self.name.rpartition(":")
        if module_name.partition(".")[0] in ("", "torch", "torch_geometric"):
            return None
        self.load()
        module = sys.modules.get(module_name) if self.source is None else self._module(module_name)
        return None if module is None else source_digest(module, name.partition(".")[0])

    def _module(self, name: str) -> Any:
        if self.source is None:
            return import_module(name)
        file = str(Path(self.folder) / Path(name).name)
        name = f"raygraph_model_{hashlib.sha256((file + self.source).encode()).hexdigest()[:16]}"
        if name not in sys.modules:
            # PyG reads a convolution's source, and a traceback shows it, also without the file.
            linecache.cache[file] = len(self.source), None, self.source.splitlines(True), file
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = file
            try:
                exec(compile(self.source, file, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """An error in the block is told with its traceback, less raygraph's own frames."""
    try:
        yield
    except RaygraphError:
        raise
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(_PACKAGE) and "importlib" not in frame.filename
        ]
        cause = "".join(traceback.format_exception_only(error)).strip()
        if isinstance(error, ModuleNotFoundError):
            cause += f". {_HOW_TO_SEND}"
        lines = "".join(traceback.format_list(frames)).rstrip()
        raise InputError(f"{what}: {cause}" + (lines and f"\nTraceback:\n{lines}")) from error


@contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
