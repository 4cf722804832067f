"""Keeps a gradient from being lost in silence.

An exported program has no backward pass, nor has a graph for which PyTorch cannot trace one, and
autograd does not see into their code. So each tensor to which
PyTorch would have given a history, be it an output or an input that is written, gets one that
raises an error. That history leads to every input that requires grad, because autograd visits only
what lies on the way to the tensors that it was asked about.

Forward mode and `torch.func` need their values at once. Where they reach across the graph's
border, PyTorch runs the graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilewright._errors import Error, warn


def _refuse(cause: str, *_: Any) -> NoReturn:
    raise Error(f"this compiled graph has no backward pass, since {cause}")


class _Refusing(torch.autograd.Function):  # type: ignore[misc]
    """Each `forward` takes the cause first."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        _refuse(ctx.cause)


class _Result(_Refusing):
    """The tensor comes in a list, or autograd would forbid writes to the result as to a view."""

    @staticmethod
    def forward(ctx: Any, cause: str, boxed: list[Tensor], *_sources: Tensor) -> Tensor:
        ctx.cause = cause
        return boxed[0].detach()


class _View(_Refusing):
    """Autograd refuses a write to the result, and its use after a write to the tensor."""

    @staticmethod
    def forward(ctx: Any, cause: str, tensor: Tensor, _source: Tensor) -> Tensor:
        ctx.cause = cause
        return tensor


class _Write(_Refusing):
    @staticmethod
    def forward(ctx: Any, cause: str, tensor: Tensor, _source: Tensor) -> Tensor:
        ctx.cause = cause
        ctx.mark_dirty(tensor)
        return tensor


def requires_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _format(tensor: Tensor) -> tuple[Any, ...]:
    """How it reads its memory."""
    return tensor.dtype, tensor.is_conj(), tensor.is_neg()


def autograd_state(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """What a graph's `Histories` depend on: which inputs have one, and which share a base."""
    first: dict[int, int] = {}
    return tuple(
        (x.requires_grad, _base(x).is_leaf, first.setdefault(id(_base(x)), i))
        for i, x in enumerate(inputs)
        if isinstance(x, Tensor)
    )


def detached(values: Sequence[Any]) -> list[Any]:
    """Tensors without a history. Views of one base remain such, which AOTAutograd goes by."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    sharers = Counter(id(_base(x)) for x in tensors)
    bases = {id(_base(x)): _base(x).detach() for x in tensors}

    def detach(x: Tensor) -> Tensor:
        base = bases[id(_base(x))]
        if x._base is None:
            return base
        if sharers[id(x._base)] == 1 or _format(x) != _format(base):
            return x.detach()
        return base.as_strided(x.shape, x.stride(), x.storage_offset())

    return [detach(x) if isinstance(x, Tensor) else x for x in values]


def _view_of(output: Tensor, bases: Sequence[Tensor], source: Tensor, cause: str) -> Tensor:
    """The output as a view that autograd knows of, so that it sees a later write through either."""
    base, *others = bases
    # An exported program may copy where PyTorch would not.
    if not torch._C._is_alias_of(output, base):
        return _Result.apply(cause, [output], source) if base.requires_grad else output
    if _format(output) != _format(base) or (others and base.requires_grad):
        return _View.apply(cause, output.detach(), source) if base.requires_grad else output
    view = base.as_strided(output.shape, output.stride(), output.storage_offset())
    if view.requires_grad:
        # An autograd.Function or a hook may have given it another gradient than a view's.
        view.grad_fn.register_prehook(partial(_refuse, cause))
    return view


class Histories:
    """What autograd records of a graph, which is found by running `graph` on fake tensors.

    `cause` says why there is no backward pass.
    """

    def __init__(
        self, graph: Callable[..., Sequence[Any]], fakes: Sequence[Any], cause: str
    ) -> None:
        self._cause = cause
        tensors = {i: x for i, x in enumerate(fakes) if isinstance(x, Tensor)}
        before = {i: x.grad_fn for i, x in tensors.items()}
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            outputs = graph(*fakes)
        # A leaf that requires grad can be written only where autograd does not look.
        self.written = [
            i for i, x in tensors.items() if not _base(x).is_leaf and x.grad_fn is not before[i]
        ]
        self._results: list[int] = []
        # By an output's position: the inputs whose base it shares, and the one that it is.
        self._views: dict[int, list[int]] = {}
        self._inputs: dict[int, int] = {}
        for position, output in enumerate(outputs):
            if not isinstance(output, Tensor):
                continue
            if bases := [i for i, x in tensors.items() if _base(x) is _base(output)]:
                self._views[position] = bases
                self._inputs.update((position, i) for i in bases if tensors[i] is output)
            elif output.requires_grad:
                self._results.append(position)

    def record(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Takes the outputs of a call that autograd did not see, and gives those for the caller."""
        outputs, cause = list(outputs), self._cause
        with torch.enable_grad():
            # The graph may have made its own leaves, so that no input requires grad.
            leaf = torch.empty(0, requires_grad=True)
            source = _Result.apply(cause, [leaf], leaf, *filter(requires_grad, inputs))
            for position in self.written:
                _Write.apply(cause, inputs[position], source)
            for position in self._results:
                outputs[position] = _Result.apply(cause, [outputs[position]], source)
            for position, bases in self._views.items():
                output = outputs[position]
                if position not in self._inputs or output is not inputs[self._inputs[position]]:
                    outputs[position] = _view_of(output, [inputs[i] for i in bases], source, cause)
        return outputs


def is_transformed() -> bool:
    """Whether the caller is inside a `torch.func` transform or a level of forward-mode AD."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def in_pytorch(graph: Callable[..., Any], *inputs: Any) -> Any:
    warn(
        "PyTorch runs this graph, since a torch.func transform or forward-mode AD reaches outside "
        "it; compile a function that holds the whole transform, without graph breaks"
    )
    return graph(*inputs)
