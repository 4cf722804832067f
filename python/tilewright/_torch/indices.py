"""Which indices are checked, for an op that PyTorch has decomposed.

The rule of a gather or a scatter checks its indices as eager does. But where the op is only part
of the user's, it is the user's op that says what is an error. Most, such as a resizing or the
gradient of a pooling, make their own indices, and those need no check.
"""

from __future__ import annotations

from typing import Any

from torch.fx import Node

# The ops whose rules check indices. No decomposition makes up indices for an `embedding`.
_CHECKING = {
    *("gather", "index", "index_copy", "index_put", "index_select"),
    *("scatter", "scatter_add", "scatter_reduce"),
}
# The ops that pass the user's indices on to those, by whether negative ones count from the end.
_FROM_END = {"index", "index_put", "index_put_impl", "index_fill", "put", "take"}
_FROM_START = {
    *("embedding", "gather", "index_add", "index_copy", "index_reduce", "index_select"),
    *("scatter", "scatter_add", "scatter_reduce", "take_along_dim"),
    *("cross_entropy_loss", "nll_loss", "nll_loss_nd", "nll_loss2d"),
    *("multi_margin_loss", "multilabel_margin_loss"),
}


def _stem(op: Any) -> str:
    """The same for an op's forms: `index_put_` is `index_put`."""
    return str(op).partition(".")[2].partition(".")[0].strip("_").removesuffix("_forward")


def attributes_of(node: Node) -> str:
    """For the node's op in the torch dialect. Empty where its rule's own checks are right."""
    own, users = _stem(node.target), _stem(node.meta.get("original_aten") or node.target)
    if own not in _CHECKING or own == users:
        return ""
    how = (
        "from_end" if users in _FROM_END else "from_start" if users in _FROM_START else "unchecked"
    )
    return f'{{indices = "{how}"}}'
