"""Importing newer tables as a run's or a graph's own were."""

from dataclasses import fields, replace

from raygraph.errors import InputError
from raygraph.importing.options import NONE, TableOptions, TextOptions
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import root_of
from raygraph.store.recipe import RECIPE, Recipe, Roles
from raygraph.store.run import RUN_FORMAT, graph_of, read_run
from raygraph.store.schema import GRAPH_FORMAT

_CARRIED = (
    "id",
    "src",
    "dst",
    "task",
    "attributes",
    "directed",
    "fill_missing",
    "date_format",
    "null",
    *(each.name for each in fields(TextOptions)),
)


def recipe_at(place: Location) -> Recipe:
    """A run without a copy of its own has its graph's."""
    if GRAPH_FORMAT.peek(place) is not None:
        return Recipe.of(GraphStore(place))
    if RUN_FORMAT.peek(place) is None:
        raise InputError(f"--like takes a finished run or a graph store, and {place} is neither.")
    manifest = RUN_FORMAT.read(place)
    if RECIPE in manifest["files"]:
        return Recipe.read(root_of(place, manifest))
    record, _ = read_run(place)
    graph = graph_of(record, place)
    if (GRAPH_FORMAT.peek(graph) or {}).get("fingerprint") != record.graph_fingerprint:
        raise InputError(
            f"The run in {place} does not say how its tables were read, and its graph is no longer "
            f"at {graph}. Give that graph to --like."
        )
    return Recipe.of(GraphStore(graph))


def with_roles(options: TableOptions, roles: Roles) -> TableOptions:
    """The earlier roles, wherever the user has not given one, and always the earlier features."""
    files = [name for name in options.features or () if name.endswith(".npy")]
    columns = roles.get("features", [])
    if "features" in roles and columns.count(".npy") != len(files):
        raise InputError(
            f"The graph of --like has features from {columns.count('.npy')} .npy files. Name as "
            "many with --features."
        )
    defaults = TableOptions()
    carried = {
        name: roles[name]
        for name in _CARRIED
        if name in roles and getattr(options, name) == getattr(defaults, name)
    }
    for role in ("label", "split"):
        carried |= {role: NONE} if roles.get(role) == NONE and not getattr(options, role) else {}
    return replace(
        options,
        **carried,
        encode=roles.get("encode"),
        features=[*(c for c in columns if c != ".npy"), *files],
    )
