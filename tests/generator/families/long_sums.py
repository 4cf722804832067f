"""Sums of up to 20 million terms of one sign. A single running f32 sum loses digits on these, and
so breaks the bounds of `sum_ulps` and `matmul_ulps`."""

import numpy as np

from .. import scalars
from ..choices import LARGE_ROOM
from ..elements import BF16, F16, F32, F64
from ..linalg import generic
from ..values import known, matmul_ulps, rounded, sum_ulps
from .contractions import contracted, result_sizes, some_form
from .reductions import fold, softmax_along

LENGTHS = (4097, 20011, 32768, 65537, 100_000, 262_145, 1_000_003, 2**21)


def length_and_room(p):
    """The number of terms, and how many such sums there may be."""
    p.choose.room = LARGE_ROOM
    length = p.choose.mostly(LENGTHS[:5], LENGTHS[5:], 0.2)
    return length, max(p.choose.mostly([400_000], [LARGE_ROOM]) // length, 1)


def terms(p, shape, element):
    """Equal terms round the same way again and again, which is the worst for a running sum."""
    p.fits(shape)
    numbers = element.nearest([0.1, 0.7, 1 / 3, 0.9]) / (16 if element is F16 else 1)
    if p.choose.chance(0.6):
        data = np.broadcast_to(p.choose.pick(numbers), shape)
    else:
        data = numbers[p.random.randint(4, size=shape, dtype="i1")]
    return p.argument(known(element, data, 0, p.open_sizes(len(shape))))


def reduction(p):
    """Along any axis, or two, of the terms or of their squares."""
    length, room = length_and_room(p)
    element = p.choose.pick((F32, F32, F32, F32, F16, BF16, F64))
    axes = [(length, True)]
    if p.choose.chance(0.25):
        inner = p.choose.size(300, empty=0)
        axes = [(length // inner, True), (inner, True)]
    for _ in range(p.choose.pick((1, 0, 1, 2))):
        axes.append((p.choose.size(room, empty=0), False))
        room //= axes[-1][0]
    shape, summed = zip(*p.choose.shuffled(axes), strict=True)

    def prologue(x):
        x = scalars.cast(p, x, F64 if element is F64 else F32)
        return scalars.binary(p, "mulf", x, x) if p.choose.chance(0.4) else x

    source, axes = terms(p, shape, element), tuple(np.flatnonzero(summed).tolist())
    return fold(p, source, axes, "addf", prologue if p.choose.chance(0.4) else None, start=0)


def long_k(p):
    length, room = length_and_room(p)
    element = p.choose.pick((F32, F32, F32, F16, BF16))
    parts, spell = some_form(p)
    size = {x: p.choose.size(min(room, 33), empty=0) for x in "mn"}
    size |= {"k": length, "b": 1 + (2 * max(size.values()) <= room)}
    ins = [terms(p, [size[x] for x in part], element) for part in parts[:2]]
    out = p.filled(p.constant(F32, 0), result_sizes(ins, parts))

    def expect(a, b, contract):
        total = contract(a.data, b.data)
        error = (matmul_ulps(length * size["b"], F32) + 1) * F32.ulp(total)
        return rounded(F32, total, error, dynamic=out.dynamic)

    return contracted(p, parts, ins, out, expect, spell)


def long_softmax(p):
    p.choose.room = LARGE_ROOM
    length, axis = p.choose.pick(LENGTHS[:4]), p.choose.below(2)
    others = p.choose.size(140_000 // length, empty=0)
    return softmax_along(p, terms(p, (others, length) if axis else (length, others), F32), axis)


def past_f32_integers(p):
    """More than 2^24 equal terms, at which a running sum stops growing. No tensor holds them."""
    shape = p.choose.pick(((4097, 4099), (1000, 20011), (65537, 300)))
    ins = [
        (p.argument(known(F32, np.full(n, number), 0, p.open_sizes(1))), loop)
        for n, number, loop in zip(shape, (0.75, 0.25), "ab", strict=True)
    ]
    out = p.filled(p.constant(F32, 0), [])
    a, b, so_far = (p.named(known(F32, 0), "x") for _ in range(3))
    with p.region() as lines:
        total = scalars.binary(p, "addf", so_far, scalars.binary(p, "addf", a, b))
    count = float(np.prod(shape))
    result = known(F32, count, sum_ulps(count) * F32.ulp(count), ())
    return generic(p, "ab", ins, [(out, "")], [a, b, so_far], lines, [total], [result])


STEPS = [*[reduction] * 9, *[long_k] * 5, long_softmax, past_f32_integers]
