"""Which learner a job has. This is the one place that lists them."""

from raygraph.learners.network.learner import Network
from raygraph.seams.learner import Learner
from raygraph.settings import Flags
from raygraph.store.run import RunRecord


def learner_for(flags: Flags) -> type[Learner]:
    return Network


def stored_learner(record: RunRecord) -> Learner:
    return Network.stored(record)
