"""Padding whose margins fill whole vector registers, so that parts of a mask are constant."""

import itertools
import platform

import numpy as np
import pytest

# The elements of a row, and the padding before and after them.
ROWS = [(8, 8, 0), (8, 0, 8), (7, 1, 8), (4, 12, 0), (3, 4, 9), (1, 17, 14), (9, 16, 7), (2, 0, 5)]
CPUS = (
    ["host", "x86-64", "sandybridge", "x86-64-v3"] if platform.machine() == "x86_64" else ["host"]
)


def pad(i, source, result, element, before, after):
    filler = "3.0" if element[0] == "f" else "3"
    return f"""
      %filler{i} = arith.constant {filler} : {element}
      %r{i} = tensor.pad %x{i} low[1, {before}] high[2, {after}] {{
      ^bb0(%row: index, %column: index):
        tensor.yield %filler{i} : {element}
      }} : {source} to {result}"""


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("element", "dtype"), [("f32", "f4"), ("i64", "i8")])
def test_wide_margins(run, cpu, element, dtype):
    cases = list(itertools.product(ROWS, [False, True]))
    arguments, results, ops, inputs = [], [], [], []
    for i, ((width, before, after), is_dynamic) in enumerate(cases):
        source = f"tensor<{'?' if is_dynamic else 6}x{width}x{element}>"
        results.append(f"tensor<{'?' if is_dynamic else 9}x{before + width + after}x{element}>")
        arguments.append(f"%x{i}: {source}")
        ops.append(pad(i, source, results[-1], element, before, after))
        inputs.append(np.arange(10, 10 + 6 * width, dtype=dtype).reshape(6, width))
    text = f"""func.func @main({", ".join(arguments)}) -> ({", ".join(results)}) {{{"".join(ops)}
      return {", ".join(f"%r{i}" for i in range(len(cases)))} : {", ".join(results)}
    }}"""
    padded = run(text, inputs, f"--cpu={cpu}", results=len(cases))
    for got, x, ((_, before, after), _) in zip(padded, inputs, cases, strict=True):
        np.testing.assert_array_equal(got, np.pad(x, [(1, 2), (before, after)], constant_values=3))
