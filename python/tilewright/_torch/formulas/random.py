"""Random ops, in terms of `rand`, `randn` and `randint`, which seeding.py gives to the kernels.

An op that names a generator of its own is left to PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tilewright._torch.formulas.table import aten, widened

RANDOM_FORMULAS: dict[Any, Callable[..., Any]] = {}
_INT64 = torch.iinfo(torch.int64)
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
# A category's weight is a whole number up to this. The sum of 2^24 of them, which is as many as
# PyTorch allows, fits in 63 bits.
_GREATEST_WEIGHT = 2.0**38


def _formula(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def unless_foreign(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
            is_complex = any(isinstance(x, Tensor) and x.is_complex() for x in args)
            return NotImplemented if generator or is_complex else function(*args, **kwargs)

        RANDOM_FORMULAS.update(dict.fromkeys(ops, unless_foreign))
        return function

    return register


def _like(x: Tensor, values: Tensor) -> Any:
    """The values, with the type and strides of `x`."""
    return aten.copy(x, values)


def _draw(draw: Callable[..., Tensor], x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """One number for each element of `x`, in at least f32 unless there is a `dtype`."""
    dtype = dtype or torch.promote_types(x.dtype, torch.float32)
    return draw(x.shape, dtype=dtype, device=x.device)


def _draw_like(draw: Callable[..., Tensor], x: Tensor, *bounds: Any, **options: Any) -> Any:
    blank = torch.empty_like(x, **{k: v for k, v in options.items() if v is not None})
    return _like(blank, _draw(functools.partial(draw, *bounds), blank, blank.dtype))


_formula(aten.rand_like.default)(functools.partial(_draw_like, torch.rand))
_formula(aten.randn_like.default)(functools.partial(_draw_like, torch.randn))
_formula(aten.randint_like.default, aten.randint_like.low_dtype)(
    functools.partial(_draw_like, torch.randint)
)


@_formula(aten.uniform.default)
def _uniform(x: Tensor, low: float = 0.0, high: float = 1.0) -> Any:
    if x.dtype not in _FLOATS or low > high:
        return NotImplemented
    values = (_draw(torch.rand, x) * (high - low) + low).to(x.dtype)
    # Rounding can reach the upper bound, which is not part of the range.
    return _like(x, values.where(values < high, low))


def _assert_all(condition: Tensor, message: str) -> None:
    aten._assert_async.msg(condition.all(), message)


@_formula(aten.normal_functional.default)
def _normal_like(x: Tensor, mean: Any = 0.0, std: Any = 1.0) -> Any:
    if isinstance(std, Tensor):
        _assert_all(std >= 0, "normal expects all elements of std >= 0.0")
    elif std < 0:
        return NotImplemented
    return _like(x, _draw(torch.randn, x) * std + mean) if x.dtype in _FLOATS else NotImplemented


@_formula(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def _normal(mean: Any, std: Any = 1.0) -> Any:
    tensors = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, Tensor)))
    return _normal_like(tensors[0].new_empty(tensors[0].shape), mean, std)


@_formula(aten.normal.float_float)
def _normal_of_size(mean: float, std: float, size: Any, **options: Any) -> Any:
    return _normal_like(aten.empty(size, **options), mean, std)


@_formula(aten.log_normal.default)
def _log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Any:
    return _like(x, (_draw(torch.randn, x) * std + mean).exp()) if std > 0 else NotImplemented


@_formula(aten.cauchy.default)
def _cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0) -> Any:
    if sigma <= 0:
        return NotImplemented
    return _like(x, median + sigma * torch.tan(math.pi * (_draw(torch.rand, x) - 0.5)))


def _waiting_times(x: Tensor) -> Tensor:
    """Exponential numbers of mean 1. Samplers divide by them, and 24 random bits would make one
    in every 17 million zero."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    fractions = _draw(torch.rand, x, torch.float64).to(dtype)
    return -torch.log1p(-fractions.clamp(2.0**-54, 1 - torch.finfo(dtype).eps / 2))


@_formula(aten.exponential.default)
def _exponential(x: Tensor, rate: float = 1.0) -> Any:
    return _like(x, _waiting_times(x) / rate) if rate > 0 else NotImplemented


@_formula(aten.geometric.default)
def _geometric(x: Tensor, p: float) -> Any:
    return _like(x, (_waiting_times(x) / -math.log1p(-p)).ceil()) if 0 < p < 1 else NotImplemented


@_formula(aten.bernoulli.p, aten.bernoulli.Tensor)
def _bernoulli(x: Tensor, p: Any = 0.5) -> Any:
    if isinstance(p, Tensor):
        _assert_all((p >= 0) & (p <= 1), "bernoulli expects all probabilities to be in [0, 1]")
    elif not 0 <= p <= 1:
        return NotImplemented
    return _like(x, _draw(torch.rand, x) < p)


@_formula(aten.bernoulli.default)
def _bernoulli_of(p: Tensor) -> Any:
    return _bernoulli(p.new_empty(p.shape), p)


@_formula(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return NotImplemented
    is_kept = _like(torch.empty_like(x, dtype=torch.bool), _draw(torch.rand, x) >= p)
    # As in eager, a NaN or an infinity that is dropped gives NaN.
    return (widened(x) * is_kept * (1 / (1 - p) if p < 1 else 0.0)).to(x.dtype), is_kept


@_formula(aten.rrelu_with_noise_functional.default)
def _rrelu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    _generator: Any = None,
) -> Any:
    if not training or _generator:
        return NotImplemented
    slopes = torch.where(x <= 0, _uniform(x, lower, upper), 1)
    return (x * slopes).contiguous(), _like(noise, slopes)


def _greatest_integer(dtype: torch.dtype) -> int:
    """Up to which the type holds every whole number."""
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps)
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


@_formula(getattr(aten.random, "from"))
def _integers(x: Tensor, low: int, high: int | None) -> Any:
    high = min(_greatest_integer(x.dtype) + 1, _INT64.max) if high is None else high
    return _like(x, torch.randint(low, high, x.shape, device=x.device))


@_formula(aten.random.default, aten.random.to)
def _naturals(x: Tensor, high: int | None = None) -> Any:
    return _integers(x, 0, high)


@_formula(aten.randperm.default)
def _permutation(count: int, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    keys = torch.randint(_INT64.min, _INT64.max, (count,), device=device)
    return keys.argsort().to(dtype or torch.int64)


@_formula(aten.multinomial.default)
def _multinomial(p: Tensor, count: int, replacement: bool = False) -> Any:
    if p.dtype not in _FLOATS or guard_or_false(p.numel() == 0):
        return NotImplemented
    torch._check(count > 0, lambda: "cannot sample n_sample <= 0 samples")
    p = widened(p)
    # A bad probability becomes a NaN, which the maximum passes on.
    greatest = p.where((p >= 0) & (p < math.inf), math.nan).amax(-1, keepdim=True)
    _assert_all(
        greatest > 0,
        "probability tensor contains either `inf`, `nan` or element < 0, or a row of zeros",
    )
    if not replacement and not guard_or_false(count == 1):
        # The categories in the order in which they arrive, each at its own rate.
        return (p / greatest / _waiting_times(p)).topk(count).indices
    # Sums of integers are exact in any order, so a category of weight zero is never found.
    ends = (p / greatest * _GREATEST_WEIGHT).long().cumsum(-1)
    total = ends[..., -1:]
    fractions = torch.rand((*p.shape[:-1], count), dtype=torch.float64, device=p.device)
    places = torch.minimum((fractions * total).long(), total - 1)
    return torch.searchsorted(ends, places, right=True).clamp(max=p.shape[-1] - 1)
