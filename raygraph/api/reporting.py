"""Writing a job's report."""

import os
import platform
import re
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from raygraph import __version__, progress
from raygraph.api.graph import Graph
from raygraph.api.run import Run
from raygraph.models.choice import name_of
from raygraph.report.page import MARK, page
from raygraph.settings import Flags
from raygraph.spelling import SWITCHES, as_flag
from raygraph.store.location import Location
from raygraph.store.publish import publish_file

_PACKAGES = ("torch", "torch_geometric", "scikit-learn", "numpy", "pyarrow")
_NOT_REPEATED = ("overwrite", "resume", "verbose", "logger", "runtime")


def write_report(run: Run, file: Location, flags: Flags) -> None:
    assert run._output is not None
    if file.is_folder() or (file.is_file() and not _is_a_report(file)):
        progress.warn(f"{file} is not raygraph's, so it stays, and there is no report.")
        return
    findings = run._task.findings(run._fitted_for(None), run._output[0])
    versions = {"raygraph": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in _PACKAGES}
    text = page(f"raygraph: {file.parent.name}", run.metrics, findings, _command(flags), versions)
    with publish_file(file) as staged:
        staged.write_text(text, "utf-8", "replace")
    progress.say(f"The report is in {file}")


def _is_a_report(file: Location) -> bool:
    with file.open() as source:
        return bool(source.read(len(MARK)) == MARK.encode())


def _command(flags: Flags) -> str:
    words = ["raygraph", "run"]
    for name, value in flags.items():
        if name in SWITCHES:
            words += [as_flag(name)] * bool(value and name not in _NOT_REPEATED)
        elif name not in _NOT_REPEATED:
            words += [as_flag(name), *_words(name, value)]
    return shlex.join(words)


def _words(name: str, value: Any) -> list[str]:
    """What only Python can give is shown by a word in capitals."""
    if name == "model":
        return [name_of(value)]
    value = value.path if isinstance(value, Run | Graph) else value
    if isinstance(value, Mapping) and name in ("encode", "model_args"):
        return [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [word for each in value for word in _words(name, each)]
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    if not isinstance(value, str | int | float | os.PathLike):
        return [name.upper()]
    return [re.sub(r"(?<=://)[^/]*@", "", str(value))]  # A URI may hold a secret.
