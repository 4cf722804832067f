"""Integer arithmetic on positions, sizes and loop counters. A compiler knows their ranges, and is
tempted to narrow or reorder it, so the constants here carry it past 2^31, 2^32 and 2^63."""

import numpy as np

from .. import scalars
from ..choices import around
from ..elements import ALL, F32, F64, I8, I16, I32, I64, INDEX
from ..linalg import LETTERS, element_of, generic, loop_index, mapped, stored
from ..program import block, names
from ..values import Rejected, known, require, sum_over
from .indexing import extract, generated

WIDTHS = (INDEX, I64, INDEX, I32)
SMALL = (1, 2, 3, 7, 8, 10, 16, 64, 255, 1000, 1024, -1, -3)
# Of well-known hashes and random number generators.
MULTIPLIERS = (16777619, 1103515245, 2654435761, 6364136223846793005, -7046029254386353131)
LARGE = (
    *(1000003, 2000003, 10**12 + 39, -(10**9) - 7, *MULTIPLIERS),
    *(2**63 - 1, -(2**63), -(2**31), 2**40, 2**62),
    *around(2**16, 2**24, 2**31, 2**32),
)
GROWING = ("muli", "muli", "muli", "addi", "subi", "shli")
# Unlike those, these bring high bits down into the result.
SHRINKING = (
    *("divui", "remui", "divsi", "remsi") * 2,
    *("floordivsi", "ceildivsi", "ceildivui", "shrui", "shrsi", "minsi", "maxsi", "minui", "maxui"),
)
IN_INDEX_DIALECT = {"addi": "add", "subi": "sub", "muli": "mul", "shli": "shl"}


def constant(p, element, like=None):
    """Small, large, or one that takes the largest of `like` just past a power of two."""
    kind = p.choose.pick(("small", "large", "large", "edge"))
    if kind == "edge" and like is not None:
        edge, top = 2 ** p.choose.pick((31, 32, 63, 61)), max(int(like.data.max(initial=0)), 2)
        number = p.choose.pick((edge // top + 1, edge // top * 2, edge - top // 2 - 1))
        number = min(number, 2**63 - 1)
    else:
        number = p.choose.pick(SMALL if kind == "small" else LARGE)
    return p.scalar(element, number, hidden=0.15)


def apply(p, name, a, b):
    """An arith op, or at times its like in the index dialect."""
    result = scalars.binary(p, name, a, b)
    if a.element is INDEX and p.choose.chance(0.15):
        name = IN_INDEX_DIALECT.get(name, name.removesuffix("i"))
        p.lines[-1] = f"{result} = index.{name} {a}, {b}"
    return result


def link(p, value, earlier, ops):
    """One more op on `value`, with a constant or one of the `earlier` values."""
    element = value.element
    kind = p.choose.mostly(["binary"], ("compare", "cast", "bitwise"), 0.25)
    if kind == "cast":
        other = p.choose.pick((I32, I64, INDEX, I32, I16, I8))
        converted = scalars.cast(p, value, other, p.choose.chance(0.5))
        return scalars.cast(p, converted, p.choose.pick(WIDTHS), p.choose.chance(0.5))
    name = p.choose.pick(("andi", "xori", "ori") if kind == "bitwise" else ops)
    if name in scalars.SHIFTS:
        other = p.scalar(element, p.choose.below(element.bits), hidden=0.15)
    elif p.choose.chance(0.3):
        other = scalars.cast(p, p.choose.pick(earlier), element, p.choose.chance(0.3))
    else:
        other = constant(p, element, value)
    if kind == "compare":
        order = p.choose.pick(scalars.ORDERS)
        condition = scalars.compare(p, order, value, other, p.choose.chance(0.5))
        return scalars.select(p, condition, scalars.cast(p, earlier[0], element), other)
    if name not in scalars.SHIFTS and p.choose.chance(0.15):
        value, other = other, value
    return apply(p, name, value, other)


def formula(p, positions, sizes=()):
    """Some function of the positions, which grows and shrinks in turn."""
    element = p.choose.pick(WIDTHS)
    earlier = [scalars.cast(p, x, element, p.choose.chance(0.2)) for x in (*positions, *sizes)]
    value = earlier[0]
    for other in earlier[1 : len(positions)]:
        value = apply(p, "addi", apply(p, "muli", value, constant(p, element, value)), other)
    if p.choose.chance(0.35):  # Of the second degree, which no affine analysis can follow.
        value = apply(p, "muli", value, constant(p, element, value))
        value = apply(p, "muli", value, p.choose.pick(earlier))
    for _ in range(p.choose.mostly((1, 1, 2), (3, 6))):
        for ops in [GROWING] * p.choose.pick((1, 0, 1, 2)) + [SHRINKING]:
            try:
                value = link(p, value, earlier, ops)
            except Rejected:
                continue
            earlier.append(value)
    return value


def some_shape(p):
    if p.choose.chance(0.15):
        return p.choose.full_shape(p.choose.between(1, 2), p.choose.room)
    return p.choose.shape(p.choose.pick((1, 1, 2, 2, 3)))


def over_positions(p, shape, body):
    """A tensor of `body(positions, sizes)`, by tensor.generate or by linalg.index."""
    dynamic = p.open_sizes(len(shape))
    if p.choose.chance(0.4):
        sizes = [p.index(n) for n in shape]
        return generated(p, shape, dynamic, lambda positions: body(positions, sizes))
    p.fits(shape)
    like = p.argument(known(I8, np.zeros(shape), 0, dynamic))
    sizes = [p.dim(like, axis) for axis in range(like.rank)]
    return mapped(
        p, [like], lambda _: body([loop_index(p, x, shape) for x in range(like.rank)], sizes)
    )


def as_values(p):
    def body(positions, sizes):
        value = formula(p, p.choose.shuffled(positions), sizes)
        if p.choose.chance(0.15):
            value = scalars.cast(p, value, I64)
            return scalars.cast(
                p, apply(p, "remsi", value, p.constant(I64, 65521)), p.choose.pick((F32, F64))
            )
        return value

    return over_positions(p, some_shape(p), body)


def hashed(p):
    """A product of positions and multipliers that wraps, and then its quotient or remainder."""
    element = p.choose.pick((I64, I64, INDEX, I32))

    def body(positions, sizes):
        factors = [scalars.cast(p, x, element) for x in (*positions, *positions, *sizes)]
        multiplier = p.scalar(
            element, p.choose.mostly((1103515245, 2**31 - 1), MULTIPLIERS, 0.4), 0.15
        )
        value = apply(p, "muli", factors[0], multiplier)
        unwrapped = np.abs(factors[0].data * float(multiplier.data))
        for _ in range(6):
            factor = p.choose.pick(factors)
            value, unwrapped = apply(p, "muli", value, factor), unwrapped * factor.data
            if unwrapped.max(initial=0) > 2 ** (element.bits - 1):
                break
        if p.choose.chance(0.3):
            value = apply(p, "addi", value, p.choose.pick(factors))
        name = p.choose.pick(scalars.DIVIDING)
        return apply(p, name, value, p.scalar(element, p.choose.pick((1000003, 7, 1024)), 0.15))

    return over_positions(p, some_shape(p), body)


def within(p, value, size):
    """An index below `size`, from any integer."""
    value = scalars.cast(p, value, INDEX, p.choose.chance(0.3))
    zero, kind = p.constant(INDEX, 0), p.choose.pick(("unsigned", "signed", "clamped"))
    if kind == "unsigned":
        return apply(p, "remui", value, size)
    if kind == "clamped":
        last = apply(p, "subi", size, p.constant(INDEX, 1))
        return apply(p, "minsi", apply(p, "maxsi", value, zero), last)
    rest = apply(p, "remsi", value, size)
    return scalars.select(
        p, scalars.compare(p, "lt", rest, zero), apply(p, "addi", rest, size), rest
    )


def as_indices(p):
    table = p.tensor(ranks=(1, 2))
    require(table.data.size > 0)
    limits = [p.dim(table, axis) for axis in range(table.rank)]

    def body(positions, sizes):
        indices = [within(p, formula(p, positions, [*sizes, *limits]), n) for n in limits]
        return extract(p, table, indices)

    return over_positions(p, some_shape(p), body)


def resampled(p):
    """y[i] = x[i * len(x) / len(y)], whose product passes 2^31 or 2^32 at modest sizes."""
    lengths = [p.choose.mostly((44100, 65537, 88200, 96000), (7, 1000, 48000), 0.3) for _ in "xy"]
    table = p.fresh(lengths[:1], p.choose.pick(ALL))
    length, element = p.dim(table, 0), p.choose.pick((INDEX, I64))

    def body(positions, sizes):
        i, n, m = (scalars.cast(p, x, element) for x in (positions[0], length, sizes[0]))
        place = apply(p, p.choose.pick(("divui", "divsi", "floordivsi")), apply(p, "muli", i, n), m)
        return extract(p, table, [scalars.cast(p, place, INDEX)])

    return over_positions(p, lengths[1:], body)


def of_sizes(p):
    """Outside any kernel, and then perhaps in one."""
    source = p.tensor(ranks=(1, 2, 3))
    value = formula(p, [p.dim(source, axis) for axis in range(source.rank)])
    if p.choose.chance(0.5):
        return value
    return over_positions(p, some_shape(p), lambda positions, _: formula(p, positions, [value]))


def summed_over_counter(p, rank, term):
    """An scf.for that adds up `term(counter)`, in a body of `rank` loops or outside any."""
    element = p.choose.pick(WIDTHS)
    count, step = (
        p.choose.pick((3, 1, 8, 17, 0)),
        p.choose.mostly((1, 2, 3), (2**16, 2**31, 2**40), 0.3),
    )
    first = p.choose.mostly((0, 1, -5), (2**31 - 2, 2**32 - 2, -(2**31), 2**62, 2**31 - 60), 0.5)
    end = first + count * step
    require(max(-first - 1, end, end - first, step) < 2 ** (element.bits - 1))
    bounds = [p.scalar(element, first), p.scalar(element, end), p.constant(element, step)]
    counters = first + step * np.arange(count)
    counter = p.named(known(element, counters.reshape(count, *[1] * rank)), "it")
    with p.region() as lines:
        value = term(counter)
        so_far = p.named(known(value.element, 0), "it")
        total = scalars.binary(p, "addi", so_far, value)
    terms = value.moved(lambda array: array + np.zeros(counter.shape, array.dtype))
    zero = p.constant(value.element, 0)
    return p.emit(
        f"scf.for {counter} = {bounds[0]} to {bounds[1]} step {bounds[2]} "
        f"iter_args({so_far} = {zero}) -> ({zero.type}) {f': {element} ' * (element is not INDEX)}"
        + block([*lines, f"scf.yield {total.typed}"]),
        sum_over(zero, terms, (0,)),
    )


def of_counters(p):
    if p.choose.chance(0.5):
        return summed_over_counter(p, 0, lambda counter: formula(p, [counter]))

    def body(positions, sizes):
        return summed_over_counter(
            p, len(positions), lambda counter: formula(p, [counter, *positions], sizes)
        )

    return over_positions(p, p.choose.shape(p.choose.between(1, 2), 600), body)


def affine_expression(p, loops, positions, factors):
    """Its text and its values. It never overflows, which an affine expression may assume."""
    axis = p.choose.below(len(loops))
    text, data = loops[axis], positions[axis]
    for _ in range(p.choose.between(1, 3)):
        kind = p.choose.pick(("floordiv", "mod", "floordiv", "mod", "*", "+", "loop", "ceildiv"))
        if kind == "loop":
            axis = p.choose.below(len(loops))
            text, data = f"({text} + {loops[axis]})", data + positions[axis]
            continue
        n = p.choose.pick(factors) if kind in "*+" else p.choose.size(129, empty=0)
        require(np.abs(data).max(initial=0) * float(abs(n)) < 2**56)
        results = {"*": data * n, "+": data + n}
        if kind not in results:
            results = {"floordiv": data // n, "mod": data % n, "ceildiv": -(-data // n)}
        text, data = f"({text} {kind} {n})", results[kind]
    return text, data


def applied(p):
    factors = [n for n in SMALL + LARGE if abs(n) <= 2**32 + 1]

    def body(positions, _):
        loops = LETTERS[: len(positions)]
        text, data = affine_expression(p, loops, [x.data for x in positions], factors)
        text = f"affine.apply affine_map<({', '.join(loops)}) -> ({text})>({names(positions)})"
        return p.emit(text, known(INDEX, data))

    return over_positions(p, some_shape(p), body)


def through_maps(p):
    """An operand that is read through floordiv and mod, as by a repeat, a tile or shared scales."""
    shape = p.choose.shape(p.choose.between(1, 3))
    require(all(shape))
    loops, positions = LETTERS[: len(shape)], np.indices(shape, sparse=True)
    count = p.choose.between(1, 3)
    parts = [affine_expression(p, loops, positions, (1, 2, 3, 8, 17)) for _ in range(count)]
    # MLIR takes a subscript that simplifies to a loop to give that loop's size.
    sizes = [int(data.max()) + 1 for _, data in parts]
    element = p.choose.pick(ALL)
    table, other = p.shaped(sizes, element), p.shaped(shape, element)
    out = p.empty(element, [(other, axis) for axis in range(other.rank)])
    read = table.moved(lambda array: array[tuple(data for _, data in parts)])
    arguments = [element_of(p, tensor) for tensor in (read, other, out)]
    with p.region() as lines:
        value = arguments[0]
        if p.choose.chance(0.6):
            value = scalars.arithmetic(p, p.choose.pick(("add", "mul")), *arguments[:2])
    ins = [(table, [text for text, _ in parts]), (other, loops)]
    return generic(p, loops, ins, [(out, loops)], arguments, lines, [value], [stored(value, out)])


STEPS = [
    *[as_values] * 5,
    hashed,
    *[hashed, as_indices, through_maps, of_counters] * 2,
    resampled,
    of_sizes,
    applied,
]
