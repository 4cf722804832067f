"""Results that a NumPy array cannot hold."""

from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from tilewright import _native

# By DLPack's numbers.
CUDA, _ROCM, _MANAGED = 2, 10, 13
GPU_MEMORY = (CUDA, _ROCM, _MANAGED)
_DEVICES = {CUDA: "cuda", _ROCM: "hip"}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_SMALL_FLOATS = {
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}
_HOST = (1, 0)


class Tensor:
    """A dense result that is in a GPU's memory, or holds bf16 or smaller floats.

    `torch.from_dlpack` and its kin take it without a copy. `numpy.asarray` copies it to the host,
    and widens those floats to float32.
    """

    __module__ = "tilewright"
    __slots__ = ("_result",)

    def __init__(self, _result: _native.Result) -> None:
        """Not public: only calls make tensors."""
        self._result = _result

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._result.shape)

    @property
    def dtype(self) -> str:
        """Such as `float32`, `bfloat16` or `float8_e4m3fn`."""
        code, bits = self._result.element
        if code in _SMALL_FLOATS:
            return _SMALL_FLOATS[code]
        return "bool" if _KINDS[code] == "bool" else f"{_KINDS[code]}{bits}"

    @property
    def device(self) -> str:
        """`cpu`, or such as `cuda://0`."""
        kind, ordinal = self._result.device
        return "cpu" if (kind, ordinal) == _HOST else f"{_DEVICES[kind]}://{ordinal}"

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._result.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        result = self._result
        wanted = result.device if dl_device is None else tuple(dl_device)
        if copy or wanted != result.device:
            if wanted != _HOST or copy is False:
                raise BufferError(f"a tensor on {self.device} can be shared, or copied to the host")
            result = result.download()
        else:
            self._order_before(stream)
        return result.as_dlpack().__dlpack__(max_version=max_version)

    def _order_before(self, stream: int | None) -> None:
        """DLPack's -1 asks for no order, and its 1 is CUDA's default stream, whose handle is 0."""
        if stream is None or stream == -1:
            self._result.share_with(None, stream is None)
        else:
            self._result.share_with(0 if stream == 1 else stream, False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"NumPy cannot hold {self!r} without a copy")
        on_host = self._result if self._result.device == _HOST else self._result.download()
        is_small = self.dtype in _SMALL_FLOATS.values()
        array = (on_host.widened() if is_small else on_host).as_numpy()
        if self.dtype == "bfloat16":
            array = array.astype(numpy.uint32)
            array <<= numpy.uint32(16)
            array = array.view(numpy.float32)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"tilewright.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"
