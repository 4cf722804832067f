"""Elements picked by index: gathers, single reads and writes, and tensors made from scalars."""

import numpy as np

from .. import scalars
from ..elements import ALL, I32, I64, INDEX
from ..linalg import LETTERS, loop_index, mapped, pointwise, stored
from ..program import block, names, parameters
from ..values import known, require
from .layout import combined, inserted


def extract(p, tensor, indices):
    """An index that is out of range reads the nearest element."""
    require(tensor.data.size > 0)
    where = tuple(np.clip(i.data, 0, n - 1) for i, n in zip(indices, tensor.shape, strict=True))
    value = tensor.moved(lambda array: array[where], dynamic=None)
    return p.emit(f"tensor.extract {tensor}[{names(indices)}] : {tensor.type}", value)


def lookup(p):
    """Rows of a table, as in an embedding."""
    table = p.tensor(ranks=(2, 1, 2, 3))
    require(table.data.size > 0)
    axis, count = p.choose.below(table.rank), p.choose.size(p.choose.mostly([77], [4097]))
    margin = p.choose.margin() * p.choose.chance(0.2)
    rows = p.random.randint(-margin, table.shape[axis] + margin, count)
    ids = p.fresh([count], p.choose.pick((I32, I64, INDEX)), data=rows)
    space = p.empty(I32, [(ids, 0) if x == axis else (table, x) for x in range(table.rank)])
    loops = LETTERS[: table.rank]

    def body(x):
        row = scalars.cast(p, x[1], INDEX)
        indices = [row if i == axis else loop_index(p, i, space.shape) for i in range(table.rank)]
        value = extract(p, table, indices)
        return scalars.expression(p, [value]) if p.choose.chance(0.3) else value

    return pointwise(p, [(space, loops), (ids, loops[axis])], body)


def reverse(p):
    source = p.tensor(ranks=(1, 2, 3))
    axis = p.choose.below(source.rank)
    last = scalars.binary(p, "subi", p.dim(source, axis), p.constant(INDEX, 1))

    def body(_):
        indices = [loop_index(p, i, source.shape) for i in range(source.rank)]
        indices[axis] = scalars.binary(p, "subi", last, indices[axis])
        return extract(p, source, indices)

    return mapped(p, [source], body)


def some_place(p, tensor):
    require(tensor.data.size > 0)
    return [p.index(p.choose.below(n)) for n in tensor.shape]


def read_one(p):
    """An element comes out as a scalar, and goes into another kernel."""
    source = p.tensor()
    value = extract(p, source, some_place(p, source))
    if p.choose.chance(0.3):
        return value
    return mapped(p, [source], lambda x: scalars.random_op(p, x[0], value))


def write_one(p):
    target = p.tensor()
    place, value = some_place(p, target), p.scalar(target.element)
    result = inserted(target, value, (*(slice(int(i.data), int(i.data) + 1) for i in place), ...))
    return p.emit(f"tensor.insert {value} into {target}[{names(place)}] : {target.type}", result)


def from_scalars(p):
    element = p.choose.pick(ALL)
    shape = [p.choose.mostly((1, 2, 3), (4, 8, 9, 17)) for _ in range(p.choose.below(3))]
    require(np.prod(shape) < 70)
    items = [p.scalar(element) for _ in range(int(np.prod(shape)))]
    result = combined(items, lambda arrays: np.reshape(arrays, shape), [False] * len(shape))
    if p.choose.chance(0.3):
        return p.emit(f"tensor.splat {items[0]} : {result.type}", stored(items[0], result))
    return p.emit(f"tensor.from_elements {names(items)} : {result.type}", result)


def generated(p, shape, dynamic, body):
    """A tensor.generate. `body` maps the list of indices to an element."""
    p.fits(shape)
    sizes = [p.index(n) for n, open_ in zip(shape, dynamic, strict=True) if open_]
    indices = [p.named(known(INDEX, axis)) for axis in np.indices(shape, sparse=True)]
    with p.region() as lines:
        value = body(indices)
    text = block([f"^bb0({parameters(indices)}):", *lines, f"tensor.yield {value.typed}"])
    result = value.moved(lambda array: np.broadcast_to(array, shape), dynamic=dynamic)
    return p.emit(f"tensor.generate {names(sizes)} {text} : {result.type}", result)


def generate(p):
    shape = p.choose.shape(p.choose.between(1, 3))

    def body(indices):
        return scalars.expression(p, [scalars.cast(p, index, I32) for index in indices])

    return generated(p, shape, p.open_sizes(len(shape)), body)


STEPS = [lookup, lookup, reverse, read_one, read_one, write_one, from_scalars, generate]
