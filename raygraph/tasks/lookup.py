"""Which task a job has. Outside a task's own folder, this is the only code that can tell."""

from raygraph.errors import InputError, require_choice
from raygraph.seams.task import Task
from raygraph.settings import Flags, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord
from raygraph.tasks.labels.targets import TargetTask
from raygraph.tasks.labels.task import NodeTask
from raygraph.tasks.links.task import LinkTask

TASKS: tuple[type[Task], ...] = (NodeTask, TargetTask, LinkTask)
NAMED = {task.name: task for task in TASKS if task.name}


def possible_tasks(flags: Flags, *, has_targets: bool | None) -> list[type[Task]]:
    """One task, unless the graph is still to be imported and `has_targets` is None for that."""
    if "task" in flags:
        return [NAMED[require_choice("In training, --task", flags["task"], list(NAMED))]]
    if has_targets is None:
        return [NodeTask, TargetTask]
    return [TargetTask if has_targets else NodeTask]


def task_for(store: GraphStore, flags: Flags) -> type[Task]:
    return possible_tasks(flags, has_targets=store.has_targets)[0]


def stored_task(record: RunRecord) -> Task:
    unnamed = NodeTask if record.problem.get("time_scale") is None else TargetTask
    return NAMED.get(record.problem["task"], unnamed).stored(record)


def refuse_foreign_flags(task: type[Task], flags: Flags) -> None:
    """Those of other tasks, and of stages that this task does not have."""
    own = declared(task.settings_type)
    for name, value in flags.items():
        owners = [other for other in TASKS if name in declared(other.settings_type)]
        if (owners and name not in own) or (name in task.refuses and value):
            verdict = f"not for --task {task.name}" if task.name else f"for --task {owners[0].name}"
            raise InputError(f"{as_flag(name)} is {verdict}.")
