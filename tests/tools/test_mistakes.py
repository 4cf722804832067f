"""Each file that a command reads or writes, given wrongly: one error line that names it."""

import subprocess

import pytest

SOURCE = """func.func @f(%a: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %m = linalg.matmul ins(%a, %a : tensor<16x16xf32>, tensor<16x16xf32>)
      outs(%a : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %m : tensor<16x16xf32>
}"""
BRIEFLY = "--min-time=0 --warmup-time=0"
CONV = "conv -n 1 -c 1 -k 1 -H 4 -W 4 -F 1"
READERS = [
    "compile {} -o out",
    "run {}",
    "verify {}",
    "tune {} -o out",
    "explain f.mlir --tuning={}",
    "run f.mlir --flagfile={}",
    "run f.mlir --input=@{}",
    "run f.mlir --input=16x16xf32=@{}",
    "run f.mlir --input=random --expected_output=@{}",
    "run f.mlir --input=random --parameters={}",
    "run f.mlir --compare-with={}",
    "conv --commands {}",
    CONV + " -d {}",
]
WRITERS = [
    "compile f.mlir -o {}",
    "compile f.mlir -o out --dump-dir={}/dump",
    "run f.mlir --input=random --output=@{}",
    "run f.mlir --input=random --output=+{}",
    f"bench f.mlir {BRIEFLY} --trace={{}}",
    f"tune f.mlir --candidates=1 {BRIEFLY} -o {{}}",
    "tune f.mlir --candidates=1 --emit-candidates={}/c",
    CONV + " --csv={}",
]


@pytest.fixture
def folder(write, tmp_path):
    write("f.mlir", SOURCE)
    write("picture", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "folder").mkdir()
    return tmp_path


@pytest.mark.parametrize("command", READERS)
def test_reading(tilewright, folder, command):
    for name in ("absent", "folder", "picture"):
        assert name in tilewright.error(*command.format(name).split(), cwd=folder)
    assert not (folder / "out").exists()


@pytest.mark.parametrize("command", WRITERS)
def test_writing(tilewright, folder, command):
    for name in ("/dev/full", "picture/inside"):
        assert name in tilewright.error(*command.format(name).split(), cwd=folder)


@pytest.mark.parametrize(
    "command",
    ["compile f.mlir", "run f.mlir --input=random", "explain f.mlir", "verify f.mlir", CONV, "-h"],
)
def test_standard_output_on_a_full_disk(tilewright, folder, command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [tilewright.path, *command.split()], stdout=full, stderr=subprocess.PIPE, cwd=folder
        )
    assert done.returncode == 1
    assert done.stderr.endswith(b": error: cannot write the file: No space left on device\n")
    assert done.stderr.count(b"\n") == 1
