"""The `ocml` and `ockl` functions that MLIR's lowering calls, in both backends."""

import math
import re

import numpy as np
import pytest
from direct_harness import code_object, device, disassembled, elementwise, kernel, tool

BACKENDS = ["llvm", "direct"]
ANY, POSITIVE = np.linspace(-6, 6, 64), np.geomspace(1e-3, 1e3, 64)
INSIDE = np.linspace(-0.98, 0.98, 64)
# By the op that `convert-gpu-to-rocdl` makes a call of: the function, and its arguments.
FUNCTIONS = {
    "math.acos %x": (np.arccos, INSIDE),
    "math.acosh %x": (np.arccosh, 1 + POSITIVE),
    "math.asin %x": (np.arcsin, INSIDE),
    "math.asinh %x": (np.arcsinh, ANY),
    "math.atan %x": (np.arctan, ANY),
    "math.atan2 %x, %three": (lambda x: np.arctan2(x, 3), ANY),
    "math.atanh %x": (np.arctanh, INSIDE),
    "math.cbrt %x": (np.cbrt, ANY),
    "math.ceil %x": (np.ceil, ANY),
    "math.cos %x": (np.cos, 1000 * ANY),
    "math.cosh %x": (np.cosh, ANY),
    "math.erf %x": (np.vectorize(math.erf), ANY),
    "math.erfc %x": (np.vectorize(math.erfc), ANY),
    "math.exp %x": (np.exp, ANY),
    "math.exp2 %x": (np.exp2, np.linspace(-150, 15, 64)),
    "math.expm1 %x": (np.expm1, ANY),
    "math.floor %x": (np.floor, ANY),
    "arith.remf %x, %three": (lambda x: np.fmod(x, 3), 100 * ANY),
    "math.log %x": (np.log, POSITIVE),
    "math.log10 %x": (np.log10, POSITIVE),
    "math.log1p %x": (np.log1p, POSITIVE),
    "math.log2 %x": (np.log2, POSITIVE),
    "math.powf %x, %three": (lambda x: x**3, ANY),
    "math.fpowi %x, %five": (lambda x: x**5, ANY),
    "math.rsqrt %x": (lambda x: x**-0.5, POSITIVE),
    "math.sin %x": (np.sin, 1000 * ANY),
    "math.sinh %x": (np.sinh, ANY),
    "math.tan %x": (np.tan, ANY),
    "math.tanh %x": (np.tanh, ANY),
}


def lowered(functions):
    text = f"gpu.module @m {{\n{functions}}}"
    flag = "--convert-gpu-to-rocdl=use-bare-ptr-memref-call-conv=1 chipset=gfx942"
    return tool("mlir-opt", flag, "--reconcile-unrealized-casts", stdin=text).decode()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bits", [16, 32, 64])
def test_each_math_function(backend, bits):
    real = f"f{bits}"
    text = lowered(
        "".join(
            f"""gpu.func @k{i}(%data: memref<64x{real}>) kernel {{
              %id = gpu.thread_id x
              %three = arith.constant 3.0 : {real}
              %five = arith.constant 5 : i32
              %x = memref.load %data[%id] : memref<64x{real}>
              %y = {op} : {real}{", i32" * ("five" in op)}
              memref.store %y, %data[%id] : memref<64x{real}>
              gpu.return
            }}\n"""
            for i, op in enumerate(FUNCTIONS)
        )
    )
    assert f"@__ocml_tanh_{real}" in text
    image = code_object(text, "gfx942", f"--backend={backend}")
    info = np.finfo(f"float{bits}")
    for i, (op, (function, arguments)) in enumerate(FUNCTIONS.items()):
        data = arguments.astype(info.dtype)
        expected = function(data.astype(float))
        device().run(image, f"k{i}", 1, 64, data)
        tolerances = 4 * float(info.eps), float(info.smallest_subnormal)
        np.testing.assert_allclose(data.astype(float), expected, *tolerances, err_msg=op)


@pytest.mark.parametrize("backend", BACKENDS)
def test_exp2_is_the_chips_instruction(backend):
    call = "%y = llvm.call @__ocml_exp2_f32(%x) : (f32) -> f32"
    text = "llvm.func @__ocml_exp2_f32(f32) -> f32\n" + elementwise("k", "f32", call)
    image = code_object(text, "gfx942", f"--backend={backend}")
    assert "v_exp_f32" in disassembled(image)
    x = np.array([-np.inf, -3e38, -149, -0.0, 127, 128, 3e38, np.inf, np.nan], np.float32)
    y = np.zeros_like(x)
    device().run(image, "k", 1, len(x), x, y)
    np.testing.assert_array_equal(y, [0, 0, 2.0**-149, 1, 2.0**127, *[np.inf] * 3, np.nan])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("level", [0, 3])
def test_sizes_of_the_launch(backend, level):
    sizes = [f"rocdl.{of}.dim.{axis} : i64" for of in ("grid", "workgroup") for axis in "xyz"]
    sizes += [f"llvm.call @__ockl_get_local_size({n}) : (i32) -> i64" for n in ("%n", "%c3")]
    body = "".join(
        f"""%size{i} = {size}
        %at{i} = llvm.getelementptr %out[{i}] : (!G) -> !G, i64
        llvm.store %size{i}, %at{i} : i64, !G\n"""
        for i, size in enumerate(sizes)
    )
    text = "llvm.func @__ockl_get_local_size(i32) -> i64\n" + kernel("k", body, ", %n: i32")
    image = code_object(text, "gfx942", f"--backend={backend}", f"--codegen-opt={level}")
    out = np.zeros(8, np.int64)
    device(strict=0, checks=0).run(image, "k", (2, 3, 4), (7, 6, 5), out, out, 1)
    assert out.tolist() == [2, 3, 4, 7, 6, 5, 6, 1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [("__ocml_j0_f32", 7, "device library"), ("__ocml_exp2_f64", 1, "has the type")],
)
def test_what_the_library_lacks_is_an_error_at_its_place(
    tilewright, write, tmp_path, backend, name, line, cause
):
    call = f"%y = llvm.call @{name}(%x) : (f32) -> f32"
    source = write("k.mlir", f"llvm.func @{name}(f32) -> f32\n" + elementwise("k", "f32", call))
    flags = ["--target=gfx942", f"--backend={backend}", "-o", tmp_path / "k.hsaco"]
    error = tilewright.error("compile", source, *flags)
    assert re.search(rf"k\.mlir:{line}:\d+: error: .*@{name}.*{cause}", error)
    assert not (tmp_path / "k.hsaco").exists()
