"""Train graph neural networks on Ray, from node and edge tables to predictions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raygraph.batching.settings import BatchWise, NodeWise
    from raygraph.errors import RaygraphError
    from raygraph.graph import Graph
    from raygraph.loaders.ibmb import IBMBBatchLoader, IBMBNodeLoader
    from raygraph.loaders.ppr import get_ppr
    from raygraph.loaders.samplers import IBMBOrderedSampler, IBMBWeightedSampler
    from raygraph.pipeline import Pipeline
    from raygraph.training.trainer import lightning_trainer

__version__ = "0.1.0"
__all__ = [
    "BatchWise",
    "Graph",
    "IBMBBatchLoader",
    "IBMBNodeLoader",
    "IBMBOrderedSampler",
    "IBMBWeightedSampler",
    "NodeWise",
    "Pipeline",
    "RaygraphError",
    "get_ppr",
    "lightning_trainer",
]

# Ray and torch take seconds to import, so each name is loaded when it is first used.
_MODULE_OF = {
    "BatchWise": "raygraph.batching.settings",
    "Graph": "raygraph.graph",
    "IBMBBatchLoader": "raygraph.loaders.ibmb",
    "IBMBNodeLoader": "raygraph.loaders.ibmb",
    "IBMBOrderedSampler": "raygraph.loaders.samplers",
    "IBMBWeightedSampler": "raygraph.loaders.samplers",
    "NodeWise": "raygraph.batching.settings",
    "Pipeline": "raygraph.pipeline",
    "RaygraphError": "raygraph.errors",
    "get_ppr": "raygraph.loaders.ppr",
    "lightning_trainer": "raygraph.training.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'raygraph' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
