"""Ops with subgraphs."""

from collections.abc import Sequence
from typing import Any

import numpy

from tilewright._importers.onnx_graph import Body, Graph
from tilewright._importers.onnx_nodes import IF, WHILE, Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite
from tilewright._importers.onnx_sizes import new_size


def _either(n: Node, these: Sequence[Tensor], those: Sequence[Tensor]) -> list[Tensor]:
    """The types of values that may have either. A size that differs is None."""
    if [(x.element, len(x.shape)) for x in these] != [(x.element, len(x.shape)) for x in those]:
        raise n.refusal("is supported only where each value keeps one rank and element type")
    return [
        Tensor(
            a.element, tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
        )
        for a, b in zip(these, those, strict=True)
    ]


def _run(g: Graph, n: Node, attribute: str, inputs: Sequence[str] = ()) -> list[str]:
    graph = n.attributes[attribute]
    if len(graph.input) != len(inputs):
        raise n.refusal(f"needs a {attribute} with {len(inputs)} inputs")
    own = zip((x.name for x in graph.input), inputs, strict=True)
    return g.run(graph, {**n.scope, **dict(own)}, n.origin)


@rewrite("If")
def _if(g: Graph, n: Node) -> list[str]:
    if g.known(n.inputs[0]) is not None:
        return _run(g, n, "then_branch" if g.constants[n.inputs[0]].any() else "else_branch")
    taken, these = g.subgraph([], lambda inner, _: _run(inner, n, "then_branch"))
    other, those = g.subgraph([], lambda inner, _: _run(inner, n, "else_branch"))
    return g.add_control(IF, [g.Reshape(n.inputs[0], [])], _either(n, these, those), taken, other)


def _settle(
    g: Graph, n: Node, state: Sequence[str], step: Body
) -> tuple[Any, list[Tensor], list[Tensor]]:
    """The graph of `step`, the types that the state keeps throughout, and those of any further
    values that `step` returns."""
    types = [g.types[x] for x in state]
    while True:
        named = [
            Tensor(x.element, tuple(new_size() if s is None else s for s in x.shape)) for x in types
        ]
        body, given = g.subgraph(named, step)
        wider = _either(n, types, given[: len(types)])
        if wider == types:
            return body, types, given[len(types) :]
        types = wider


def _repeat(g: Graph, n: Node, state: list[str], step: Body, count: Any = None) -> list[str]:
    """Applies `step` while the state's first value is true. Its second counts the steps. Whatever
    more `step` returns is stacked, and follows the state. `count` is the steps', if known."""
    _, _, slices = _settle(g, n, state, step)
    if not all(g.can_compute(size) for x in slices for size in x.shape):
        raise n.refusal(
            "is supported only where the sizes of its scan outputs are known beforehand"
        )
    shapes = [Tensor(x.element, (count or 0, *x.shape)) for x in slices]
    stacks = [g.aten("zeros", x.shape, result=x) for x in shapes]

    def stacking(inner: Graph, values: list[str]) -> list[str]:
        made = list(step(inner, values[: len(state)]))
        for i in range(len(state), len(values)):
            part = inner.Unsqueeze(made[i], [0])
            if count:
                where = [inner.Unsqueeze(values[1], [0])]
                made[i] = inner.aten(
                    "index_put", values[i], where, part, False, result=inner.types[values[i]]
                )
            else:
                made[i] = inner.Concat(values[i], part, axis=0)
        return made

    body, types, _ = _settle(g, n, [*state, *stacks], stacking)
    return g.add_control(WHILE, [*state, *stacks], types, body)


@rewrite("Loop")
def _loop(g: Graph, n: Node) -> list[str]:
    limit, condition, *carried = n.padded(2)
    true = g.constant(True)

    def goes_on(inner: Graph, flag: str, done: str) -> str:
        flag = inner.Reshape(flag, []) if condition else true
        return inner.And(flag, inner.Less(done, inner.Reshape(limit, []))) if limit else flag

    def step(inner: Graph, state: list[str]) -> list[str]:
        flag, *rest = _run(inner, n, "body", [state[1], true, *state[2:]])
        done = inner.Add(state[1], 1)
        return [goes_on(inner, flag, done), done, *rest]

    zero = g.constant(numpy.int64(0))
    return _repeat(g, n, [goes_on(g, condition, zero), zero, *carried], step)[2:]


@rewrite("Scan")
def _scan(g: Graph, n: Node) -> list[str]:
    split = len(n.inputs) - n.attributes["num_scan_inputs"]

    def setting(name: str, i: int) -> int:
        given: list[int] = n.attributes.get(f"scan_{name}", [])
        return given[i] if given else 0

    def directed(x: str, name: str, i: int) -> str:
        return g.aten("flip", x, [0], result=g.types[x]) if setting(f"{name}_directions", i) else x

    def moved(x: str, source: int, to: int) -> str:
        order = list(range(g.rank(x)))
        order.insert(to % len(order), order.pop(source))
        return g.Transpose(x, perm=order)

    scanned = [
        directed(moved(x, setting("input_axes", i), 0), "input", i)
        for i, x in enumerate(n.inputs[split:])
    ]
    count = g.size(scanned[0], 0)

    def step(inner: Graph, state: list[str]) -> list[str]:
        rest = _run(inner, n, "body", [*state[2:], *(inner.Gather(x, state[1]) for x in scanned)])
        done = inner.Add(state[1], 1)
        return [inner.Less(done, count), done, *rest]

    zero = g.constant(numpy.int64(0))
    state = [g.Less(zero, count), zero, *n.inputs[:split]]
    results = _repeat(g, n, state, step, g.shape(scanned[0])[0])[2:]
    stacks = enumerate(results[split:])
    return results[:split] + [
        moved(directed(x, "output", i), 0, setting("output_axes", i)) for i, x in stacks
    ]


@rewrite("GRU", "LSTM", "RNN")
def _recurrent(_: Graph, n: Node) -> None:
    """torch-mlir would ignore these."""
    inputs = n.padded(8)
    given = {"sequence_lens": inputs[4], "peepholes": inputs[7]} | n.attributes
    ignored = "sequence_lens peepholes clip input_forget activation_alpha activation_beta"
    for name in filter(given.get, ignored.split()):
        raise n.refusal(f"is not supported with {name}")
