"""The commands and flags that only `tilewright` has."""

import json
import sys

import pytest

MATMUL = """\
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x2xf32>, %c: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x2xf32>)
                     outs(%c : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %0 : tensor<?x2xf32>
}
"""
INPUTS = ["--input=1x2xf32=1 2", "--input=2x2xf32=1 2 3 4", "--input=1x2xf32=100"]


@pytest.fixture
def source(write):
    return write("matmul.mlir", MATMUL)


def test_compile_through_pipes(tilewright, tilewright_runtime):
    module = tilewright("compile", "-", input=MATMUL.encode(), text=False).stdout
    done = tilewright_runtime("run", "--module=-", *INPUTS, input=module, text=False)
    assert done.stdout.endswith(b"1x2xf32=[107 110]\n")


def test_sizes_that_disagree_name_the_op(tilewright, source):
    line = tilewright.error("run", source, "--input=1x3xf32", *INPUTS[1:])
    assert line.startswith(f"{source}:2:")


def test_a_failed_compile_leaves_the_output(tilewright, write, tmp_path):
    old, bad = write("out.twm", "old"), write("bad.mlir", MATMUL[:150])
    assert tilewright.error("compile", bad, "-o", old).startswith(f"{bad}:2:")
    assert old.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [bad, old]


def test_compile_spares_its_source_and_refuses_a_module(tilewright, source, modules):
    assert "source file" in tilewright.error("compile", source, "-o", source, code=2)
    assert source.read_text() == MATMUL
    assert "needs its source" in tilewright.error("compile", modules / "add.twm")


def test_explain_reads_sources_and_modules_alike(tilewright, source, tmp_path):
    tilewright("compile", source, "-O2", "-o", tmp_path / "m.twm")
    report = json.loads(tilewright("explain", source, "-O2", "--json").stdout)
    assert report == json.loads(tilewright("explain", tmp_path / "m.twm", "--json").stdout)
    assert any("linalg.matmul" in kernel["ops"] for kernel in report["kernels"])
    rows = tilewright("explain", source, "-O2").stdout.splitlines()[2:]
    assert [row.split()[0] for row in rows] == [kernel["name"] for kernel in report["kernels"]]


def test_bench_finds_sizes_that_agree(tilewright, source):
    flags = ["--input=5x77xf32=random", "--min-time=0", "--json"]
    report = json.loads(tilewright("bench", source, *flags).stdout)
    assert report["inputs"] == ["5x77xf32", "77x2xf32", "5x2xf32"]


def test_verify_takes_inputs(tilewright, source):
    assert "5x77xf32" in tilewright("verify", source, "--input=5x77xf32=random").stdout


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("--iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic", "cpu"),
        ("--iree-hal-target-device=local --iree-hip-target=gfx90a", "cpu"),
        ("--iree-hal-target-device=cuda", "sm_80"),
        ("-iree-hal-target-backends=cuda --iree-hal-cuda-llvm-target-arch sm_90", "sm_90"),
    ],
)
def test_iree_target_flags(tilewright, source, flags, target):
    done = tilewright("explain", source, "--json", *flags.split())
    assert json.loads(done.stdout)["target"] == target


def test_iree_tuning_flags_get_one_note(tilewright, source):
    flags = ["--iree-opt-level=O3", "--iree-opt-data-tiling", "--iree-opt-const-eval=false"]
    (note,) = tilewright("explain", source, *flags).stderr.splitlines()
    assert note.endswith("--iree-opt-level --iree-opt-data-tiling --iree-opt-const-eval")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-O4", "from 0 to 3"),
        ("--ukernels=some", "all, none"),
        ("--traget=cpu", "did you mean --target?"),
        ("--iree-hal-target-backends=rocm", "needs its chip"),
        ("--iree-hal-target-backends=vulkan-spirv", "not supported"),
        ("--iree-hal-target-device=hip --iree-hal-target-device=cuda", "several targets"),
        ("--compile-to=flow", "--dump-dir"),
    ],
)
def test_bad_compile_flags(tilewright, source, flags, cause):
    assert cause in tilewright.error("compile", source, *flags.split(), code=2)


def test_emulate_passes_on_flags_and_exit_code(tilewright):
    script = (
        "import ctypes, os, sys; ctypes.CDLL('libamdhip64.so').tilewrightEmulatorCounts;"
        "print([os.environ['TILEWRIGHT_EMULATOR_' + name] for name in sys.argv[1:]]);"
        "sys.exit(7)"
    )
    flags = ["--target=gfx90a", "--no-checks", "--seed=5"]
    names = ["CHIP", "CHECKS", "SEED"]
    done = tilewright("emulate", *flags, "--", sys.executable, "-c", script, *names, code=7)
    assert done.stdout == "['gfx90a', '0', '5']\n"


@pytest.mark.parametrize("flag", ["--strict", "--severity=all=error"])
def test_emulate_refuses_checks_that_are_turned_off(tilewright, flag):
    assert "--no-checks" in tilewright.error("emulate", flag, "--no-checks", "--", "true", code=2)


def test_emulate_takes_products_repeated_severities_and_relative_files(tilewright):
    flags = [
        "--target=MI308X",
        "--severity=all=off",
        "--severity=lds-race=error",
        "--counts=c.json",
    ]
    names = [f"TILEWRIGHT_EMULATOR_{name}" for name in ("CHIP", "PRODUCT", "SEVERITY", "COUNTS")]
    *values, counts = tilewright("emulate", *flags, "--", "printenv", *names).stdout.splitlines()
    assert values == ["gfx942", "MI308X", "all=off,lds-race=error"]
    assert counts.startswith("/") and counts.endswith("/c.json")


@pytest.mark.parametrize(
    ("flag", "code", "cause"),
    [
        ("--severity=races=off", 2, "--severity: unknown check 'races'"),
        ("--severity=lds-race=warn", 2, "is not CHECK=off"),
        ("--target=gfx1100", 2, "not 'gfx1100'"),
        ("--counts=absent/counts.json", 1, "cannot write the file"),
        ("--trace=.", 1, "Is a directory"),
    ],
)
def test_emulate_refuses_a_bad_flag_before_the_program_starts(tilewright, flag, code, cause):
    done = tilewright("emulate", flag, "--", "echo", "started", code=code)
    assert cause in done.stderr and not done.stdout


def test_emulate_reports_how_a_program_failed(tilewright):
    assert "cannot run" in tilewright.error("emulate", "--", "./absent")
    assert "ended by a signal" in tilewright.error("emulate", "--", "sh", "-c", "kill -TERM $$")
