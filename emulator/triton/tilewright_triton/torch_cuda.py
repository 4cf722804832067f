"""Lets a script that was written for a GPU run unchanged, with a PyTorch that has none.

Its tensors are on the CPU (see tensors.py), and `torch.cuda` answers for the emulator.
PyTorch itself must go on seeing no GPU, or it would call a driver that is not there. So the answers
depend on who asks.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from types import ModuleType
from typing import Any

from . import device

# The packages that are told the truth. Tilewright's would pass a CPU tensor to a GPU.
INSIDERS = {"torch", "tilewright"}


def is_asked_by_script() -> bool:
    """For the caller of the function that calls this one."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.partition(".")[0] not in INSIDERS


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
        from . import tensors

        tensors.redirect()
        torch.Tensor.is_cuda = property(lambda tensor: tensor.is_cpu and is_asked_by_script())
        redirect_names(torch)
