"""Splits a graph that records gradients into a forward and a backward graph.

AOTAutograd traces both passes as one graph, and PyTorch's partitioner decides which values the
forward pass keeps and which the backward pass computes again. Each half is then compiled as any
other graph is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch._functorch._aot_autograd import graph_compile
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from tilewright._torch.decompositions import Table
from tilewright._torch.options import Options
from tilewright._torch.part import device_of
from tilewright._torch.seeding import seed_random_ops

aten = torch.ops.aten

# These have rules, but the partitioner computes again only the ops that it knows to be cheap. In
# parts, a cross-entropy keeps its logits and two numbers for each row, and no softmax.
IN_PARTS: Table = {
    op: decomposition_table[op]
    for op in (aten._log_softmax.default, aten.detach.default, aten.transpose.int)
}


def partition(
    options: Options, joint: GraphModule, inputs: Sequence[Any], **facts: Any
) -> tuple[GraphModule, GraphModule]:
    """Both passes share one seed, so a checkpointed region draws the same numbers again."""
    if not options.fallback_random and (seed := seed_random_ops(joint, device_of(joint))):
        seed.meta |= {"partitioner_tag": "is_forward", "recompute": CheckpointPolicy.MUST_SAVE}
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **facts)
    return forward, backward


@contextmanager
def tracing_backward() -> Iterator[None]:
    """Changes three of PyTorch's defaults, which suit Inductor.

    We never overwrite a kept value, so `retain_graph` can work. `backward` belongs outside
    autocast, whose types would spoil the parts that opted out of it. And a backward pass that was
    compiled later would miss the time in which trace_cache.py can store it.
    """
    config = torch._functorch.config
    autocast = config.backward_pass_autocast
    settings = config.patch(
        donated_buffer=True,
        force_non_lazy_backward_lowering=True,
        backward_pass_autocast="off" if autocast == "same_as_forward" else autocast,
    )
    # With `donated_buffer` off there would be no list, which a later call takes for a full one.
    with (
        settings,
        mock.patch.object(graph_compile, "collect_bw_donated_buffer_idxs", return_value=[]),
    ):
        yield
