"""Runs an FX graph of functional ops: as one compiled part, or as several with PyTorch between.

Custom ops and collectives are always left to PyTorch. Which other ops must be is found by trying.
The writer reports those that have no rule. A rule may still refuse some form of its op, and then
the compiler's error leads back to the node. Each finding splits the graph anew.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilewright._errors import CompileError, warn
from tilewright._torch import reports, seeding
from tilewright._torch.effects import draws_random, is_custom, writes_in_place, writes_input
from tilewright._torch.glue import Glue
from tilewright._torch.layouts import meta
from tilewright._torch.options import Options
from tilewright._torch.outputs import Outputs
from tilewright._torch.part import Part, device_of
from tilewright._torch.reports import Gap
from tilewright._torch.split import Split
from tilewright._torch.updates import OverlapCheck, written_positions
from tilewright._torch.verify import Verified
from tilewright._torch.writer import Writer

_LAYOUT_QUERIES = torch.ops.aten.sym_stride.int, torch.ops.aten.sym_storage_offset.default


def _form(node: Node) -> str:
    """Nodes of one form differ only in their operands' values."""
    return str((node.target, torch.fx.map_arg((node.args, node.kwargs), meta)))


class _Draft:
    """An attempt at a part. `originals` maps the module's nodes to those of the whole graph."""

    def __init__(
        self, module: GraphModule, weights: Collection[int], originals: dict[Node, Node]
    ) -> None:
        self._module, self._originals = module, originals
        self._outputs = Outputs(module.graph, device_of(module))
        self._writer = Writer(module, self._outputs.computed, weights)
        self.gaps = [self._in_whole(gap) for gap in self._writer.gaps]

    def _in_whole(self, gap: Gap) -> Gap:
        return gap._replace(node=self._originals.get(gap.node, gap.node))

    def part(self, options: Options, is_shared: bool) -> Part:
        return Part(self._module, self._writer.source(), self._outputs, options, is_shared)

    def call(self, part: Part, options: Options) -> Callable[..., Any]:
        if not options.verify:
            return part
        plain = replace(options, verify=False, pack_weights=False)
        return Verified(part, self._module, lambda module: CompiledGraph(module, (), plain))

    def refusals(self, part: Part, images: dict[Any, bytes]) -> list[Gap]:
        """Compiles the part. An error that is about no op of the graph is raised."""
        try:
            if not self._writer.is_empty:
                part.compile(images)
        except CompileError as error:
            gap = self._writer.gap_for(error)
            if gap is None:
                raise self._writer.source().explain(error) from None
            if gap.cause is not gap.node:
                return [self._in_whole(gap)]
            # A model repeats its layers, and each would cost another round.
            alike = self._module.graph.find_nodes(op="call_function", target=gap.node.target)
            alike = [node for node in alike if _form(node) == _form(gap.node)]
            return [self._in_whole(gap._replace(node=node)) for node in alike]
        return []


def _is_lacking(options: Options, gap: Gap) -> bool:
    """Whether PyTorch would do work that we should. Control flow goes to PyTorch as a whole."""
    node = gap.node
    if node.target is seeding.draw_seed or (options.fallback_random and draws_random(node)):
        return False
    return not (is_custom(node) or writes_input(node) or node.target in _LAYOUT_QUERIES)


class CompiledGraph:
    """`weights` are the positions of the parameters and buffers.

    They are arguments like any other, unless the options have `pack_weights` and the graph does not
    write them. If the graph `is_shared` by every `torch.compile` of its function, each of those
    takes its own snapshot. `warning` names the ops that PyTorch runs because we lack them.
    """

    def __init__(
        self,
        module: GraphModule,
        weights: Collection[int],
        options: Options,
        is_shared: bool = False,
    ) -> None:
        self.warning = ""
        self.glue: Glue | None = None
        # Each part, and for each of its inputs the position among the graph's, if it is one.
        self._parts: list[tuple[Part, list[int | None]]] = []
        written = written_positions(module.graph)
        self._check_overlaps = OverlapCheck(module.graph, weights) if written else None
        weights = set(weights) - written if options.pack_weights else ()
        gaps: list[Gap] = []
        images: dict[Any, bytes] = {}
        device = device_of(module)
        if not options.fallback_random and (seed := seeding.seed_random_ops(module, device)):
            gaps.append(Gap(seed, seed, ""))
        is_lacking = partial(_is_lacking, options)
        while found := self._build(module, weights, options, is_shared, gaps, images):
            lacking = list(filter(is_lacking, found))
            is_stuck = {gap.node for gap in found} <= {gap.node for gap in gaps}
            # The stages rely on values that never change.
            if (
                is_stuck
                or (options.strict and lacking)
                or any(writes_in_place(x.node) and not writes_input(x.node) for x in found)
            ):
                raise CompileError(reports.unsupported(lacking or found))
            gaps += found
        if lacking := list(filter(is_lacking, gaps)):
            self.warning = reports.left_to_pytorch(lacking)
            warn(self.warning)

    def _build(
        self,
        module: GraphModule,
        weights: Collection[int],
        options: Options,
        is_shared: bool,
        gaps: Sequence[Gap],
        images: dict[Any, bytes],
    ) -> list[Gap]:
        """Makes the parts that lie around the `gaps`, or else returns more gaps."""
        positions = {x: i for i, x in enumerate(module.graph.find_nodes(op="placeholder"))}
        split = Split(module.graph, {gap.node for gap in gaps}) if gaps else None
        inputs: list[list[int | None]] = []
        drafts: list[_Draft] = []
        if split is None:
            inputs.append(list(positions.values()))
            drafts.append(_Draft(module, weights, {}))
        for piece in split.pieces.values() if split else ():
            inputs.append([positions.get(node) for node in piece.inputs])
            own_weights = {i for i, position in enumerate(inputs[-1]) if position in weights}
            own_module = piece.finish()
            originals = {copy: node for node, copy in piece.copies.items()}
            drafts.append(_Draft(own_module, own_weights, originals))
        if found := [gap for draft in drafts for gap in draft.gaps]:
            return found

        parts = [draft.part(options, is_shared) for draft in drafts]
        # All are compiled before any runs. Under `strict` a refusal is an error, and that can wait.
        if split or not options.strict:
            for draft, part in zip(drafts, parts, strict=True):
                if found := draft.refusals(part, images):
                    return found
        self._parts = list(zip(parts, inputs, strict=True))
        calls = [draft.call(part, options) for draft, part in zip(drafts, parts, strict=True)]
        if split:
            named = dict(zip(split.pieces, calls, strict=True))
            self.glue = Glue(split.glue, split.attributes | named)
        else:
            self._whole = calls[0]
        return []

    def __call__(self, *inputs: Any) -> Any:
        if self._check_overlaps:
            self._check_overlaps(inputs)
        if self.glue is None:
            return self._whole(*inputs)
        # The graph has autocast's conversions in it already.
        with torch._C._DisableAutocast():
            return self.glue.run(*inputs)

    def load(self, state: Sequence[Any]) -> None:
        """Compiles and loads every part. `state` is the inputs as far as the last weight."""
        known: dict[int | None, Any] = dict(enumerate(state))
        for part, positions in self._parts:
            part.load([known.get(position) for position in positions])
