"""The table that the other modules fill."""

from collections.abc import Callable

from tilewright._importers.onnx_graph import Rewrite

# The domain of ops that keep the meaning they had before opset 13.
OLD = "tilewright.old"
REWRITES: dict[str, Rewrite] = {}


def rewrite(*op_types: str) -> Callable[[Rewrite], Rewrite]:
    def add(function: Rewrite) -> Rewrite:
        REWRITES.update(dict.fromkeys(op_types, function))
        return function

    return add
