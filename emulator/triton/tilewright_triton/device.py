"""The emulated GPU, under the names that `torch.cuda` has.

Work has run by the time that it is submitted, so streams and events have nothing to order.
"""

from __future__ import annotations

import ctypes
import functools
import os
import time
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Self

# These take the place of `torch.cuda`'s.
__all__ = [
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "mem_get_info",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
]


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


def is_available() -> bool:
    return True


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: object) -> None:
    """There is one."""


def device(device: object) -> AbstractContextManager[None]:
    return nullcontext()


def get_device_name(device: object = None) -> str:
    name = ctypes.create_string_buffer(256)
    hip().hipDeviceGetName(name, len(name), 0)
    return name.value.decode()


def get_device_capability(device: object = None) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    hip().hipDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return major.value, minor.value


def mem_get_info(device: object = None) -> tuple[int, int]:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    hip().hipMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


def get_device_properties(device: object = None) -> SimpleNamespace:
    from triton.runtime import driver

    facts = driver.active.utils.get_device_properties(0)
    memory = ctypes.c_size_t()
    hip().hipDeviceTotalMem(ctypes.byref(memory), 0)
    major, minor = get_device_capability()
    return SimpleNamespace(
        name=get_device_name(),
        gcnArchName=facts["arch"],
        major=major,
        minor=minor,
        total_memory=memory.value,
        multi_processor_count=facts["multiprocessor_count"],
        max_threads_per_multi_processor=facts["max_threads_per_sm"],
        regs_per_multiprocessor=facts["max_num_regs"],
        shared_memory_per_block=facts["max_shared_mem"],
        warp_size=facts["warpSize"],
    )


class Event:
    """The time is the emulator's own, and says nothing about a GPU."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self.seconds = 0.0

    def record(self, stream: object = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, later: Event) -> float:
        return 1e3 * (later.seconds - self.seconds)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        synchronize()

    def wait(self, stream: object = None) -> None:
        """It has already happened."""


class Stream:
    """Each is HIP's null stream."""

    cuda_stream = 0

    def __init__(self, device: object = None, priority: int = 0) -> None:
        self.priority = priority

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """No other stream was current."""

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        synchronize()

    def wait_event(self, event: Event) -> None:
        """It has already happened."""

    def wait_stream(self, stream: Stream) -> None:
        """Its work has already run."""


def current_stream(device: object = None) -> Stream:
    return Stream()


default_stream = current_stream


def set_stream(stream: Stream) -> None:
    """There is one."""


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    return nullcontext()
