"""Lets a script that was written for a GPU run unchanged, with a PyTorch that has none.

A tensor that it asks for on `cuda` is made on the CPU, and `torch.cuda` answers for the emulator.
PyTorch itself must go on seeing no GPU, or it would call a driver that is not there. So the answers
depend on who asks.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import device

# The packages that are told the truth. Tilewright's would pass a CPU tensor to a GPU.
INSIDERS = {"torch", "tilewright"}


def is_asked_by_script() -> bool:
    """For the caller of the function that calls this one."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.partition(".")[0] not in INSIDERS


def on_cpu(value: Any) -> Any:
    """The CPU for `cuda`, `cuda:0`, such a `torch.device` or a GPU's number; else the value."""
    is_name = isinstance(value, str | sys.modules["torch"].device)
    names_gpu = type(value) is int or (is_name and str(value).partition(":")[0] == "cuda")
    return "cpu" if names_gpu else value


def redirect_tensors(torch: Any) -> None:
    class CudaIsCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self,
            function: Callable[..., Any],
            types: object,
            args: tuple[Any, ...] = (),
            kwargs: dict[str, Any] | None = None,
        ) -> Any:
            kwargs = dict(kwargs or {})
            if function in (torch.Tensor.cuda, torch.Tensor.pin_memory):
                return args[0]
            if function is torch.Tensor.to:
                args = tuple(map(on_cpu, args))
            if "device" in kwargs:
                kwargs["device"] = on_cpu(kwargs["device"])
            return function(*args, **kwargs)

    CudaIsCpu().__enter__()
    torch.Tensor.is_cuda = property(lambda tensor: tensor.is_cpu and is_asked_by_script())
    set_default_device = torch.set_default_device
    torch.set_default_device = lambda device: set_default_device(on_cpu(device))


def redirect_names(torch: Any) -> None:
    def attribute(name: str) -> property:
        def get(module: ModuleType) -> Any:
            return getattr(device, name) if is_asked_by_script() else vars(module)[name]

        def put(module: ModuleType, value: Any) -> None:
            # A script may patch one too, as a test's mock does.
            setattr(device, name, value)

        return property(get, put)

    # A property of the module's class comes before the module's own attribute.
    names = {name: attribute(name) for name in device.__all__}
    torch.cuda.__class__ = type("EmulatedCuda", (type(torch.cuda),), names)


@functools.cache
def redirect() -> None:
    if not importlib.util.find_spec("torch"):
        return
    import torch

    # A PyTorch for ROCm finds the emulator by itself.
    if not torch.version.hip:
        redirect_tensors(torch)
        redirect_names(torch)
