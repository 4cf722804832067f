"""Long chains of cheap ops in which a value has many users, so that paths part and meet again."""

import numpy as np

from .. import scalars
from ..elements import INDEX, NUMBERS
from ..linalg import loop_index, mapped
from ..program import names
from ..values import Rejected, require
from .layout import padded
from .reductions import against, fold


def length(p):
    return p.choose.pick((6, 12, 20, 30, 30, 40))


def grown(p, leaves, count, combine):
    """Adds `count` values, each `combine` of the latest and an earlier one. Returns them all."""
    values = list(leaves)
    for _ in range(count):
        other = values[-1 - p.choose.below(min(len(values), p.choose.pick((3, 3, 40))))]
        try:
            value = combine(values[-1], other)
            # A bound that has outgrown its value would check nothing.
            require(np.all(value.error < 0.02 * (1 + np.abs(value.data))))
            values.append(value)
        except Rejected:
            continue
    return values


def cheap_op(p, a, b):
    if a.element.is_float:
        ops = ("addf", "subf", "addf", "subf", "mulf", "maximumf", "minimumf")
    else:
        ops = ("addi", "subi", "addi", "muli", "xori", "maxsi", "andi", "ori")
    return scalars.binary(p, p.choose.pick(ops), a, b)


def leaves(p, ranks=(2, 1, 3)):
    def small(value):
        return value.element in NUMBERS and value.rank in ranks and value.data.size <= 6000

    first = p.existing(small, 0.7) or p.fresh(
        p.choose.shape(p.choose.pick(ranks), 3000), p.choose.pick(NUMBERS)
    )
    others = range(p.choose.between(1, 3))
    return [first, *(p.shaped(first.shape, first.element, first.dynamic) for _ in others)]


def some_of(p, values):
    """The last value, and at times one from the middle, which must then be stored as well."""
    return [values[-1], *[p.choose.pick(values[len(values) // 2 :])] * p.choose.chance(0.3)]


def in_one_body(p):
    def combine(a, b):
        if p.choose.chance(0.7):
            return cheap_op(p, a, b)
        return scalars.random_op(p, a, p.scalar(a.element) if p.choose.chance(0.5) else b)

    return mapped(p, leaves(p), lambda x: some_of(p, grown(p, x, length(p), combine)))


def of_tensors(p):
    """Each op is on whole tensors, for fusion to join. A few go through a reduction or a shift."""

    def combine(a, b):
        kind = p.choose.mostly(("arith", "generic"), ("reduced", "shifted"), 0.08)
        if kind == "arith":
            return cheap_op(p, a, b)
        if kind == "generic":
            return mapped(p, [a, b], lambda x: cheap_op(p, *x))
        axis = p.choose.below(a.rank)
        require(a.data.size > 0)
        if kind == "shifted":
            return cheap_op(p, a, shifted(p, b, axis))
        top = fold(p, b, (axis,), "maximumf" if a.element.is_float else "maxsi", start=0)
        return against(p, a, (axis,), [top], lambda x, y: cheap_op(p, x, y))

    return some_of(p, grown(p, leaves(p), length(p), combine))


def shifted(p, source, axis):
    """The tensor moved along an axis, with zeros coming in."""
    low = [p.choose.pick((1, 2, 8, 17)) * (other == axis) for other in range(source.rank)]
    wider = padded(p, source, low, [0] * source.rank, p.constant(source.element, 0))
    sizes = [p.dim(source, x) if source.dynamic[x] else n for x, n in enumerate(source.shape)]
    result = wider.moved(lambda array: array[tuple(map(slice, source.shape))])
    place = f"{[0] * source.rank} [{names(sizes)}] {[1] * source.rank}"
    return p.emit(f"tensor.extract_slice {wider}{place} : {wider.type} to {result.type}", result)


def of_conditions(p):
    """A mask from comparisons of positions, in which each condition is used more than once."""
    a, b = leaves(p)[:2]
    joins = p.choose.pick((["andi"], ["ori"], ("andi", "ori", "xori")))

    def comparison():
        axis = p.choose.below(a.rank)
        margin = p.choose.margin(a.shape[axis] // 4)
        order, bound = p.choose.pick((("ge", margin), ("lt", a.shape[axis] - margin)))
        return scalars.compare(p, order, loop_index(p, axis, a.shape), p.scalar(INDEX, bound))

    def body(x):
        conditions = [comparison() for _ in range(p.choose.between(2, 4))]
        mask = conditions[0]
        for _ in range(length(p)):
            sides = [
                scalars.binary(p, p.choose.pick(joins), mask, p.choose.pick(conditions))
                for _ in range(2)
            ]
            mask = scalars.binary(p, p.choose.pick(joins), *sides)
        return scalars.select(p, mask, *x)

    return mapped(p, [a, b], body)


STEPS = [in_one_body, in_one_body, of_tensors, of_tensors, of_conditions]
