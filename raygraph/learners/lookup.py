"""Which learner a job has. This is the one place that lists them."""

from collections.abc import Mapping

from raygraph.leaderboard import WITHOUT_THE_GRAPH
from raygraph.learners.blend import Blend
from raygraph.learners.network.learner import Network
from raygraph.learners.trees.learner import Trees
from raygraph.learners.trees.settings import TreeSettings
from raygraph.models.choice import chosen_model
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted, Learner
from raygraph.seams.settings import CommonSettings
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags
from raygraph.store.run import RunRecord

_QUICK = TreeSettings(shrinkage=0.2)  # Every run fits this baseline.
_BY_MODEL: Mapping[object, type[Learner]] = {"auto": Blend, "trees": Trees}


def learner_for(task: type[Task], flags: Flags) -> type[Learner]:
    model = chosen_model(flags, task.models)
    return _BY_MODEL.get(model, Network) if isinstance(model, str) else Network


def stored_learner(record: RunRecord) -> Learner:
    return _BY_MODEL.get(record.model["kind"], Network).stored(record)


def contenders(
    learner: Learner, fitted: Fitted, prepared: Prepared, workers: Workers
) -> dict[str, Fitted]:
    """The leaderboard's rows that were learned. This fits the model without the graph."""
    flags, rows = learner.flags(), {}
    if prepared.can_do_without_the_graph:
        plain = Trees(CommonSettings(seed=flags["seed"]), _QUICK, hops=0)
        rows[WITHOUT_THE_GRAPH] = plain.fit(prepared, workers, lambda _: None, None)[0]
    return rows | {**fitted.members, "blend" if fitted.members else flags["model"]: fitted}
