"""The function being built: its arguments, its statements, and the tensors that steps may use."""

import math
import re
from contextlib import contextmanager
from dataclasses import replace
from textwrap import indent

import numpy as np

from .elements import ALL, I1, INDEX
from .values import known, require

NAME = re.compile(r"[%@]\w+")


def names(values):
    return ", ".join(map(str, values))


def types(values):
    return ", ".join(value.type for value in values)


def typed(values):
    return f"{names(values)} : {types(values)}"


def parameters(values):
    return ", ".join(f"{value}: {value.type}" for value in values)


def block(lines):
    return "{\n" + indent("\n".join(lines), "  ") + "\n}"


class Program:
    def __init__(self):
        self.arguments, self.lines, self.functions, self.pool = [], [], {}, []
        self.count = 0
        # Set for each step.
        self.choose = self.random = None
        self.openness = 0.0

    def named(self, value, prefix="v"):
        self.count += 1
        return replace(value, name=f"%{prefix}{self.count}")

    def emit_many(self, text, values):
        values = [self.named(value) for value in values]
        require(all(value.data.size <= self.choose.room for value in values))
        self.lines.append(f"{names(values)} = {text}")
        return values

    def emit(self, text, value):
        return self.emit_many(text, [value])[0]

    @contextmanager
    def region(self):
        """Collects what is emitted inside."""
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def argument(self, value):
        self.arguments.append(self.named(value, "arg"))
        return self.arguments[-1]

    def constant(self, element, number):
        suffix = "" if element is I1 else f" : {element}"
        value = known(element, number)
        return self.emit(f"arith.constant {element.literal(value.data)}{suffix}", value)

    def number(self, element):
        if self.choose.chance(0.4):
            return self.choose.pick(element.special())
        return self.draw((), element)

    def scalar(self, element, number=None, hidden=0.3):
        """A constant, or an argument, whose value the compiler cannot know."""
        number = self.number(element) if number is None else number
        if self.choose.chance(hidden):
            return self.argument(known(element, number))
        return self.constant(element, number)

    def index(self, number):
        return self.scalar(INDEX, number, hidden=0.5)

    def sizes(self, shape, dynamic):
        """What `empty` takes to make this type."""
        return [self.index(n) if open_ else int(n) for n, open_ in zip(shape, dynamic, strict=True)]

    def dim(self, tensor, axis):
        text = f"tensor.dim {tensor}, {self.constant(INDEX, axis)} : {tensor.type}"
        return self.emit(text, known(INDEX, tensor.shape[axis]))

    def fits(self, shape):
        require(math.prod(map(int, shape)) <= self.choose.room)

    def draw(self, shape, element, coarse=False):
        """Random numbers. Coarse floats are multiples of 1/8 up to 1, as most others are."""
        self.fits(shape)
        if element.is_float:
            kind = "eighths" if coarse else self.choose.mostly(["eighths"], ("fine", "whole"), 0.12)
            if kind == "fine":
                return element.nearest(self.random.uniform(-1, 1, shape))
            return self.random.randint(-8, 9, shape, "i1") / np.float64(1 if kind == "whole" else 8)
        bits = self.choose.pick((4, 8, element.bits))
        data = self.random.randint(-(2 ** (bits - 1)), 2 ** (bits - 1), shape, "i8")
        if self.choose.chance(0.15):
            data = self.sprinkled(data, element.special())
        return element.nearest(data)

    def sprinkled(self, data, numbers, share=0.5):
        chosen = self.random.random_sample(np.shape(data)) < share
        return np.where(chosen, self.random.choice(numbers, np.shape(data)), data)

    def open_sizes(self, rank):
        return tuple(self.choose.chance(self.openness) for _ in range(rank))

    def uniform(self, shape, element, dynamic, number):
        """A tensor of one number, in any of its spellings."""
        self.fits(shape)
        value = known(element, np.full(shape, number), 0, dynamic)
        spelling = self.choose.pick(("fill", "splat", "dense"))
        if spelling == "dense" and not any(dynamic):
            literal = element.literal(known(element, number).data)
            return self.emit(f"arith.constant dense<{literal}> : {value.type}", value)
        scalar, sizes = self.scalar(element, number), self.sizes(shape, dynamic)
        if spelling == "fill":
            return self.filled(scalar, sizes)
        operands = [size for size in sizes if not isinstance(size, int)]
        listed = f"[{names(operands)}]" if operands else ""
        return self.emit(f"tensor.splat {scalar}{listed} : {value.type}", value)

    def fresh(self, shape, element, dynamic=None, data=None):
        """A new argument, or now and then a fill or a constant."""
        dynamic = self.open_sizes(len(shape)) if dynamic is None else tuple(dynamic)
        if data is None and self.choose.chance(0.07):
            return self.uniform(shape, element, dynamic, self.number(element))
        value = known(element, self.draw(shape, element) if data is None else data, 0, dynamic)
        if any(dynamic) or not 0 < value.data.size <= 5000 or not self.choose.chance(0.08):
            return self.argument(value)

        def nested(array):
            return f"[{', '.join(map(nested, array))}]" if array.ndim else element.literal(array)

        return self.emit(f"arith.constant dense<{nested(value.data)}> : {value.type}", value)

    def existing(self, accept, probability):
        """An earlier step's tensor, most often the latest that will do, or None."""
        found = [value for value in reversed(self.pool) if accept(value)]
        found = [value for value in found if value.data.size <= self.choose.room]
        wanted, latest, other = (self.choose.chance(probability), *map(self.choose.below, (3, 8)))
        return found[other % len(found) if latest == 2 else 0] if wanted and found else None

    def tensor(self, elements=ALL, ranks=(1, 2, 2, 2, 3, 3, 4, 0, 5, 2, 3, 6), exact=False):
        """An operand of any shape."""
        return self.existing(
            lambda v: v.element in elements and v.rank in ranks and (v.exact or not exact), 0.9
        ) or self.fresh(self.choose.shape(self.choose.pick(ranks)), self.choose.pick(elements))

    def shaped(self, shape, element, dynamic=None):
        """An operand of this shape."""
        wanted = (tuple(shape), element)
        return self.existing(
            lambda v: (v.shape, v.element) == wanted and dynamic in (None, v.dynamic), 0.5
        ) or self.fresh(shape, element, dynamic)

    def empty(self, element, sizes):
        """Each size is a number, an index value, or a (tensor, axis) to take it from."""
        shape, dynamic, operands = [], [], []
        for size in sizes:
            if isinstance(size, tuple):
                tensor, axis = size
                size = self.dim(tensor, axis) if tensor.dynamic[axis] else tensor.shape[axis]
            dynamic.append(not isinstance(size, int))
            shape.append(int(size.data) if dynamic[-1] else size)
            operands += [size] * dynamic[-1]
        self.fits(shape)
        value = known(element, 0).moved(lambda a: np.broadcast_to(a, shape), dynamic=tuple(dynamic))
        return self.emit(f"tensor.empty({names(operands)}) : {value.type}", value)

    def filled(self, scalar, sizes):
        empty = self.empty(scalar.element, sizes)
        value = scalar.moved(lambda array: np.full(empty.shape, array), dynamic=empty.dynamic)
        return self.emit(
            f"linalg.fill ins({scalar.typed}) outs({empty.typed}) -> {empty.type}", value
        )

    def accumulator(self, element, sizes, identity=0):
        """What a reduction starts from: its identity, another number, or a whole tensor."""
        kind = self.choose.pick(("identity", "identity", "identity", "number", "tensor"))
        if kind == "tensor":
            with self.region():
                shape = self.empty(element, sizes).shape
            return self.shaped(shape, element)
        start = self.constant(element, identity) if kind == "identity" else self.scalar(element)
        return self.filled(start, sizes)

    def finish(self, results):
        """The text of what `results` need, and the arguments that it takes."""
        lines = [f"return {typed(results)}"]
        used = set(NAME.findall(lines[0]))
        for line in reversed(self.lines):
            if used & set(NAME.findall(line.partition(" = ")[0])):
                lines.insert(0, line)
                used.update(NAME.findall(line))
        arguments = [argument for argument in self.arguments if argument.name in used]
        main = f"func.func @main({parameters(arguments)}) -> ({types(results)}) {block(lines)}\n"
        return "".join(
            text for name, text in self.functions.items() if name in used
        ) + main, arguments


def sizes_of(tensor, axes=None):
    return [(tensor, axis) for axis in (range(tensor.rank) if axes is None else axes)]
