"""The one place that chooses between Lightning's two packages.

They reject each other's objects, and Ray and PyG both prefer `lightning` where it is installed.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytorch_lightning as pl
    from lightning_fabric.plugins.environments import LightningEnvironment
else:
    try:
        import lightning.pytorch as pl
        from lightning.fabric.plugins.environments import LightningEnvironment
    except ModuleNotFoundError:
        import pytorch_lightning as pl
        from lightning_fabric.plugins.environments import LightningEnvironment

__all__ = ["LightningEnvironment", "pl"]
