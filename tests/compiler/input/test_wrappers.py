"""What other tools wrap around a program: IREE's ABI, dispatches and hints, and ml_program."""

import numpy as np
import pytest
import tilewright as tw

X = np.array([1, 2, 3], np.float32)

WRAPPED = """
#config = #iree_gpu.lowering_config<{workgroup = [64],
  mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>}>
module attributes {stream.affinity.default = #hal.device.affinity<@device>} {
  util.func public @main$async(%view: !hal.buffer_view, %wait: !hal.fence, %signal: !hal.fence)
      -> !hal.buffer_view attributes {inlining_policy = #util.inline.never, iree.abi.stub} {
    %n = hal.buffer_view.dim<%view : !hal.buffer_view>[0] : index
    %size = util.assume.int %n<umin = 1, umax = 9007199254740991> : index
    %x = hal.tensor.import wait(%wait) => %view "x" : !hal.buffer_view -> tensor<?xf32>{%size}
    %y = flow.dispatch.region[%size] -> (tensor<?xf32>{%size}) {
      %i = arith.index_cast %size : index to i32
      %f = arith.sitofp %i : i32 to f32
      %all = tensor.splat %f[%size] : tensor<?xf32>
      %sum = arith.addf %x, %all {lowering_config = #config} : tensor<?xf32>
      flow.return %sum : tensor<?xf32>
    } count(%w: index) -> (index, index, index) {
      flow.return %w, %w, %w : index, index, index
    }
    %moved = flow.tensor.transfer %y : tensor<?xf32>{%size} to #hal.device.promise<@other>
    %done = hal.tensor.barrier join(%moved : tensor<?xf32>) => %signal : !hal.fence
    %out = hal.tensor.export %done "y" : tensor<?xf32>{%size} -> !hal.buffer_view
    util.return %out : !hal.buffer_view
  }
  util.func public @main(%view: !hal.buffer_view) -> !hal.buffer_view {
    %none = util.null : !hal.fence
    %c0 = arith.constant 0 : index
    %forever = arith.constant -1 : i32
    %device = hal.devices.get %c0 : !hal.device
    %fence = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
    %out = util.call @main$async(%view, %none, %fence)
      : (!hal.buffer_view, !hal.fence, !hal.fence) -> !hal.buffer_view
    %status = hal.fence.await until([%fence]) timeout_millis(%forever) flags("None") : i32
    util.return %out : !hal.buffer_view
  }
}"""


def test_irees_wrappers_and_hints_change_no_value():
    module = tw.compile(WRAPPED)
    assert module(X).tolist() == [4, 5, 6]
    assert module["main$async"](x=X).tolist() == [4, 5, 6]
    assert module["main$async"].result_names == ("y",)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-> tensor<?xf32>{%size}\n", "-> tensor<?xi32> as tensor<?xf32>{%size}\n", "with 'as'"),
        ("%view: !hal.buffer_view, %wait", "%view: !hal.buffer, %wait", "'!hal.buffer' is not"),
        (
            "#util.inline.never",
            "#util.byte_pattern<1> : tensor<2xi8>",
            "'#util.byte_pattern' is not",
        ),
    ],
)
def test_what_may_change_a_value_is_refused(old, new, cause):
    with pytest.raises(tw.CompileError, match=cause):
        tw.compile(WRAPPED.replace(old, new))


def test_ml_program_has_constants_state_and_parameters():
    source = """
    ml_program.global private @step(dense<2.0> : tensor<3xf32>) : tensor<3xf32>
    ml_program.global private mutable @total(#ml_program.extern<tensor<3xf32>>) : tensor<3xf32>
    ml_program.func @main() -> tensor<3xf32> {
      %step = ml_program.global_load_const @step : tensor<3xf32>
      %old = ml_program.global_load @total : tensor<3xf32>
      %new = arith.addf %old, %step : tensor<3xf32>
      ml_program.global_store @total = %new : tensor<3xf32>
      ml_program.return %new : tensor<3xf32>
    }"""
    module = tw.compile(source, parameters={"total": X})
    assert [module().tolist(), module().tolist()] == [[3, 4, 5], [5, 6, 7]]


def test_linalg_map_may_lack_its_outputs_argument():
    source = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = linalg.map ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) (%v: f32) {
        %n = arith.negf %v : f32
        linalg.yield %n : f32
      }
      return %y : tensor<3xf32>
    }"""
    assert tw.compile(source)(X).tolist() == [-1, -2, -3]


def test_a_slice_may_step_backwards():
    source = """func.func @main(%x: !torch.vtensor<[?],f32>, %start: !torch.int, %end: !torch.int,
        %step: !torch.int) -> !torch.vtensor<[?],f32> {
      %axis = torch.constant.int 0
      %y = torch.aten.slice.Tensor %x, %axis, %start, %end, %step : !torch.vtensor<[?],f32>,
        !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?],f32>
      return %y : !torch.vtensor<[?],f32>
    }"""
    module, x = tw.compile(source), np.arange(7, dtype=np.float32)
    for bounds in [
        (4, 0, -2),
        (-1, -(2**63), -1),
        (2**63 - 1, 2, -3),
        (1, 5, -1),
        (1, 99, 2),
        (6, 0, -(2**63)),
    ]:
        np.testing.assert_array_equal(module(x, *bounds), x[slice(*bounds)])


@pytest.mark.parametrize("op", ['"mhlo.negate"(%x) : (f32) -> f32', "mhlo.negate %x : f32"])
def test_an_unknown_dialect_is_named(op):
    with pytest.raises(tw.CompileError, match=r"2:.*'mhlo\.negate'.*the dialect 'mhlo'"):
        tw.compile(f"func.func @main(%x: f32) {{\n%y = {op}\nreturn }}")
