"""The option `verify`: compares each call of a compiled part with PyTorch's own kernels.

No fixed tolerance suits every result: the gradient of a bias before a batch norm is rounding noise
and nothing else. So PyTorch runs the graph twice, the second time with every value rounded to one
bit less. How far that moves a result shows how far a right one may be off.

A result that is further off is traced back by bisection, compiling the ops up to some point. The op
that is found is then given our operands in PyTorch. If it agrees with us now, it has only magnified
a difference in rounding, as a comparison may, and there is no fault.
"""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_map_only

from tilewright._errors import Error
from tilewright._torch import reports
from tilewright._torch.layouts import base_of, meta
from tilewright._torch.updates import operands_of, writes_of

Values = Mapping[Node, Any]

# A result may be off by this many times what the lost bit does to it.
_MARGIN = 8
_BITS = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}
# The results of these ops from that position on are not written, or may break a tie either way.
_UNSPECIFIED_FROM = {"_scaled_dot_product": 2, "topk": 1, "sort": 1}


def _with_storage(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """A tensor that lies in a changed copy of its storage as `x` lies in its own."""
    whole = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
    return change(whole).as_strided(x.shape, x.stride(), x.storage_offset())


def _coarsened(x: Tensor) -> Tensor:
    """Rounds to even, so equal values stay equal and small integers stay exact."""

    def coarsen(whole: Tensor) -> Tensor:
        bits = whole.view(_BITS[x.dtype])
        rounded = ((bits + ((bits >> 1) & 1)) & ~1).view(x.dtype)
        return rounded.where(rounded.isfinite() & whole.isfinite(), whole)

    return _with_storage(x, coarsen) if x.dtype in _BITS and not x.is_neg() else x


def _cone(wanted: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """The nodes that `wanted` depend on, in order, as far back as those that are `known`."""
    found, pending, stops = set(), list(wanted), set(known)
    while pending:
        if (node := pending.pop()) not in found and node not in stops:
            found.add(node)
            pending += node.all_input_nodes
    return sorted(found)


def _in_pytorch(wanted: Sequence[Node], known: Values, is_coarse: bool = False) -> list[Any]:
    def rounded(value: Any) -> Any:
        return tree_map_only(Tensor, _coarsened, value) if is_coarse else value

    nodes = _cone(wanted, known)
    last_use = {x: node for node in nodes for x in node.all_input_nodes}
    values = {node: rounded(known[node]) for node in known if node in last_use or node in wanted}
    for node in nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(str(node.target))(node.graph.owning_module)
            continue
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        op: Any = (
            torch.ops.aten.reshape if node.target is torch.ops.aten.view.default else node.target
        )
        value = op(*args, **kwargs)
        values[node] = rounded(value) if base_of(node) is node else value
        for operand in node.all_input_nodes:
            if last_use[operand] is node and operand not in wanted:
                del values[operand]
    return [values[node] for node in wanted]


def _is_specified(node: Node) -> bool:
    node = base_of(node)
    if node.target is not operator.getitem:
        return "empty" not in str(node.target)
    name, position = str(node.all_input_nodes[0].target).removeprefix("aten."), node.args[1]
    assert isinstance(position, int)
    return all(position < end for op, end in _UNSPECIFIED_FROM.items() if name.startswith(op))


def _difference(ours: Any, eager: Any, coarse: Any) -> str:
    """Empty if there is none to speak of."""
    if not isinstance(eager, Tensor):
        ours, eager, coarse = (torch.tensor(x, dtype=torch.float64) for x in (ours, eager, coarse))
    if ours.shape != eager.shape:
        return f"its shape is {list(ours.shape)}, not {list(eager.shape)}"
    if eager.numel() == 0 or coarse.shape != eager.shape:
        return ""
    if eager.is_complex():
        ours, eager, coarse = (torch.view_as_real(x.resolve_conj()) for x in (ours, eager, coarse))
    if eager.is_floating_point():
        # Sums are f32 at least, and long ones are reordered.
        summed = torch.float64 if eager.dtype == torch.float64 else torch.float32
        share = max(2 * torch.finfo(eager.dtype).eps, 128 * torch.finfo(summed).eps)
        ours, eager, coarse = (x.to(summed) for x in (ours, eager, coarse))
        noise, largest = (float(x.nan_to_num(0, 0, 0).abs().max()) for x in (coarse - eager, eager))
        is_wrong = ~torch.isclose(ours, eager, 0, _MARGIN * noise + share * largest, equal_nan=True)
        allowed = 0
    else:
        is_wrong, allowed = ours != eager, _MARGIN * int((coarse != eager).sum())
    if (count := int(is_wrong.sum())) <= allowed:
        return ""
    at = tuple(is_wrong.nonzero()[0].tolist())
    return (
        f"element {list(at)} is {ours[at].item():.9g}, not {eager[at].item():.9g}, "
        f"and {count} of {eager.numel()} differ"
    )


def _differences(ours: Values, known: Values) -> dict[Node, str]:
    nodes = sorted(filter(_is_specified, ours))
    runs = zip(nodes, _in_pytorch(nodes, known), _in_pytorch(nodes, known, True), strict=True)
    found = {node: _difference(ours[node], eager, coarse) for node, eager, coarse in runs}
    return {node: text for node, text in found.items() if text}


def _is_tensor(node: Node) -> bool:
    return node.op == "call_function" and isinstance(meta(node), Tensor)


class Verified:
    """Calls `part`, which is `module` compiled. `compile_graph` compiles other graphs alike."""

    def __init__(
        self,
        part: Callable[..., Any],
        module: GraphModule,
        compile_graph: Callable[[GraphModule], Callable[..., Any]],
    ) -> None:
        self._part, self._module, self._compile = part, module, compile_graph
        self._inputs = list(module.graph.find_nodes(op="placeholder"))
        self._writes = dict(map(operands_of, writes_of(module.graph)))
        self._probes: dict[tuple[Node, ...], Callable[..., Any]] = {}

    def __call__(self, *inputs: Any) -> Any:
        given = dict(zip(self._inputs, inputs, strict=True))
        before = {x: v.detach() if isinstance(v, Tensor) else v for x, v in given.items()}
        before |= {x: _with_storage(before[x], torch.clone) for x in self._writes}
        outputs = self._part(*inputs)
        named = zip(self._module.graph.output_node().args[0], outputs, strict=True)
        ours = {
            node: value
            for node, value in named
            if isinstance(node, Node) and meta(node) is not None and base_of(node) not in given
        }
        ours |= {
            new: given[target]
            for target, new in self._writes.items()
            if (meta(new).dtype, meta(new).dim()) == (meta(target).dtype, meta(target).dim())
        }
        with torch.no_grad(), torch._C._DisableAutocast():
            for node in _differences(ours, before):
                self._blame(node, ours[node], before)
        return outputs

    def _probe(self, nodes: Sequence[Node], inputs: Values) -> dict[Node, Any]:
        """What we compute for the nodes, in a graph that ends with them."""
        key = tuple(nodes)
        if key not in self._probes:
            graph, copies = Graph(), dict[Node, Node]()
            for node in (*self._inputs, *_cone(nodes, self._inputs)):
                copies[node] = graph.node_copy(node, copies.__getitem__)
            graph.output([copies[node] for node in nodes])
            self._probes[key] = self._compile(GraphModule(self._module, graph))
        return dict(zip(nodes, self._probes[key](*inputs.values()), strict=True))

    def _blame(self, result: Node, value: Any, inputs: Values) -> None:
        """Raises an error that names the first op on the way to the result that differs."""
        cone = _cone([result], inputs)
        steps, inside = [x for x in cone if _is_tensor(x) and x is not result], set(cone)

        def wrong_after(step: int) -> dict[Node, Any]:
            done = steps[: step + 1]
            live = [x for x in done if any(y in inside and y > done[-1] for y in x.users)]
            ours = self._probe(live, inputs)
            return {node: ours[node] for node in _differences(ours, inputs)}

        first = bisect.bisect_left(range(len(steps)), True, key=lambda i: bool(wrong_after(i)))
        wrong = wrong_after(first) if first < len(steps) else {result: value}
        for node, ours in wrong.items():
            op = node.all_input_nodes[0] if node.target is operator.getitem else node
            operands = self._probe(list(filter(_is_tensor, op.all_input_nodes)), inputs)
            for text in _differences({node: ours}, {**inputs, **operands}).values():
                which = "backward" if op.meta.get("partitioner_tag") == "is_backward" else "forward"
                raise Error(
                    f"{reports.name_of(op)}{reports.place_of(op)} differs from eager PyTorch "
                    f"in the {which} pass: {text}"
                )
