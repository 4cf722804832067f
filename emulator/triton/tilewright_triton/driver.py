"""Triton's HIP driver, with the CPU as PyTorch's device.

A kernel may reach only registered memory, so each launch registers the storage of its tensors.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from triton.backends.amd import driver as amd

from . import device, torch_cuda
from .device import hip

# A tensor of at most this many 64-bit integers may be a table of other tensors' addresses.
MOST_ADDRESSES = 1 << 16
LOWEST_ADDRESS = 1 << 20


def tensors_in(value: Any) -> Iterator[Any]:
    """Tensor descriptors and reinterpreted tensors hold theirs as `base`."""
    torch = sys.modules.get("torch")
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
    elif torch and isinstance(value, torch.Tensor):
        yield value
    elif hasattr(value, "base"):
        yield from tensors_in(value.base)


def extent_of(tensor: Any) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def pointed_to(tensors: Iterable[Any]) -> Iterator[range]:
    """The storage whose addresses the tensors hold, as a grouped matmul passes its operands."""
    torch = sys.modules.get("torch")
    addresses = {
        value
        for tensor in tensors
        if str(tensor.dtype).endswith("int64") and tensor.numel() <= MOST_ADDRESSES
        for value in tensor.flatten().tolist()
        if value >= LOWEST_ADDRESS
    }
    if not torch or not addresses:
        return
    for other in gc.get_objects():
        plain = type(other) in (torch.Tensor, torch.nn.Parameter)
        dense = plain and other.is_cpu and other.layout == torch.strided
        if dense and other.data_ptr() in addresses:
            yield extent_of(other)


def merged(extents: Iterable[range]) -> list[range]:
    """Tensors made from views of one NumPy array have storage that overlaps."""
    result: list[range] = []
    for extent in sorted(filter(None, extents), key=lambda extent: extent.start):
        if result and extent.start < result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, extent.stop))
        else:
            result.append(extent)
    return result


@contextmanager
def registered(arguments: tuple[Any, ...]) -> Iterator[None]:
    tensors = [tensor for tensor in tensors_in(arguments) if tensor.is_cpu]
    added = []
    for extent in merged([*map(extent_of, tensors), *pointed_to(tensors)]):
        start = ctypes.c_void_p(extent.start)
        # If this fails, the program has registered the memory itself.
        if hip().hipHostRegister(start, ctypes.c_size_t(len(extent)), 0) == 0:
            added.append(start)
    hip().hipGetLastError()
    try:
        yield
    finally:
        for start in added:
            hip().hipHostUnregister(start)


class Launcher(amd.HIPLauncher):  # type: ignore[misc]
    launch: Callable[..., None]

    def __init__(self, source: object, metadata: object) -> None:
        super().__init__(source, metadata)
        unchecked: Callable[..., None] = self.launch

        def launch(*arguments: Any) -> None:
            with registered(arguments):
                unchecked(*arguments)
                device.synchronize()

        self.launch = launch


class Driver(amd.HIPDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        # The base class's would ask PyTorch for a GPU.
        self.utils = amd.HIPUtils()
        self.launcher_cls = Launcher
        # Scripts pass the index of the active device, and a CPU has none.
        properties = self.utils.get_device_properties
        self.utils.get_device_properties = lambda index: properties(index or 0)

    @staticmethod
    def is_active() -> bool:
        return "TRITON_LIBHIP_PATH" in os.environ

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, ordinal: object) -> None:
        """There is one device."""

    def get_current_stream(self, ordinal: object = None) -> int:
        return 0

    def get_device_capability(self, ordinal: object = None) -> tuple[int, int]:
        return device.get_device_capability()

    def get_device_interface(self) -> ModuleType:
        return device

    def get_active_torch_device(self) -> Any:
        from .tensors import GPU

        return GPU

    def allocate_default_profile_scratch(self, size: int, alignment: int, stream: object) -> Any:
        import torch

        return torch.zeros(size, dtype=torch.int8)

    def get_empty_cache_for_benchmark(self) -> None:
        """The emulator has no cache to clear."""

    def clear_cache(self, cache: None) -> None:
        """Nor anything to clear it with."""


# Triton imports this module with itself, and so before a script's first use of `torch.cuda`.
if Driver.is_active():
    torch_cuda.redirect()
