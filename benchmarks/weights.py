"""The weights of `--parameters=random` as arrays, and .safetensors files."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

DTYPES = {"F16": "float16", "F32": "float32", "I8": "int8", "I32": "int32"}


def _signed(value: Any) -> Any:
    """Arrays of int64 wrap around by themselves."""
    return (value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value


def _mix(state: int, index: Any) -> Any:
    """Output `index` of SplitMix64, in signed arithmetic, which is all that PyTorch has."""
    z = _signed((index + 1) * _signed(0x9E3779B97F4A7C15) + state)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = _signed((z ^ (z >> shift) & (2 ** (64 - shift) - 1)) * _signed(factor))
    return z


def random_parameter(
    name: str, shape: Sequence[int], arange: Callable[[int], Any] = np.arange
) -> Any:
    """What the runtime draws for a float parameter with seed 0. `arange` picks the library."""
    stream = len(name)
    for letter in name.encode():
        stream = _mix(stream, letter)
    count = math.prod(shape)
    unit = (_mix(_mix(_mix(0, 0), stream), arange(count)) >> 11).reshape(tuple(shape)) * 2.0**-52
    if shape and count > shape[0]:
        return unit * math.sqrt(3 * shape[0] / count)
    return unit * 0.1 + (0 if name.endswith(("bias", "mean")) else 1)


def read_safetensors(path: Path) -> dict[str, Any]:
    data = np.memmap(path, np.uint8, "r")
    (length,) = struct.unpack("<Q", data[:8].tobytes())
    header = json.loads(data[8 : 8 + length].tobytes())
    header.pop("__metadata__", None)
    return {
        name: data[8 + length :][slice(*entry["data_offsets"])]
        .view(DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


def write_safetensors(path: Path, arrays: Mapping[str, Any]) -> None:
    codes = {dtype: code for code, dtype in DTYPES.items()}
    # The widest first, so that every array is aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    header, end = {}, 0
    for name, array in ordered:
        span = [end, end := end + array.nbytes]
        header[name] = {
            "dtype": codes[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, array in ordered:
            file.write(array.tobytes())
