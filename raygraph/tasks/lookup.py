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

TASKS: tuple[type[Task], ...] = (NodeTask, TargetTask, EdgeTask, GraphTask, LinkTask)
NAMED = {task.name: task for task in TASKS if task.name}


def possible_tasks(flags: Flags, asked: Collection[str | None]) -> list[type[Task]]:
    """`asked` has what the graph's `asked` may be. There are several before an import."""
    if "task" in flags:
        return [NAMED[require_choice("In training, --task", flags["task"], list(NAMED))]]
    return [task for task in TASKS if not task.name and task.asked in asked]


def task_for(store: GraphStore, flags: Flags) -> type[Task]:
    return possible_tasks(flags, [store.asked])[0]


def stored_task(record: RunRecord) -> Task:
    marks = {"time_scale": TargetTask, "evidence": EdgeTask, "graph_size": GraphTask}
    marked = (task for mark, task in marks.items() if record.problem.get(mark) is not None)
    return NAMED.get(record.problem["task"], next(marked, NodeTask)).stored(record)


def refuse_foreign_flags(task: type[Task], flags: Flags) -> None:
    """Those of other tasks, and of stages that this task does not have."""
    own = declared(task.settings_type)
    for name, value in flags.items():
        owners = [other for other in TASKS if name in declared(other.settings_type)]
        if (owners and name not in own) or (name in task.refuses and value):
            if task.name:
                raise InputError(f"{as_flag(name)} is not for --task {task.name}.")
            owner = f"--task {owners[0].name}" if owners[0].name else f"labelled {owners[0].asked}"
            raise InputError(f"{as_flag(name)} is for {owner}.")
