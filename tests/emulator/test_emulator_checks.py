"""Each check reports a faulty kernel, and passes the same kernel once it is mended."""

import ctypes

import numpy as np
import pytest
from emulator_harness import HipError, build_assembly, device, run_assembly

STORE = "\nglobal_store_dword v1, v2, s[6:7]"
BUFFER = "s_mov_b64 s[8:9], s[4:5]\ns_mov_b32 s10, 128\ns_mov_b32 s11, 0x20000\n"
LOADS = "global_load_dword v2, v1, s[4:5]\nglobal_load_dword v3, v1, s[4:5]\n"
TO_LDS = "s_mov_b32 m0, 0\ns_nop 0\nglobal_load_lds_dword v1, s[4:5]\n"
FIRST_WAVE = "v_cmp_gt_u32 vcc, 64, v0\ns_and_saveexec_b64 s[12:13], vcc\n"
READ_OTHER_WAVE = "v_xor_b32 v3, 256, v1\nds_read_b32 v2, v3\ns_waitcnt lgkmcnt(0)"
PUBLISH = "ds_write_b32 v1, v0\ns_waitcnt lgkmcnt(0)\ns_barrier\n"

# The body, what goes at its {} in the faulty and in the mended kernel, and part of the report.
ERRORS = {
    "load": (LOADS + "s_waitcnt vmcnt({})" + STORE, 2, 1, "put s_waitcnt vmcnt(1) before"),
    "store counts": (
        "global_load_dword v2, v1, s[4:5]\n{}\ns_waitcnt vmcnt(1)" + STORE,
        "", "global_store_dword v1, v0, s[6:7]", "v2 is read before a wait"),
    "overwrite": (LOADS + "v_mov_b32 {}, 0", "v3", "v4", "v3 is overwritten before a wait"),
    "loads in order": (
        LOADS + "{}", "ds_read_b32 v2, v1", "global_load_dword v2, v1, s[4:5]",
        "v2 is overwritten"),
    "scalar loads out of order": (
        "s_load_dword s8, s[4:5], 0\ns_load_dword s9, s[4:5], 4\ns_waitcnt lgkmcnt({})\n"
        "v_mov_b32 v2, s8", 1, 0, "s8 is read before a wait"),
    "flat": (
        "v_mov_b32 v4, s4\nv_mov_b32 v5, s5\nflat_load_dword v2, v[4:5]\ns_waitcnt {}" + STORE,
        "vmcnt(0)", "vmcnt(0) lgkmcnt(0)", "put s_waitcnt lgkmcnt(0)"),
    "own load to LDS": (
        "v_readfirstlane_b32 s8, v1\ns_mov_b32 m0, s8\ns_nop 4\nglobal_load_lds_dword v1, s[4:5]\n"
        "{}\nds_read_b32 v2, v1", "s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0)",
        "LDS byte 0 is read before a wait"),
    "other wave's load to LDS": (
        FIRST_WAVE + TO_LDS + "s_not_b64 exec, exec\n{}\nv_and_b32 v3, 255, v1\nds_read_b32 v2, v3",
        "s_barrier\ns_waitcnt vmcnt(0)", "s_waitcnt vmcnt(0)\ns_barrier",
        "put s_waitcnt vmcnt(0) and then s_barrier"),
    "barrier without wait": (
        "ds_write_b32 v1, v0\n{}\ns_barrier\n" + READ_OTHER_WAVE, "", "s_waitcnt lgkmcnt(0)",
        "is read while wave 1 may still be writing it"),
    "write after read": (
        PUBLISH + READ_OTHER_WAVE + "\n{}\nds_write_b32 v1, v1", "", "s_barrier", "race: LDS byte"),
    "unfinished read at a barrier": (
        PUBLISH + "v_xor_b32 v3, 256, v1\nds_read_b32 v2, v3\n{}\ns_barrier\nds_write_b32 v1, v1",
        "", "s_waitcnt lgkmcnt(0)", "may still be reading it"),
    "writes of different values": (
        "v_and_b32 v3, 255, v1\nds_write_b32 v3, {}", "v0", "v3", "may still be writing it"),
    "bytes of one dword": (
        "v_lshrrev_b32 v3, 6, v0\nv_or_b32 v3, v3, v1\nv_and_b32 v3, {}, v3\nds_write_b8 v3, v0",
        252, 255, "race: LDS byte 0"),
    "uninitialised VGPR": (
        "{}\nv_add_u32 v2, v9, v0" + STORE, "", "v_mov_b32 v9, 0",
        "an uninitialised value from v9 is stored to global memory"),
    "uninitialised lanes": (
        FIRST_WAVE + "v_mov_b32 v2, 0\n{}" + STORE, "s_mov_b64 exec, -1", "", "value from v2"),
    "uninitialised accumulator": (
        "v_mfma_f32_16x16x4_f32 v[4:7], v0, v0, {}\ns_nop 15\nv_mov_b32 v2, v5" + STORE,
        "v[4:7]", 0, "value from v5"),
    "uninitialised SGPR": (
        "s_cmp_eq_u32 {}, 0\ns_cbranch_scc1 end\nend:", "s20", "s2", "from s20 decides a branch"),
    "uninitialised mask": (
        "v_cmpx_eq_u32 vcc, 0, {}", "v9", "v0", "from v9 decides which lanes run"),
    "uninitialised address": (
        "global_load_dword v2, {}, s[4:5]", "v9", "v1", "from v9 is used as an address"),
    "uninitialised LDS": (
        "{}\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)" + STORE, "", "ds_write_b32 v1, v0",
        "an uninitialised value from LDS"),
    "uninitialised scratch": (
        "scratch_store_dword off, v0, off\nscratch_load_dword v2, off, off offset:{}\n"
        "s_waitcnt vmcnt(0)" + STORE, 4, 0, "from scratch memory"),
    "past an allocation": (
        "global_store_dword v1, v0, s[6:7] offset:{}", 1, 0,
        "lane 63 writes 4 bytes at 0x"),
    "before an allocation": (
        "global_load_dword v2, v1, s[4:5] offset:{}", -4, 0, "outside its allocation"),
    "scalar load past an allocation": (
        "s_load_dword s8, s[4:5], {}", 4096, 4092, "at offset 4096 of the 4096 bytes"),
    "buffer larger than its allocation": (
        BUFFER + "s_mov_b32 s10, {}\nbuffer_load_dword v2, v1, s[8:11], 0 offen offset:4000",
        8192, 4096, "outside its allocation"),
    "write to the arguments": (
        "v_mov_b32 v2, 0\nglobal_store_dword v2, v0, {}", "s[0:1]", "s[6:7]", "read-only"),
    "past LDS": ("ds_write_b32 v1, v0 offset:{}", 516, 512, "past the 1024 bytes"),
    "past scratch": ("scratch_store_dword off, v0, off offset:{}", 16, 12, "past its 16 bytes"),
    "past the VGPRs": ("v_mov_b32 {}, 0", "v192", "v127", "v192 is past the 192"),
    "past the AGPRs": ("v_accvgpr_write_b32 {}, 0", "a64", "a63", "a64 is past the 64"),
    "past the SGPRs": ("s_mov_b32 {}, 0", "s48", "s39", "s48 is past the 48"),
    "missing instruction": (
        "{} v2, v0, v0, v0", "v_cubeid_f32", "v_fma_f32", "implement v_cubeid_f32"),
    "no instruction": (".long {}", "0xffffffff", "0xbf800000", "not a gfx942 instruction"),
    "wild branch": ("s_branch {}", 0x7000, 0, "execution leaves the code object"),
    "wild jump": ("{} s[4:5]", "s_setpc_b64", "s_getpc_b64", "reaches no function"),
    "trap": ("s_trap {}", 2, 3, "the kernel trapped"),
}  # fmt: skip

WARNINGS = {
    "mask": (
        "v_cmp_eq_u32 vcc, 0, v0\n{}\nv_cndmask_b32 v2, v0, v1, vcc",
        "", "s_nop 1", "mask or carry"),
    "M0": (
        BUFFER + FIRST_WAVE + "s_mov_b32 m0, 0\n{}\nbuffer_load_dword v1, s[8:11], 0 offen lds",
        "", "s_nop 0", "M0 is used"),
    "scalar offset": (
        BUFFER + "buffer_load_dword v2, v1, s[8:11], {} offen", 16, 0, "scalar offset counts"),
    "straddling": (
        BUFFER + "s_mov_b32 s10, {}\nbuffer_load_dword v2, v1, s[8:11], 0 offen", 126, 128,
        "straddles the end"),
    "unaligned": (
        BUFFER + "buffer_load_dword v2, off, s[8:11], 0 offset:{}", 2, 4, "may be unaligned"),
    "swizzle without an index": (
        BUFFER + "s_bitset{}_b32 s9, 31\nbuffer_load_dword v2, v1, s[8:11], 0 offen", 1, 0,
        "swizzled without an index"),
    "LDS read long ago": (
        "ds_read_b32 v2, v1\ns_nop 15\n{}\nv_mov_b32 v3, v2", "", "s_waitcnt lgkmcnt(0)",
        "[timed-wait-count]"),
    "tile past the end": (
        FIRST_WAVE + TO_LDS.replace("s[4:5]", "s[6:7] offset:{}"),
        300, 256, "[overread]"),
    "zeros from LDS": ("v_mov_b32 v3, {}\nds_read_b32 v2, v3", 1 << 20, 0, "past the 1024 bytes"),
    "VGPRs among the AGPRs": ("v_mov_b32 {}, 0", "v128", "v127", "raise .amdhsa_accum_offset"),
    "load to LDS in lgkmcnt": (
        FIRST_WAVE + "ds_read_b32 v2, v1 offset:512\n" + TO_LDS + "s_waitcnt lgkmcnt({})\n"
        "v_mov_b32 v3, v2", 1, 0, "whether global_load_lds raises lgkmcnt"),
}  # fmt: skip


def run(body, on):
    run_assembly(body, outputs=128, block=128, on=on, lds=1024, scratch=16)


@pytest.mark.parametrize("name", ERRORS)
def test_error(name, capfd):
    body, faulty, mended, message = ERRORS[name]
    run(body.format(mended), device())
    assert capfd.readouterr().err == ""
    with pytest.raises(HipError):
        run(body.format(faulty), device(strict=0))
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("name", WARNINGS)
def test_warning_is_given_once_and_is_an_error_in_strict_mode(name, capfd):
    body, faulty, mended, message = WARNINGS[name]
    run(body.format(mended), device())
    run(body.format(faulty), device(strict=0))
    report = capfd.readouterr().err
    assert message in report and report.count("tilewright-emulator: warning:") == 1
    with pytest.raises(HipError):
        run(body.format(faulty), device())
    assert capfd.readouterr().err == report.replace("warning:", "error:")


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("load", "wait-count"),
        ("write after read", "lds-race"),
        ("uninitialised VGPR", "uninitialised"),
        ("past LDS", "lds-bounds"),
    ],
)
def test_an_error_can_be_lowered(name, check, capfd):
    body, faulty, _, message = ERRORS[name]
    run(body.format(faulty), device(severity=f"{check}=warning"))
    report = capfd.readouterr().err
    assert message in report and report.count("tilewright-emulator: warning:") == 1
    run(body.format(faulty), device(severity="all=off"))
    assert capfd.readouterr().err == ""


def test_later_severities_override_earlier_ones(capfd):
    on = device(strict=0, severity="all=off,register-alias=error")
    run(ERRORS["load"][0].format(2), on)
    with pytest.raises(HipError):
        run("v_mov_b32 v128, 0", on)
    assert capfd.readouterr().err.count("tilewright-emulator:") == 1


def test_swizzle_bit_without_an_index_changes_no_address():
    body = BUFFER + "s_or_b32 s9, s9, 0xc8000000\nbuffer_load_dword v2, v1, s[8:11], 0 offen\n"
    result = run_assembly(body + "s_waitcnt vmcnt(0)" + STORE, on=device(strict=0))
    np.testing.assert_array_equal(result, [*range(32), *[0] * 32])


def test_overread_gives_the_bytes_that_exist_and_zeros():
    body = TO_LDS + "s_waitcnt vmcnt(0)\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)" + STORE
    result = run_assembly(body, inputs=np.full(10, 1, np.uint8), on=device(strict=0), lds=256)
    np.testing.assert_array_equal(result, [0x01010101, 0x01010101, 0x0101, *[0] * 61])


def test_whole_report(capfd):
    body = "s_cmp_eq_u32 s2, 5\ns_cbranch_scc0 end\n" + LOADS + "v_add_u32 v4, v2, v0\nend:"
    memory = np.zeros(64, np.uint32)
    with pytest.raises(HipError, match="hipErrorLaunchFailure"):
        device().run(build_assembly(body, "gfx942"), "kernel", 9, 64, memory, memory)
    assert capfd.readouterr().err == (
        "tilewright-emulator: error: v2 is read before a wait proves that its load has finished\n"
        "  kernel kernel, workgroup (5, 0, 0), wave 0\n"
        "  first:  +0x18: global_load_dword v2, v1, s[4:5]\n"
        "  second: +0x28: v_add_u32_e32 v4, v2, v0\n"
        "  fix:    put s_waitcnt vmcnt(1) before the second instruction\n"
    )


def test_undefined_values_may_be_computed_on_if_they_are_not_used():
    result = run_assembly(
        """
      v_mov_b32 v4, v0
      v_mad_u64_u32 v[2:3], s[8:9], v0, 2, v[4:5]
      v_add_f32 v6, v7, v8
      s_mov_b64 vcc, -1
      v_cndmask_b32 v2, v6, v2, vcc
    """
        + STORE
    )
    np.testing.assert_array_equal(result, 3 * np.arange(64))


@pytest.mark.parametrize("inside", ["s_nop 0", "s_barrier", "s_sleep 1"])
def test_runaway_loop(inside, capfd):
    with pytest.raises(HipError, match="hipErrorLaunchTimeOut"):
        run(f"again:\nv_mov_b32 v2, 0\n{inside}\ns_branch again", device(limit=10000))
    report = capfd.readouterr().err
    assert "runaway loop" in report
    assert "first:  +0x10: v_mov_b32" in report and "second: +0x18: s_branch" in report


def test_replayed_loads_matter_only_with_xnack(capfd):
    body = "s_load_dword s8, s[4:5], 0\ns_load_dword s4, s[4:5], 4"
    run_assembly(body, features="-xnack")
    with pytest.raises(HipError):
        run_assembly(body, on=device(strict=0), features="+xnack")
    assert "XNACK may replay" in capfd.readouterr().err


def test_shift_erratum_of_gfx90a(capfd):
    body = "v_mov_b32 v7, 1\nv_lshlrev_b64 v[2:3], v7, v[0:1]"
    run_assembly(body, "gfx942", vgprs=8, agprs=0)
    run_assembly(body, "gfx90a", vgprs=12, agprs=0)
    with pytest.raises(HipError):
        run_assembly(body, "gfx90a", vgprs=8, agprs=0)
    assert "last allocated VGPR" in capfd.readouterr().err


@pytest.mark.parametrize(
    "access",
    [
        "global_store_dword v1, v0, s[6:7]",
        "global_atomic_add v1, v0, s[6:7]",
        "global_load_dword v2, v1, s[6:7]",
        "s_store_dword s2, s[6:7], 0",
        "s_load_dword s2, s[6:7], 0",
        "v_mov_b32 v2, s6\nv_mov_b32 v3, s7\nflat_store_dword v[2:3], v1",
        BUFFER + "s_mov_b64 s[8:9], s[6:7]\nbuffer_store_dword v0, v1, s[8:11], 0 offen",
    ],
)
def test_host_memory_is_out_of_reach_even_without_checks(access):
    host = np.full(64, 7, np.uint32)
    pointer = ctypes.c_void_p(host.ctypes.data)
    with pytest.raises(HipError, match="hipErrorIllegalAddress"):
        device(checks=0).run(build_assembly(access, "gfx942"), "kernel", 1, 64, pointer, pointer)
    assert (host == 7).all()
