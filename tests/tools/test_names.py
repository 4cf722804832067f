"""Names from the user's program stay text, whatever they hold."""

import csv
import json

import pytest

# As MLIR spells it, and as it is.
ESCAPED = r"../up\22\0A.mark \5C{}%s\1B\FF"
NAME = '../up"\n.mark \\{}%s\x1b\ufffd'
SOURCE = f"""util.global @"g{ESCAPED}" = #stream.parameter.named<"{ESCAPED}"> : tensor<4xf32>
func.func @"{ESCAPED}"(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %w = util.global.load @"g{ESCAPED}" : tensor<4xf32>
  %r = arith.addf %x, %w : tensor<4xf32> loc("{ESCAPED}":1:1)
  return %r : tensor<4xf32>
}}"""
FILE = 'a"\n.mark, \\{}.mlir'
KERNELS = """gpu.module @"{}" {{ llvm.func @"{}"() attributes {{gpu.kernel}} {{ llvm.return }} }}"""


@pytest.mark.parametrize("target", ["cpu", "sm_90", "gfx942", "gfx942 --backend=direct"])
def test_no_name_reaches_code_or_a_path(tilewright, write, tmp_path, target):
    source, dump = write(FILE, SOURCE), tmp_path / "dump"
    flags = [*f"--target={target}".split(), f"--dump-dir={dump}", "--json"]
    (kernel,) = json.loads(tilewright("explain", source, *flags).stdout)["kernels"]
    assert kernel["source"] == f"{source}:4:8"
    assert sorted(tmp_path.iterdir()) == [source, dump]
    code = [path for path in dump.iterdir() if path.suffix != ".mlir"]
    assert {path.suffix for path in code} & {".s", ".ptx"}
    assert not any(b".mark" in path.read_bytes() for path in code)


def test_names_in_json_and_on_lines(tilewright, write, tmp_path):
    source, trace = write(FILE, SOURCE), tmp_path / "trace.json"
    flags = ["--parameters=random", "--min-time=0", "--warmup-time=0"]
    report = json.loads(tilewright("bench", source, "--json", f"--trace={trace}", *flags).stdout)
    assert (report["file"], report["function"]) == (str(source), NAME)
    assert f"@{NAME}" in [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    for command in (
        ["bench", *flags],
        ["test", flags[0]],
        ["verify", flags[0]],
        ["explain"],
        ["run"],
    ):
        done = tilewright(*command, source, code=None, errors="replace")
        printed = done.stdout + done.stderr
        assert done.returncode in (0, 1)
        assert "\\n.mark" in printed
        assert "\n.mark" not in printed and "\x1b" not in printed


@pytest.mark.parametrize("backend", ["llvm", "direct"])
def test_names_in_a_file_of_kernels(tilewright, write, tmp_path, backend):
    flags = ["--target=gfx942", f"--backend={backend}", f"--dump-dir={tmp_path}/dump"]
    flags += ["-o", tmp_path / "dump/out.hsaco"]
    for names in [("../up", "k"), ("m", ESCAPED), ("m", r"k\00"), ("m" * 300, "k")]:
        source = write("k.mlir", KERNELS.format(*names))
        assert "name" in tilewright.error("compile", source, *flags)
    tilewright("compile", write("k.mlir", KERNELS.format("..", "1$a.b-c")), *flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dump", "k.mlir"]


def test_a_files_name_is_no_formula_in_csv(tilewright, write, tmp_path):
    commands = write("commands", """conv -n 1 -F 1 -d '=1+"a",b'""")
    tilewright("conv", "--commands", commands, "--csv=out.csv", code=1, cwd=tmp_path)
    with (tmp_path / "out.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert row["command"].endswith('=1+"a",b')
    assert row["message"].startswith("""'=1+"a",b: error: """)
