"""Launches a code object on the emulator, and encodes the numbers that AMD's kernels take."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from workloads import BUILD

Array = NDArray[Any]
# An array goes to the device and is passed by address; an int and a float have 32 bits; and
# bytes are passed as they are.
Argument = Array | int | float | bytes | None

# Exponent bits, mantissa bits and bias.
FORMATS = {
    "bf16": (8, 7, 127),
    "e4m3": (4, 3, 7),
    "e4m3fnuz": (4, 3, 8),
    "e2m3": (2, 3, 1),
    "e2m1": (2, 1, 1),
}


def fp8_of(chip: str) -> str:
    return "e4m3" if chip == "gfx950" else "e4m3fnuz"


def codes(values: Array, kind: str) -> Array:
    """The bit patterns of zeros and normal numbers that the format holds exactly."""
    if kind == "i8":
        return values.astype(np.int8).view(np.uint8)
    exponent_bits, mantissa_bits, bias = FORMATS[kind]
    bits = values.astype(np.float32).view(np.uint32)
    magnitude = ((bits & 0x7FFFFFFF) >> (23 - mantissa_bits)) - ((127 - bias) << mantissa_bits)
    code = np.where(values == 0, 0, magnitude | (bits >> 31) << (exponent_bits + mantissa_bits))
    return code.astype(np.uint16 if kind == "bf16" else np.uint8)


def encode(values: Array, kind: str) -> Array:
    """Bytes, with the last axis packed from the low bits up."""
    items = np.ascontiguousarray(codes(values, kind))
    if kind not in ("e2m3", "e2m1"):
        return items.view(np.uint8)
    bits = np.unpackbits(items[..., None], -1, 1 + sum(FORMATS[kind][:2]), "little")
    return np.packbits(bits.reshape(*values.shape[:-1], -1), -1, "little")


def blank(size: int) -> Array:
    """So many bytes of zeros, which take no memory until a kernel touches them."""
    return np.broadcast_to(np.uint8(0), size)


def decode(result: Array) -> Array:
    """Arrays of uint16 hold bf16."""
    if result.dtype == np.uint16:
        return (result.astype(np.uint32) << 16).view(np.float32)
    return result.astype(np.float32)


@dataclass
class Launch:
    path: Path
    kernel: str
    grid: Sequence[int]
    block: int | tuple[int, int, int]
    arguments: Sequence[Argument]
    # None if it is not wanted back.
    result: Array | None
    # Each argument is padded to a multiple of this many bytes.
    slot: int = 16
    dynamic_lds_bytes: int = 0


@dataclass
class Case:
    launch: Launch
    wanted: Array
    # What the kernel's roundings allow: a row's error over its norm, or over the median norm.
    tolerance: float


class HipError(Exception):
    """Its text names the call and the status."""


class Hip:
    """A HIP library: ROCm's, or the emulator."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.hip = library
        self.hip.hipGetErrorName.restype = ctypes.c_char_p
        self.function = functools.cache(self._load)
        self.call("hipInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.hip, name)(*arguments):
            raise HipError(f"{name}: {self.hip.hipGetErrorName(status).decode()}")

    def create(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def _load(self, path: Path, kernel: str) -> ctypes.c_void_p:
        module = self.create("hipModuleLoad", bytes(path))
        return self.create("hipModuleGetFunction", module, kernel.encode())

    def run(self, launch: Launch) -> None:
        with self.prepared(launch) as start:
            start()

    def microseconds(self, launch: Launch, repeats: int = 20) -> float:
        """The time of one launch among several in a row, after as many to warm up."""
        events = [self.create("hipEventCreate") for _ in range(2)]
        with self.prepared(launch) as start:
            for event in events:
                for _ in range(repeats):
                    start()
                self.call("hipEventRecord", event, None)
        milliseconds = ctypes.c_float()
        self.call("hipEventElapsedTime", ctypes.byref(milliseconds), *events)
        for event in events:
            self.call("hipEventDestroy", event)
        return 1000 * milliseconds.value / repeats

    @contextlib.contextmanager
    def prepared(self, launch: Launch) -> Iterator[Callable[[], None]]:
        """Each array gets an allocation of exactly its size, and the result is copied back."""
        pointers: dict[int, ctypes.c_void_p] = {}
        packed = b""
        try:
            for argument in launch.arguments:
                if isinstance(argument, np.ndarray):
                    if id(argument) not in pointers:
                        pointers[id(argument)] = self._upload(argument)
                    field = bytes(pointers[id(argument)])
                elif argument is None:
                    field = bytes(8)
                elif isinstance(argument, bytes):
                    field = argument
                else:
                    field = struct.pack("<f" if isinstance(argument, float) else "<I", argument)
                packed += field + bytes(-len(field) % launch.slot)
            buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
            extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 3)
            function = self.function(launch.path, launch.kernel)
            block = (launch.block, 1, 1) if isinstance(launch.block, int) else launch.block
            shape = (*launch.grid, *block, launch.dynamic_lds_bytes)
            yield lambda: self.call("hipModuleLaunchKernel", function, *shape, None, None, extra)
            self.call("hipDeviceSynchronize")
            if (result := launch.result) is not None:
                size = ctypes.c_size_t(result.nbytes)
                self.call("hipMemcpyDtoH", result.ctypes, pointers[id(result)], size)
        finally:
            for pointer in pointers.values():
                self.call("hipFree", pointer)

    def _upload(self, array: Array) -> ctypes.c_void_p:
        size = ctypes.c_size_t(array.nbytes)
        pointer = self.create("hipMalloc", size)
        if any(array.strides):
            self.call("hipMemcpyHtoD", pointer, np.ascontiguousarray(array).ctypes, size)
        return pointer


class Emulator(Hip):
    """A private copy of the library, since each reads its settings once."""

    def __init__(self, chip: str, **settings: str) -> None:
        for name, value in {"chip": chip, **settings}.items():
            os.environ[f"TILEWRIGHT_EMULATOR_{name.upper()}"] = value
        with tempfile.TemporaryDirectory() as folder:
            library = BUILD / "lib/tilewright/emulator/libamdhip64.so"
            super().__init__(ctypes.CDLL(shutil.copy(library, folder)))
        self.hip.tilewrightEmulatorCounts.restype = ctypes.c_char_p

    def counts(self) -> Any:
        """Of the launches since the last call. It needs the setting `counts="api"`."""
        return json.loads(self.hip.tilewrightEmulatorCounts(1))
