"""Triton's HIP driver, with the CPU as PyTorch's device.

A kernel may reach only registered memory, so each launch registers the storage of its tensors.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from triton.backends.amd import driver as amd

# A tensor of at most this many 64-bit integers may be a table of other tensors' addresses.
MOST_ADDRESSES = 1 << 16
LOWEST_ADDRESS = 1 << 20


@functools.cache
def hip() -> ctypes.CDLL:
    library = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])
    library.hipGetErrorString.restype = ctypes.c_char_p
    return library


def synchronize(device: object = None) -> None:
    if status := hip().hipDeviceSynchronize():
        hip().hipGetLastError()
        cause = hip().hipGetErrorString(status).decode()
        raise RuntimeError(f"{cause}; the emulator's report is on standard error")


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
                synchronize()

        self.launch = launch


class Event:
    """The time is the emulator's own, and says nothing about a GPU."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.seconds = 0.0

    def record(self, stream: object = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, later: Event) -> float:
        return 1e3 * (later.seconds - self.seconds)


class DeviceInterface:
    """What Triton's benchmarks and autotuner use of `torch.cuda`."""

    Event = Event
    synchronize = staticmethod(synchronize)

    @staticmethod
    def current_device() -> int:
        return 0


class Driver(amd.HIPDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        # The base class's would ask PyTorch for a GPU.
        self.utils = amd.HIPUtils()
        self.launcher_cls = Launcher

    @staticmethod
    def is_active() -> bool:
        return "TRITON_LIBHIP_PATH" in os.environ

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: object) -> None:
        """There is one device."""

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        hip().hipDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
        return major.value, minor.value

    def get_device_interface(self) -> type[DeviceInterface]:
        return DeviceInterface

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def allocate_default_profile_scratch(self, size: int, alignment: int, stream: object) -> Any:
        import torch

        return torch.zeros(size, dtype=torch.int8)

    def get_empty_cache_for_benchmark(self) -> None:
        """The emulator has no cache to clear."""

    def clear_cache(self, cache: None) -> None:
        """Nor anything to clear it with."""
