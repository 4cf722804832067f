"""Errors in the user's terms: PyTorch's name for an op, and the line of their source."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch.fx import Node

from tilewright._torch.effects import op_of
from tilewright._torch.seeding import SEEDED

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent)
FALLBACK_NOTE = "That is left to PyTorch; the option strict=True makes it an error"


class Gap(NamedTuple):
    """A `node` that cannot be compiled. The `cause` is that node, or one in its subgraphs."""

    node: Node
    cause: Node
    reason: str


def name_of(node: Node) -> str:
    if node.op == "placeholder":
        return f"the input {node.name}"
    target = op_of(node)
    if not isinstance(target, torch._ops.OperatorBase):
        is_seeded = target in SEEDED.values() and "original_aten" in node.meta
        name = node.meta["original_aten"] if is_seeded else getattr(target, "__name__", target)
        return str(name).removesuffix(".default")
    name, origin = (
        str(op).removesuffix(".default")
        for op in (target, node.meta.get("original_aten") or target)
    )
    if name == origin or name.startswith(("prims.", "tilewright.")):
        return origin
    return f"{name} (part of {origin})"


def place_of(node: Node) -> str:
    """The innermost frame outside PyTorch, as ` at FILE:LINE`, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return " at {}:{}".format(*frames[-1]) if frames else ""


def unsupported(gaps: Iterable[Gap]) -> str:
    """Lists each op once, with its first use and the reason, which may be empty."""
    entries: dict[str, str] = {}
    for node, cause, reason in gaps:
        is_nested = cause.target is not node.target
        name = f"{name_of(cause)} inside {name_of(node)}" if is_nested else name_of(cause)
        entries.setdefault(name, place_of(cause) + (reason and f": {reason}"))
    return "Tilewright does not support " + "; ".join(map("".join, entries.items()))


def left_to_pytorch(gaps: Iterable[Gap]) -> str:
    return f"{unsupported(gaps)}. {FALLBACK_NOTE}"
