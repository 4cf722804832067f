"""Matrix-vector products of 4-bit weights and 16-bit floats."""

import numpy as np
import pytest


def product(shape, element, signed):
    """The sum over g and k of (w[i, g, k] - z[i, g]) * s[i, g] * x[g, k]."""
    i, g, k = shape
    types = [f"{i}x{g}x{k}xi4", *[f"{i}x{g}x{element}"] * 2, f"{g}x{k}x{element}"]
    w, z, s, x = (f"tensor<{type_}>" for type_ in types)
    y = f"tensor<{i}xf32>"
    maps = [f"affine_map<(i, g, k) -> ({at})>" for at in ["i, g, k", "i, g", "i, g", "g, k", "i"]]
    return f"""
    func.func @main(%w: {w}, %z: {z}, %s: {s}, %x: {x}, %y: {y}) -> {y} {{
      %r = linalg.generic {{indexing_maps = [{", ".join(maps)}],
                           iterator_types = ["parallel", "reduction", "reduction"]}}
          ins(%w, %z, %s, %x : {w}, {z}, {s}, {x}) outs(%y : {y}) {{
      ^bb0(%weight: i4, %zero: {element}, %scale: {element}, %input: {element}, %sum: f32):
        %real = arith.{"sitofp" if signed else "uitofp"} %weight : i4 to {element}
        %centred = arith.subf %real, %zero : {element}
        %scaled = arith.mulf %centred, %scale : {element}
        %left = arith.extf %scaled : {element} to f32
        %right = arith.extf %input : {element} to f32
        %term = arith.mulf %left, %right : f32
        %next = arith.addf %sum, %term : f32
        linalg.yield %next : f32
      }} -> {y}
      return %r : {y}
    }}"""


def raw_input(path, values, element):
    if element == "i4":
        nibbles = np.append(values.ravel() & 15, [0] * (values.size % 2)).astype(np.uint8)
        data = nibbles[::2] | nibbles[1::2] << 4
    elif element == "bf16":
        data = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    else:
        data = values.astype(np.float16)
    data.tofile(path)
    return f"{'x'.join(map(str, values.shape))}x{element}=@{path}"


CASES = {
    "several-rows-a-team": ((4870, 4, 128), "", "f16", False),
    "a-last-piece-in-part": ((7, 37, 64), "", "f16", True),
    "one-odd-group": ((5, 1, 1003), "", "f16", False),
    "dynamic": ((9, 11, 32), "ig", "f16", True),
    "dynamic-groups-of-odd-size": ((3, 5, 77), "igk", "f16", False),
    "unsigned-bf16": ((6, 32, 128), "", "bf16", False),
    "signed-bf16": ((6, 9, 32), "", "bf16", True),
}


@pytest.mark.parametrize("case", CASES)
def test_sums_are_exact(run, target, tmp_path, case):
    shape, dynamic, element, signed = CASES[case]
    rng = np.random.default_rng(0)
    w = rng.integers(0, 16, shape) - 8 * signed
    z, s = rng.integers(-4, 9, shape[:2]), rng.choice([-1, 0.5, 2], shape[:2])
    x, y = rng.integers(-8, 9, shape[1:]) / 8, np.arange(shape[0], dtype=np.float32)
    # An infinity must reach its own row's sum alone.
    w[1, 0], z[1, 0], s[1, 0], x[0] = 1, 0, np.inf, np.abs(x[0]) + 1
    expected = y + ((w - z[..., None]) * s[..., None] * x).sum((1, 2))

    sizes = ["?" if name in dynamic else size for name, size in zip("igk", shape, strict=True)]
    inputs = [
        raw_input(tmp_path / f"{i}.bin", values, element if i else "i4")
        for i, values in enumerate([w, z, s, x])
    ]
    (got,) = run(product(sizes, element, signed), [*inputs, y], target)
    np.testing.assert_array_equal(got, expected)
