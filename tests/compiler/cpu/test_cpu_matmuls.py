"""The data-tiled path: blocking, edges, packing, and the generated code that stands in."""

import json
import re

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("element", "flag"),
    [(element, "--cpu=host") for element in ("f32", "f16", "i8", "i16", "i64")]
    + [("f32", "--ukernels=none"), ("i8", "--ukernels=none"), ("f16", "--cpu=generic")],
)
def test_blocks_and_edges(matmuls, run, element, flag):
    matmuls.add(element, 201, 300, 1331).add(element, 130, 259, 77, "km,nk")
    matmuls.add(element, 67, 301, 1100, "mk,nk", dynamic=True).add(element, 3, 700, 333)
    matmuls.add(element, 5, 9, 0, dynamic=True).check(run, flag)


@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_strips_and_split_sums(matmuls, run, explain, threads):
    matmuls.add("f32", 103, 90, 150).add("f32", 250, 77, 100, "km,kn", dynamic=True)
    matmuls.add("f32", 32, 40, 16384).add("f32", 1, 1001, 1024).add("i8", 2, 203, 99)
    flags = ["--plan=kc=32,nc=32,mc=24", f"--threads={threads}"]
    assert [k["path"] for k in explain(matmuls.text, *flags)].count("vector") >= 2
    matmuls.check(run, *flags)


def test_a_small_product_packs_nothing_and_is_one_task(matmuls, tilewright, tmp_path):
    text = matmuls.add("f32", 32, 32, 32).text
    tilewright("compile", "-", "-o", tmp_path / "m.twm", f"--dump-dir={tmp_path}", input=text)
    emitted = next(tmp_path.glob("*emit-kernels.mlir")).read_text()
    assert re.findall(r"host.launch @\w+ grid\((\S+)\)", emitted) == ["%c1_i64"]
    assert re.search(r'pack_lhs = "none", pack_rhs = "none"', emitted)


def test_constant_weights_are_packed_at_load(run, tilewright):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-8, 9, shape).astype(np.float32) for shape in ((50, 70), (70, 45)))
    text = f"""func.func @main(%x: tensor<50x70xf32>) -> tensor<50x45xf32> {{
      %w = arith.constant dense<"0x{w.tobytes().hex()}"> : tensor<70x45xf32>
      %zero = arith.constant dense<0.0> : tensor<50x45xf32>
      %y = linalg.matmul ins(%x, %w : tensor<50x70xf32>, tensor<70x45xf32>)
          outs(%zero : tensor<50x45xf32>) -> tensor<50x45xf32>
      return %y : tensor<50x45xf32>
    }}"""
    np.testing.assert_array_equal(run(text, [x])[0], x @ w)
    assert "role=pack_rhs" in tilewright("explain", "-", input=text).stdout
    timed = tilewright("bench", "-", "--min-time=0", "--json", input=text).stdout
    assert "mmt4d" in timed
    assert "pack_rhs" not in timed


def test_generated_code_takes_over(matmuls, explain):
    text = matmuls.add("f32", 64, 64, 64).text
    for flag in ("--ukernels=none", "--cpu=x86-64"):
        (kernel,) = explain(text, flag, "--triple=x86_64-linux-gnu")
        assert (kernel["path"], kernel["instruction"]) == ("mmt4d", "")
        assert "generated vector code" in kernel["reason"]


def test_stages_are_readable_and_the_microkernel_is_inlined(matmuls, tilewright, tmp_path):
    text, dump = matmuls.add("f32", 1024, 1024, 1024, "km,kn").text, tmp_path / "dump"
    flags = ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v3", f"--dump-dir={dump}"]
    tilewright("compile", "-", "-o", tmp_path / "m.twm", *flags, input=text)
    planned = next(dump.glob("*plan-kernels.mlir")).read_text()
    packing, matmul = re.findall(r"plan {.*", planned)
    assert 'role = "pack_lhs"' in packing
    assert 'pack_rhs = "task"' in matmul
    assert 'path = "mmt4d"' in matmul
    assert "llvm.call @tw_mmt4d_avx2_f32" in next(dump.glob("*emit-kernels.mlir")).read_text()
    assembly = next(dump.glob("*mmt4d.s")).read_text()
    assert "vfmadd231ps" in assembly
    assert "tw_mmt4d" not in assembly


def test_code_does_not_grow_with_the_extent(explain, matmuls):
    text = matmuls.add("f32", 1001, 1001, 1001).text
    sizes = [
        sum(kernel["resources"]["object_bytes"] for kernel in explain(source))
        for source in (text, text.replace("1001", "100001"))
    ]
    assert sizes[1] < 2 * sizes[0]


def test_a_large_plain_contraction_gets_a_remark(matmuls, tilewright, tmp_path):
    text = matmuls.add("f32", 512, 512, 512).text
    done = tilewright("compile", "-", "-o", tmp_path / "m.twm", "-O1", input=text)
    assert re.search(r":2:\d+: remark: this contraction takes the plain path", done.stderr)


@pytest.mark.parametrize("dynamic", [False, True])
def test_shares_of_the_time_and_of_the_peak(matmuls, tilewright, dynamic):
    text = matmuls.add("f32", 96, 96, 96, dynamic=dynamic).add("f64", 1, 500, 400, "mk,nk").text
    flags = ["--json", "--dynamic-size=96", "--threads=1"]
    for command in (["bench", "--min-time=0"], ["explain", "--time"]):
        kernels = json.loads(tilewright(*command, "-", *flags, input=text).stdout)["kernels"]
        assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
        counts = {kernel["flops"]: kernel["bytes"] for kernel in kernels}
        assert counts == {2 * 96**3: 4 * 4 * 96**2, 2 * 500 * 400: 8 * (500 * 400 + 400 + 2 * 500)}
        assert all(kernel["share_of_peak"] > 0 for kernel in kernels)
    assert "of peak" in tilewright("bench", "-", "--min-time=0", input=text).stdout
