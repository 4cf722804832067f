"""CPU tensors that stand in for a GPU's.

A tensor that a script asks for on `cuda` is made on the CPU. But a move to a GPU, or back, makes a
copy, and scripts rely on that:

    x = original.cuda()
    square_in_place[grid](x)
    assert torch.equal(x.cpu(), original * original)

So storage is marked if it would be on the GPU: a call that names the GPU made it, or one that took
such a tensor. A move copies if the marks differ. `GPU` is equal to any other CPU device, and is
told from them by identity. It is Triton's active device, and the `device` of a marked tensor.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

GPU = torch.device("cpu")
MARK = "is_on_emulated_gpu"


def names_gpu(device: object) -> bool:
    """`GPU`, `cuda`, `cuda:0`, such a `torch.device`, or a GPU's number."""
    is_name = isinstance(device, str | torch.device)
    is_cuda = is_name and str(device).partition(":")[0] == "cuda"
    return is_cuda or device is GPU or type(device) is int


def storages_in(values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from storages_in(value)
        elif isinstance(value, Tensor) and torch._C._has_storage(value):
            yield value.untyped_storage()


def any_on_gpu(*values: object) -> bool:
    return any(hasattr(storage, MARK) for storage in storages_in(values))


class CudaIsCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    default_is_gpu = False

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function is Tensor.pin_memory:
            return args[0]
        kwargs.pop("pin_memory", None)
        if function in (Tensor.cuda, Tensor.cpu):
            function, args, kwargs = Tensor.to, (args[0], function.__name__), {}

        device = kwargs.get("device")
        if function is Tensor.to and args[1:] and isinstance(args[1], str | int | torch.device):
            device, args = args[1], (args[0], GPU if names_gpu(args[1]) else args[1], *args[2:])
        elif names_gpu(device):
            kwargs["device"] = GPU
        result = function(*args, **kwargs)
        if torch.compiler.is_compiling():
            return result

        if function == Tensor.device.__get__:
            return GPU if any_on_gpu(args) else result
        if device is not None:
            on_gpu = names_gpu(device)
            is_source = function in (torch.as_tensor, torch.asarray) or (args and result is args[0])
            if is_source and any_on_gpu(result) != on_gpu:
                result = result.clone()
        elif list(storages_in(args)):
            on_gpu = any_on_gpu(args)
        else:
            on_gpu = self.default_is_gpu
        if on_gpu:
            mark_new(result, args)
        return result


def mark_new(result: object, arguments: tuple[object, ...]) -> None:
    """An argument's storage stays where it is, as the host's does in `host.copy_(x)`."""
    old = set(map(id, storages_in(arguments)))
    for storage in storages_in([result]):
        if id(storage) not in old:
            setattr(storage, MARK, True)


def redirected(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with CudaIsCpu():
            return function(*args, **kwargs)

    return call


def redirect() -> None:
    CudaIsCpu().__enter__()
    # A mode is off within the calls that it handles, such as `backward`, and in other threads.
    node: Any = torch.autograd.function.BackwardCFunction
    node.apply = redirected(node.apply)
    start, set_default_device = threading.Thread.start, torch.set_default_device

    def start_redirected(thread: Any) -> None:
        thread.run = redirected(thread.run)
        start(thread)

    def set_default(device: Any) -> None:
        CudaIsCpu.default_is_gpu = names_gpu(device)
        set_default_device(None if names_gpu(device) else device)

    threading.Thread.start = start_redirected  # type: ignore[method-assign, assignment]
    torch.set_default_device = set_default
