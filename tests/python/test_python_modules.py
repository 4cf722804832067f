"""Compiling, saving and loading; options, parameters and errors."""

import json
import os
import pickle
import struct

import numpy as np
import pytest
import tilewright as tw
from python_helpers import MATMUL, SCALE, run, small_integers

X = np.array([1, 2, 3], "f")

LAYER = """
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<24x40xf32>
util.global private @b = #stream.parameter.named<"model"::"b"> : tensor<8x40xf32>
func.func @main(%x: tensor<8x24xf32>) -> tensor<8x40xf32> {
  %w = util.global.load @w : tensor<24x40xf32>
  %b = util.global.load @b : tensor<8x40xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x24xf32>, tensor<24x40xf32>)
    outs(%b : tensor<8x40xf32>) -> tensor<8x40xf32>
  return %y : tensor<8x40xf32>
}"""


def safetensors(**arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_the_public_names_are_these():
    assert {name for name in vars(tw) if not name.startswith("_")} | {"__version__"} == {
        *tw.__all__
    }


def test_the_version_is_the_commands(tilewright):
    assert tilewright("--version").stdout.split() == ["tilewright", tw.__version__]


def test_every_form_of_source(write, tilewright_opt, monkeypatch):
    path = write("-odd {name}.mlir", SCALE)
    bytecode = tilewright_opt(path, "--emit-bytecode", "-o", "-", text=False).stdout
    monkeypatch.chdir(path.parent)
    one_line = " ".join(SCALE.split())
    for source in [SCALE, one_line, SCALE.encode(), bytecode, path, str(path), path.name]:
        assert tw.compile(source)(X, 2).tolist() == [2, 4, 6]


def test_functions_by_name():
    module = tw.compile("""
      func.func @same(%x: i32) -> i32 { return %x : i32 }
      func.func @"two of it"(%x: i32) -> (i32, i32) { return %x, %x : i32, i32 }""")
    assert [(f.name, f.arguments, f.results) for f in module.functions] == [
        ("same", ("i32",), ("i32",)),
        ("two of it", ("i32",), ("i32", "i32")),
    ]
    assert module["same"](4) == 4
    assert module["two of it"](5) == (5, 5)
    assert "same" in module
    with pytest.raises(tw.UsageError, match="no function @main; the module exports @same, @two"):
        module(4)


def test_a_saved_module_runs_here_and_in_the_command(tmp_path, tilewright_runtime):
    path = tmp_path / "scale.twm"
    tw.compile(SCALE).save(path)
    for source in [path, str(path), path.read_bytes()]:
        assert tw.load(source, threads=1)(X, 2).tolist() == [2, 4, 6]
    assert tw.load(path, threads=3).device == "cpu (3 threads)"
    assert "3xf32=2 2 2" in tilewright_runtime("run", path, "--input=3xf32=1", "--input=2").stdout
    assert list(tmp_path.iterdir()) == [path]


def test_saving_to_a_pipe_leaves_it_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        tw.compile(SCALE).save(tmp_path / "pipe")
        assert tw.load(pipe.read())(X, 2).tolist() == [2, 4, 6]
    assert (tmp_path / "pipe").is_fifo()


def test_what_a_module_does_not_do():
    module = tw.compile(SCALE)
    for misuse, message in [(pickle.dumps, "use save"), (list, "not iterable")]:
        with pytest.raises(TypeError, match=message):
            misuse(module)
    with pytest.raises(tw.UsageError, match="must be a path"):
        module.save(None)


def test_compiling_needs_neither_the_device_nor_the_parameters(tmp_path):
    module = tw.compile(LAYER, target="sm_90")
    module.save(tmp_path / "layer.twm")
    assert module.target == "sm_90"


def test_one_process_emulates_every_chip():
    a, b, c = small_integers(33, 20), small_integers(20, 17), small_integers(33, 17)
    chips = ["gfx90a", "gfx942", "gfx950"]
    modules = [tw.compile(MATMUL, target=chip, device="emulator") for chip in chips]
    for chip, module in [*zip(chips, modules, strict=True)] * 2:
        assert np.array_equal(module(a, b, c), a @ b + c)
        assert module.device == f"the emulator ({chip})"


def test_the_emulator_stands_in_only_with_a_warning(recwarn):
    module = tw.compile(SCALE, target="gfx90a")
    assert module(X, 2).tolist() == [2, 4, 6]
    if "emulator" not in module.device:
        pytest.skip("this machine has an AMD GPU")
    assert "runs on the emulator" in str(recwarn[0].message)
    assert recwarn[0].filename == __file__
    with pytest.raises(tw.Error, match="no AMD GPU"):
        tw.compile(SCALE, target="gfx90a", device="hip")(X, 2)


def test_options_reach_the_compiler(tmp_path, tilewright):
    def path_of(**options):
        tw.compile(MATMUL, **options).save(tmp_path / "m.twm")
        explained = json.loads(tilewright("explain", tmp_path / "m.twm", "--json").stdout)
        return explained["kernels"][-1]["path"]

    with pytest.warns(RuntimeWarning, match="remark: this contraction takes the plain path"):
        assert path_of(opt_level=0) == "plain" != path_of()
    path_of(dump_dir=tmp_path / "dump")
    assert list((tmp_path / "dump").glob("*.s"))


@pytest.mark.parametrize("target, device", [("cpu", "auto"), ("gfx942", "emulator")])
@pytest.mark.parametrize("opt_level", [0, 3])
def test_parameters_in_memory_are_a_snapshot(target, device, opt_level):
    x, w, b = small_integers(8, 24), small_integers(40, 24).T, small_integers(8, 40)
    want = x @ w + b
    given = {"model": {"w": w, "b": b, "unused": None}}
    module = tw.compile(LAYER, target=target, device=device, opt_level=opt_level, parameters=given)
    w[:], b[:] = np.nan, np.nan
    assert np.array_equal(module(x), want)


def test_parameters_from_files(write):
    x, w, b = small_integers(8, 24), small_integers(24, 40), small_integers(8, 40)
    both = write("a=b.safetensors", safetensors(w=w, b=b))
    parts = [write("w.safetensors", safetensors(w=w)), write("b.safetensors", safetensors(b=b))]
    mixed = {"": parts[0], "model": {"b": b}}
    for given in [both, str(both), parts, {"model": both}, {"model": parts}, mixed]:
        assert np.array_equal(tw.compile(LAYER, parameters=given)(x), x @ w + b)


@pytest.mark.parametrize(
    "given, message",
    [
        ({"model": {"w": np.ones((24, 40), "f")}}, '"model"::"b" is missing; give it'),
        ({"model": {"w": np.ones((40, 24), "f")}}, '"w" must be tensor<24x40xf32>, but is'),
        ({"w": np.ones((24, 40), "f")}, '"model"::"b" is missing; give it'),
        ({"model": 3}, "the scope 'model' has a int"),
        ("absent.irpa", "absent.irpa"),
    ],
)
def test_a_wrong_parameter_is_named(given, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(LAYER, parameters=given)


@pytest.mark.parametrize(
    "source, options, kind, message",
    [
        ("func.func @f() {\n  return %x : f32\n}", {}, tw.CompileError, r"<stdin>:2:10: error"),
        (b"\xff\xfe\x00", {}, tw.CompileError, "<stdin>"),
        ("no such op", {}, tw.CompileError, "<stdin>:1:1"),
        ("an absent.mlir", {}, tw.Error, "absent.mlir: error: cannot read the file"),
        ("absent.mlir", {"cache": False}, tw.Error, "absent.mlir"),
        (7, {}, tw.UsageError, "not int"),
        (SCALE, {"target": "gfx94"}, tw.Error, "gfx94"),
        (SCALE, {"target": "cpu\0"}, tw.UsageError, "null"),
        (SCALE, {"opt_level": 4}, tw.UsageError, "from 0 to 3"),
        (SCALE, {"tuning": 5}, tw.UsageError, "tuning must be a path"),
        (SCALE, {"device": "gpu"}, tw.UsageError, "device must be"),
        (SCALE, {"threads": 0}, tw.UsageError, "threads must be"),
        (SCALE, {"device": "cuda", "parameters": {}}, tw.Error, "code for cpu cannot run on"),
    ],
)
def test_a_failure_to_compile_is_one_of_ours(source, options, kind, message):
    with pytest.raises(kind, match=message):
        tw.compile(source, **options)


def test_bad_files(write, tmp_path):
    module, path = tw.compile(SCALE), tmp_path / "m.twm"
    module.save(path)
    with pytest.raises(tw.Error, match=r"cut\.twm: error: the module is cut short"):
        tw.load(write("cut.twm", path.read_bytes()[:-1]))
    with pytest.raises(tw.Error, match="not a Tilewright module"):
        tw.load(SCALE.encode())
    with pytest.raises(tw.Error, match="cannot write it"):
        module.save(tmp_path / "absent/m.twm")


def test_a_failed_call_leaves_the_module_usable():
    module = tw.compile(MATMUL)
    a = small_integers(4, 4)
    with pytest.raises(tw.Error, match=r"<stdin>:3:\d+: error"):
        module(a, small_integers(5, 4), a)
    assert np.array_equal(module(a, a, a), a @ a + a)


def test_a_failed_check_raises():
    module = tw.compile("""func.func @main(%x: i32) {
      check.expect_true(%x) : i32
      return
    }""")
    assert module(1) is None
    with pytest.raises(tw.Error, match="failed a check"):
        module(0)


def test_neither_llvm_nor_pytorch_enters_the_process():
    run("""
        tw.compile(SCALE, cache=False)(np.ones(3, "f"), 2)
        assert "LLVM" not in open("/proc/self/maps").read()
        assert "torch" not in sys.modules
    """)
