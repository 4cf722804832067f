"""`verify --bisect`, `--sweep` and the workarounds' switches, on the toolchain's real faults."""

import os
import re
import subprocess

POWERS = """!t = tensor<5x40xf32>
func.func @f(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %three = arith.constant dense<3.0> : !t
  %a = linalg.softmax dimension(1) ins(%x : !t) outs(%e : !t) -> !t
  %b = arith.subf %a, %three : !t
  %c = math.powf %b, %three : !t
  %d = linalg.softmax dimension(0) ins(%c : !t) outs(%e : !t) -> !t
  return %d : !t
}"""


def test_the_reproducer_runs_and_shows_both_versions(tilewright, write, tmp_path):
    flags = ["--target=gfx90a", "--backend=llvm", "--no-workaround=amdgpu-pow-sign", "--bisect"]
    source = write("my powers.mlir", POWERS)
    environment = {**os.environ, "TMPDIR": str(tmp_path), "TILEWRIGHT": str(tilewright.path)}
    errors = tilewright("verify", source, *flags, code=1, env=environment).stderr
    assert re.search(r"first wrong kernel is k\d.*'math.powf' at .*my powers.mlir:7:8", errors)
    assert "it is right with the workaround amdgpu-pow-sign" in errors
    assert "still wrong with --codegen-opt=2" in errors

    (folder,) = tmp_path.glob("tilewright-bisect-*")
    assert "softmax" not in (folder / "reproducer.mlir").read_text()
    for version in ["right", "wrong"]:
        assert list((folder / version).glob("*.s"))
        assert list((folder / version).glob("*-tw-convert-to-llvm.mlir"))
    done = subprocess.run(
        ["sh", folder / "run.sh"], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert re.search(r"right:.*\[SUCCESS\].*wrong:.*\[FAILED\]", done.stdout, re.DOTALL)


def test_every_workaround_has_a_reproducer_and_a_row(tilewright, write, repository):
    source, names = write("f.mlir", POWERS), set()
    for target in ["cpu", "gfx90a", "gfx942", "gfx950", "sm_80", "sm_90"]:
        line = tilewright.error(
            "explain", source, f"--target={target}", "--no-workaround=x", code=2
        )
        names |= set(line.partition("which has ")[2].split(", ")) - {"none"}
    assert names == {path.stem for path in (repository / "tests/compiler/workarounds").iterdir()}
    manual = (repository / "docs/reference/verification.md").read_text()
    assert all(f"| `{name}` |" in manual for name in names)


def test_a_sweep_of_the_driver_keeps_forced_choices(tilewright):
    problem = "convfp16 -n 2 -c 24 -H 8 -W 3 -k 40 -y 1 -x 1 -F 4"
    flags = ["--target=gfx942", "--sweep", "--plan=tile_m=32,tile_n=32,split=1"]
    done = tilewright(*problem.split(), *flags)
    # What is left to vary: two instructions, each with one to four stages or interleaved.
    assert re.search(r"kernel \w{12} at conv.mlir:\d+:\d+: 10 plans, all right", done.stderr)


def test_a_plan_names_the_targets_own_choices(tilewright, write):
    source = write("f.mlir", POWERS)
    assert "tile_m" in tilewright.error("explain", source, "--target=sm_90", "--plan=x=1", code=2)
    assert "hexadecimal" in tilewright.error("explain", source, "--plan=k0:", code=2)


def test_a_fault_that_only_a_second_call_meets_is_placed(tilewright, write, tmp_path):
    source = write(
        "f.mlir",
        """util.global private mutable @g = dense<1.0> : tensor<8xf32>
        func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
          %old = util.global.load @g : tensor<8xf32>
          %three = arith.constant dense<3.0> : tensor<8xf32>
          %p = math.powf %old, %three : tensor<8xf32>
          util.global.store %x, @g : tensor<8xf32>
          return %p : tensor<8xf32>
        }""",
    )
    flags = [
        "--target=gfx942",
        "--backend=llvm",
        "--no-workaround=amdgpu-pow-sign",
        f"--dump-dir={tmp_path}",
    ]
    errors = tilewright("verify", source, "--bisect", *flags, code=1).stderr
    assert "f.mlir:5:16: error: the first wrong kernel is" in errors
    assert "global" not in (tmp_path / "reproducer/reproducer.mlir").read_text()
