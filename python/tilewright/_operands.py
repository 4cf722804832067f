"""Brings arguments and parameters into the forms that the extension reads."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from tilewright._errors import UsageError
from tilewright._files import StrPath
from tilewright._streams import Site, is_torch_tensor
from tilewright._tensor import GPU_MEMORY

Scope = StrPath | Sequence[StrPath] | Mapping[str, Any]
Parameters = StrPath | Sequence[StrPath] | Mapping[str, Scope] | Mapping[str, Any]

_PLAIN = frozenset(map(numpy.dtype, "?bBhHiIlLqQefd"))
# The types that ml_dtypes adds to NumPy, and MLIR's names for them.
_ML_DTYPES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
    "float4_e2m1fn": "f4E2M1FN",
}


def lend_argument(value: Any, site: Site) -> object:
    if hasattr(value, "is_neg"):
        _refuse_gradient(value)
    return lend(value, site)


def lend_updated(value: Any, site: Site, name: str) -> tuple[object, Callable[[], object]]:
    """For an argument that the call writes. The function must be called after the call."""
    is_array = isinstance(value, numpy.ndarray)
    if isinstance(value, int | float | numpy.generic) or (is_array and not value.flags.writeable):
        raise UsageError(f"{name} is written, but this {type(value).__name__} is read-only")
    if not is_array and not is_torch_tensor(value):
        return lend(value, site, is_written=True), lambda: None
    strides = value.strides if is_array else value.stride()
    if 0 not in value.shape and any(
        n > 1 and s == 0 for n, s in zip(value.shape, strides, strict=True)
    ):
        raise UsageError(f"{name} is written, but several of its elements share their memory")

    if is_array:
        dense = numpy.require(value, value.dtype.newbyteorder("="), ["C", "A"])
        if numpy.may_share_memory(dense, value):
            return lend(dense, site), lambda: None
        return lend(dense, site), lambda: numpy.copyto(value, dense)
    _refuse_gradient(value)
    if value.is_contiguous() and not value.is_neg():
        # Autograd must learn that what it saved of the tensor is out of date.
        count_write = sys.modules["torch"].autograd.graph.increment_version
        return lend(value, site), lambda: count_write(value)
    dense = value.detach().resolve_neg().contiguous()
    return lend(dense, site), lambda: value.detach().copy_(dense)


def _refuse_gradient(tensor: Any) -> None:
    """A result is no PyTorch tensor, so it could not even carry an error for `backward`."""
    torch = sys.modules["torch"]
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise UsageError("a module cannot be called inside a torch.func transform")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise UsageError(
            "an argument requires grad, and a module has no backward pass; "
            "detach it, or call under torch.no_grad()"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise UsageError("an argument is a dual tensor, and a module would drop its tangent")


def lend(value: Any, site: Site, is_written: bool = False) -> object:
    """Shares the value's memory where it can, and has the stream wait for a GPU tensor's writer."""
    if isinstance(value, numpy.ndarray):
        return value if value.dtype in _PLAIN and value.flags.aligned else _lend_unusual(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, numpy.generic):
        return lend(numpy.asarray(value), site)
    if hasattr(value, "__dlpack__"):
        # PyTorch refuses to share a tensor with a gradient, and drops a pending negation.
        if hasattr(value, "is_neg") and (value.requires_grad or value.is_neg()):
            value = value.detach().resolve_neg()
        if site.stream is not None and value.__dlpack_device__()[0] in GPU_MEMORY:
            return _lend_gpu_tensor(value, site, is_written)
    # The extension takes a tuple for ml_dtypes' types, and names whatever else it cannot read.
    return list(value) if isinstance(value, tuple) else value


def _lend_gpu_tensor(tensor: Any, site: Site, is_written: bool) -> object:
    if is_torch_tensor(tensor):
        tensor = tensor.contiguous()
        if site.memory is not None:
            # The call runs on PyTorch's own stream.
            return sys.modules["torch"].utils.dlpack.to_dlpack(tensor)
    try:
        if is_written:
            # Only from this version on can a capsule say that it is read-only.
            with contextlib.suppress(TypeError):
                return tensor.__dlpack__(stream=site.dlpack_stream, max_version=(1, 0))
        return tensor.__dlpack__(stream=site.dlpack_stream)
    except BufferError as error:
        raise UsageError(f"a GPU tensor cannot be shared: {error}") from error


def _lend_unusual(array: Any) -> object:
    if element := _ML_DTYPES.get(array.dtype.name):
        return lend(array.view(f"u{array.itemsize}"), Site()), element
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.kind in "biuf" else array


def _is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


class ParameterSources:
    """The files and the tensors of a `parameters` option. The empty scope serves every scope."""

    def __init__(self, parameters: Parameters | None) -> None:
        self.files: list[tuple[str, bytes]] = []
        self._tensors: dict[str, Mapping[str, Any]] = {}
        if parameters is None:
            return
        # A state_dict is the tensors of every scope.
        has_scopes = isinstance(parameters, Mapping) and not any(
            map(_is_tensor, parameters.values())
        )
        scopes: Any = parameters if has_scopes else {"": parameters}
        for scope, given in scopes.items():
            paths: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
            if isinstance(scope, str) and isinstance(given, Mapping):
                self._tensors[scope] = given
            elif isinstance(scope, str) and all(isinstance(p, str | os.PathLike) for p in paths):
                self.files += [(scope, os.fsencode(os.path.abspath(path))) for path in paths]
            else:
                raise UsageError(
                    'parameters must be files, {"name": tensor}, or either under {"scope": ...}, '
                    f"but the scope {scope!r} has a {type(given).__name__}"
                )

    def find(self, scope: str, name: str, site: Site) -> object:
        """None if only a file can hold it."""
        has_own_file = any(scope == other for other, _ in self.files)
        for candidate in (scope,) if has_own_file else (scope, ""):
            if name in self._tensors.get(candidate, ()):
                return lend(self._tensors[candidate][name], site)
        return None
