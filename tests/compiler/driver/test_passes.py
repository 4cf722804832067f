"""Every pass runs alone, in a fresh process, on the text that the one before it printed."""

import re

import pytest

PROGRAM = """
util.global private mutable @calls = 0 : i32
func.func @main(%x: tensor<?x256xf16>, %w: tensor<256x128xf16>, %c: tensor<?x128xf32>)
    -> tensor<?x128xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %zero : tensor<?x256xf16>
  %count = arith.index_cast %rows : index to i32
  util.global.store %count, @calls : i32
  %p = scf.for %i = %zero to %rows step %one iter_args(%sum = %c) -> tensor<?x128xf32> {
    %next = linalg.matmul ins(%x, %w : tensor<?x256xf16>, tensor<256x128xf16>)
        outs(%sum : tensor<?x128xf32>) -> tensor<?x128xf32>
    scf.yield %next : tensor<?x128xf32>
  }
  %r = linalg.softmax dimension(1) ins(%p : tensor<?x128xf32>) outs(%c : tensor<?x128xf32>)
      -> tensor<?x128xf32>
  return %r : tensor<?x128xf32>
}
"""
TARGETS = ["cpu", "sm_80", "sm_90", "gfx90a", "gfx942", "gfx950"]


def stages_of(tilewright, tmp_path, *flags):
    """Each pass's name and what it printed. One of the direct backend's runs twice."""
    flags = ["-o", tmp_path / "m.twm", "--mlir-print-ir-after-all", *flags]
    printed = tilewright("compile", "-", *flags, input=PROGRAM).stderr
    parts = re.split(r"// -----// IR Dump After (\S+) .*\n", printed)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def dumps(tilewright, tmp_path, *flags):
    return dict(stages_of(tilewright, tmp_path, *flags))


@pytest.mark.parametrize("target", TARGETS)
def test_replay(tilewright, tilewright_opt, tmp_path, target):
    backend = "direct" if target in ("gfx942", "gfx950") else "llvm"
    stages = stages_of(tilewright, tmp_path, f"--target={target}", f"--backend={backend}")
    text, options = PROGRAM, f"=target={target} backend={backend}"
    for name, expected in stages:
        flag = f"--{name}" + (options if name == "tw-set-target" else "")
        text = tilewright_opt(flag, input=text).stdout
        assert text.strip() == expected.strip(), name
    assert ("gpu.binary" if backend == "direct" else "llvm.br") in text


def test_the_replay_covers_every_pass(tilewright, tilewright_opt, tmp_path):
    offered = set(re.findall(r"--(tw-[\w-]+)", tilewright_opt("--help").stdout))
    offered.remove("tw-input")  # a pipeline of several
    offered -= {"tw-gpu-to-binary", "tw-lower-to-rocdl"}  # for other compilers' kernels
    replayed = set(dumps(tilewright, tmp_path))
    assert {name for name in offered if "amdgcn" not in name} == replayed


def test_one_pass_picks_each_chips_matrix_instruction(tilewright, tilewright_opt, tmp_path):
    neutral = dumps(tilewright, tmp_path, "--target=gfx942")["tw-allocate-buffers"]
    assert "simt.mma" in neutral
    assert "rocdl" not in neutral
    for chip, op in [("gfx90a", "16x16x16f16"), ("gfx950", "16x16x32.f16")]:
        lowered = tilewright_opt("--tw-lower-target-ops", input=neutral.replace("gfx942", chip))
        assert f"rocdl.mfma.f32.{op}" in lowered.stdout
        assert "simt." not in lowered.stdout


def test_what_cannot_be_lowered_names_the_users_op(tilewright_opt):
    text = """
    module attributes {kernel.target = #kernel.target<amd, {chip = "gfx90a"}>} {
      gpu.module @k {
        llvm.func @k(%a: vector<8xi16>, %c: vector<4xi32>) {
          %r = simt.mma %a, %a, %c : vector<8xi16>, vector<8xi16>, vector<4xi32>
              loc("linalg.matmul"("model.mlir":7:3))
          llvm.return
        }
      }
    }"""
    error = tilewright_opt("--tw-lower-target-ops", input=text, code=1).stderr
    assert re.search(r"model.mlir:7:3: error: 'linalg.matmul' .* gfx90a", error)


@pytest.mark.parametrize("name", ["fuse-kernels", "plan-kernels", "expand-math", "convert-to-llvm"])
def test_a_pass_without_a_target_says_so(tilewright_opt, name):
    assert "names no target" in tilewright_opt(f"--tw-{name}", input="module {}", code=1).stderr


def test_amd_kernels_leave_the_gpu_path_simple(tilewright, tmp_path):
    text = dumps(tilewright, tmp_path, "--target=gfx942")["tw-convert-to-llvm"]
    kernels = text[text.index("gpu.module") :]
    assert set(re.findall(r"^ *(?:%[\w:]+ = )?(\w+)\.\w", kernels, re.MULTILINE)) == {
        "gpu",
        "llvm",
        "rocdl",
        "scf",
    }
    assert not re.search(r": index|llvm\.(alloca|call)|vector<\d+x\d+x", kernels)


def test_the_same_source_gives_the_same_module(tilewright):
    modules = {
        tilewright("compile", "-", "-o", "-", threads, input=PROGRAM.encode(), text=False).stdout
        for threads in ("--threads=1", "--threads=2", "--threads=4")
    }
    assert len(modules) == 1
