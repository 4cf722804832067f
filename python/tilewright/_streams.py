"""Chooses the stream and the allocator for a call with GPU tensors.

Only PyTorch says which stream its later work will be on, so only with its tensors, or with our own
on the same stream, can a call return before its work is done. Any other library might overwrite or
free an argument meanwhile.
"""

import functools
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import _native
from tilewright._tensor import CUDA, GPU_MEMORY, Tensor


class Site(NamedTuple):
    """`stream` is the driver's handle, and None on a device that shares no memory."""

    stream: int | None = None
    memory: _native.TorchMemory | None = None
    may_return_early: bool = False
    is_cuda: bool = False

    @property
    def dlpack_stream(self) -> int | None:
        """DLPack calls CUDA's default stream 1, and ROCm's 0."""
        return 1 if self.is_cuda and self.stream == 0 else self.stream


@functools.cache
def torch_memory(gpu: int | None) -> _native.TorchMemory:
    """PyTorch's allocator for that GPU, or for the host."""
    return _native.TorchMemory(os.fsencode(sys.modules["torch._C"].__file__ or ""), gpu)


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def own_site(device: _native.Device) -> Site:
    return Site(device.stream, is_cuda=device.dlpack_device[0] == CUDA)


def site_for(arguments: Sequence[Any], device: _native.Device) -> Site:
    """PyTorch's current stream if one of the arguments is its, and else the device's own."""
    site, ordinal = own_site(device), device.dlpack_device[1]
    if any(is_torch_tensor(x) and x.is_cuda and x.get_device() == ordinal for x in arguments):
        stream = sys.modules["torch._C"]._cuda_getCurrentRawStream(ordinal)
        site = site._replace(stream=stream, memory=torch_memory(ordinal))
    on_gpu = [x for x in arguments if _may_be_on_gpu(x)]
    is_ordered = all(
        x._result.stream == site.stream if isinstance(x, Tensor) else is_torch_tensor(x)
        for x in on_gpu
    )
    return site._replace(may_return_early=bool(on_gpu) and is_ordered)


def _may_be_on_gpu(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in GPU_MEMORY
    return type(value).__name__ == "PyCapsule"
