"""AMD's own libamdhip64 and comgr, over a stand-in for the driver that runs the emulator."""

import json
import sys

import pytest
from built_tools import BUILD, Tool, unsanitized
from rocm_harness import HERE, environment, tool, with_stand_in

pytestmark = unsanitized("ROCm's LLVM needs RTLD_DEEPBIND, which sanitizers refuse")
python = Tool(sys.executable)
BACKENDS = ["--backend=llvm", "--backend=direct"]


@pytest.fixture(scope="module", params=["6.0.2", "6.3.3"])
def installed(request):
    prefix = BUILD / "rocm" / request.param
    if not (prefix / "installed").exists():
        note = prefix.with_name(f"{prefix.name}.missing")
        reason = note.read_text().strip() if note.exists() else "`make test` installs it"
        pytest.skip(f"ROCm {request.param} is not in the build folder: {reason}")
    return prefix


@pytest.fixture(scope="module")
def rocm(installed, tmp_path_factory):
    return with_stand_in(installed, tmp_path_factory.mktemp("rocm"))


def on(rocm, chip="gfx942"):
    """conda-forge's libraries need its own libstdc++, as in a conda environment."""
    return environment(
        ROCM_PATH=rocm,
        LD_PRELOAD=rocm / "lib/libstdc++.so.6",
        TILEWRIGHT_EMULATOR_CHIP=chip,
        TILEWRIGHT_EMULATOR_STRICT=1,
    )


# A matmul, a reduction with a dynamic size, and a copy on the device.
LAYERS = """
func.func @main(%a: tensor<?x96xf16>, %b: tensor<96x80xf16>, %c: tensor<?x80xf32>)
    -> (tensor<?x80xf32>, tensor<96x80xf16>) {
  %p = linalg.matmul ins(%a, %b : tensor<?x96xf16>, tensor<96x80xf16>)
                     outs(%c : tensor<?x80xf32>) -> tensor<?x80xf32>
  %s = linalg.softmax dimension(1) ins(%p : tensor<?x80xf32>) outs(%c : tensor<?x80xf32>)
       -> tensor<?x80xf32>
  return %s, %b : tensor<?x80xf32>, tensor<96x80xf16>
}"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
def test_verify(tilewright, rocm, tmp_path, chip, backend):
    env = on(rocm, chip) | {"TILEWRIGHT_EMULATOR_COUNTS": str(tmp_path / "counts.json")}
    flags = [f"--target={chip}", backend, "--device=hip"]
    done = tilewright("verify", "-", *flags, input=LAYERS, env=env)
    assert f"on Stand-in ({chip})" in done.stdout
    assert "[SUCCESS]" in done.stdout
    assert len(json.loads((tmp_path / "counts.json").read_text())["kernels"]) >= 2


def test_bench_times_with_events(tilewright, rocm, scale):
    inputs = ["--input=1000xf32", "--input=f32=2"]
    report = json.loads(tilewright("bench", scale, *inputs, "--json", env=on(rocm)).stdout)
    assert (report["device"], report["emulated"]) == ("Stand-in (gfx942)", False)


GRID_SIZE = """
module attributes {gpu.container_module} {
  gpu.module @kernels {
    llvm.func @count(%out: !llvm.ptr) attributes {rocdl.kernel, gpu.kernel} {
      %hidden = llvm.call_intrinsic "llvm.amdgcn.implicitarg.ptr"() : () -> !llvm.ptr<4>
      %groups = llvm.load %hidden : !llvm.ptr<4> -> i32
      llvm.store %groups, %out : i32, !llvm.ptr
      llvm.return
    }
  }
  func.func @main(%out: memref<1xi32>) {
    %c1 = arith.constant 1 : index
    %c7 = arith.constant 7 : index
    gpu.launch_func @kernels::@count blocks in (%c7, %c1, %c1) threads in (%c1, %c1, %c1)
        args(%out : memref<1xi32>)
    return
  }
}"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kernel_with_hidden_arguments(tilewright, rocm, backend):
    flags = ["--target=gfx942", backend, "--device=hip", "--input=1xi32=0"]
    assert tilewright("run", "-", *flags, input=GRID_SIZE, env=on(rocm)).stdout.endswith("=7\n")


@pytest.mark.parametrize("with_mlir", [False, True])
def test_the_c_api(repository, rocm, scale, tmp_path, with_mlir):
    """Also in a program that brings an LLVM and an MLIR of its own."""
    source, program = repository / "examples/c/call_module.c", tmp_path / "call_module"
    libraries = [BUILD / "lib/libtilewright.so", f"-Wl,-rpath,{BUILD}/lib"]
    if with_mlir:
        mlir = BUILD / "lib/tilewright"
        libraries += ["-Wl,--no-as-needed", mlir / "libtw_ir.so", f"-Wl,-rpath,{mlir}"]
    tool("clang", source, f"-I{repository}/runtime/c", *libraries, "-pthread", "-o", program)
    assert Tool(program)(scale, env=on(rocm)).stdout.splitlines() == [
        "@main on Stand-in (gfx942)",
        *("1 2 3", "2 4 6", "10 20 30", "-1 -2 -3"),
    ]


def test_python_shares_the_callers_hip_and_leaves_its_gpu_current(rocm, scale):
    env = on(rocm) | {"ROCM_PATH": ""}
    done = python(HERE / "caller_with_a_gpu.py", rocm / "lib/libamdhip64.so", scale, env=env)
    assert done.stdout == "Stand-in (gfx942)\n" * 2


def test_without_a_gpu_the_reason_is_given(tilewright, installed, scale):
    """With AMD's own libhsa-runtime64, and the system's libstdc++, which may be too old."""
    env = environment(ROCM_PATH=installed, HIP_VISIBLE_DEVICES=-1)
    done = tilewright("run", scale, "--input=2xf32=1 2", "--input=f32=3", env=env)
    assert done.stdout.endswith("2xf32=3 6\n")
    assert f"{installed}/lib/libamdhip64.so: " in done.stderr


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
def test_the_report_for_a_card(rocm, repository, tmp_path, chip):
    report, script = tmp_path / "report.md", repository / "benchmarks/amd_card.py"
    done = python(script, "--only=dynamic f16", "-o", report, env=on(rocm, chip))
    assert done.stdout.startswith("1 passed, 0 failed")
    (row,) = [line for line in report.read_text().splitlines() if "dynamic f16" in line]
    _, values, measured, predicted, *_ = (cell.strip() for cell in row.strip("|").split("|"))
    assert values == "right" and float(measured) > 0
    assert 1 < float(predicted) < 100 if chip == "gfx942" else not predicted
