"""Train graph neural networks on Ray, from node and edge tables to predictions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raygraph.batching.settings import BatchWise, Links, Neighbors, NodeWise
    from raygraph.datamodules.graphs import LightningDataset
    from raygraph.datamodules.links import LightningLinkData
    from raygraph.datamodules.nodes import LightningNodeData
    from raygraph.distributed.local_features import LocalFeatureStore
    from raygraph.distributed.local_graph import LocalGraphStore
    from raygraph.distributed.partitioner import Partitioner
    from raygraph.errors import RaygraphError
    from raygraph.graph import Graph
    from raygraph.loaders.concat import ConcatLoader
    from raygraph.loaders.ibmb import IBMBBatchLoader, IBMBNodeLoader
    from raygraph.loaders.neighbor_loaders import LinkNeighborLoader, NeighborLoader
    from raygraph.loaders.neighbor_sampler import NeighborSampler
    from raygraph.loaders.ppr import get_ppr
    from raygraph.loaders.samplers import IBMBOrderedSampler, IBMBWeightedSampler
    from raygraph.loaders.window_samplers import (
        DistributedStitchingFixedWindowSampler,
        RandomFixedWindowSampler,
        SequentialFixedWindowSampler,
    )
    from raygraph.pipeline import Pipeline
    from raygraph.serving import serve_features
    from raygraph.stitching.callback import StitchingCallback
    from raygraph.stitching.pooling import stitch
    from raygraph.stitching.stitcher import Stitcher
    from raygraph.training.trainer import lightning_trainer
    from raygraph.window_pipeline import WindowPipeline

__version__ = "0.1.0"
__all__ = [
    "BatchWise",
    "ConcatLoader",
    "DistributedStitchingFixedWindowSampler",
    "Graph",
    "IBMBBatchLoader",
    "IBMBNodeLoader",
    "IBMBOrderedSampler",
    "IBMBWeightedSampler",
    "LightningDataset",
    "LightningLinkData",
    "LightningNodeData",
    "LinkNeighborLoader",
    "Links",
    "LocalFeatureStore",
    "LocalGraphStore",
    "NeighborLoader",
    "NeighborSampler",
    "Neighbors",
    "NodeWise",
    "Partitioner",
    "Pipeline",
    "RandomFixedWindowSampler",
    "RaygraphError",
    "SequentialFixedWindowSampler",
    "Stitcher",
    "StitchingCallback",
    "WindowPipeline",
    "get_ppr",
    "lightning_trainer",
    "serve_features",
    "stitch",
]

# Ray and torch take seconds to import, so each name is loaded when it is first used.
_MODULE_OF = {
    "BatchWise": "raygraph.batching.settings",
    "ConcatLoader": "raygraph.loaders.concat",
    "DistributedStitchingFixedWindowSampler": "raygraph.loaders.window_samplers",
    "Graph": "raygraph.graph",
    "IBMBBatchLoader": "raygraph.loaders.ibmb",
    "IBMBNodeLoader": "raygraph.loaders.ibmb",
    "IBMBOrderedSampler": "raygraph.loaders.samplers",
    "IBMBWeightedSampler": "raygraph.loaders.samplers",
    "LightningDataset": "raygraph.datamodules.graphs",
    "LightningLinkData": "raygraph.datamodules.links",
    "LightningNodeData": "raygraph.datamodules.nodes",
    "LinkNeighborLoader": "raygraph.loaders.neighbor_loaders",
    "Links": "raygraph.batching.settings",
    "LocalFeatureStore": "raygraph.distributed.local_features",
    "LocalGraphStore": "raygraph.distributed.local_graph",
    "NeighborLoader": "raygraph.loaders.neighbor_loaders",
    "NeighborSampler": "raygraph.loaders.neighbor_sampler",
    "Neighbors": "raygraph.batching.settings",
    "NodeWise": "raygraph.batching.settings",
    "Partitioner": "raygraph.distributed.partitioner",
    "Pipeline": "raygraph.pipeline",
    "RandomFixedWindowSampler": "raygraph.loaders.window_samplers",
    "RaygraphError": "raygraph.errors",
    "SequentialFixedWindowSampler": "raygraph.loaders.window_samplers",
    "Stitcher": "raygraph.stitching.stitcher",
    "StitchingCallback": "raygraph.stitching.callback",
    "WindowPipeline": "raygraph.window_pipeline",
    "get_ppr": "raygraph.loaders.ppr",
    "lightning_trainer": "raygraph.training.trainer",
    "serve_features": "raygraph.serving",
    "stitch": "raygraph.stitching.pooling",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'raygraph' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
