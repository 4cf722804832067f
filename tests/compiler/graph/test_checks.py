"""Checks of data, on every kind of target: what fails, what it says, and what must not fail."""

import numpy as np
import pytest
import tilewright as tw
from gpus import require_gpu_for

TARGETS = {
    "cpu": {},
    "cpu -O0": {"opt_level": 0},
    "gfx942 llvm": {"target": "gfx942", "backend": "llvm"},
    "gfx950 direct": {"target": "gfx950", "backend": "direct"},
    "sm_90": {"target": "sm_90"},
}

LOOK_UP = """func.func @main(%table: !torch.vtensor<[?,3],f32>, %ids: !torch.vtensor<[SIZES],si32>)
    -> !torch.vtensor<[SIZES,3],f32> {
  %rows = torch.aten.embedding %table, %ids
    : !torch.vtensor<[?,3],f32>, !torch.vtensor<[SIZES],si32> -> !torch.vtensor<[SIZES,3],f32>
  return %rows : !torch.vtensor<[SIZES,3],f32>
}"""


@pytest.fixture(params=TARGETS)
def compiled(request, monkeypatch):
    options = TARGETS[request.param]
    require_gpu_for(options.get("target", "cpu"))
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_STRICT", "1")
    device = {"device": "emulator"} if "backend" in options else {}
    return lambda text: tw.compile(text, **options, **device)


def integers(*values):
    return np.array(values, np.int32)


def elementwise(body, result="%x"):
    """A function of a vector, whose body starts at line 4 and has `%x`, `%out`, `%c0` and `%c1`."""
    same = "affine_map<(i) -> (i)>"
    traits = f'{{indexing_maps = [{same}, {same}], iterator_types = ["parallel"]}}'
    operands = "ins(%v : tensor<?xi32>) outs(%v : tensor<?xi32>)"
    return f"""func.func @main(%v: tensor<?xi32>) -> tensor<?xi32> {{
      %c0 = arith.constant 0 : i32  %c1 = arith.constant 1 : i32
      %r = linalg.generic {traits} {operands} {{ ^bb0(%x: i32, %out: i32):
        {body}
        linalg.yield {result} : i32
      }} -> tensor<?xi32>
      return %r : tensor<?xi32>
    }}"""


@pytest.mark.parametrize(("sizes", "shape"), [("7,11", (7, 11)), ("?,?", (3, 5500))])
def test_every_index_is_checked_and_the_module_stays_usable(compiled, sizes, shape):
    module = compiled(LOOK_UP.replace("SIZES", sizes))
    table = np.arange(30, dtype=np.float32).reshape(10, 3)
    ids = np.random.RandomState(0).randint(0, 10, shape).astype(np.int32)
    for place, index in ((0, 10), (ids.size - 1, -1)):
        bad = ids.copy()
        bad.flat[[place, ids.size // 2]] = index, 10
        message = f":3:.*'torch.aten.embedding' got index {index}, .* dimension 0 of size 10"
        with pytest.raises(tw.OutOfRangeError, match=message):
            module(table, bad)
    np.testing.assert_array_equal(module(table, ids), table[ids])


def test_an_assertion_in_a_body_counts_only_where_it_is_reached(compiled):
    module = compiled(
        elementwise("""%positive = arith.cmpi sgt, %out, %c0 : i32
        cf.assert %positive, "first {}"
        %isOdd = arith.trunci %x : i32 to i1
        scf.if %isOdd {
          %isOne = arith.cmpi eq, %x, %c1 : i32
          cf.assert %isOne, "second"
        }""")
    )
    # Lanes past the end hold zeros, which would fail.
    for good in (integers(2, 1, 4), integers()):
        np.testing.assert_array_equal(module(good), good)
    with pytest.raises(tw.CheckError, match=r":9:\d+: error: assertion failed: second"):
        module(integers(2, 3, 4))
    with pytest.raises(tw.CheckError, match=r":5:\d+: error: assertion failed: first \{\}"):
        module(integers(3, 0))


def test_a_loop_ends_at_the_assertion_that_makes_it_finite(compiled):
    body = """%one = scf.while (%n = %x) : (i32) -> i32 {
          %more = arith.cmpi ne, %n, %c1 : i32
          scf.condition(%more) %n : i32
        } do { ^bb0(%n: i32):
          %positive = arith.cmpi sgt, %n, %c0 : i32
          cf.assert %positive, "never reaches 1"
          %half = arith.shrsi %n, %c1 : i32
          scf.yield %half : i32
        }"""
    module = compiled(elementwise(body, "%one"))
    np.testing.assert_array_equal(module(integers(1, 9, 1000)), [1, 1, 1])
    with pytest.raises(tw.CheckError, match="never reaches 1"):
        module(integers(8, -8))


def test_an_assertion_about_a_running_sum(compiled):
    module = compiled("""func.func @main(%m: tensor<2x3xi32>, %s: tensor<2xi32>) -> tensor<2xi32> {
      %c0 = arith.constant 0 : i32
      %r = linalg.reduce ins(%m : tensor<2x3xi32>) outs(%s : tensor<2xi32>) dimensions = [1]
        (%x: i32, %sum: i32) {
          %next = arith.addi %sum, %x : i32
          %ok = arith.cmpi sge, %next, %c0 : i32
          cf.assert %ok, "overdrawn"
          linalg.yield %next : i32
        }
      return %r : tensor<2xi32>
    }""")
    np.testing.assert_array_equal(module(integers([2, -3, 1], [5, -5, 0]), integers(1, 0)), [1, 0])
    with pytest.raises(tw.CheckError, match="overdrawn"):
        module(integers([0, 0, 0], [1, -2, 9]), integers(0, 0))


def test_an_assertion_in_padding_does_not_see_the_tensor(compiled):
    module = compiled("""func.func @main(%v: tensor<?xi32>, %limit: index) -> tensor<?xi32> {
      %c7 = arith.constant 7 : i32
      %r = tensor.pad %v low[2] high[0] { ^bb0(%i: index):
        %ok = arith.cmpi slt, %i, %limit : index
        cf.assert %ok, "too far"
        tensor.yield %c7 : i32
      } : tensor<?xi32> to tensor<?xi32>
      return %r : tensor<?xi32>
    }""")
    np.testing.assert_array_equal(module(integers(1, 2), 2), [7, 7, 1, 2])
    with pytest.raises(tw.CheckError, match="too far"):
        module(integers(1, 2), 1)


def test_a_check_of_constants_fails_the_call_that_reaches_it(compiled):
    module = compiled("""func.func @main(%fails: i1) -> !torch.vtensor<[2,1],f32> {
      %table = torch.vtensor.literal(dense<[[1.0], [2.0]]> : tensor<2x1xf32>)
        : !torch.vtensor<[2,1],f32>
      %ids = torch.vtensor.literal(dense<[1, 2]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
      %r = scf.if %fails -> !torch.vtensor<[2,1],f32> {
        %rows = torch.aten.embedding %table, %ids
          : !torch.vtensor<[2,1],f32>, !torch.vtensor<[2],si64> -> !torch.vtensor<[2,1],f32>
        %sines = torch.aten.sin %rows : !torch.vtensor<[2,1],f32> -> !torch.vtensor<[2,1],f32>
        scf.yield %sines : !torch.vtensor<[2,1],f32>
      } else {
        scf.yield %table : !torch.vtensor<[2,1],f32>
      }
      return %r : !torch.vtensor<[2,1],f32>
    }""")
    np.testing.assert_array_equal(module(False), [[1], [2]])
    with pytest.raises(tw.OutOfRangeError, match="got index 2"):
        module(True)


def updating(body, globals_=""):
    """`body` makes `%new` of the argument `%x`, and of `%rows`, whose look-up may fail."""
    return f"""!x = !torch.vtensor<[32,32],f32>  !ids = !torch.vtensor<[32],si32>  {globals_}
    func.func @main(%x: !x, %table: !x, %ids: !ids, %yes: i1) -> (!x {{tw.updates = 0}}) {{
      %zero = torch.constant.int 0  %one = torch.constant.int 1  %two = torch.constant.int 2
      {body}
      return %new : !x
    }}"""


ROWS = "%rows = torch.aten.embedding %table, %ids : !x, !ids -> !x\n"
ADD = "torch.aten.add.Tensor %x, %rows, %one : !x, !x, !torch.int -> !x\n"
SET_ROW = """%part = torch.aten.select.int %rows, %zero, %one
  : !x, !torch.int, !torch.int -> !torch.vtensor<[32],f32>
%new = torch.aten.select_scatter %sum, %part, %zero, %two
  : !x, !torch.vtensor<[32],f32>, !torch.int, !torch.int -> !x"""
WRITES = {
    "elementwise": f"{ROWS} %new = {ADD}",
    "before another": f"{ROWS} %sum = {ADD} {SET_ROW}",
    "as a whole": f"{ROWS} %new = torch.aten.neg %rows : !x -> !x",
    "by a matmul": f"""{ROWS} %y = torch.aten.mm %rows, %table : !x, !x -> !x
        %new = torch.aten.slice_scatter %x, %y, %zero, %zero
        : !x, !x, !torch.int, !torch.int -> !x""",
    "after a branch": f"""%rows = scf.if %yes -> !x {{ {ROWS.replace("rows", "own")}
        scf.yield %own : !x }} else {{ scf.yield %table : !x }}
        %new = {ADD}""",
    "through a global": f"""{ROWS} %new = util.global.load @kept : !x
        util.global.store %rows, @kept : !x""",
}


@pytest.mark.parametrize("how", WRITES)
def test_nothing_is_written_after_a_failed_check(compiled, how):
    kept = "util.global private mutable @kept = dense<5.0> : tensor<32x32xf32>"
    module = compiled(updating(WRITES[how], kept))
    x, table = np.ones((32, 32), np.float32), np.full((32, 32), 3, np.float32)
    ids = np.arange(32, dtype=np.int32)
    with pytest.raises(tw.OutOfRangeError):
        module(x, table, ids + 1, True)
    assert (x == 1).all()
    module(x, table, ids, True)
    wanted = {"as a whole": -3, "by a matmul": 288, "through a global": 5}
    assert (x[0] == wanted.get(how, 4)).all()


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize("command", ["verify", "bench"])
def test_only_inputs_that_the_user_gave_can_fail_a_command(tilewright, write, command, target):
    source = write("look_up.mlir", LOOK_UP.replace("SIZES", "2"))
    device = "auto" if target == "cpu" else "emulator"
    flags = [source, f"--target={target}", f"--device={device}", "--input=4x3xf32=1"]
    tilewright(command, *flags)
    assert "got index 4, " in tilewright.error(command, *flags, "--input=2xi32=1,4")
