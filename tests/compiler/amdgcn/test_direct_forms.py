"""Forms of code that matter to real hardware or to ROCm, and that the emulator would not miss."""

import re

import numpy as np
import pytest
from direct_harness import (
    CHIPS,
    applied,
    code_object,
    device,
    direct,
    disassembled,
    elementwise,
    kernel,
    tool,
)
from emulator_harness import scratch_file


@pytest.mark.parametrize("chip", CHIPS[1:])
@pytest.mark.parametrize("kind", ["fp8", "bf8"])
def test_fp8_is_widened_by_the_sdwa_form(chip, kind):
    body = "%word = llvm.load %from : !G -> i32\n%y0 = llvm.mlir.poison : vector<4xf32>\n"
    for i in range(4):
        body += f"%f{i} = rocdl.cvt.f32.{kind} %word[{i}] : f32\n"
        body += f"%y{i + 1} = llvm.insertelement %f{i}, %y{i}[%c{i} : i32] : vector<4xf32>\n"
    text = elementwise("k", "vector<4xf32>", body.replace("%y4", "%y"))
    image = direct(text, chip)
    assert re.findall(rf"v_cvt_f32_{kind}(\w*)", disassembled(image)) == ["_sdwa"] * 4
    x = np.arange(256, dtype=np.uint8).view(np.float32).repeat(4).reshape(64, 4)
    expected = applied(code_object(text, chip), "k", x, chip)
    np.testing.assert_array_equal(applied(image, "k", x, chip), expected)


def hidden_arguments(image):
    return re.findall(r"hidden_\w+", tool("llvm-readelf", "--notes", scratch_file(image)).decode())


@pytest.mark.parametrize(
    ("offset", "optional", "value"),
    [(0, [], 3), (120, ["hidden_dynamic_lds_size"], 512)],
)
def test_an_optional_hidden_argument_is_listed_only_if_read(offset, optional, value):
    body = f"""%hidden = llvm.call_intrinsic "llvm.amdgcn.implicitarg.ptr"() : () -> !llvm.ptr<4>
        %field = llvm.getelementptr %hidden[{offset}] : (!llvm.ptr<4>) -> !llvm.ptr<4>, i8
        %value = llvm.load %field : !llvm.ptr<4> -> i32
        llvm.store %value, %out : i32, !G"""
    image, out = direct(kernel("k", body), "gfx942"), np.zeros(1, np.int32)
    listed = hidden_arguments(image)
    assert listed[listed.index("hidden_grid_dims") + 1 :] == optional
    device().run(image, "k", 3, 1, out.copy(), out, shared=512)
    assert out[0] == value


ATOMICS = {
    "add": lambda old, x: old + x,
    "sub": lambda old, x: old - x,
    "umax": max,
    "uinc_wrap": lambda old, x: 0 if old >= x else old + 1,
    "udec_wrap": lambda old, x: x if old == 0 or old > x else old - 1,
}


@pytest.mark.parametrize("chip", CHIPS[:2])
@pytest.mark.parametrize("scope", ["", 'syncscope("agent")'], ids=["system", "agent"])
@pytest.mark.parametrize("bits", [32, 64])
def test_atomics_that_pcie_lacks_are_loops_where_llvms_are(chip, scope, bits):
    type = f"i{bits}"
    body = "%x = llvm.mlir.constant(5 : {0}) : {0}\n"
    body += "%to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {0}\n"
    body += "%old = llvm.atomicrmw {1} %to, %x {2} monotonic : !G, {0}"
    text = "".join(kernel(op, body.format(type, op, scope)) for op in ATOMICS)

    def loops(image):
        return ["cmpswap" in code for code in re.split(r"<\w+>:", disassembled(image))[1:]]

    image = direct(text, chip)
    assert loops(image) == loops(code_object(text, chip))
    for op, function in ATOMICS.items():
        out = np.arange(8, dtype=f"int{bits}")
        device(chip).run(image, op, 1, 8, out.copy(), out)
        assert out.tolist() == [function(old, 5) for old in range(8)], op


def test_a_wide_flat_atomic_may_land_in_scratch():
    body = """%own = llvm.alloca %c1 x i64 : (i32) -> !llvm.ptr<5>
        llvm.store %x, %own : i64, !llvm.ptr<5>
        %private = llvm.addrspacecast %own : !llvm.ptr<5> to !llvm.ptr
        %global = llvm.addrspacecast %from : !G to !llvm.ptr
        %odd = llvm.trunc %id : i32 to i1
        %either = llvm.select %odd, %private, %global : i1, !llvm.ptr
        %old = llvm.atomicrmw add %either, %x monotonic : !llvm.ptr, i64
        %new = llvm.load %either : !llvm.ptr -> i64
        %y = llvm.add %old, %new : i64"""
    image, x = direct(elementwise("k", "i64", body), "gfx942"), np.arange(8) << 30
    assert "scratch_load_dwordx2" in disassembled(image)
    assert applied(image, "k", x.copy()).tolist() == (3 * x).tolist()


def test_a_buffer_load_is_whole_at_any_alignment():
    body = """%stride = llvm.mlir.constant(0 : i16) : i16
        %bytes = llvm.mlir.constant(64 : i64) : i64
        %buffer = rocdl.make.buffer.rsrc %in, %stride, %bytes, %c159744 : !G to <7>
        %at = llvm.getelementptr %buffer[%id] : (!llvm.ptr<7>, i32) -> !llvm.ptr<7>, vector<8xf16>
        %y = llvm.load %at {alignment = 2 : i64} : !llvm.ptr<7> -> vector<8xf16>"""
    image = direct(elementwise("k", "vector<8xf16>", body), "gfx942")
    assert re.findall(r"buffer_load\w+", disassembled(image)) == ["buffer_load_dwordx4"]
    x = np.arange(32, dtype=np.float16).reshape(4, 8)
    np.testing.assert_array_equal(applied(image, "k", x), x)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_loop_that_tests_first_copies_no_accumulator(trips):
    sum, half = "vector<4xf32>", "vector<4xf16>"
    body = f"""%to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {sum}
        %start = llvm.load %to : !G -> {sum}
        %ones = llvm.load %in : !G -> {half}
        llvm.br ^test(%c0, %start : i32, {sum})
      ^test(%i: i32, %total: {sum}):
        %more = llvm.icmp "slt" %i, %n : i32
        llvm.cond_br %more, ^body, ^end
      ^body:
        %next = rocdl.mfma.f32.16x16x16f16 %ones, %ones, %total, %c0, %c0, %c0
            : ({half}, {half}, {sum}, i32, i32, i32) -> {sum}
        %j = llvm.add %i, %c1 : i32
        llvm.br ^test(%j, %next : i32, {sum})
      ^end:
        llvm.store %total, %to : {sum}, !G"""
    image, out = direct(kernel("k", body, ", %n: i32"), "gfx942"), np.ones((64, 4), np.float32)
    assert "v_mov" not in disassembled(image).partition("s_cbranch")[2].rpartition("s_cbranch")[0]
    device().run(image, "k", 1, 64, np.ones(4, np.float16), out, trips)
    assert (out == 1 + 16 * trips).all()


@pytest.mark.parametrize("alignment", [1, 2])
def test_an_lds_access_is_whole_at_a_small_alignment(alignment):
    body = f"""%lds = llvm.alloca %c2048 x i8 {{alignment = 16}} : (i32) -> !L
        %start = llvm.getelementptr %lds[%n] : (!L, i32) -> !L, i8
        %own = llvm.getelementptr %start[%id] : (!L, i32) -> !L, vector<4xi32>
        llvm.store %x, %own {{alignment = {alignment}}} : vector<4xi32>, !L
        %y = llvm.load %own {{alignment = {alignment}}} : !L -> vector<4xi32>"""
    text = elementwise("k", "vector<4xi32>", body).replace(") attributes", ", %n: i32) attributes")
    image, x = direct(text, "gfx942"), np.arange(256, dtype=np.int32) * 0x01020304 // 256
    assert re.findall(r"ds_\w+", disassembled(image)) == ["ds_write_b128", "ds_read_b128"]
    y = np.zeros_like(x)
    device().run(image, "k", 1, 64, x, y, alignment)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("order", "start", "end", "step", "trips"),
    [
        ("slt", 0, 64, 1, 64),
        ("slt", -5, 100, 7, 15),
        ("slt", 9, 3, 1, 0),
        ("ult", 2**31 - 2, 2**31 + 2, 1, 4),
        # These counters pass their bounds only after they have wrapped around.
        ("slt", 0, 2**31 - 2**28, 2**30 + 2**28, 11),
        ("ult", 0, 2**32 - 2**28, 2**31 + 2**28, 7),
    ],
)
def test_a_counted_loop_of_branches(order, start, end, step, trips):
    def signed(number):
        return (number + 2**31) % 2**32 - 2**31

    key = signed if order == "slt" else lambda number: number % 2**32
    counters = [signed(start)]
    while key(counters[-1]) < key(end):
        counters.append(signed(counters[-1] + step))
    assert len(counters) - 1 == trips
    constants = "".join(
        f"%{name} = llvm.mlir.constant({signed(number)} : i32) : i32\n"
        for name, number in [("start", start), ("end", end), ("step", step)]
    )
    body = f"""{constants}llvm.br ^test(%start, %x : i32, i32)
      ^test(%i: i32, %total: i32):
        %more = llvm.icmp "{order}" %i, %end : i32
        llvm.cond_br %more, ^body, ^end
      ^body:
        %term = llvm.ashr %i, %c1 : i32
        %next = llvm.add %total, %term : i32
        %j = llvm.add %i, %step : i32
        llvm.br ^test(%j, %next : i32, i32)
      ^end:
        %y = llvm.xor %total, %i : i32"""
    image = direct(elementwise("k", "i32", body), "gfx942")
    expected = signed(sum(i >> 1 for i in counters[:-1])) ^ counters[-1]
    assert applied(image, "k", np.zeros(1, np.int32)).tolist() == [expected]


def test_a_loop_may_carry_more_than_the_vgprs_hold():
    """The rest fits the AGPRs, so nothing goes to scratch memory."""
    wide = "vector<320xf32>"
    body = f"""%y = scf.for %i = %c0 to %c1000 step %c100 iter_args(%v = %x) -> ({wide}) : i32 {{
          %next = llvm.fadd %v, %v : {wide}
          scf.yield %next : {wide}
        }}"""
    text = elementwise("k", wide, body)
    image, x = direct(text, "gfx942"), np.arange(4 * 512, dtype=np.float32).reshape(4, 512)
    assert "scratch_" not in disassembled(image)
    np.testing.assert_array_equal(applied(image, "k", x)[:, :320], 1024 * x[:, :320])
