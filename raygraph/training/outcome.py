"""What follows from the kept weights' exact results."""

from dataclasses import replace

import torch

from raygraph import progress
from raygraph.training.inference.output import Sums
from raygraph.training.setup import Setup
from raygraph.training.tasks import Binary, Multiclass, task_for


def with_best_threshold(setup: Setup, sums: Sums) -> Setup:
    problem = setup.problem
    threshold = Binary(problem.rare_class).best_threshold(torch.tensor(sums["val"]))
    rare = (problem.classes or [])[problem.rare_class]
    progress.say(f'Threshold: {threshold:.4g}, where "{rare}" has its best F1 on validation.')
    return replace(setup, problem=replace(problem, threshold=threshold))


def warn_of_one_answer(setup: Setup, sums: Sums) -> None:
    """Training nodes count only if there are no others, since a model can learn them by heart."""
    task, problem = task_for(setup.problem), setup.problem
    unseen = [own for split, own in sums.items() if split != "train"] or [sums["train"]]
    answer = task.only_answer(torch.tensor(sum(unseen))) if isinstance(task, Multiclass) else None
    if answer is None:
        return
    ways = "--class-weight balanced, or better features"
    if problem.task == "binary":
        ways = '--threshold auto or --class-weight balanced, or rank by "probability"'
    progress.warn(
        f'The model only ever answers "{(problem.classes or [])[answer]}", so its accuracy is '
        f"that class's share. Try {ways}."
    )
