"""A whole job, from tables to predictions."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from typing import Any

from raygraph.api.reporting import write_report
from raygraph.api.run import Run
from raygraph.api.setup import SETTINGS, Setup, check_flags, given_flags
from raygraph.api.stages import import_stage, train_stage, write_stage
from raygraph.api.start import run_at
from raygraph.errors import InputError
from raygraph.inference.kept import layers_kept
from raygraph.learners.loggers import Loggers
from raygraph.learners.settings import Watching
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.settings import Placement
from raygraph.seams.settings import Request
from raygraph.seams.task import Task
from raygraph.settings import Flags, among, declared, flags_of
from raygraph.store.job import REPORT, JobFolder
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.predictions import check_replaceable
from raygraph.store.successor import Successor
from raygraph.store.tasks import DECODE, EDGES, FORECAST, GRAPHS, TARGETS
from raygraph.tasks.lookup import NAMED, possible_tasks, refuse_foreign_flags


def run(nodes: Any = None, edges: Any = None, out: PathLike | None = None, **flags: Any) -> Run:
    """Imports the tables, trains a model and predicts, as the command `raygraph run` does.

    Example:
        >>> run = raygraph.run(nodes=customers, edges=referrals, label="plan")
        >>> run.metrics["test_accuracy"]
        0.96
        >>> run.predictions().column_names
        ['id', 'prediction', 'score']

    Args:
        nodes, edges: Each a pandas or Arrow table, or a file, folder or pattern of Parquet or text.
            Without `nodes`, they are taken from the edges.
        out: A folder for the graph, the run, the predictions and a report. Calling again with
            it goes on from the stages that are finished. Without `out`, the job is kept in a
            temporary folder, which is deleted with the returned `Run`.
        **flags: The command's other flags, such as `label`, `task`, `model` or `epochs`. See
            docs/commands.md. In place of the two tables, `schema` can be a YAML file, or a dict of
            the same form with tables for its paths. `signal` is a recording: see docs/windows.md.

    Raises:
        RaygraphError: For a fault in the tables, a bad setting, or a leak of the labels.
    """
    given = flags | {"nodes": nodes, "edges": edges}
    given = {name: value for name, value in given.items() if value is not None}
    if out is not None:
        finished = _job(job := JobFolder(Location.of(out)), dict(given))
        write_report(finished, job.folder / REPORT, given | {"out": out})
        return finished
    with ExitStack() as on_failure:
        folder = tempfile.mkdtemp(prefix="raygraph-job-")
        on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        finished = _job(JobFolder(Location.of(folder)), given)
        weakref.finalize(finished, on_failure.pop_all().close)
        return finished


def _job(job: JobFolder, flags: dict[str, Any]) -> Run:
    """Each stage takes its flags out of `flags`, and the import gets those that are left."""
    overwrite = flags.pop("overwrite", False)
    resume = flags.pop("resume", not overwrite)
    # Any other value of `task` is a kind of label, which is the import's to know.
    names = [name for name in SETTINGS if name != "task" or flags.get("task") in NAMED]
    names = [name for name in names if name != "edge_time" or "edge_label" not in flags]
    training, columns = given_flags(_take(flags, names)), _take(flags, declared(Request))
    watching = _take(flags, [*declared(Watching), "logger"])
    placement = _placement(_take(flags, declared(Placement)), flags.get("num_actors"))
    where = flags_of(placement)
    tasks, going_on = possible_tasks(training, _may_be_asked(flags)), {"resume": resume}
    if (start := flags.pop("start", None)) is not None:
        if "like" in flags:
            raise InputError("--from takes the roles and the encoders too, so leave --like out.")
        flags["like"] = going_on["start"] = earlier = run_at(start, training.get("model"))
        tasks = [type(earlier._task)]
    with one_writer(job.folder), layers_kept(), ExitStack() as stack:
        Successor(job.folder).finish()
        # A run that goes on has its own settings.
        is_new = not (resume and (job.has_training or job.successor.has_training))
        is_finished = not (is_new or overwrite or job.has_checkpoint or job.successor.has_training)
        # A finished run takes another threshold without training.
        threshold = training.pop("threshold", None) if is_finished else None
        request = tasks[0].request(**columns)
        _check_before_import(
            tasks, training if is_new and start is None else None, watching, placement
        )
        check_replaceable(job.folder / tasks[0].output)
        new = job
        if overwrite and job.has_training:
            job.check_replaceable(tasks[0].output)
            new = stack.enter_context(job.making_successor(resume=resume))
        flags = _import_defaults(tasks[0], flags, training) | flags
        flags |= {"overwrite": overwrite, "resume": new is job or job.graph}
        graph = import_stage(new.graph.address, flags | among(where, ("runtime", "device")))
        if graph.path != new.graph.address:  # The tables are the earlier job's.
            new.graph.remove()
            new = job if resume and job.has_checkpoint and not new.has_training else new
        if is_new and columns and start is None:
            setup = Setup.of(graph._store, training, 1)
            setup.task.check_request(request)
            setup.learner.check(setup.task, request)
        going_on["overwrite"] = overwrite and new is job
        trained = train_stage(
            graph, new.run.address, training | watching | where | going_on, job.run
        )
        trained = trained if threshold is None else trained.with_threshold(threshold)
        output, request = trained._task.output, trained._task.request(**columns)
        where |= {"graph": graph, "resume": True}
        write_stage(trained, request, (new.folder / output).address, where, job.folder / output)
        if new is not job:
            job.adopt_successor(output)
            trained = Run(job.run, training.get("model"))
    trained._output = job.folder / output, columns
    return trained


def _may_be_asked(flags: Flags) -> list[str | None]:
    if flags.keys() & {"signal", "decode"}:
        return [DECODE if "decode" in flags else FORECAST]
    if flags.keys() & {"schema", "like"}:
        return [None, TARGETS, EDGES, GRAPHS]
    return [EDGES if "edge_label" in flags else GRAPHS if "graphs" in flags else None]


def _placement(flags: Flags, num_actors: int | None) -> Placement:
    """With one runtime for all stages. It starts when a stage first needs it."""
    given = Placement._among(flags)
    runtime = choose_runtime(
        given.runtime, workers=given.workers, num_actors=num_actors, quiet=not given.verbose
    )
    return Placement._among({**flags, "runtime": runtime})


def _check_before_import(
    tasks: list[type[Task]], training: Flags | None, watching: Flags, placement: Placement
) -> None:
    """Where the graph will decide the task, the flags have to suit one of the possible ones."""
    errors = []
    for task in tasks if training is not None else ():
        try:
            check_flags(task, training or {})
        except InputError as error:
            errors.append(error)
    if len(errors) == len(tasks):
        raise errors[0]
    refuse_foreign_flags(tasks[0], flags_of(placement))
    Loggers.of(watching.get("logger"), Watching._among(watching).tensorboard)
    if placement.workers > 1 or placement.device == "gpu":
        placement.runtime.start()
        each = {"CPU": 1, "GPU": int(placement.device == "gpu")}
        placement.runtime.require(placement.workers, each, "worker")


def _import_defaults(task: type[Task], flags: Flags, training: Flags) -> dict[str, Any]:
    if "pyg_partitions" in flags:
        return among(training, ("node_type",))
    if "signal" in flags or not flags.keys() & {"edges", "schema"}:
        return {}
    return {**task.import_options(training), **({} if "like" in flags else {"encode": "auto"})}


def _take(flags: dict[str, Any], names: Any) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names if name in flags}
