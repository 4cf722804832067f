"""The `_foreach` ops of optimisers, as one op for each tensor of their lists.

All the steps that one weight goes through then fuse into a single kernel, which writes in place.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tilewright._torch.formulas.table import FORMULAS, aten

_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 max mm mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc
"""
_FOR_ONE: dict[str, Callable[..., Tensor]] = {x: getattr(torch, x) for x in _SAME_NAME.split()} | {
    "addcdiv": lambda x, a, b, value=1: _add_scaled(torch.addcdiv, x, a, b, value),
    "addcmul": lambda x, a, b, value=1: _add_scaled(torch.addcmul, x, a, b, value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": lambda x, order=2, dtype=None: x.to(dtype).abs().pow(order).sum(),
    "zero": torch.zeros_like,
}


def _add_scaled(op: Any, x: Tensor, a: Tensor, b: Tensor, value: Any) -> Any:
    return op(x, a * value, b) if isinstance(value, Tensor) else op(x, a, b, value=value)


def _for_each(op: Any, for_one: Callable[..., Tensor], *given: Any, **options: Any) -> list[Tensor]:
    # In these forms one tensor holds a number for each element of the lists.
    is_listed = [
        isinstance(x, list | tuple) or declared.name == "scalars"
        for x, declared in zip(given, op._schema.arguments, strict=False)
    ]
    return [
        for_one(
            *(x[i] if listed else x for x, listed in zip(given, is_listed, strict=True)), **options
        )
        for i in range(len(given[is_listed.index(True)]))
    ]


for _name, _for_one in _FOR_ONE.items():
    # Older releases lack a few.
    _forms = getattr(aten, f"_foreach_{_name}", None)
    for _op in (getattr(_forms, form) for form in (_forms.overloads() if _forms else ())):
        if not _op._schema.is_mutable:
            FORMULAS[_op] = partial(_for_each, _op, _for_one)
