"""Sums of products: the named matmuls, linalg.contract, mmt4d and any einsum."""

from functools import partial

import numpy as np

from .. import scalars
from ..elements import BF16, F16, F32, F64, I4, I8, I16, I32, I64
from ..linalg import element_of, generic, maps, operands, pointwise
from ..values import require, sum_of_products

# The operands' types, and the result's.
TYPES = [
    *[(F32, F32, F32)] * 5,
    *[(F16, F16, F32), (I8, I8, I32)] * 3,
    *[(BF16, BF16, F32), (F16, F16, F16)] * 2,
    (BF16, BF16, BF16),
    (F64, F64, F64),
    (F32, F32, F64),
    (F16, F32, F32),
    (F32, BF16, F32),
    (F16, I8, F32),
    (F16, I4, F16),
    (I8, I4, I32),
    (I8, I8, I8),
    (I16, I16, I32),
    (I32, I32, I32),
    (I32, I8, I64),
]
NAMED = [
    *[("matmul", "mk,kn,mn")] * 4,
    *[("batch_matmul", "bmk,bkn,bmn")] * 2,
    ("matvec", "mk,k,m"),
    ("vecmat", "k,kn,n"),
    ("dot", "k,k,"),
    ("batch_matvec", "bmk,bk,bm"),
    ("batch_vecmat", "bk,bkn,bn"),
    ("batch_reduce_matmul", "bmk,bkn,mn"),
    ("mmt4d", "mkil,nkjl,mnij"),
    ("batch_mmt4d", "bmkil,bnkjl,bmnij"),
]
# The most multiplications in a step, for each element that it has room for.
PRODUCTS_PER_ELEMENT = 150


def einsum_of(spec, a, b):
    return np.einsum(spec, a, b, optimize=a.dtype == float and a.size * b.size > 0)


def multiply_add(p, ins, out, unsigned=False):
    """A contraction's body: its arguments, lines and result, and the factors as it casts them."""
    arguments = [element_of(p, tensor) for tensor in (*ins, out)]
    suffix = "f" if out.element.is_float else "i"
    with p.region() as lines:
        a, b = (scalars.cast(p, x, out.element, unsigned) for x in arguments[:2])
        product = p.emit(f"arith.mul{suffix} {a}, {b.typed}", arguments[2])
        pair = (product, arguments[2]) if p.choose.chance(0.5) else (arguments[2], product)
        total = p.emit(f"arith.add{suffix} {pair[0]}, {pair[1].typed}", product)
    return arguments, lines, total, (a, b)


def factors(p, parts):
    """Two operands with these subscripts, one often an earlier result, and the accumulator."""
    reused = p.choose.chance(0.3)
    earlier = p.existing(
        lambda v: v.rank == len(parts[reused]) and any(v.element is t[reused] for t in TYPES), 0.7
    )
    elements = p.choose.pick(t for t in TYPES if not earlier or t[reused] is earlier.element)
    size = dict(zip(parts[reused], earlier.shape, strict=True)) if earlier else {}
    loops = sorted(set("".join(parts)))
    limit = p.choose.pick((17, 65, 65, 160, 513)) if len(loops) <= 4 else 17
    # One loop may outgrow a cache block, and the others then take what room is left.
    long = p.choose.pick(loops) if loops and p.choose.chance(0.25) else None
    for loop in sorted(loops, key=lambda loop: loop != long):
        most = 20011 if loop == long else 5 if loop == "b" else limit
        for part in (part for part in parts if loop in part):
            most = min(most, p.choose.room // max(1, np.prod([size.get(x, 1) for x in part])))
        size.setdefault(loop, p.choose.size(most, empty=0.01))
    require(np.prod(list(size.values()), dtype=float) <= PRODUCTS_PER_ELEMENT * p.choose.room)
    ins = [
        earlier if earlier and side == reused else p.shaped([size[x] for x in parts[side]], element)
        for side, element in enumerate(elements[:2])
    ]
    count = np.prod([n for loop, n in size.items() if loop not in parts[2]])
    return ins, p.accumulator(elements[2], result_sizes(ins, parts)), count


def contracted(p, parts, ins, out, expect, spell=None, unsigned=False):
    """`expect` gives the result from the factors, as the body casts them, and their contraction.

    `spell` is a named op up to its operands. Without it the op is a linalg.generic.
    """
    arguments, lines, total, cast = multiply_add(p, ins, out, unsigned)
    result = expect(*cast, partial(einsum_of, "{},{}->{}".format(*parts)))
    if spell:
        return p.emit(f"{spell} {operands(ins, [out])} -> {out.type}", result)
    loops = p.choose.shuffled(sorted(set("".join(parts))))
    ins = list(zip(ins, parts[:2], strict=True))
    return generic(p, loops, ins, [(out, parts[2])], arguments, lines, [total], [result])[0]


def result_sizes(ins, parts):
    sides = [0 if loop in parts[0] else 1 for loop in parts[2]]
    return [(ins[side], parts[side].index(x)) for side, x in zip(sides, parts[2], strict=True)]


def some_form(p):
    """The subscripts of a small named op or of a matmul in any layout, and how it is spelt."""
    if p.choose.chance(0.5):
        return [p.choose.pick(options) for options in (("mk", "km"), ("nk", "kn"), ["mn"])], None
    name, spec = p.choose.pick(form for form in NAMED if "mmt4d" not in form[0])
    return spec.split(","), f"linalg.{name}"


def contraction(p, parts, spell=None, unsigned=False):
    ins, out, count = factors(p, parts)
    expect = partial(sum_of_products, out, count=count)
    result = contracted(p, parts, ins, out, expect, spell, unsigned)
    return epilogue(p, result, parts[2]) if p.choose.chance(0.4) else result


def epilogue(p, result, loops):
    """A bias along one axis, and an activation or another function."""
    part = [p.choose.pick(reversed(loops))] if loops else []
    bias = p.shaped([result.shape[loops.index(loop)] for loop in part], result.element)

    def body(x):
        biased = scalars.arithmetic(p, "add", *x)
        if p.choose.chance(0.5):
            return scalars.expression(p, [biased], convert=0.5)
        return scalars.arithmetic(p, "max", biased, p.constant(result.element, 0))

    return pointwise(p, [(result, loops), (bias, part)], body)


def named(p):
    name, spec = p.choose.pick(NAMED)
    return contraction(p, spec.split(","), f"linalg.{name}")


def transposed_matmul(p):
    batch = "b" * p.choose.chance(0.3)
    parts = [batch + p.choose.pick(options) for options in (("mk", "km"), ("nk", "kn"), ("mn",))]
    spell = f"linalg.{'batch_' * len(batch)}matmul {maps(batch + 'mnk', parts)}"
    unsigned = p.choose.chance(0.2)
    return contraction(
        p, parts, spell + " {cast = #linalg.type_fn<cast_unsigned>}" * unsigned, unsigned
    )


def einsum(p):
    batch, rows, columns, depth = (
        letters[: p.choose.pick(counts)]
        for letters, counts in (
            ("bc", (0, 0, 0, 1, 1, 2)),
            ("mi", (1, 1, 1, 2, 0)),
            ("nj", (1, 1, 1, 2, 0)),
            ("kl", (1, 1, 1, 1, 2, 0)),
        )
    )
    parts = [batch + rows + depth, batch + depth + columns, batch + rows + columns]
    parts = ["".join(p.choose.shuffled(part)) if p.choose.chance(0.5) else part for part in parts]
    if depth and p.choose.chance(0.25):
        return contraction(
            p, parts, f"linalg.contract {maps(batch + rows + columns + depth, parts)}"
        )
    return contraction(p, parts, unsigned=p.choose.chance(0.15))


STEPS = [named, named, transposed_matmul, einsum, einsum]
