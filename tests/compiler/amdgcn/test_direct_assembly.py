"""Inline assembly in the direct backend, against LLVM, which passes it on as it is written."""

import re

import numpy as np
import pytest
from direct_harness import CHIPS, code_object, device, direct, kernel

PAIR, QUAD = "vector<2xi32>", "vector<4xi32>"
# Each is the text, the constraints, the operands and the result's type. The text has the waits and
# the wait states that LLVM leaves to its author.
STATEMENTS = {
    "nothing": ("", "=v,0", "%x: i32", "i32"),
    "arithmetic": (
        "v_add_u32 $0, $1, $2\nv_lshlrev_b32 $0, 3, $0 ; times 8",
        "=&v,v,v",
        "%x: i32, %id: i32",
        "i32",
    ),
    "floats": (
        "v_cvt_f32_u32 $0, $1\nv_fma_f32 $0, -|$0|, 0.5, ${0}\nv_mul_f32 $0, 3.25, $0",
        "=v,v",
        "%id: i32",
        "i32",
    ),
    "tied": ("v_mad_u32_u24 $0, $0, $2, $3", "=v,0,s,i", "%id: i32, %n: i32, %c7: i32", "i32"),
    "scalar": ("s_mul_i32 $0, $1, 1000\ns_lshr_b32 $0, $0, 2", "=s,s,~{scc}", "%n: i32", "i32"),
    "vcc": (
        "v_cmp_lt_u32 vcc, 9, $1\ns_nop 1\nv_cndmask_b32 $0, $1, $2, vcc",
        "=v,v,v,~{vcc}",
        "%id: i32, %x: i32",
        "i32",
    ),
    "mask": ("v_cmp_gt_u32 $0, $1, 40\ns_nop 1", "=s,v", "%id: i32", "i64"),
    "given_mask": ("v_cndmask_b32 $0, 1, 2, $1", "=v,s", "%wide: i64", "i32"),
    "wide": ("v_lshlrev_b64 $0, 5, $1", "=v,v", f"%pair: {PAIR}", PAIR),
    "packed": (
        "v_pk_mul_f16 $0, $1, $2 op_sel:[1,0] op_sel_hi:[0,1]",
        "=v,v,v",
        "%x: i32, %x: i32",
        "i32",
    ),
    "dpp": (
        "s_nop 1\nv_mov_b32_dpp $0, $2 row_shr:1 row_mask:0x5 bank_mask:0xf",
        "=v,0,v",
        "%id: i32, %x: i32",
        "i32",
    ),
    "global": (
        "global_load_dwordx4 $0, $1, $2 offset:16\ns_waitcnt vmcnt(0)",
        "=&v,v,s",
        "%offset: i32, %in: !G",
        QUAD,
    ),
    "pointer": (
        "global_load_dword $0, $1, off offset:4\ns_waitcnt vmcnt(0)",
        "=&v,v",
        "%from: !G",
        "i32",
    ),
    "constant": ("s_load_dwordx2 $0, $1, 8\ns_waitcnt lgkmcnt(0)", "=&s,s", "%in: !G", PAIR),
    "buffer": (
        "s_nop 4\nbuffer_load_dwordx2 $0, $1, $2, 0 offen offset:8\ns_waitcnt vmcnt(0)",
        "=&v,v,s",
        "%offset: i32, %buffer: !llvm.ptr<8>",
        PAIR,
    ),
    "lds": (
        "ds_write2_b32 $1, $2, $3 offset0:1 offset1:2\ns_waitcnt lgkmcnt(0)\ns_barrier\n"
        "ds_read_b32 $0, $1 offset:8\ns_waitcnt lgkmcnt(0)",
        "=&v,v,v,v,~{memory}",
        "%own: !L, %id: i32, %x: i32",
        "i32",
    ),
    "to_lds": (
        "s_mov_b32 m0, $1\ns_nop 4\nbuffer_load_dword $2, $3, 0 offen lds\ns_waitcnt vmcnt(0)\n"
        "v_lshrrev_b32 $0, 2, $2\nv_add_u32 $0, $1, $0\nds_read_b32 $0, $0\ns_waitcnt lgkmcnt(0)",
        "=&v,s,v,s,~{memory}",
        "%lds: !L, %offset: i32, %buffer: !llvm.ptr<8>",
        "i32",
    ),
    "swizzle": (
        "ds_swizzle_b32 $0, $1 offset:swizzle(SWAP,2)\ns_waitcnt lgkmcnt(0)",
        "=v,v",
        "%x: i32",
        "i32",
    ),
    "matrix": (
        "s_nop 1\nv_mfma_f32_16x16x16f16 $0, $1, $1, 0\ns_nop 15",
        "=&a,v",
        f"%pair: {PAIR}",
        QUAD,
    ),
}
SHARED = (
    "llvm.mlir.global internal @lds() {addr_space = 3 : i32, alignment = 16}"
    " : !llvm.array<1024 x i8>\n"
)
VALUES = f"""%from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, {PAIR}
    %x = llvm.load %from : !G -> i32
    %pair = llvm.load %from : !G -> {PAIR}
    %wide = llvm.zext %n : i32 to i64
    %offset = llvm.mul %id, %c16 : i32
    %lds = llvm.mlir.addressof @lds : !L
    %own = llvm.getelementptr %lds[%offset] : (!L, i32) -> !L, i8
    %stride = llvm.mlir.constant(0 : i16) : i16
    %bytes = llvm.mlir.constant(2048 : i64) : i64
    %buffer = rocdl.make.buffer.rsrc %in, %stride, %bytes, %c159744 : !G to !llvm.ptr<8>\n"""


def with_statement(name, text, constraints, operands, result):
    names, types = zip(*(each.split(": ") for each in operands.split(", ")), strict=True)
    text = text.replace("\n", "\\0A")
    body = f"""%y = llvm.inline_asm has_side_effects "{text}", "{constraints}" {", ".join(names)}
            : ({", ".join(types)}) -> {result}
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {QUAD}
        llvm.store %y, %to : {result}, !G"""
    return kernel(name, VALUES + body, ", %n: i32")


@pytest.mark.parametrize("chip", CHIPS)
def test_statements_do_what_they_do_in_llvm(chip):
    text = SHARED + "".join(with_statement(f"k_{name}", *row) for name, row in STATEMENTS.items())
    images = direct(text, chip), code_object(text, chip)
    data = np.random.default_rng(0).integers(-8, 9, 1024).astype(np.float16)
    for name in STATEMENTS:
        outputs = np.zeros((2, 64, 4), np.uint32)
        for image, out in zip(images, outputs, strict=True):
            device(chip).run(image, f"k_{name}", 1, 64, data, out, 12345)
        assert outputs[0].any(), name
        np.testing.assert_array_equal(*outputs, name)


def test_waits_and_wait_states_are_supplied_and_results_may_be_several():
    text = "global_load_dword $0, $2, off\nv_readfirstlane_b32 $1, $0\nv_add_u32 $0, $1, $0"
    source = with_statement("k", text, "=&v,=&s,v", "%from: !G", "!llvm.struct<(i32, i32)>")
    data, out = np.arange(5, 133, dtype=np.uint32), np.zeros((64, 4), np.uint32)
    device().run(direct(SHARED + source, "gfx942"), "k", 1, 64, data, out, 0)
    assert out[:, 0].tolist() == (data[::2] + 5).tolist()
    assert (out[:, 1] == 5).all()


@pytest.mark.parametrize(
    ("text", "constraints", "cause"),
    [
        ("v_add_u32 $0, $1", "=v,v", "the assembler refuses"),
        ("v_sad_u8 $0, $1, $1, $1", "=v,v", "the instruction 'v_sad_u8'"),
        ("s_cbranch_scc1 2", "=v,v", "the instruction 's_cbranch_scc1'"),
        ("v_mov_b32 v7, $1", "=v,v", "names a register"),
        ("v_mov_b32 $0, somewhere", "=v,v", "names a symbol"),
        ("v_mov_b32 $0, $2", "=v,v", "names no operand"),
        ("s_mov_b64 exec, 1", "=v,v", "writes exec"),
        ("v_cndmask_b32 $0, $1, $1, vcc", "=v,v", "reads vcc"),
        ("v_max_f32 $0, $1, $1 clamp", "=v,v", "'clamp' on"),
        (".long 0", "=v,v", "label or directive"),
        ("", "=v,{v3}", "the constraint '{v3}'"),
        ("", "=v,i", "is a constant"),
        ("", "=v", "one constraint"),
    ],
)
def test_what_is_not_understood_is_an_error_at_its_line(
    tilewright, write, text, constraints, cause
):
    source = SHARED + with_statement("k", text, constraints, "%x: i32", "i32")
    line = source[: source.index("inline_asm")].count("\n") + 1
    flags = ["--target=gfx942", "--backend=direct", "-o", "-"]
    error = tilewright.error("compile", write("k.mlir", source), *flags)
    assert re.search(rf"k\.mlir:{line}:\d+: error: .*{re.escape(cause)}", error)
