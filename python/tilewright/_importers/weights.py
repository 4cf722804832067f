"""Writes safetensors, as a stream and from bytes, whichever library held them."""

import json
import math
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

# By the names that NumPy and PyTorch share.
_DTYPES = {"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3"}
_DTYPES |= {f"float8_{kind}": f"F8_{kind.upper()}" for kind in ("e5m2", "e4m3fnuz", "e5m2fnuz")}
_DTYPES |= {"float8_e8m0fnu": "F8_E8M0", "float4_e2m1fn_x2": "U8"}
_DTYPES |= {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
}


class Weight(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[Any]
    """Bytes, in row-major order."""

    @property
    def element_bytes(self) -> int:
        return self.data.size // max(math.prod(self.shape), 1)


def write_safetensors(file: IO[bytes], weights: Mapping[str, Weight]) -> None:
    # The widest elements come first, which aligns them all.
    names = sorted(weights, key=lambda name: -weights[name].element_bytes)
    header: dict[str, Any] = {}
    end = 0
    for name in names:
        dtype, shape, data = weights[name]
        offsets = [end, end := end + data.size]
        header[name] = {"dtype": _DTYPES[dtype], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        file.write(weights[name].data.data)
