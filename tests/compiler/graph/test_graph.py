"""What the random programs do not reach: odd generics, memory reuse, size checks, large offsets."""

import re

import numpy as np
import pytest

TARGETS = pytest.mark.parametrize("target", ["--target=cpu", "--target=gfx942"])
X = np.arange(5 * 12, dtype=np.int32).reshape(5, 12) * 7 % 23


def generic(maps, kinds, ins, outs, body):
    """A function that is one linalg.generic of its arguments. The body sees %x0, %x1..."""
    types = [*ins, *outs]
    names = [f"%a{i}" for i in range(len(types))]
    loops = ", ".join("ijk"[: len(kinds)])
    maps = ", ".join(f"affine_map<({loops}) -> ({m})>" for m in maps)
    kinds = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds)
    block = ", ".join(f"%x{i}: {t[7:-1].split('x')[-1]}" for i, t in enumerate(types))
    results = ", ".join(f"%r{i}" for i in range(len(outs)))
    return f"""
    func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))})
        -> ({", ".join(outs)}) {{
      {results} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({", ".join(names[: len(ins)])} : {", ".join(ins)})
          outs({", ".join(names[len(ins) :])} : {", ".join(outs)}) {{
      ^bb0({block}):
        {body}
      }} -> ({", ".join(outs)})
      return {results} : {", ".join(outs)}
    }}"""


@TARGETS
def test_a_scan(run, target):
    body = "%s = arith.addi %x0, %x2 : i32\nlinalg.yield %s, %s : i32, i32"
    matrix = "tensor<5x12xi32>"
    text = generic(["i, j", "i, j", "i"], "pr", [matrix], [matrix, "tensor<5xi32>"], body)
    sums, totals = run(text, [X, X, X[:, 0]], target, results=2)
    np.testing.assert_array_equal(sums, X.cumsum(1) + X[:, :1])
    np.testing.assert_array_equal(totals, sums[:, -1])


@TARGETS
def test_overlapping_writes(run, target):
    body = "%s = arith.addi %x0, %x1 : i32\nlinalg.yield %s : i32"
    text = generic(["i, j", "2 * i + j"], "pr", ["tensor<5x12xi32>"], ["tensor<21xi32>"], body)
    want = np.ones(21, np.int32)
    np.add.at(want, np.add.outer(2 * np.arange(5), np.arange(12)), X)
    np.testing.assert_array_equal(run(text, [X, np.ones(21, np.int32)], target)[0], want)


@TARGETS
def test_a_loop_in_a_body_runs_only_where_its_branch_is_taken(run, target):
    body = """
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %some = arith.cmpi ne, %x0, %zero : i32
      %y = scf.if %some -> i32 {
        %end:2 = scf.while (%v = %x0, %n = %zero) : (i32, i32) -> (i32, i32) {
          %more = arith.cmpi ne, %v, %one : i32
          scf.condition(%more) %v, %n : i32, i32
        } do {
        ^bb0(%v: i32, %n: i32):
          %half = arith.shrui %v, %one : i32
          %next = arith.addi %n, %one : i32
          scf.yield %half, %next : i32, i32
        }
        scf.yield %end#1 : i32
      } else {
        scf.yield %x1 : i32
      }
      linalg.yield %y : i32"""
    text = generic(["i, j", "i, j"], "pp", ["tensor<5x12xi32>"], ["tensor<5x12xi32>"], body)
    want = np.where(X == 0, -1, np.log2(np.maximum(X, 1)).astype(np.int32))
    np.testing.assert_array_equal(run(text, [X, "5x12xi32=-1"], target)[0], want)


@TARGETS
@pytest.mark.parametrize("shape", [(1, 3_000_001), (3, 400_000), (300_000, 4)], ids=str)
def test_long_sums_are_split(run, explain, target, shape):
    order = "i, j" if shape[0] < shape[1] else "j, i"
    types = [f"tensor<{shape[0]}x{shape[1]}xi32>"], [f"tensor<{min(shape)}xi32>"]
    text = generic(
        [order, "i"], "pr", *types, "%s = arith.addi %x0, %x1 : i32\nlinalg.yield %s : i32"
    )
    x = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
    assert len(explain(text, target)) > 1
    got = run(text, [x, f"{min(shape)}xi32=5"], target)[0]
    np.testing.assert_array_equal(got, x.sum(np.argmax(shape)) + 5)


SLICE = """
func.func @main(%x: tensor<?xi32>, %at: index) -> tensor<4xi32> {
  %r = tensor.extract_slice %x[%at] [4] [2] : tensor<?xi32> to tensor<4xi32>
  return %r : tensor<4xi32>
}"""
CAST = """
func.func @main(%x: tensor<?xi32>) -> tensor<4xi32> {
  %r = tensor.cast %x : tensor<?xi32> to tensor<4xi32>
  return %r : tensor<4xi32>
}"""
WINDOW = generic(
    ["i + j", "j", "i"], "pr", ["tensor<?xi32>"] * 2, ["tensor<?xi32>"], "linalg.yield %x0 : i32"
)
ADD = generic(["i", "i"], "p", ["tensor<?xi32>"], ["tensor<?xi32>"], "linalg.yield %x0 : i32")


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        (SLICE, ["9xi32", "3"], r":3:\d+: .*needs size 10, but there are 9"),
        (SLICE, ["9xi32", "-1"], r":3:\d+: .*negative size or offset -1"),
        (CAST, ["9xi32"], r":3:\d+: .*has size 9 in dimension 0, but its type says 4"),
        (WINDOW, ["9xi32", "3xi32", "8xi32"], r":4:\d+: .*needs size 10, but has 9"),
        (ADD, ["9xi32", "8xi32"], r":4:\d+: .*has size 8, where the other operands need 9"),
    ],
)
def test_sizes_that_disagree(tilewright, text, inputs, message):
    error = tilewright.error("run", "-", *(f"--input={value}" for value in inputs), input=text)
    assert re.search(message, error), error


def chain(count):
    """Matmuls in a row, with a function between each two."""
    t = "tensor<64x64xf32>"
    lines = [f"func.func @main(%v0: {t}, %w: {t}) -> {t} {{"]
    for i in range(count):
        lines.append(f"%p{i} = linalg.matmul ins(%v{i}, %w : {t}, {t}) outs(%w : {t}) -> {t}")
        lines.append(f"%v{i + 1} = math.tanh %p{i} : {t}")
    return "\n".join([*lines, f"return %v{count} : {t}", "}"])


def test_equal_kernels_compile_once_and_temporaries_share_memory(tilewright, explain, tmp_path):
    kernels = explain(chain(12), f"--dump-dir={tmp_path}")
    assert len(kernels) <= 2
    assert all(kernel["ops"] == ["linalg.matmul", "math.tanh"] for kernel in kernels)
    allocated = next(tmp_path.glob("*allocate-buffers.mlir")).read_text()
    assert f"host.arena_bytes = {2 * 64 * 64 * 4} " in allocated
    tilewright("verify", "-", input=chain(4))


@pytest.mark.parametrize("target", ["cpu", "sm_90", "gfx942"])
@pytest.mark.parametrize("shape", ["512x1000", "?x?"])
def test_softmax_is_one_kernel(explain, target, shape):
    t = f"tensor<{shape}xf16>"
    text = f"""func.func @main(%x: {t}) -> {t} {{
      %r = linalg.softmax dimension(1) ins(%x : {t}) outs(%x : {t}) -> {t}
      return %r : {t}
    }}"""
    names = [kernel["name"] for kernel in explain(text, f"--target={target}")]
    assert len([name for name in names if not name.endswith("_any")]) == 1
    assert len(explain(text, f"--target={target}", "-O0")) > 3


@TARGETS
def test_a_loop_updates_a_tensor_that_is_still_needed(run, target):
    t = "tensor<5x12xi32>"
    text = f"""func.func @main(%x: {t}) -> ({t}, {t}) {{
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %start = arith.addi %x, %x : {t}
      %r = scf.for %i = %c1 to %c5 step %c1 iter_args(%t = %start) -> {t} {{
        %before = arith.subi %i, %c1 : index
        %a = tensor.extract_slice %t[%before, 0] [1, 12] [1, 1] : {t} to tensor<12xi32>
        %b = tensor.extract_slice %t[%i, 0] [1, 12] [1, 1] : {t} to tensor<12xi32>
        %sum = arith.addi %a, %b : tensor<12xi32>
        %next = tensor.insert_slice %sum into %t[%i, 0] [1, 12] [1, 1] : tensor<12xi32> into {t}
        scf.yield %next : {t}
      }}
      return %r, %start : {t}, {t}
    }}"""
    sums, start = run(text, [X], target, results=2)
    np.testing.assert_array_equal(sums, 2 * X.cumsum(0))
    np.testing.assert_array_equal(start, 2 * X)


@TARGETS
@pytest.mark.parametrize("rows", ["66000", "?"])
def test_offsets_past_4_gib(run, tmp_path, target, rows):
    whole, part = f"tensor<{rows}x65536xi8>", "tensor<33x128xi8>"
    text = f"""func.func @main(%x: {whole}, %c: tensor<33x33xi32>) -> (tensor<33x33xi32>, {part}) {{
      %a = tensor.extract_slice %x[1999, 4096] [33, 128] [2000, 1] : {whole} to {part}
      %r = linalg.matmul_transpose_b ins(%a, %a : {part}, {part}) outs(%c : tensor<33x33xi32>)
          -> tensor<33x33xi32>
      return %r, %a : tensor<33x33xi32>, {part}
    }}"""
    a = np.random.default_rng(0).integers(-128, 128, (33, 128), np.int8)
    sparse = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.int8, (66000, 65536))
    sparse[1999::2000, 4096 : 4096 + 128] = a
    sparse.flush()
    product, copy = run(text, [f"@{tmp_path}/big.npy", "33x33xi32"], target, results=2)
    np.testing.assert_array_equal(copy, a)
    np.testing.assert_array_equal(product, a.astype(np.int32) @ a.T)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_a_split_reduction_of_elements_smaller_than_a_byte(run, explain, target):
    text = """
    func.func @main(%x: tensor<2x300007xi4>) -> tensor<2xi4> {
      %init = arith.constant dense<0> : tensor<2xi4>
      %r = linalg.reduce { arith.xori } ins(%x : tensor<2x300007xi4>) outs(%init : tensor<2xi4>)
          dimensions = [1]
      return %r : tensor<2xi4>
    }"""
    x = np.random.default_rng(0).integers(-8, 8, (2, 300007), np.int8)
    assert len(explain(text, f"--target={target}")) >= 3
    (got,) = run(text, [x], f"--target={target}")
    np.testing.assert_array_equal(got, np.bitwise_xor.reduce(x, axis=1))
