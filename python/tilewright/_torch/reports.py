"""Errors in the user's terms: PyTorch's name for an op, and the line of their source."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent)


def name_of(node: Node) -> str:
    if node.op == "placeholder":
        return f"the input {node.name}"
    target = node.target
    if str(target).startswith(("auto_functionalized", "with_effects")):
        target = next(a for a in node.args if isinstance(a, torch._ops.OperatorBase))
    if not isinstance(target, torch._ops.OperatorBase):
        return str(getattr(target, "__name__", target))
    name, origin = (
        str(op).removesuffix(".default") for op in (target, node.meta.get("original_aten", target))
    )
    if name == origin or name.startswith("prims."):
        return origin
    return f"{name} (part of {origin})"


def place_of(node: Node) -> str:
    """The innermost frame outside PyTorch, as ` at FILE:LINE`, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return " at {}:{}".format(*frames[-1]) if frames else ""


def unsupported(uses: Iterable[tuple[Node, str]]) -> str:
    """Lists each op once, with its first use and the reason, which may be empty."""
    entries: dict[str, str] = {}
    for node, reason in uses:
        entries.setdefault(name_of(node), place_of(node) + (reason and f": {reason}"))
    return "Tilewright does not support " + "; ".join(map("".join, entries.items()))
