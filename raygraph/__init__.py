"""Train graph neural networks on Ray, from node and edge tables to predictions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raygraph.api.graph import Graph
    from raygraph.api.job import run
    from raygraph.api.pipeline import Pipeline
    from raygraph.api.run import Run
    from raygraph.api.serving import serve_features
    from raygraph.api.training import train
    from raygraph.api.tuning import tune
    from raygraph.batching.settings import BatchWise, Links, Neighbors, NodeWise
    from raygraph.dropins.concat import ConcatLoader
    from raygraph.dropins.datamodules.graphs import LightningDataset
    from raygraph.dropins.datamodules.links import LightningLinkData
    from raygraph.dropins.datamodules.nodes import LightningNodeData
    from raygraph.dropins.ibmb import IBMBBatchLoader, IBMBNodeLoader
    from raygraph.dropins.neighbor_loaders import LinkNeighborLoader, NeighborLoader
    from raygraph.dropins.neighbor_sampler import NeighborSampler
    from raygraph.dropins.ppr import get_ppr
    from raygraph.dropins.samplers import IBMBOrderedSampler, IBMBWeightedSampler
    from raygraph.dropins.stores.local_features import LocalFeatureStore
    from raygraph.dropins.stores.local_graph import LocalGraphStore
    from raygraph.dropins.stores.partitioner import Partitioner
    from raygraph.errors import RaygraphError
    from raygraph.recordings.pipeline import WindowPipeline
    from raygraph.recordings.samplers import (
        DistributedStitchingFixedWindowSampler,
        RandomFixedWindowSampler,
        SequentialFixedWindowSampler,
    )
    from raygraph.recordings.stitching.callback import StitchingCallback
    from raygraph.recordings.stitching.pooling import stitch
    from raygraph.recordings.stitching.stitcher import Stitcher
    from raygraph.streaming.lightning.trainer import lightning_trainer

__version__ = "0.2.0"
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
    "Run",
    "SequentialFixedWindowSampler",
    "Stitcher",
    "StitchingCallback",
    "WindowPipeline",
    "get_ppr",
    "lightning_trainer",
    "run",
    "serve_features",
    "stitch",
    "train",
    "tune",
]

# Ray and torch take seconds to import, so each name is loaded when it is first used.
_MODULE_OF = {
    "BatchWise": "raygraph.batching.settings",
    "ConcatLoader": "raygraph.dropins.concat",
    "DistributedStitchingFixedWindowSampler": "raygraph.recordings.samplers",
    "Graph": "raygraph.api.graph",
    "IBMBBatchLoader": "raygraph.dropins.ibmb",
    "IBMBNodeLoader": "raygraph.dropins.ibmb",
    "IBMBOrderedSampler": "raygraph.dropins.samplers",
    "IBMBWeightedSampler": "raygraph.dropins.samplers",
    "LightningDataset": "raygraph.dropins.datamodules.graphs",
    "LightningLinkData": "raygraph.dropins.datamodules.links",
    "LightningNodeData": "raygraph.dropins.datamodules.nodes",
    "LinkNeighborLoader": "raygraph.dropins.neighbor_loaders",
    "Links": "raygraph.batching.settings",
    "LocalFeatureStore": "raygraph.dropins.stores.local_features",
    "LocalGraphStore": "raygraph.dropins.stores.local_graph",
    "NeighborLoader": "raygraph.dropins.neighbor_loaders",
    "NeighborSampler": "raygraph.dropins.neighbor_sampler",
    "Neighbors": "raygraph.batching.settings",
    "NodeWise": "raygraph.batching.settings",
    "Partitioner": "raygraph.dropins.stores.partitioner",
    "Pipeline": "raygraph.api.pipeline",
    "RandomFixedWindowSampler": "raygraph.recordings.samplers",
    "RaygraphError": "raygraph.errors",
    "Run": "raygraph.api.run",
    "SequentialFixedWindowSampler": "raygraph.recordings.samplers",
    "Stitcher": "raygraph.recordings.stitching.stitcher",
    "StitchingCallback": "raygraph.recordings.stitching.callback",
    "WindowPipeline": "raygraph.recordings.pipeline",
    "get_ppr": "raygraph.dropins.ppr",
    "lightning_trainer": "raygraph.streaming.lightning.trainer",
    "run": "raygraph.api.job",
    "serve_features": "raygraph.api.serving",
    "stitch": "raygraph.recordings.stitching.pooling",
    "train": "raygraph.api.training",
    "tune": "raygraph.api.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'raygraph' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
