"""`tilewright-opt --tw-gpu-to-binary`, its target flags, and files of several modules."""

import re

import numpy as np
import pytest
from direct_harness import applied, binaries_of, code_object, device, elementwise, opt, tool


def scaling_module(name, factor, kernel="", targets=""):
    """Each such module has a @factor and a @scaled of its own, and calls the library."""
    call = "%y = llvm.call @scaled(%x) : (f32) -> f32"
    return f"""gpu.module @{name} {targets} {{
      llvm.mlir.global internal constant @factor({factor}.0 : f32) {{addr_space = 4 : i32}} : f32
      llvm.func @__ocml_floor_f32(f32) -> f32
      llvm.func @scaled(%x: f32) -> f32 {{
        %at = llvm.mlir.addressof @factor : !llvm.ptr<4>
        %factor = llvm.load %at : !llvm.ptr<4> -> f32
        %whole = llvm.call @__ocml_floor_f32(%x) : (f32) -> f32
        %y = llvm.fmul %whole, %factor : f32
        llvm.return %y : f32
      }}
      {elementwise(kernel or name, "f32", call).replace("rocdl.kernel", "gpu.kernel")}
    }}\n"""


HOST = """llvm.func @host(%p: !llvm.ptr<1>, %n: i64) {
  gpu.launch_func @twice::@twice blocks in (%n, %n, %n) threads in (%n, %n, %n) : i64
      args(%p : !llvm.ptr<1>, %p : !llvm.ptr<1>)
  llvm.return
}"""
MODULES = scaling_module("twice", 2) + scaling_module("thrice", 3)
PROGRAM = f"module attributes {{gpu.container_module}} {{\n{MODULES}{HOST}\n}}"
X = np.arange(64, dtype=np.float32) / 2


@pytest.mark.parametrize("backend", ["direct", "llvm"])
def test_each_module_becomes_a_binary_and_the_host_code_stays(backend):
    text = opt(PROGRAM, f"--tw-gpu-to-binary=chip=gfx950 backend={backend}")
    twice, thrice = binaries_of(text)
    np.testing.assert_array_equal(applied(twice, "twice", X, "gfx950"), 2 * np.floor(X))
    np.testing.assert_array_equal(applied(thrice, "thrice", X, "gfx950"), 3 * np.floor(X))
    before, after = (tool("mlir-opt", stdin=each).decode() for each in (PROGRAM, text))
    assert after.partition("llvm.func @host")[2] == before.partition("llvm.func @host")[2]
    assert after.startswith("module attributes {gpu.container_module} {\n  gpu.binary @twice")


def test_a_module_gets_an_object_for_each_of_its_targets():
    targets = '[#rocdl.target<chip = "gfx90a">, #rocdl.target<chip = "gfx942">]'
    text = opt(
        f"module {{ module {{ {scaling_module('k', 2, targets=targets)} }} }}", "--tw-gpu-to-binary"
    )
    for chip, image in zip(["gfx90a", "gfx942"], binaries_of(text), strict=True):
        np.testing.assert_array_equal(applied(image, "k", X, chip), 2 * np.floor(X))


def test_a_gpu_func_is_lowered_first():
    text = """gpu.module @m {
      gpu.func @k(%data: memref<4x64xf32>) kernel {
        %id = gpu.thread_id x
        affine.for %row = 0 to 4 {
          %x = memref.load %data[%row, %id] : memref<4x64xf32>
          %y = math.tanh %x : f32
          memref.store %y, %data[%row, %id] : memref<4x64xf32>
        }
        gpu.return
      }
    }"""
    (image,) = binaries_of(
        opt(text, "--tw-gpu-to-binary=chip=mi300x use-bare-ptr-memref-call-conv")
    )
    data = np.linspace(-2, 2, 256, dtype=np.float32)
    expected = np.tanh(data.astype(float))
    device().run(image, "k", 1, 64, data)
    np.testing.assert_allclose(data, expected, 3e-7)


REVERSING = """gpu.module @m {
  gpu.func @k(%data: memref<64xf32>) kernel {
    %id = gpu.thread_id x
    %c63 = arith.constant 63 : index
    %other = arith.subi %c63, %id : index
    %first = memref.alloc() : memref<64xf32, #gpu.address_space<workgroup>>
    %second = memref.alloca() : memref<64xf32, #gpu.address_space<workgroup>>
    %x = memref.load %data[%id] : memref<64xf32>
    %square = arith.mulf %x, %x : f32
    memref.store %x, %first[%id] : memref<64xf32, #gpu.address_space<workgroup>>
    memref.store %square, %second[%id] : memref<64xf32, #gpu.address_space<workgroup>>
    amdgpu.lds_barrier
    %a = memref.load %first[%other] : memref<64xf32, #gpu.address_space<workgroup>>
    %b = memref.load %second[%other] : memref<64xf32, #gpu.address_space<workgroup>>
    memref.dealloc %first : memref<64xf32, #gpu.address_space<workgroup>>
    %y = arith.addf %a, %b : f32
    memref.store %y, %data[%id] : memref<64xf32>
    gpu.return
  }
}"""
BARE = "chip=gfx942 use-bare-ptr-memref-call-conv"


@pytest.mark.parametrize("backend", ["direct", "llvm"])
def test_allocations_of_workgroup_memory_become_lds(backend):
    text = opt(REVERSING, f"--tw-gpu-to-binary={BARE} backend={backend}")
    data = X.copy()
    device().run(*binaries_of(text), "k", 1, 64, data)
    np.testing.assert_array_equal(data, (X + X * X)[::-1])


def test_the_lowering_alone_gives_a_kernel_file():
    data = X.copy()
    image = code_object(opt(REVERSING, f"--tw-lower-to-rocdl={BARE}"), "gfx942")
    device().run(image, "k", 1, 64, data)
    np.testing.assert_array_equal(data, (X + X * X)[::-1])


def test_workgroup_memory_of_a_size_that_varies_is_refused():
    extra = "%more = memref.alloc(%id) : memref<?xf32, #gpu.address_space<workgroup>>\n%c63 ="
    with pytest.raises(AssertionError, match=r":4:13: error: workgroup memory must have a static"):
        opt(REVERSING.replace("%c63 =", extra), f"--tw-gpu-to-binary={BARE}")


@pytest.mark.parametrize(
    "flags",
    [
        "--iree-hal-target-device=hip --iree-hip-target=gfx950",
        "--iree-rocm-target mi355x --iree-opt-level=O3 --mlir-disable-threading",
        "--iree-gpu-test-target=gfx950",
    ],
)
def test_irees_flags_name_the_target(flags):
    expected = opt(PROGRAM, "--tw-gpu-to-binary=chip=gfx950")
    assert opt(PROGRAM, *flags.split(), "--tw-gpu-to-binary") == expected
    assert opt(PROGRAM, *flags.split(), "--cse") == opt(PROGRAM, "--cse")


def test_the_flags_stand_for_the_pass_that_sets_the_target(repository):
    text = (repository / "examples/matmul_bias_relu.mlir").read_text()
    expected = opt(text, "--tw-set-target=target=gfx90a", "--tw-input", "--tw-form-kernels")
    assert opt(text, "--iree-hip-target=gfx90a", "--tw-input", "--tw-form-kernels") == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "name a chip"),
        ("chip=sm_90", "must be gfx90a, gfx942 or gfx950"),
        ("chip=gfx942 backend=aco", "'direct' or 'llvm'"),
        ("chip=gfx942 O=4", "0 to 3"),
        ("chip=gfx942 max-registers=3", "at least 16"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(AssertionError, match=re.escape(cause)):
        opt(PROGRAM, f"--tw-gpu-to-binary={options}")


@pytest.mark.parametrize("backend", ["direct", "llvm"])
def test_several_modules_give_one_code_object(backend):
    image = code_object(MODULES, "gfx942", f"--backend={backend}")
    np.testing.assert_array_equal(applied(image, "twice", X), 2 * np.floor(X))
    np.testing.assert_array_equal(applied(image, "thrice", X), 3 * np.floor(X))


def test_one_code_object_cannot_hold_two_kernels_of_one_name(tilewright):
    text = scaling_module("a", 2, "k") + scaling_module("b", 3, "k")
    assert "distinct names" in tilewright.error(
        "compile", "-", "--target=gfx942", "-o", "-", input=text
    )


def test_programs_get_the_direct_backend_and_kernel_files_get_llvm(repository):
    program = (repository / "examples/matmul_bias_relu.mlir").read_text()
    for text, default, other in (program, "direct", "llvm"), (MODULES, "llvm", "direct"):
        made = code_object(text, "gfx942")
        assert made == code_object(text, "gfx942", f"--backend={default}")
        assert made != code_object(text, "gfx942", f"--backend={other}")
