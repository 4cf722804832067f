"""PyTorch's float4 holds two numbers in each element, which the compiler knows as a byte."""

from __future__ import annotations

import torch
from torch.fx import Node

from tilewright._torch.builder import Unsupported
from tilewright._torch.layouts import is_view, meta

aten = torch.ops.aten
_MOVES = (aten.clone, aten.cat, aten.copy, aten._to_copy)
_READERS = (aten.index, aten.index_select, aten._scaled_mm, aten._scaled_mm_v2)


def refuse_arithmetic(node: Node, packet: object) -> None:
    """Raises Unsupported for an op that would take such a byte for a number."""
    values = [meta(node), *map(meta, node.all_input_nodes)]
    dtypes = {value.dtype for value in values if isinstance(value, torch.Tensor)}
    if torch.float4_e2m1fn_x2 not in dtypes or is_view(node) or packet in _READERS:
        return
    if packet not in _MOVES or len(dtypes) > 1:
        raise Unsupported("it has a tensor of float4_e2m1fn_x2")
