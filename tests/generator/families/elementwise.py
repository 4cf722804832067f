"""Pointwise ops in all their spellings, with broadcast and transposed operands."""

from .. import scalars
from ..elements import ALL, I32, I64, NUMBERS
from ..linalg import LETTERS, element_of, loop_index, mapped, operands, pointwise, spread, stored
from ..program import block, parameters, sizes_of
from ..values import known


def generic(p):
    first = p.tensor()
    loops = LETTERS[: first.rank]
    ins = [(first, loops)]
    for _ in range(p.choose.mostly(range(3), range(3, 12), 0.05)):
        part = list(loops)
        if p.choose.chance(0.5):
            part = [loop if p.choose.chance(0.8) else "0" for loop in p.choose.subset(loops, 0.7)]
        if p.choose.chance(0.25):
            part = p.choose.shuffled(part)
        shape = [1 if loop == "0" else first.shape[loops.index(loop)] for loop in part]
        element = p.choose.pick(ALL) if p.choose.chance(0.2) else first.element
        ins.append((p.shaped(shape, element), part))

    def body(leaves):
        if first.rank and p.choose.chance(0.15):
            index = loop_index(p, p.choose.below(first.rank), first.shape)
            leaves = [*leaves, scalars.cast(p, index, p.choose.pick((I32, I64)))]
        return [
            scalars.expression(p, leaves) for _ in range(p.choose.mostly([1], (2, 2, 3, 6), 0.15))
        ]

    return pointwise(p, ins, body)


def conversion(p):
    source, element, unsigned = p.tensor(), p.choose.pick(ALL), p.choose.chance(0.3)
    if p.choose.chance(0.3):
        return scalars.cast(p, source, element, unsigned)
    return mapped(p, [source], lambda x: scalars.cast(p, x[0], element, unsigned))


def on_tensors(p):
    """arith and math ops on whole tensors."""
    a = p.tensor(NUMBERS)
    if a.element.is_float and p.choose.chance(0.3):
        return scalars.smooth(p, p.choose.pick(("tanh", "exp", "erf")), a)
    b = p.shaped(a.shape, a.element, a.dynamic)
    if p.choose.chance(0.2):
        return scalars.compare(p, p.choose.pick(scalars.ORDERS), a, b)
    return scalars.arithmetic(p, p.choose.pick(("add", "mul", "sub", "max")), a, b)


def named(p):
    a = p.tensor(NUMBERS)
    ins = [a, p.shaped(a.shape, a.element)]
    verb = p.choose.pick(("add", "mul", "sub", "max", "min"))
    # The operand that the result replaces is not read, and must keep its value.
    out = a if p.choose.chance(0.3) else p.empty(a.element, sizes_of(a))
    arguments = [element_of(p, tensor) for tensor in (*ins, out)]
    with p.region() as lines:
        result = scalars.arithmetic(p, verb, *arguments[:2])
    text = f"linalg.{verb} {operands(ins, [out])} -> {out.type}"
    if p.choose.chance(0.3) and ins[1].type == a.type:
        body = block([*lines, f"linalg.yield {result.typed}"])
        text = f"linalg.map {operands(ins, [out])} ({parameters(arguments)}) {body}"
    return p.emit(text, stored(result, out))


def broadcast(p):
    source = p.tensor(ranks=(1, 0, 2, 3))
    rank = source.rank + p.choose.between(1, 2)
    added = sorted(p.choose.shuffled(range(rank))[source.rank :])
    kept = iter(sizes_of(source))
    most = max(33, (p.choose.room / max(source.data.size, 1) / 4) ** (1 / len(added)))
    sizes = [p.choose.size(most) if axis in added else next(kept) for axis in range(rank)]
    sizes = [p.index(n) if isinstance(n, int) and p.choose.chance(p.openness) else n for n in sizes]
    out = p.empty(source.element, sizes)
    part = [LETTERS[axis] for axis in range(rank) if axis not in added]
    text = f"linalg.broadcast {operands([source], [out])} dimensions = {added}"
    return p.emit(text, stored(spread(source, part, LETTERS[:rank]), out))


def scalar_arithmetic(p):
    element = p.choose.pick(ALL)
    result = scalars.expression(
        p, [p.argument(known(element, p.draw((), element))), p.scalar(element)]
    )
    return [result, p.filled(result, p.choose.shape(p.choose.below(3)))]


STEPS = [*[generic] * 9, conversion, conversion, on_tensors, on_tensors, named, named, broadcast]
STEPS += [scalar_arithmetic]
