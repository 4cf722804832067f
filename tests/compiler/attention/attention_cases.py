"""Attention programs with their inputs, and what NumPy makes of them in f64."""

from dataclasses import dataclass

import numpy as np

# The error that rounding may leave, beside values of up to 1 or so.
TOLERANCE = {"f16": 2e-3, "bf16": 1.6e-2, "f32": 1e-5, "f64": 1e-13}


def tensor(shape, element, dynamic=()):
    sizes = ("?" if i - len(shape) in dynamic else n for i, n in enumerate(shape))
    return f"tensor<{''.join(f'{n}x' for n in sizes)}{element}>"


def nearest(values, element):
    if element == "bf16":
        return (values.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    return values.astype(element.replace("f", "float"))


def softmax_times(scores, values):
    """A row that sees no key gives zeros."""
    scores = scores - scores.astype(float).max(-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores)
    return weights @ values / np.maximum(weights.sum(-1, keepdims=True), 1)


def log_sum_exp(scores):
    return np.logaddexp.reduce(scores.astype(float), -1, initial=-np.inf)


@dataclass
class Case:
    queries: int
    keys: int
    depth: int
    element: str = "f16"
    width: int | None = None
    heads: tuple = (1, 2)
    shared_heads: tuple | None = None
    causal: bool = False
    # An element type, and the mask's sizes before the keys'.
    mask: tuple | None = None
    # Axes, counted from the end.
    dynamic: tuple = ()
    scale: float | None = None
    log_sum_exp: bool = False

    def draw(self, rng):
        """The operands, as (values, element). Scores spread widely, so that maxima keep growing."""
        shared = self.shared_heads or self.heads
        shapes = [(*self.heads, self.queries, self.depth), (*shared, self.keys, self.depth)]
        q, k = (rng.normal(0, 1.5, shape) for shape in shapes)
        v = rng.uniform(
            -1, 1, (*shared, self.keys, self.depth if self.width is None else self.width)
        )
        operands = [(nearest(x, self.element), self.element) for x in (q, k, v)]
        if self.mask:
            element, *sizes = self.mask
            seen = rng.random((*sizes, self.keys)) < 0.7
            if sizes and sizes[-1] > 1:
                seen[..., 1, :] = False
                seen[..., 2, : self.keys - 1] = False
            added = np.where(seen, rng.normal(0, 2, seen.shape), -np.inf)
            operands.append((seen if element == "i1" else nearest(added, element), element))
        return operands

    def for_each_head(self, x):
        for axis, own in enumerate(self.heads):
            x = np.repeat(x, own // x.shape[axis], axis)
        return x

    def scores(self, q, k, mask=None):
        k = self.for_each_head(k)
        scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2)
        scores *= self.scale or max(self.depth, 1) ** -0.5
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.causal:
            scores = np.where(np.tri(self.queries, self.keys, dtype=bool), scores, -np.inf)
        return scores

    def expected(self, q, k, v, mask=None):
        return softmax_times(self.scores(q, k, mask), self.for_each_head(v).astype(float))

    def results(self, q, k, v, mask=None):
        """Each as (values, element, dynamic axes)."""
        results = [(self.expected(q, k, v, mask), self.element, self.dynamic)]
        if self.log_sum_exp:
            dynamic = [axis + 1 for axis in self.dynamic if axis < -1]
            results.append(
                (
                    log_sum_exp(self.scores(q, k, mask)),
                    "f64" if self.element == "f64" else "f32",
                    dynamic,
                )
            )
        return results


class Program:
    """One function that returns several cases, so that they share a compile and a run."""

    def __init__(self, cases):
        self.operands, self.expected = [], []
        arguments, lines, returned, results = [], [], [], []
        for number, case in enumerate(cases):
            operands = case.draw(np.random.default_rng(number))
            names = [f"%{letter}{number}" for letter in "qkvm"[: len(operands)]]
            types = [tensor(x.shape, element, case.dynamic) for x, element in operands]
            self.operands += operands
            expected = case.results(*(x for x, _ in operands))
            self.expected += [(case, x, element) for x, element, _ in expected]
            own_names = [f"%{letter}{number}" for letter in "rl"[: len(expected)]]
            own_types = [tensor(x.shape, element, dynamic) for x, element, dynamic in expected]
            returned += own_names
            results += own_types
            arguments += [f"{name}: {type_}" for name, type_ in zip(names, types, strict=True)]
            lines.append(
                f"{', '.join(own_names)} = tw.attention {'causal ' * case.causal}{', '.join(names)}"
                + (f" {{scale = {case.scale:e}}}" if case.scale else "")
                + f" : ({', '.join(types)}) -> ({', '.join(own_types)})"
            )
        lines.insert(0, f"func.func @main({', '.join(arguments)}) -> ({', '.join(results)}) {{")
        self.text = "\n".join([*lines, f"return {', '.join(returned)} : {', '.join(results)}", "}"])

    def inputs(self):
        return [
            (x.view(np.uint32) >> 16).astype(np.uint16) if element == "bf16" else x
            for x, element in self.operands
        ]

    def check(self, results):
        for got, (case, want, element) in zip(results, self.expected, strict=True):
            if element == "bf16":
                got = (got.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
            assert got.shape == want.shape
            # A log-sum-exp is several times as large as the values are.
            atol = TOLERANCE[element] * (1 if want.ndim == len(case.heads) + 2 else 4)
            np.testing.assert_allclose(got, want, rtol=0, atol=atol, err_msg=str(case))


GROUPS = {
    "sizes": [
        Case(128, 256, 64),
        Case(77, 203, 40, width=24),
        Case(130, 5, 3, width=67),
        Case(70, 131, 80, "bf16", heads=(2,)),
        Case(33, 150, 20, "f32", heads=()),
    ],
    "masks": [
        Case(200, 200, 32, causal=True),
        Case(40, 150, 64, "bf16", mask=("i1", 40), scale=0.3),
        Case(150, 77, 16, mask=("f16", 1, 2, 150), causal=True),
        Case(24, 140, 16, "f32", mask=("f32",), scale=-0.2),
    ],
    "groups": [
        Case(20, 90, 32, heads=(2, 6), shared_heads=(2, 2), causal=True),
        Case(260, 70, 16, heads=(2, 2), shared_heads=(1, 1)),
        Case(1, 300, 64, heads=(1, 16), shared_heads=(1, 2), mask=("i1", 1)),
    ],
    "dynamic": [
        Case(75, 141, 64, dynamic=(-2, -4), causal=True),
        Case(9, 0, 16, dynamic=(-2,)),
        Case(19, 70, 141, "f32", width=21, heads=(1,), dynamic=(-1, -2), mask=("f32", 19)),
    ],
    "log_sum_exp": [
        Case(77, 203, 40, width=24, mask=("i1", 77), log_sum_exp=True),
        Case(20, 90, 32, "bf16", heads=(2, 6), shared_heads=(2, 2), causal=True, log_sum_exp=True),
        Case(19, 70, 21, "f32", width=600, heads=(), dynamic=(-1, -2), log_sum_exp=True),
        Case(9, 0, 16, dynamic=(-2,), log_sum_exp=True),
        Case(9, 20, 16, width=0, dynamic=(-1,), log_sum_exp=True),
    ],
    "large_heads": [
        Case(70, 130, 512, heads=(1, 1)),
        Case(17, 70, 1100, width=600, heads=(1,)),
        Case(20, 70, 160, "f32", heads=(1,)),
    ],
}

# With parts of 64 keys or more, some of these end in a short part or an empty one.
SPLIT = [
    Case(1, 512, 64, heads=(1, 2)),
    Case(1, 300, 32, "bf16", heads=(2, 8), shared_heads=(2, 2), mask=("i1", 1), log_sum_exp=True),
    Case(150, 203, 24, width=40, causal=True, scale=2.5, log_sum_exp=True),
    Case(9, 333, 16, "f32", mask=("f32", 9), log_sum_exp=True),
    Case(70, 130, 16, heads=(3,), dynamic=(-2, -3), causal=True),
    Case(9, 0, 16, dynamic=(-2,), log_sum_exp=True),
]
