"""Gathers sorts and scans into one function, with what NumPy says that each must give."""

import numpy as np

ELEMENTS = {"b1": "i1", "i1": "i8", "i2": "i16", "i4": "i32", "i8": "i64"}
ELEMENTS |= {"f2": "f16", "f4": "f32", "f8": "f64"}


def element_of(dtype):
    return ELEMENTS[np.dtype(dtype).str[1:]]


def tensor_type(shape, dtype, dynamic=()):
    sizes = ["?" if axis in dynamic else str(size) for axis, size in enumerate(shape)]
    return f"tensor<{'x'.join([*sizes, element_of(dtype)])}>"


def keys(dtype, *shape, seed=0):
    """With many ties, and every awkward value of the type."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        usual = random.integers(limits.min, limits.max, shape, dtype)
        awkward = [limits.min, limits.max, -1, 0, 1]
    else:
        usual = random.standard_normal(shape).astype(dtype)
        tiny = np.finfo(dtype).smallest_subnormal
        awkward = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, 1.0]
    # Long rows get few enough that their best elements are not all alike.
    share = min(0.4, 60 / max(*shape, 1))
    return np.where(
        random.random(shape) < share, random.choice(np.array(awkward, dtype), shape), usual
    )


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


class OrderProgram:
    def __init__(self):
        self.arguments, self.lines, self.results = [], [], []

    def argument(self, x, dynamic=()):
        """Its name and its type."""
        name, kind = f"%a{len(self.arguments)}", tensor_type(x.shape, x.dtype, dynamic)
        self.arguments.append((f"{name}: {kind}", x))
        return name, kind

    def fresh(self):
        return f"%v{len(self.lines)}"

    def constant(self, text):
        name = self.fresh()
        self.lines.append(f"{name} = arith.constant {text}")
        return name

    def sort(self, x, axis=-1, descending=False, k=None, dynamic=(), dynamic_k=False):
        axis %= x.ndim
        order = stable_order(x, axis, descending).take(range(x.shape[axis])[:k], axis)
        given, kind = self.argument(x, dynamic)
        if k is None:
            head = f"tw.sort {'descending' * descending}"
        else:
            count = self.constant(f"{k} : index")
            if dynamic_k:
                hidden = self.fresh()
                self.lines.append(f"{hidden} = tw.barrier {count} : index")
                count = hidden
            head = f"tw.topk {'smallest' * (not descending)} {count} of"
            dynamic = {*dynamic} - {axis} | ({axis} if dynamic_k else set())
        types = [tensor_type(order.shape, dtype, dynamic) for dtype in (x.dtype, "i8")]
        name = self.fresh()
        self.lines.append(f"{name}:2 = {head} {given} along {axis} : {kind} -> {', '.join(types)}")
        self.results.append((f"{name}#0", types[0], np.take_along_axis(x, order, axis)))
        self.results.append((f"{name}#1", types[1], order))

    def scan(self, inputs, identities, combiner, expected, axis=-1, dynamic=()):
        """`combiner` makes %r0, %r1 and so on from the tuples %x0... and %y0...."""
        names, kinds = zip(*[self.argument(x, dynamic) for x in inputs], strict=True)
        elements = [element_of(x.dtype) for x in inputs]
        starts = [self.constant(f"{i} : {e}") for i, e in zip(identities, elements, strict=True)]
        carries = [f"%{side}{i}: {e}" for side in "xy" for i, e in enumerate(elements)]
        yielded = ", ".join(f"%r{i}" for i in range(len(inputs)))
        name, kinds_text, elements_text = self.fresh(), ", ".join(kinds), ", ".join(elements)
        self.lines.append(
            f"{name}:{len(inputs)} = tw.scan({', '.join(names)} : {kinds_text}) "
            f"along {axis % inputs[0].ndim} identity({', '.join(starts)} : {elements_text}) "
            f"-> {kinds_text} {{\n^bb0({', '.join(carries)}):\n{combiner}\n"
            f"tw.yield {yielded} : {elements_text}\n}}"
        )
        for i, (kind, values) in enumerate(zip(kinds, expected, strict=True)):
            self.results.append((f"{name}#{i}", kind, values))

    def running_sum(self, x, axis=-1, dynamic=()):
        is_float = x.dtype.kind == "f"
        add = f"%r0 = arith.add{'f' if is_float else 'i'} %x0, %y0 : {element_of(x.dtype)}"
        sums = np.cumsum(x, axis, "f8" if is_float else x.dtype).astype(x.dtype)
        self.scan([x], ["0.0" if is_float else "0"], add, [sums], axis, dynamic)

    def recurrence(self, *shape, axis=-1, dynamic=()):
        """h = a * h + b in wrapping integers: a tuple, exact, and wrong in any other order."""
        random = np.random.default_rng(len(self.lines))
        a = random.integers(0, 2**30, shape, np.int32) * 2 + 1
        b = random.integers(0, 2**31, shape, np.int32)
        # An odd number has an inverse modulo 2^32, and Newton's method doubles its right bits.
        factors = np.cumprod(a, axis, np.int32)
        inverses = factors
        for _ in range(4):
            inverses = inverses * (2 - factors * inverses)
        states = factors * np.cumsum(b * inverses, axis, np.int32)
        combiner = """%r0 = arith.muli %x0, %y0 : i32
            %scaled = arith.muli %x1, %y0 : i32
            %r1 = arith.addi %scaled, %y1 : i32"""
        self.scan([a, b], [1, 0], combiner, [factors, states], axis, dynamic)

    def text(self):
        names, kinds, _ = zip(*self.results, strict=True)
        return "\n".join(
            [
                f"func.func @main({', '.join(a for a, _ in self.arguments)})",
                f"    -> ({', '.join(kinds)}) {{",
                *self.lines,
                f"return {', '.join(names)} : {', '.join(kinds)}\n}}",
            ]
        )

    def run(self, run, *flags):
        return run(self.text(), [x for _, x in self.arguments], *flags, results=len(self.results))

    def check(self, run, *flags):
        """Results must have the expected bits, so -0 is not 0."""
        for actual, (name, kind, expected) in zip(self.run(run, *flags), self.results, strict=True):
            bits = f"u{expected.itemsize}"
            np.testing.assert_array_equal(actual.view(bits), expected.view(bits), f"{name}: {kind}")
