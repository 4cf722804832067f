"""The text of a random kernel as it grows: its values, where they come from and where they go."""

import functools
import math
import random

import numpy as np

SLOTS = 16
INTEGERS = ["i32", "i32", "i32", "i64", "i64", "i16", "i8", "i4", "i40"]
FLOATS = ["f32", "f32", "f64", "f16"]
VECTORS = [f"vector<{shape}>" for shape in ("4xf32", "2xf32", "3xi32", "4xi8", "4xf16", "2xi64")]
TYPES = INTEGERS + FLOATS + VECTORS + ["i1"]
ORDERS = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
FLOAT_ORDERS = [a + b for a in "ou" for b in ("eq", "gt", "ge", "lt", "le", "ne")] + ["ord", "uno"]


def element(type):
    return type.rstrip(">").split("x")[-1]


def lanes(type):
    return int(type[7:].split("x")[0]) if type.startswith("vector") else 1


def width(type):
    return int(element(type)[1:])


def shaped(type, new):
    return f"vector<{lanes(type)}x{new}>" if lanes(type) > 1 else new


# The floats that an instruction can name without a literal.
INLINE_FLOATS = [0.5, -0.5, 1, -1, 2, -2, 4, -4, 1 / (2 * math.pi)]


def bits_of(number, size):
    return int(np.array(number, f"float{size}").view(f"uint{size}"))


@functools.cache
def special_numbers(type):
    """The inline constants of every type, read as this type, and their neighbours."""
    size = width(type)
    patterns = [0, 1, 64, 65, -1, -16, -17, 1 << size - 1, (1 << size - 1) - 1]
    patterns += [bits_of(x, own) for x in INLINE_FLOATS for own in (16, 32, 64) if own <= size]
    if size in (32, 64):
        half = size // 2
        patterns += [bits_of(2, half) << half, (1 << half) + 1, (1 << half) - 16, 1 << half - 1]
    patterns = [pattern % (1 << size) for pattern in patterns]
    if type[0] == "i":
        return patterns
    floats = np.array(patterns, f"uint{size}").view(f"float{size}")
    info = np.finfo(f"float{size}")
    return [*floats, np.inf, -np.inf, info.max, info.tiny]


def constant_op(value, type):
    def spelled(number):
        if element(type)[0] == "f":
            return f"0x{bits_of(number, width(type)):X}"
        half = 1 << (width(type) - 1)
        return str((number + half) % (2 * half) - half)

    text = f"[{', '.join(map(spelled, value))}]" if isinstance(value, list) else spelled(value)
    return f"llvm.mlir.constant({f'dense<{text}>' if lanes(type) > 1 else text} : {type}) : {type}"


class KernelText:
    """%in is the input. `out`, which the subclass sets, points to the work-item's SLOTS words."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.count, self.depth = [], 0, 0
        # The counters of the enclosing loops that lie in -1 to 7.
        self.counters = []
        self.pool = [("%n", "i32"), ("%m", "i64")]
        self.thread = self.keep("rocdl.workitem.id.x : i32", "i32")
        self.out = None

    def pick(self, choices):
        return self.random.choice(choices)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        name = self.name()
        self.lines.append(f"{name} = {text}")
        return name

    def keep(self, text, type):
        self.pool.append((self.emit(text), type))
        return self.pool[-1][0]

    def constant(self, value, type):
        """`value` is a number, or a list with one for each lane."""
        return self.emit(constant_op(value, type))

    def any_number(self, type):
        if self.random.random() < 0.5:
            return self.pick(special_numbers(element(type)))
        if element(type)[0] == "f":
            return self.pick([0, 1, -2, 0.5, 3.25, -100, 0.1])
        bits = self.random.randrange(width(type))
        wide = [1 << bits, (1 << bits) - 1, self.random.getrandbits(bits + 1)]
        return self.pick([0, 1, -1, 3, 7, 77, -5, *wide])

    def any_constant(self, type):
        if lanes(type) == 1 or self.random.random() < 0.3:
            return self.constant(self.any_number(type), type)
        # Beside a zero, two lanes may look like one wider constant.
        numbers = [self.pick([0, self.any_number(type)]) for _ in range(lanes(type))]
        return self.constant(numbers, type)

    def binary(self, op, a, b, type):
        return self.emit(f"llvm.{op} {a}, {b} : {type}")

    def masked(self, mask, type):
        return self.binary("and", self.value(type), self.constant(mask, type), type)

    def intrinsic(self, name, type, *operands, attributes=""):
        types = ", ".join([type] * len(operands))
        return f'"llvm.intr.{name}"({", ".join(operands)}) {attributes} : ({types}) -> {type}'

    def value(self, type):
        known = [name for name, own in self.pool if own == type]
        if known and self.random.random() < 0.85:
            return self.pick(known[-4:] if self.random.random() < 0.6 else known)
        if type == "i1":
            return self.compare()
        return self.any_constant(type) if self.random.random() < 0.6 else self.load(type)[0]

    def load(self, type):
        if type == "i4":
            return self.keep(f"llvm.trunc {self.load('i8')[0]} : i8 to i4", type), type
        if type == "i40":
            return self.keep(f"llvm.trunc {self.load('i64')[0]} : i64 to i40", type), type
        index_type = self.pick(["i32", "i64"])
        index = self.pick([self.thread] * 2 + [None]) if index_type == "i32" else None
        index = index or self.masked(127, index_type)
        if self.counters and self.random.random() < 0.5:
            counter, index_type = self.pick(self.counters)
            stride = self.pick(
                [self.constant(self.pick([3, 8]), index_type), self.masked(7, index_type)]
            )
            step = self.emit(f"llvm.mul {counter}, {stride} overflow<nsw> : {index_type}")
            start = self.binary(
                "add", self.masked(63, index_type), self.constant(8, index_type), index_type
            )
            index = self.emit(f"llvm.add {start}, {step} overflow<nsw> : {index_type}")
        offset = self.constant(self.random.randrange(100), index_type)
        index = self.emit(
            f"llvm.add {index}, {offset} {self.pick(['', 'overflow<nsw>'])} : {index_type}"
        )
        pointer = self.emit(f"llvm.getelementptr %in[{index}] : (!G, {index_type}) -> !G, {type}")
        if element(type)[0] == "i":
            return self.keep(f"llvm.load {pointer} : !G -> {type}", type), type
        small = shaped(type, "i8")
        bytes = self.emit(f"llvm.load {pointer} {{alignment = 1}} : !G -> {small}")
        return self.keep(f"llvm.sitofp {bytes} : {small} to {type}", type), type

    def without_nan(self, value, type):
        test = self.emit(f'llvm.fcmp "ord" {value}, {value} : {type}')
        return self.emit(
            f"llvm.select {test}, {value}, {self.constant(9, type)} : {shaped(type, 'i1')}, {type}"
        )

    def accumulate(self, value, type):
        """Mixes a value into one of the work-item's own words of the output."""
        if element(type)[0] == "f":
            value = self.without_nan(value, type)
        bits = width(type) * lanes(type)
        if bits > 64:
            words = f"vector<{bits // 32}xi32>"
            value = self.emit(f"llvm.bitcast {value} : {type} to {words}")
            value, bits = (
                self.emit(f'"llvm.intr.vector.reduce.xor"({value}) : ({words}) -> i32'),
                32,
            )
        elif type != f"i{bits}":
            value = self.emit(f"llvm.bitcast {value} : {type} to i{bits}")
        if bits < 64:
            value = self.emit(f"llvm.zext {value} : i{bits} to i64")
        pointer = self.emit(
            f"llvm.getelementptr {self.out}[{self.random.randrange(SLOTS)}] : (!G) -> !G, i64"
        )
        if self.random.random() < 0.2:
            self.emit(f"llvm.atomicrmw add {pointer}, {value} monotonic : !G, i64")
            return
        mixed = self.binary("add", self.emit(f"llvm.load {pointer} : !G -> i64"), value, "i64")
        self.lines.append(f"llvm.store {mixed}, {pointer} : i64, !G")

    def compare(self):
        type = self.pick(INTEGERS + FLOATS[1:])
        if type[0] == "f":
            op = f'fcmp "{self.pick(FLOAT_ORDERS)}"'
        else:
            op = f'icmp "{self.pick(ORDERS)}"'
        return self.keep(f"llvm.{op} {self.value(type)}, {self.value(type)} : {type}", "i1")
