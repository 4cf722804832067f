"""Files of LLVM-dialect kernels, from the command line."""

import re

import numpy as np
import pytest
from direct_harness import CHIPS, INPUTS, binaries_of, device

COPY, GEMM = ((INPUTS / name).read_text() for name in ("copy.mlir", "gemm.mlir"))
DIRECT = ["--target=gfx942", "--backend=direct"]


def gemm_inputs():
    a, b, c = np.random.default_rng(0).integers(-4, 5, (3, 64, 64)).astype(np.float32)
    return [a.astype(np.float16), b.astype(np.float16), c], c + a @ b.T


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("function", ["static", "dynamic"])
def test_copy(run, chip, function):
    matrix = np.random.default_rng(0).normal(size=(111, 813)).astype(np.float16)
    (copy,) = run(COPY, [matrix], f"--function={function}", f"--target={chip}", "--backend=direct")
    np.testing.assert_array_equal(copy, matrix)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("flag", ["--codegen-opt=3", "--codegen-opt=0", "--max-registers=16"])
def test_gemm(run, chip, flag):
    inputs, expected = gemm_inputs()
    (product,) = run(GEMM, inputs, f"--target={chip}", "--backend=direct", flag)
    np.testing.assert_array_equal(product, expected)


def test_llvm_takes_the_same_file(run):
    inputs, expected = gemm_inputs()
    np.testing.assert_array_equal(run(GEMM, inputs, "--target=gfx942")[0], expected)


def test_a_code_object_for_any_hip_program(tilewright, tmp_path):
    tilewright("compile", INPUTS / "gemm.mlir", *DIRECT, "-o", tmp_path / "gemm.hsaco")
    inputs, expected = gemm_inputs()
    device().run((tmp_path / "gemm.hsaco").read_bytes(), "gemm", (2, 2), (128, 2), *inputs)
    np.testing.assert_array_equal(inputs[2], expected)


def test_each_stage_runs_alone_on_text(tilewright, tilewright_opt, tmp_path):
    flags = [*DIRECT, "--max-registers=16", "--codegen-opt=2", f"--dump-dir={tmp_path}"]
    tilewright("compile", INPUTS / "gemm.mlir", *flags, "-o", tmp_path / "whole.hsaco")
    _, *dumps = sorted(tmp_path.glob("*.mlir"))
    names = [dump.stem.partition("-")[2] for dump in dumps]
    assert set(names) == set(re.findall(r"--(tw-amdgcn[\w-]+)", tilewright_opt("--help").stdout))
    text = dumps[0].read_text()
    for name, dump in zip(names[1:], dumps[1:], strict=True):
        text = tilewright_opt(f"--{name}", input=text).stdout
        assert "gpu.launch_func" in text
        assert text.strip() == dump.read_text().strip(), name

    assert "gpu.module" not in text
    assert binaries_of(text) == [(tmp_path / "whole.hsaco").read_bytes()]


def kernel(body, arguments="%p: !llvm.ptr<1>, %x: f64", before=""):
    header = f"llvm.func @k({arguments}) attributes {{rocdl.kernel}} {{"
    return f"gpu.module @m {{ {before}\n{header}\n{body}\nllvm.return\n}}\n}}\n"


REFUSALS = {
    "'llvm.intr.exp' on f64": kernel("%y = llvm.intr.exp(%x) : (f64) -> f64"),
    "'llvm.amdgcn.s.memtime'": kernel(
        '%t = llvm.call_intrinsic "llvm.amdgcn.s.memtime"() : () -> i64'
    ),
    "@f, which has no body": kernel("llvm.call @f() : () -> ()", before="llvm.func @f()"),
    "@k, which is recursive": kernel("llvm.call @k() : () -> ()", ""),
    "size that is not constant": kernel(
        "%a = llvm.alloca %n x i8 : (i32) -> !llvm.ptr<5>", "%n: i32"
    ),
    "'llvm.udiv' on more than 64 bits": kernel("%q = llvm.udiv %n, %n : i128", "%n: i128"),
    "on gfx942": kernel(
        "%d = rocdl.mfma.i32.16x16x16i8 %n, %n, %c, %n, %n, %n "
        ": (i32, i32, vector<4xi32>, i32, i32, i32) -> vector<4xi32>",
        "%n: i32, %c: vector<4xi32>",
    ),
    "neither in LDS nor a constant": kernel(
        "%a = llvm.mlir.addressof @g : !llvm.ptr<1>",
        before="llvm.mlir.global @g(1 : i32) {addr_space = 1 : i32} : i32",
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_an_unknown_op_is_an_error_at_its_line(tilewright, write, tmp_path, cause):
    output = tmp_path / "k.hsaco"
    error = tilewright.error("compile", write("k.mlir", REFUSALS[cause]), *DIRECT, "-o", output)
    assert re.search(rf"k\.mlir:3:\d+: error: the direct backend .*{re.escape(cause)}", error)
    assert not output.exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("array<32 x array<20", "array<3200 x array<20", "bytes of LDS, but gfx942 has 65536"),
        ("%lanes = arith.constant 128", "%lanes = arith.constant 1024", "1 to 1024 work-items"),
        ("%lanes = arith.constant 128", "%lanes = arith.constant 64", "needs a workgroup of"),
        (
            "%b: !global, %c: !global)",
            "%b: !global, %c: !global, %n: i32)",
            "one argument for each",
        ),
    ],
)
def test_a_kernel_that_cannot_be_launched(tilewright, old, new, cause):
    text = GEMM.replace(old, new)
    assert cause in tilewright.error("compile", "-", *DIRECT, "-o", "-", input=text)


def test_flags_that_do_not_go_together(tilewright):
    for flags in (["--backend=direct"], ["--target=gfx942", "--max-registers=32"]):
        assert "needs" in tilewright.error("compile", "-", *flags, "-o", "-", input=GEMM, code=2)
