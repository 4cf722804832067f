"""Loops, branches and calls on tensors."""

from .. import scalars
from ..elements import I1, I32, INDEX, NUMBERS
from ..linalg import mapped
from ..program import block, names, parameters, typed, types
from ..values import known, require
from .indexing import extract, some_place
from .layout import inserted


def iterate(p, start, counters, body):
    """Evaluates `body(counter, carried)` for each counter. It must make no choices.

    Returns the block's arguments, its text, and what is carried out of the last round.
    """
    carried, first = start, None
    for counter in counters or [0]:
        arguments = [p.named(value, "it") for value in (known(INDEX, counter), *carried)]
        with p.region() as lines:
            carried = body(arguments[0], arguments[1:])
        first = first or (arguments, lines, carried)
    return (*first, carried if counters else start)


def for_loop(p, start, counters, body):
    bounds = [p.index(n) for n in (counters.start, counters.stop)]
    step = p.constant(INDEX, counters.step)
    (counter, *arguments), lines, yielded, results = iterate(p, start, counters, body)
    initial = ", ".join(f"{a} = {value}" for a, value in zip(arguments, start, strict=True))
    text = f"scf.for {counter} = {bounds[0]} to {bounds[1]} step {step} iter_args({initial})"
    body = block([*lines, f"scf.yield {typed(yielded)}"])
    return p.emit_many(f"{text} -> ({types(start)}) {body}", results)


def recurrence(p):
    """A body that carries two tensors and swaps them, with the two that it starts from."""
    a = p.tensor(NUMBERS)
    b = p.shaped(a.shape, a.element, a.dynamic)
    verb, swap = p.choose.pick(("add", "sub", "max")), p.choose.chance(0.6)

    def body(counter, carried):
        def element(x):
            step = scalars.cast(p, scalars.cast(p, counter, I32), a.element)
            return scalars.arithmetic(p, "add", scalars.arithmetic(p, verb, *x), step)

        result = mapped(p, carried, element)
        return [carried[1], result] if swap else [result, carried[1]]

    return [a, b], body


def rounds(p, carried):
    count = p.choose.mostly((2, 3, 5, 1, 0), (4, 8, 9, 16, 17, 33, 65), 0.25)
    return min(count, max(3, 3 * p.choose.room // max(carried.data.size, 1)))


def counted_loop(p):
    start, body = recurrence(p)
    counters = range(p.choose.below(2), rounds(p, start[0]), p.choose.between(1, 3))
    return for_loop(p, start, counters, body)


def while_loop(p):
    start, body = recurrence(p)
    count = rounds(p, start[0])
    zero, one, limit = p.constant(INDEX, 0), p.constant(INDEX, 1), p.index(count)

    def counting(counter, carried):
        return [*body(counter, carried), scalars.binary(p, "addi", counter, one)]

    (counter, *after), lines, yielded, results = iterate(
        p, start, range(count), lambda counter, carried: counting(counter, carried[:2])
    )
    before = [p.named(value, "it") for value in (*start, zero)]
    with p.region() as test:
        test.append(f"scf.condition({scalars.compare(p, 'lt', before[2], limit)}) {typed(before)}")
    initial = ", ".join(f"{a} = {value}" for a, value in zip(before, (*start, zero), strict=True))
    second = block(
        [f"^bb0({parameters([*after, counter])}):", *lines, f"scf.yield {typed(yielded)}"]
    )
    text = (
        f"scf.while ({initial}) : ({types(before)}) -> ({types(before)}) {block(test)} do {second}"
    )
    return p.emit_many(text, [*results[:2], known(INDEX, count)])


def row_by_row(p):
    """Each round updates a row in place, from the row before it."""
    source = p.tensor(NUMBERS, (2,))
    require(source.shape[0] > 1 and source.shape[1] > 0)
    width = p.dim(source, 1) if source.dynamic[1] else source.shape[1]

    def place(index):
        return f"[{index}, 0] [1, {width}] [1, 1]"

    def row(tensor, index):
        result = tensor.moved(lambda array: array[index.data], dynamic=source.dynamic[1:])
        text = f"tensor.extract_slice {tensor}{place(index)} : {tensor.type} to {result.type}"
        return p.emit(text, result)

    def body(counter, carried):
        previous = scalars.binary(p, "subi", counter, p.constant(INDEX, 1))
        rows = [row(carried[0], previous), row(carried[0], counter)]
        total = mapped(p, rows, lambda x: scalars.arithmetic(p, "add", *x))
        text = f"tensor.insert_slice {total} into {carried[0]}{place(counter)}"
        result = inserted(carried[0], total, int(counter.data))
        return [p.emit(f"{text} : {total.type} into {source.type}", result)]

    counters = range(1, min(source.shape[0], 2 + rounds(p, source)))
    return for_loop(p, [source], counters, body)


class Band:
    """Slices of a tensor that are whole but along one axis, where each takes `size` elements."""

    def __init__(self, p, tensor, axis, size, stride=1):
        self.p, self.axis, self.size, self.stride = p, axis, size, stride
        self.whole = [
            p.dim(tensor, x) if tensor.dynamic[x] else n for x, n in enumerate(tensor.shape)
        ]

    def place(self, offset):
        def listed(others, own):
            return f"[{names(own if x == self.axis else n for x, n in enumerate(others))}]"

        rank = len(self.whole)
        lists = ([0] * rank, offset), (self.whole, self.size), ([1] * rank, self.stride)
        return " ".join(listed(*pair) for pair in lists)

    def where(self, offset):
        first, size = int(offset.data), self.size if isinstance(self.size, int) else self.size.data
        return (slice(None),) * self.axis + (slice(first, first + size * self.stride, self.stride),)

    def read(self, tensor, offset):
        dynamic = list(tensor.dynamic)
        dynamic[self.axis] = not isinstance(self.size, int)
        part = tensor.moved(lambda array: array[self.where(offset)], dynamic=tuple(dynamic))
        text = f"tensor.extract_slice {tensor}{self.place(offset)} : {tensor.type} to {part.type}"
        return self.p.emit(text, part)

    def insertion(self, part, tensor, offset):
        return f"{part} into {tensor}{self.place(offset)} : {part.type} into {tensor.type}"

    def write(self, part, tensor, offset):
        text = f"tensor.insert_slice {self.insertion(part, tensor, offset)}"
        return self.p.emit(text, inserted(tensor, part, self.where(offset)))


def sliding_update(p):
    """Each round writes a slice from one that may overlap it, of this tensor or an older one."""
    source = p.tensor(NUMBERS, (2, 1, 2, 3))
    axis = p.choose.below(source.rank)
    length = source.shape[axis]
    require(source.data.size > 0)
    stride = p.choose.mostly([1], (2, 3))
    size = p.choose.size((length + stride) // (2 * stride), empty=0)
    spare = length - (size - 1) * stride - 1
    shifts = p.choose.shuffled([0, p.choose.margin(spare // 2)])
    step = p.choose.pick((size, 1, size + 1, max(size // 2, 1)))
    counters = range(spare - max(shifts) + 1)[::step][: 1 + rounds(p, source)]
    band = Band(p, source, axis, p.index(size) if p.choose.chance(p.openness) else size, stride)
    shifts = [p.index(shift) for shift in shifts]
    verb = p.choose.pick((None, "add", "sub", "max"))
    reads_first, keeps_last, backwards = (p.choose.chance(0.3) for _ in range(3))
    last = p.index(counters[-1])

    def body(counter, carried):
        counter = scalars.binary(p, "subi", last, counter) if backwards else counter
        from_, to = (scalars.binary(p, "addi", counter, shift) for shift in shifts)
        part = band.read(source if reads_first else carried[-1], from_)
        if verb:
            pair = [part, band.read(carried[0], to)]
            part = mapped(p, pair, lambda x: scalars.arithmetic(p, verb, *x))
        return [band.write(part, carried[0], to), *carried[:1] * keeps_last]

    return for_loop(p, [source] * (1 + keeps_last), counters, body)


def tile_by_tile(p):
    """An op tiled by hand, by scf.for or scf.forall. The last tile may be short."""
    source = p.tensor(NUMBERS, (2, 1, 2, 3))
    axis = p.choose.below(source.rank)
    length = source.shape[axis]
    require(source.data.size > 0)
    tile = max(p.choose.size(length + 1, empty=0), -(-length // max(rounds(p, source), 2)))
    target = p.shaped(source.shape, source.element, source.dynamic)
    band, end = Band(p, source, axis, tile), p.dim(source, axis)
    verb, counters = p.choose.pick(("add", "sub", "max")), range(0, length, tile)

    def computed(counter, into):
        if length % tile:
            text = f"affine.min affine_map<(i)[n] -> ({tile}, n - i)>({counter})[{end}]"
            band.size = p.emit(text, known(INDEX, min(tile, length - int(counter.data))))
        pair = [band.read(source, counter), band.read(into, counter)]
        return mapped(p, pair, lambda x: scalars.arithmetic(p, verb, *x))

    def in_turn(counter, carried):
        return [band.write(computed(counter, carried[0]), carried[0], counter)]

    def at_once(counter, carried):
        part = computed(counter, carried[0])
        insertion = f"tensor.parallel_insert_slice {band.insertion(part, carried[0], counter)}"
        p.lines.append(f"scf.forall.in_parallel {block([insertion])}")
        return [inserted(carried[0], part, band.where(counter))]

    if p.choose.chance(0.6):
        return for_loop(p, [target], counters, in_turn)
    (counter, shared), lines, _, results = iterate(p, [target], counters, at_once)
    text = f"scf.forall ({counter}) = (0) to ({end}) step ({tile}) shared_outs({shared} = {target})"
    return p.emit_many(f"{text} -> ({target.type}) {block(lines)}", results)


def branch(p):
    source = p.tensor(NUMBERS)
    if p.choose.chance(0.5):
        element = extract(p, source, some_place(p, source))
        condition = scalars.compare(p, "gt", element, p.constant(source.element, 0))
    else:
        condition = p.scalar(I1)
    arms = []
    for _ in range(2):
        with p.region() as lines:
            result = source
            if p.choose.chance(0.8):
                result = mapped(p, [source], lambda x: scalars.expression(p, x, convert=0))
            require(result.type == source.type)
        arms.append((result, block([*lines, f"scf.yield {result.typed}"])))
    text = f"scf.if {condition} -> ({source.type}) {arms[0][1]} else {arms[1][1]}"
    return p.emit(text, arms[0 if condition.data else 1][0])


def select(p):
    a = p.tensor()
    return scalars.select(p, p.scalar(I1), a, p.shaped(a.shape, a.element, a.dynamic))


def call(p):
    start, body = recurrence(p)
    name = f"@helper{p.count}"
    for counter in range(p.choose.between(1, 2)):
        arguments, lines, returned, results = iterate(p, start, [counter], body)
        signature = f"{name}({parameters(arguments)}) -> ({types(start)})"
        p.functions[name] = (
            f"func.func private {signature} {block([*lines, f'return {typed(returned)}'])}\n"
        )
        passed = [p.index(counter), *start]
        text = f"func.call {name}({names(passed)}) : ({types(passed)}) -> ({types(start)})"
        start = p.emit_many(text, results)
    return start


STEPS = [counted_loop, counted_loop, while_loop, row_by_row, branch, branch, select, call]
STEPS += [*[sliding_update] * 4, tile_by_tile, tile_by_tile]
