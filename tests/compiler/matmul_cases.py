"""Matmuls with their inputs, and their exact results."""

import numpy as np

NUMPY = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": np.float32}
NUMPY |= {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
WIDE = {"f16": "f32", "bf16": "f32", "i8": "i32", "i16": "i32"}


class Matmuls:
    """One function that returns several matmuls, so that they share a compile and a run."""

    def __init__(self, folder):
        self.folder = folder
        self.types, self.inputs, self.lines, self.results, self.expected = [], [], [], [], []

    def argument(self, shape, element, dynamic):
        rng = np.random.default_rng(len(self.inputs))
        if element[0] == "i":
            limit = 128 if element == "i8" else 3000
            values = rng.integers(-limit, limit, shape).astype(NUMPY[element])
        else:  # multiples of 1/8, whose sums are exact in any order
            values = (rng.integers(-8, 9, shape) / 8).astype(NUMPY[element])
        given = values
        if element == "bf16":
            path = self.folder / f"bf16_{len(self.inputs)}.bin"
            (values.view(np.uint32) >> 16).astype(np.uint16).tofile(path)
            given = f"{'x'.join(map(str, shape))}xbf16=@{path}"
        self.inputs.append(given)
        self.types.append(
            f"tensor<{''.join('?x' if dynamic else f'{n}x' for n in shape)}{element}>"
        )
        return f"%a{len(self.inputs) - 1}", self.types[-1], values

    def add(self, element, m, n, k, order="mk,kn", dynamic=False):
        sizes, wide = {"m": m, "n": n, "k": k}, WIDE.get(element, element)
        parts = [*order.split(","), "mn"]
        a, b, c = (
            self.argument([sizes[d] for d in part], kind, dynamic)
            for part, kind in zip(parts, [element, element, wide], strict=True)
        )
        maps = ", ".join(f"affine_map<(m, n, k) -> ({', '.join(part)})>" for part in parts)
        self.lines.append(
            f"%r{len(self.lines)} = linalg.matmul indexing_maps = [{maps}] "
            f"ins({a[0]}, {b[0]} : {a[1]}, {b[1]}) outs({c[0]} : {c[1]}) -> {c[1]}"
        )
        self.results.append(c[1])
        exact = np.int64 if element[0] == "i" else np.float64
        product = np.einsum(f"{order}->mn", a[2].astype(exact), b[2].astype(exact))
        self.expected.append((product + c[2]).astype(NUMPY[wide]))
        return self

    @property
    def text(self):
        arguments = ", ".join(f"%a{i}: {type_}" for i, type_ in enumerate(self.types))
        names, types = (f"%r{i}" for i in range(len(self.results))), ", ".join(self.results)
        lines = [f"func.func @main({arguments}) -> ({types}) {{", *self.lines]
        return "\n".join([*lines, f"return {', '.join(names)} : {types}", "}"])

    def check(self, run, *flags):
        assert self.expected
        results = run(self.text, self.inputs, *flags, results=len(self.expected))
        for line, got, want in zip(self.lines, results, self.expected, strict=True):
            np.testing.assert_array_equal(got, want, err_msg=line)
