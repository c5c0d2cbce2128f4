"""Which of the two imports of a signal is meant, and which flags are for which table."""

from dataclasses import fields, replace
from typing import Any

from raygraph.errors import InputError
from raygraph.importing.given import Given
from raygraph.importing.options import TableOptions
from raygraph.importing.signals.decode import read_decoding
from raygraph.importing.signals.forecast import read_forecast
from raygraph.importing.targets import Shares
from raygraph.importing.write import GraphInput
from raygraph.spelling import as_flag
from raygraph.store.recipe import Recipe, Roles
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES
from raygraph.store.tasks import DECODE, FORECAST, LINK
from raygraph.store.workspace import Workspace

_FOREIGN = ("edge_label", "edge_time", "attributes", "fill_missing")


def read_signal(
    workspace: Workspace,
    sources: dict[str, Any],
    options: TableOptions,
    like: Recipe | None,
    shares: Shares,
) -> GraphInput:
    """`sources` has `signal`, `decode`, `nodes`, `edges` and `graphs`, each a table or None."""
    task = FORECAST if sources["decode"] is None else DECODE
    foreign = [each.name for each in fields(options) if each.name in _FOREIGN]
    foreign = [name for name in foreign if getattr(options, name) is not None]
    tables = ("graphs", "nodes", "edges") if task == DECODE else ("graphs",)
    foreign += [name for name in tables if sources[name] is not None]
    foreign += ["encode"] * bool(options.kinds)
    foreign += ["task"] * (options.task == LINK or (task == FORECAST and bool(options.task)))
    if foreign:
        flag = "--decode" if task == DECODE else "--signal"
        raise InputError(f"{as_flag(foreign[0])} does not go with {flag}.")
    if sources["signal"] is None:
        raise InputError("--decode names the targets, and needs a --signal to read them from.")
    earlier: Roles = like.nodes.get(PLAIN_NODES, {}) if like else {}
    if like is not None and earlier.get("signal") != task:
        raise InputError(f"--like names a graph or a run that has no signal to {task}.")

    def given(name: str, roles: Roles, **changes: Any) -> Given:
        plain = Given(sources[name], replace(options, **changes))
        return plain.like(roles) if roles else plain

    if task == DECODE:
        signal = given("signal", earlier.get("of_signal", {}), label=None)
        return read_decoding(workspace, signal, given("decode", earlier, features=None), shares)
    of_edges = like.edges[PLAIN_EDGES] if like else {}
    signal, nodes, edges = given("signal", earlier), given("nodes", {}), given("edges", of_edges)
    return read_forecast(workspace, signal, nodes, edges, shares)
