"""Instructions that ordinary source code does not reach, against the ISA guides' definitions."""

import numpy as np
import pytest
from emulator_harness import build_assembly, device, run_assembly

L = np.arange(64)
ROW, PLACE = L & 48, L & 15
BUFFER = "s_mov_b64 s[8:9], s[4:5]; s_mov_b32 s10, 136; s_mov_b32 s11, 0x20000; "
FILL_LDS = "v_lshlrev_b32 v3, 3, v0; v_lshl_or_b32 v4, v1, 16, v1; v_add_u32 v4, 0x10000, v4; "
FILL_LDS += "v_add_u32 v5, 0x20002, v4; ds_write_b64 v3, v[4:5]; "
OLD = 999


def f32(values):
    return np.asarray(values, np.float32).view(np.uint32)


def dpp(control):
    return f"v_mov_b32_dpp v2, v0 {control}"


def with_v3(value, text):
    return f"v_mov_b32 v3, {value}; {text}"


# Each leaves its result in v2, which starts as OLD. v0 is the lane, and dword n of s[4:5] is n.
EVERY_CHIP = [
    (dpp("quad_perm:[3,2,1,0]"), L ^ 3),
    (dpp("row_shl:3"), np.where(PLACE < 13, L + 3, OLD)),
    (dpp("row_shr:3 bound_ctrl:1"), np.where(PLACE >= 3, L - 3, 0)),
    (dpp("row_ror:5"), ROW + (PLACE - 5) % 16),
    (dpp("wave_shl:1"), np.where(L < 63, L + 1, OLD)),
    (dpp("wave_shr:1"), np.where(L > 0, L - 1, OLD)),
    (dpp("wave_rol:1"), (L + 1) % 64),
    (dpp("wave_ror:1"), (L - 1) % 64),
    (dpp("row_mirror"), ROW + 15 - PLACE),
    (dpp("row_half_mirror bank_mask:0x5"), np.where(L & 4, OLD, L ^ 7)),
    (dpp("row_bcast:15 row_mask:0xa"), np.where(L & 16, ROW - 1, OLD)),
    (dpp("row_bcast:31 row_mask:0xc"), np.where(L >= 32, 31, OLD)),
    (dpp("row_newbcast:6"), ROW + 6),
    (
        "s_bitset0_b64 exec, 4; " + dpp("row_shr:1"),
        np.where((PLACE == 0) | (L // 2 == 2), OLD, L - 1),
    ),
    (
        "v_add_u32_sdwa v2, v0, v1 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE",
        OLD | 5 * L % 256 << 16,
    ),
    (
        "v_mov_b32_sdwa v2, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT",
        (4 * L).astype("i1") * np.array([256]),
    ),
    ("v_mov_b32_sdwa v2, sext(v1) src0_sel:BYTE_0", (4 * L).astype("i1")),
    ("v_mad_u16 v2, v0, 3, v1 op_sel:[0,0,0,1]", OLD | 7 * L << 16),
    ("v_sub_u16_e64 v2, v0, 10 clamp", (L - 10).clip(0)),
    ("v_cvt_f32_u32 v3, v0; v_fma_f32 v2, -v3, 0.5, 4.0 clamp", f32((4 - L / 2).clip(0, 1))),
    ("v_mbcnt_lo_u32_b32 v2, -1, 0; v_mbcnt_hi_u32_b32 v2, 15, v2", L.clip(0, 36)),
    ("v_readlane_b32 s8, v1, 9; s_nop 1; v_writelane_b32 v2, s8, 3", np.where(L == 3, 36, OLD)),
    ("v_mov_b32 v3, v0; v_swap_b32 v2, v3; v_add_u32 v2, v2, v3", L + OLD),
    ("v_pk_mov_b32 v[2:3], v[0:1], v[0:1] op_sel:[1,0]; s_nop 0; v_sub_u32 v2, v2, v3", 3 * L),
    (with_v3(0x7F80FF02, "v_dot4_i32_i8 v2, v3, v3, v0"), L + 127**2 + 128**2 + 5),
    (with_v3(0xF0000021, "v_dot8_u32_u4 v2, v3, v3, v0"), L + 230),
    (with_v3(0x4000C200, "v_dot2_f32_f16 v2, v3, v3, 1.0"), f32(14)),
    (with_v3(0x05010300, "v_sad_u8 v2, v3, 2, v0"), L + 11),
    ("v_cvt_pkrtz_f16_f32 v2, 1.0, 0.15915494", 0x31173C00),
    ("v_mov_b32 v2, 1; s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0; v_add_f32 v2, v2, v2", 0),
    ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1; v_add_f32 v2, 1.0, v2", 0x3F800001),
    (
        "s_mov_b32 s9, 7; s_mov_b32 m0, 1; s_nop 0; s_movrels_b32 s10, s8; s_movreld_b32 s11, s10; "
        "v_mov_b32 v2, s12",
        7,
    ),
    (
        "v_mov_b32 v4, 0; v_mov_b32 v5, 0x40000000; v_trig_preop_f64 v[2:3], v[4:5], 0; "
        "v_mov_b32 v2, v3",
        0x3FE45F30,
    ),
    ("v_xor_b32 v3, 4, v1; ds_bpermute_b32 v2, v3, v0 offset:8", ((L ^ 1) + 2) % 64),
    ("ds_permute_b32 v2, v1, v0 offset:4", (L - 1) % 64),
    ("ds_swizzle_b32 v2, v0 offset:swizzle(SWAP, 8)", L ^ 8),
    (
        "ds_swizzle_b32 v2, v0 offset:swizzle(QUAD_PERM, 1, 1, 2, 0)",
        L // 4 * 4 + np.tile([1, 1, 2, 0], 16),
    ),
    (
        "ds_write2st64_b32 v1, v0, v1 offset1:1; ds_read2_b32 v[2:3], v1 offset0:64; s_waitcnt 0; "
        "v_sub_u32 v2, v2, v3",
        3 * L,
    ),
    ("s_mov_b32 m0, 16; s_nop 0; ds_write_addtid_b32 v0; ds_read_b32 v2, v1 offset:16", L),
    ("ds_write_b8 v0, v1; ds_read_i8_d16_hi v2, v0", (4 * L).astype("i1") * np.array([65536])),
    (with_v3(0, "ds_write_b32 v3, v3; ds_add_rtn_u32 v2, v3, v0"), L * (L - 1) // 2),
    (
        "ds_write_b32 v1, v0; v_and_b32 v3, 62, v0; ds_cmpst_b32 v1, v3, v2; ds_read_b32 v2, v1",
        np.where(L % 2, L, OLD),
    ),
    (with_v3(0, "ds_write_b32 v3, v3; s_mov_b32 m0, 0; ds_append v4; ds_consume v2"), 64),
    (
        BUFFER
        + "v_lshlrev_b32 v3, 4, v0; buffer_load_dwordx4 v[4:7], v3, s[8:11], 0 offen; s_waitcnt 0; "
        "v_add_u32 v2, v5, v6",
        np.where(L < 8, 8 * L + 3, np.where(L == 8, 33, 0)),
    ),
    (
        BUFFER + "v_subrev_u32 v3, 8, v1; buffer_load_dword v2, v3, s[8:11], 0 offen offset:4",
        np.where((L > 0) & (L < 35), L - 1, 0),
    ),
    (
        BUFFER
        + "s_or_b32 s9, s9, 12 << 16; s_mov_b32 s10, 9; buffer_load_dword v2, v0, s[8:11], 4 idxen",
        np.where(L < 9, 3 * L + 1, 0),
    ),
    (
        BUFFER + "buffer_store_dword v2, v1, s[8:11], 0 offen; global_load_dword v2, v1, s[4:5]",
        np.where(L < 34, OLD, L),
    ),
    (
        BUFFER + "s_mov_b32 m0, 64; s_nop 0; buffer_load_dword v1, s[8:11], 0 offen offset:8 lds; "
        "s_waitcnt 0; ds_read_b32 v2, v1 offset:72",
        np.where(L < 32, L + 2, 0),
    ),
    (
        BUFFER
        + "s_buffer_load_dwordx2 s[12:13], s[8:11], 132; s_waitcnt 0; s_add_u32 s12, s12, s13; "
        "v_mov_b32 v2, s12",
        33,
    ),
    (
        "v_and_b32 v3, 62, v0; global_atomic_cmpswap v1, v[2:3], s[4:5]; "
        "global_load_dword v2, v1, s[4:5]",
        np.where(L % 2, L, OLD),
    ),
    (
        with_v3(10, "global_atomic_inc v1, v3, s[4:5]; global_load_dword v2, v1, s[4:5]"),
        np.where(L < 10, L + 1, 0),
    ),
    (
        "s_mov_b32 s8, 5; s_atomic_add s8, s[4:5], 8 glc; s_waitcnt 0; "
        "global_load_dword v2, v1, s[4:5]; "
        "s_waitcnt 0; v_add_u32 v2, s8, v2",
        L + 2 + 5 * (L == 2),
    ),
    (
        "s_mov_b64 s[8:9], src_shared_base; v_mov_b32 v4, v1; v_mov_b32 v5, s9; "
        "flat_store_dword v[4:5], v0; "
        "s_waitcnt 0; ds_read_b32 v2, v1",
        L,
    ),
]
GFX942 = [
    (
        "v_mov_b32 v3, 8; scratch_store_dword v3, v1, off; "
        "scratch_load_dword v2, off, off offset:8",
        4 * L,
    ),
    (with_v3(0x7F804038, "v_cvt_f32_fp8_sdwa v2, v3 src0_sel:BYTE_3"), f32(240)),
    (with_v3(f32(2.25), "v_cvt_pk_bf8_f32 v2, v3, -1.0 op_sel:[0,0,1]"), 0xC0440000 | OLD),
    (with_v3(f32(1.0625), "v_cvt_sr_fp8_f32 v2, v3, -1 op_sel:[0,0,1,0]"), 0x41E7),
    (
        with_v3(
            0x3F804000,
            "global_atomic_swap v1, v3, s[4:5]; global_atomic_pk_add_bf16 v1, v3, s[4:5]; "
            "global_load_dword v2, v1, s[4:5]",
        ),
        0x40004080,
    ),
    (
        "s_mov_b32 m0, 0; s_nop 0; global_load_lds_ushort v1, s[4:5]; s_waitcnt 0; "
        "ds_read_b32 v2, v1",
        L,
    ),
]
GFX950 = [
    (with_v3(0x7E804038, "v_cvt_f32_fp8_sdwa v2, v3 src0_sel:BYTE_3"), f32(448)),
    ("v_cvt_scalef32_pk_fp4_f32 v2, 1.0, -4.0, 2.0 op_sel:[0,0,0,1]", 0xC10000 | OLD),
    (with_v3(0xF300, "v_cvt_scalef32_pk_f16_fp4 v2, v3, 0.5 op_sel:[1,0,0]"), 0xC2003A00),
    (with_v3(0x4000, "v_cvt_scalef32_f32_fp8 v2, v3, 4.0 op_sel:[1,0,0]"), f32(8)),
    ("v_bitop3_b32 v2, v0, v1, 21 bitop3:0xca", L & 4 * L | ~L & 21),
    (with_v3("v0", "s_nop 1; v_permlane32_swap_b32 v2, v3"), np.where(L < 32, OLD, L - 32)),
    (with_v3("v0", "s_nop 1; v_permlane16_swap_b32 v3, v2"), np.where(L & 16, OLD, L + 16)),
    # Halfword h of LDS holds h.
    (FILL_LDS + "ds_read_b64_tr_b16 v[2:3], v3", (4 * ROW + PLACE) * 0x10001 + (16 << 16)),
    (
        "s_mov_b32 m0, 0; v_lshlrev_b32 v3, 4, v0; global_load_lds_dwordx4 v3, s[4:5]; "
        "s_waitcnt 0; "
        "ds_read_b32 v2, v3 offset:12",
        4 * L + 3,
    ),
]


@pytest.mark.parametrize(
    ("chip", "extra"), [("gfx90a", []), ("gfx942", GFX942), ("gfx950", GFX950)]
)
def test_instructions(chip, extra):
    cases = EVERY_CHIP + extra
    frame = f"v_mov_b32 v2, {OLD}; s_nop 1; {{}}; s_mov_b64 exec, -1; s_waitcnt 0; s_nop 4; "
    frame += "global_store_dword v1, v2, s[6:7]"
    bodies = {f"k{n}": frame.format(text).replace("; ", "\n") for n, (text, _) in enumerate(cases)}
    image = build_assembly(bodies, chip, lds=1024, scratch=16)
    for name, (text, wanted) in zip(bodies, cases, strict=True):
        result = np.zeros(64, np.uint32)
        device(chip).run(image, name, 1, 64, np.arange(1024, dtype=np.uint32), result)
        np.testing.assert_array_equal(result, np.asarray(wanted).astype(np.int64) % 2**32, text)


@pytest.mark.parametrize("offset", [0, 1, 2, 4])
@pytest.mark.parametrize(
    ("load", "store", "registers", "size"),
    [
        ("ubyte", "byte", "v4", 1),
        ("ushort", "short", "v4", 2),
        ("dword", "dword", "v4", 4),
        ("dwordx2", "dwordx2", "v[4:5]", 8),
        ("dwordx3", "dwordx3", "v[4:6]", 12),
        ("dwordx4", "dwordx4", "v[4:7]", 16),
    ],
)
def test_accesses_that_bypass_the_cache(load, store, registers, size, offset):
    source = np.random.default_rng(size).integers(1, 256, (64, 32), np.uint8)
    body = f"""
      v_lshlrev_b32 v1, 5, v0
      global_load_{load} {registers}, v1, s[4:5] offset:{offset} sc0 sc1
      s_waitcnt vmcnt(0)
      global_store_{store} v1, {registers}, s[6:7] offset:{offset} sc0 sc1"""
    expected = np.zeros_like(source)
    expected[:, offset : offset + size] = source[:, offset : offset + size]
    got = run_assembly(body, inputs=source, outputs=source.size // 4)
    np.testing.assert_array_equal(got.view(np.uint8).reshape(source.shape), expected)
