"""Spelling linalg ops. A loop is a letter, and an operand's subscripts are expressions of them."""

from dataclasses import replace

import numpy as np

from .elements import INDEX
from .program import block, parameters, typed, types
from .values import known

LETTERS = "abcdefghijkl"


def maps(loops, subscripts):
    each = (f"affine_map<({', '.join(loops)}) -> ({', '.join(part)})>" for part in subscripts)
    return f"indexing_maps = [{', '.join(each)}]"


def operands(ins, outs):
    return (f"ins({typed(ins)}) " if ins else "") + f"outs({typed(outs)})"


def element_of(p, tensor):
    """A block argument for the tensor's elements."""
    return p.named(replace(tensor, dynamic=None), "x")


def stored(value, out):
    """What a body yields, over the result's index space, as the tensor that replaces `out`."""
    return value.moved(lambda array: np.broadcast_to(array, out.shape), dynamic=out.dynamic)


def loop_index(p, position, sizes):
    shape = [n if axis == position else 1 for axis, n in enumerate(sizes)]
    return p.emit(
        f"linalg.index {position} : index", known(INDEX, np.arange(sizes[position]).reshape(shape))
    )


def generic(p, loops, ins, outs, arguments, lines, yielded, results):
    """`ins` and `outs` are (value, subscripts). A loop that no output names is a reduction."""
    kinds = ", ".join('"parallel"' if loop in outs[0][1] else '"reduction"' for loop in loops)
    body = block([f"^bb0({parameters(arguments)}):", *lines, f"linalg.yield {typed(yielded)}"])
    tensors = [value for value, _ in outs]
    return p.emit_many(
        f"linalg.generic {{{maps(loops, [part for _, part in ins + outs])}, "
        f"iterator_types = [{kinds}]}}\n    {operands([value for value, _ in ins], tensors)} {body}"
        f" -> ({types(tensors)})",
        results,
    )


def spread(tensor, subscripts, loops):
    """The tensor with one axis for each loop, of size 1 for those that it does not name."""
    order = sorted(range(tensor.rank), key=lambda axis: loops.find(subscripts[axis]))
    shape = [tensor.shape[subscripts.index(loop)] if loop in subscripts else 1 for loop in loops]
    return tensor.moved(lambda array: array.transpose(order).reshape(shape))


def pointwise(p, ins, body):
    """A linalg.generic over the first of `ins`, (tensor, subscripts), which names every loop.

    `body` maps a list of scalars to one scalar or a list.
    """
    first, loops = ins[0][0], "".join(ins[0][1])
    arguments = [element_of(p, spread(tensor, part, loops)) for tensor, part in ins]
    with p.region() as lines:
        yielded = body(arguments)
    many = isinstance(yielded, list)
    yielded = yielded if many else [yielded]
    outs = [
        p.empty(value.element, [(first, axis) for axis in range(first.rank)]) for value in yielded
    ]
    results = generic(
        p,
        loops,
        ins,
        [(out, loops) for out in outs],
        arguments + [element_of(p, out) for out in outs],
        lines,
        yielded,
        [stored(value, out) for value, out in zip(yielded, outs, strict=True)],
    )
    return results if many else results[0]


def mapped(p, tensors, body):
    """`pointwise` on tensors of one shape."""
    return pointwise(p, [(tensor, LETTERS[: tensor.rank]) for tensor in tensors], body)
