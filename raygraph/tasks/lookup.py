"""Which task a job has. Outside a task's own folder, this is the only code that can tell."""

from collections.abc import Collection

from raygraph.errors import InputError, require_choice
from raygraph.seams.task import Task
from raygraph.settings import Flags, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord
from raygraph.tasks.labels.parts import EdgeTask, GraphTask
from raygraph.tasks.labels.targets import TargetTask
from raygraph.tasks.labels.task import NodeTask
from raygraph.tasks.links.task import LinkTask
from raygraph.tasks.recordings.decode import DecodeTask
from raygraph.tasks.recordings.forecast import ForecastTask

TASKS: tuple[type[Task], ...] = (
    NodeTask,
    TargetTask,
    EdgeTask,
    GraphTask,
    LinkTask,
    ForecastTask,
    DecodeTask,
)
NAMED = {task.name: task for task in TASKS if task.name}


def possible_tasks(flags: Flags, asked: Collection[str | None]) -> list[type[Task]]:
    """`asked` has what the graph's `asked` may be. There are several before an import."""
    if "task" in flags:
        return [NAMED[require_choice("In training, --task", flags["task"], list(NAMED))]]
    return [task for task in TASKS if not task.name and task.asked in asked]


def task_for(store: GraphStore, flags: Flags) -> type[Task]:
    return possible_tasks(flags, [store.signal.task if store.signal else store.asked])[0]


def stored_task(record: RunRecord) -> Task:
    marks: dict[str, type[Task]] = {
        "time_scale": TargetTask,
        "evidence": EdgeTask,
        "graph_size": GraphTask,
    }
    marks["signal"] = ForecastTask if record.problem["task"] == ForecastTask.asked else DecodeTask
    marked = (task for mark, task in marks.items() if record.problem.get(mark) is not None)
    return NAMED.get(record.problem["task"], next(marked, NodeTask)).stored(record)


def refuse_foreign_flags(task: type[Task], flags: Flags) -> None:
    """Those of other tasks, and of stages that this task does not have."""
    own = declared(task.settings_type)
    for name, value in flags.items():
        owners = [other for other in TASKS if name in declared(other.settings_type)]
        if (owners and name not in own) or (name in task.refuses and value):
            if task.name or name in task.refuses:
                raise InputError(f"{as_flag(name)} is not for {task.title}.")
            raise InputError(f"{as_flag(name)} is for {owners[0].title}.")
