"""A stand-in for a GPU, whose tensors hold CPU tensors and refuse what CUDA's would refuse.

`install` changes the process for good, so only a process of its own may call it.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from raygraph import gpus

NAME = "standin"
aten = torch.ops.aten
_TAKE_HOST_INDICES = aten.index.Tensor, aten.index_put.default, aten.index_put_.default
_libraries = []


class Module:
    """What raygraph uses of `torch.cuda`. `sent` has the shape of each tensor from the host."""

    free, sent = 1 << 30, []

    is_available = is_initialized = staticmethod(lambda: True)
    _is_in_bad_fork = is_bf16_supported = staticmethod(lambda: False)
    current_device, device_count = staticmethod(lambda: 0), staticmethod(lambda: 1)
    manual_seed = manual_seed_all = set_rng_state = staticmethod(lambda *_: None)
    get_rng_state = staticmethod(lambda *_: None)  # It draws from the CPU's generator.
    stream = device = staticmethod(lambda _: nullcontext())
    Stream = current_stream = staticmethod(lambda _: SimpleNamespace(synchronize=lambda: None))
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])

    def mem_get_info(self, device):
        return self.free, self.free


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        with torch.inference_mode(held.is_inference()):
            return cls._make_wrapper_subclass(
                cls, held.shape, **layout, dtype=held.dtype, device=f"{NAME}:0"
            )

    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def numpy(self):
        raise TypeError("Cannot convert a tensor on a device to numpy.")

    def tolist(self):
        return self.held.tolist()

    def as_subclass(self, cls):
        return self

    def record_stream(self, stream):
        """There is only one."""

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, *args, **kwargs or {})


def _run(func, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_host = [each for each in tensors if not isinstance(each, OnDevice) and each.ndim]
    if func in (aten.copy_.default, aten._to_copy.default):
        Module.sent += [tuple(each.shape) for each in on_host if each is not args[0]]
    elif on_host and not (func in _TAKE_HOST_INDICES and isinstance(args[0], OnDevice)):
        raise RuntimeError(f"{func} expected all tensors to be on the same device.")
    stays = kwargs.get("device") is None or torch.device(kwargs["device"]).type == NAME
    plain = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
    if kwargs.get("device") is not None:
        plain[1]["device"] = "cpu"
    out = func(*plain[0], **plain[1])
    if not stays or (func is aten.copy_.default and not isinstance(args[0], OnDevice)):
        return out
    out = tree_map_only(torch.Tensor, OnDevice, out)
    return return_and_correct_aliasing(func, args, kwargs, out) if tensors else out


_sparse_coo_tensor, _sparse_step = torch.sparse_coo_tensor, torch.optim.SparseAdam.step


def _dense_rows(indices, values, size, **options):
    """The wrapper has no sparse layout, so a sparse gradient travels beside a dense one."""
    if not isinstance(values, OnDevice):
        return _sparse_coo_tensor(indices, values, size, **options)
    dense = values.new_zeros(size)
    dense.rows = _sparse_coo_tensor(indices.held, values.held, size, **options)
    return dense


def _step_on_rows(optimizer):
    """Torch's own step, on the tensors that the tables and their moments hold."""
    (group,) = optimizer.param_groups
    if not isinstance(group["params"][0], OnDevice):
        return _sparse_step(optimizer)
    for table in group["params"]:
        moments = {name: torch.zeros_like(table) for name in ("exp_avg", "exp_avg_sq")}
        state = optimizer.state[table] = {"step": 0, **moments, **optimizer.state[table]}
        held = table.held.detach()
        held.grad, inner = table.grad.rows, torch.optim.SparseAdam([held], group["lr"] or 1e-30)
        inner.state[held] = {"step": state["step"]} | {name: state[name].held for name in moments}
        _sparse_step(inner)
        state["step"] += 1
    return None


def install():
    from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
    from pytorch_lightning.strategies import SingleDeviceStrategy
    from pytorch_lightning.trainer.connectors.accelerator_connector import _AcceleratorConnector

    _setup_privateuseone_for_python_backend(NAME, Module())
    gpus.NAME = NAME
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    for op in (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
    ):
        library.impl(op, lambda *args, op=op, **kwargs: _run(op, *args, **kwargs), "PrivateUse1")
    # `torch.tensor(..., device=...)` copies with Python's dispatch turned off.
    library.impl(
        "_copy_from", lambda src, dst, _=False: (dst.held.copy_(src), dst)[1], "PrivateUse1"
    )
    torch.sparse_coo_tensor, torch.optim.SparseAdam.step = _dense_rows, _step_on_rows
    torch.Tensor.pin_memory = lambda self: self
    torch.__future__.set_swap_module_params_on_conversion(True)

    class Accelerator(CPUAccelerator):
        def setup_device(self, device):
            assert device.type == NAME

    AcceleratorRegistry.register(NAME, Accelerator)
    choose = _AcceleratorConnector._choose_strategy
    _AcceleratorConnector._choose_strategy = lambda self: (
        SingleDeviceStrategy(f"{NAME}:0") if self._accelerator_flag == NAME else choose(self)
    )
