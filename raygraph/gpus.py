"""The kind of device that a GPU is to torch. Tests put a stand-in here, as CI has no real one."""

from typing import Any

NAME = "cuda"


def module() -> Any:
    """Such as `torch.cuda`."""
    import torch

    return torch.get_device_module(NAME)


def free_bytes(device: Any) -> int:
    return int(module().mem_get_info(device)[0])
