"""The wait-state checker against llc's hazard pass, on generated sequences.

llc pads each sequence with s_nop. The padded code must run with no report, and taking one wait
state from any s_nop must bring one. So the two agree on every count, in both directions.
"""

import os
import random
import re

import numpy as np
import pytest
from emulator_harness import CHIPS, HipError, build_assembly, device, run_assembly, tool

SEQUENCES = int(os.environ.get("TILEWRIGHT_TEST_SEQUENCES", 150))
VALU = "implicit $exec"
FLOAT = "implicit $mode, implicit $exec"

# Machine IR. {v2} is a random pair of VGPRs, {s} an SGPR, and so on. v[64:65] is a valid address,
# v66 a valid LDS address, and s[24:27] an empty buffer.
COMMON = [
    "{v} = V_MOV_B32_e32 {v}, " + VALU,
    "{v} = V_ADD_F32_e32 {s}, {v}, " + FLOAT,
    "{v} = V_ADD_U32_e32 {v}, {v}, " + VALU,
    "{v} = V_EXP_F32_e32 {v}, " + FLOAT,
    "{v} = V_RCP_F32_e32 {v}, " + FLOAT,
    "{v2} = V_RSQ_F64_e32 {v2}, " + FLOAT,
    "{v2} = V_FMA_F64_e64 0, {v2}, 0, {v2}, 0, {v2}, 0, 0, " + FLOAT,
    "{v2} = V_PK_ADD_F32 8, {v2}, 8, {v2}, 0, 0, 0, 0, 0, " + FLOAT,
    "{v} = V_PK_ADD_F16 8, {v}, 8, {v}, 0, 0, 0, 0, 0, " + FLOAT,
    "{v} = V_PK_ADD_U16 0, {v}, 8, {v}, 0, 0, 0, 0, 0, " + VALU,
    "{v} = V_ADD_I16_e64 8, {v}, 0, {v}, 0, 0, " + VALU,
    "{d} = V_FMA_MIXHI_F16 0, {v}, 0, {v}, 0, {v}, 0, {d}, 0, 0, " + FLOAT,
    "{d} = V_FMA_MIXLO_F16 8, {v}, 0, {v}, 0, {v}, 0, {d}, 0, 0, " + FLOAT,
    "{v} = V_FMA_MIX_F32 8, {v}, 0, {v}, 0, {v}, 0, 0, 0, " + FLOAT,
    "{v} = V_MOV_B32_sdwa 0, {v}, 0, 5, 0, 6, " + VALU,
    "{d} = V_MOV_B32_dpp {d}, {v}, 273, 15, 15, 0, " + VALU,
    "{v} = V_DOT2_F32_F16 8, {v}, 8, {v}, 8, {v}, 0, 0, 0, 0, 0, " + FLOAT,
    "{d} = V_DOT4C_I32_I8_e32 {v}, {v}, {d}, " + VALU,
    "V_CMP_LT_U32_e32 {v}, {v}, implicit-def $vcc, " + VALU,
    "{s2} = V_CMP_LT_U32_e64 {v}, {v}, " + VALU,
    "V_CMPX_EQ_U32_e32 $vgpr66, $vgpr66, implicit-def $vcc, implicit-def $exec, " + VALU,
    "{v} = V_CNDMASK_B32_e32 {v}, {v}, implicit $vcc, " + VALU,
    "{v} = V_CNDMASK_B32_e64 0, {v}, 0, {v}, {s2}, " + VALU,
    "{v} = V_ADDC_U32_e32 {v}, {v}, implicit-def $vcc, implicit $vcc, " + VALU,
    "{v} = V_MOV_B32_e32 $exec_lo, " + VALU,
    "{v} = V_DIV_FMAS_F32_e64 0, {v}, 0, {v}, 0, {v}, 0, 0, implicit $mode, implicit $vcc, " + VALU,
    "{s} = V_READFIRSTLANE_B32 {v}, " + VALU,
    "{s} = V_READLANE_B32 {v}, {s}",
    "{d} = V_WRITELANE_B32 0, {s}, {d}",
    "{a} = V_ACCVGPR_WRITE_B32_e64 {v}, " + VALU,
    "{v} = V_ACCVGPR_READ_B32_e64 {a}, " + VALU,
    "{s} = S_MOV_B32 {s}",
    "$m0 = S_MOV_B32 512",
    "S_SETREG_IMM32_B32 0, 1, implicit-def $mode, implicit $mode",
    "{s} = S_GETREG_B32 1, implicit $mode",
    "{v} = BUFFER_LOAD_DWORD_OFFEN {v}, $sgpr24_sgpr25_sgpr26_sgpr27, {s}, 0, 0, 0, " + VALU,
    "BUFFER_LOAD_DWORD_LDS_OFFSET $sgpr24_sgpr25_sgpr26_sgpr27, 0, 0, 0, 0, implicit $m0, " + VALU,
    "BUFFER_STORE_DWORDX4_OFFSET {v4}, $sgpr24_sgpr25_sgpr26_sgpr27, {s}, 0, 0, 0, " + VALU,
    "BUFFER_STORE_DWORDX4_OFFSET {v4}, $sgpr24_sgpr25_sgpr26_sgpr27, 0, 0, 0, 0, " + VALU,
    "GLOBAL_STORE_DWORDX4 $vgpr64_vgpr65, {v4}, 0, 0, " + VALU,
    "GLOBAL_STORE_DWORD $vgpr64_vgpr65, {a}, 0, 0, " + VALU,
    "DS_WRITE_B32_gfx9 $vgpr66, {v}, 0, 0, " + VALU,
    "{v} = DS_READ_B32_gfx9 $vgpr66, 0, 0, " + VALU,
]
SINCE_GFX942 = [
    "{d} = V_CVT_PK_FP8_F32_e64 8, {v}, 0, {v}, {d}, 0, " + FLOAT,
    "{d} = V_CVT_PK_FP8_F32_e64 0, {v}, 0, {v}, {d}, 0, " + FLOAT,
    "{d} = V_CVT_SR_FP8_F32_e64 0, {v}, 0, {v}, 4, {d}, 0, " + FLOAT,
    "GLOBAL_LOAD_LDS_DWORD $vgpr64_vgpr65, 0, 0, implicit $m0, " + VALU,
]
ONLY_GFX950 = [
    "$vgpr10, $vgpr11 = V_PERMLANE16_SWAP_B32_e32 $vgpr10, $vgpr11, " + VALU,
    "{d} = V_CVT_SCALEF32_PK_FP4_F32_e64 0, {v}, 0, {v}, 0, {v}, {d}, 0, " + FLOAT,
]
# Opcode, dwords of A and B, dwords of C and D.
MFMAS = [
    ("F32_4X4X4F16", 2, 4),
    ("F32_4X4X1F32", 1, 4),
    ("F32_16X16X16F16", 2, 4),
    ("F32_16X16X4F32", 1, 4),
    ("F32_32X32X8F16", 2, 16),
    ("F32_32X32X2F32", 1, 16),
    ("F32_16X16X4F16", 2, 16),
    ("F64_16X16X4F64", 2, 8),
    ("F64_4X4X4F64", 2, 2),
]
MFMAS_BY_CHIP = {
    "gfx90a": [("I32_16X16X16I8", 1, 4), ("F32_32X32X4BF16", 1, 16)],
    "gfx942": [
        ("I32_16X16X32I8", 2, 4),
        ("F32_16X16X8XF32", 2, 4),
        ("F32_32X32X16_FP8_FP8", 2, 16),
    ],
    "gfx950": [("F32_16X16X32_F16", 4, 4), ("I32_32X32X32_I8", 4, 16)],
}
# Opcode, dwords of A, and dwords of D.
SPARSE_MFMAS = {
    "gfx942": [("F32_16X16X32_F16", 2, 4), ("I32_32X32X32_I8", 2, 16)],
    "gfx950": [("F32_16X16X128_FP8_FP8", 4, 4), ("F32_32X32X32_F16", 4, 16)],
}

SETUP = "\n".join(
    [f"v_mov_b32 v{n}, 0" for n in range(8, 32)]
    + [f"v_accvgpr_write_b32 a{n}, 0" for n in range(8, 32)]
    + [f"s_mov_b32 s{n}, 0" for n in [8, 9, 10, 11, 24, 25, 26, 27]]
    + ["v_mov_b32 v64, s6", "v_mov_b32 v65, s7", "v_mov_b32 v66, 0", "ds_write_b32 v66, v66"]
    + ["s_mov_b64 vcc, 0", "s_mov_b32 m0, 512", "s_cmp_eq_u32 s2, 0", "s_waitcnt 0", "s_nop 15\n"]
)


def registers(file, first, count):
    return "$" + "_".join(f"{file}gpr{first + n}" for n in range(count))


def instruction(rng, chip, mfma_share):
    def pick(file, count):
        return registers(file, 8 + rng.randrange(0, 3 if file == "s" else 6, min(count, 2)), count)

    if chip in SPARSE_MFMAS and rng.random() < mfma_share / 6:
        opcode, inputs, outputs = rng.choice(SPARSE_MFMAS[chip])
        result = pick("v", outputs)
        sources = ", ".join([pick("v", inputs), pick("v", 2 * inputs), pick("v", 1)])
        return f"{result} = V_SMFMAC_{opcode}_e64 {sources}, 0, 0, {result}, {FLOAT}"
    if rng.random() < mfma_share:
        opcode, inputs, outputs = rng.choice(MFMAS + MFMAS_BY_CHIP[chip])
        file = rng.choice("vva")
        result = pick(file, outputs)
        # A result of more than four registers may not partly overlap C.
        sums = result if outputs > 4 or rng.random() < 0.5 else pick(file, outputs)
        factors = [rng.choice([pick("v", inputs), registers("v", 28, inputs)]) for _ in range(2)]
        form = "_vgprcd" if file == "v" else ""
        return (
            f"{result} = V_MFMA_{opcode}{form}_e64 {', '.join(factors)}, {sums}, 0, 0, 0, {FLOAT}"
        )
    choices = COMMON + SINCE_GFX942 * (chip != "gfx90a") + ONLY_GFX950 * (chip == "gfx950")
    text = rng.choice(choices).replace("{d}", pick("v", 1))
    return re.sub(r"\{(\w)(\d?)\}", lambda m: pick(m[1], int(m[2] or 1)), text)


def machine_function(name, rng, chip):
    def block(most, mfma_share=0.25):
        return "".join(
            f"    {instruction(rng, chip, mfma_share)}\n" for _ in range(rng.randint(1, most))
        )

    body = "  bb.0:\n" + block(6)
    # At a join, llc also overestimates what gfx90a needs after an f64 MFMA.
    if rng.random() < 0.3 and not (chip == "gfx90a" and "MFMA_F64" in body):
        # Workgroup 0 takes one side and workgroup 1 the other. The side that may be skipped has no
        # MFMA: at a join, llc pads for just one of the MFMAs that may have written a register.
        body += (
            f"    S_CBRANCH_SCC1 %bb.2, implicit $scc\n  bb.1:\n{block(2, 0)}  bb.2:\n{block(3)}"
        )
    return (
        f"---\nname: {name}\nmachineFunctionInfo: {{isEntryFunction: true}}\n"
        f"body: |\n{body}    S_ENDPGM 0\n...\n"
    )


def padded_sequences(chip):
    rng = random.Random(chip)
    mir = "".join(machine_function(f"k{n}", rng, chip) for n in range(SEQUENCES))
    options = ["-mtriple=amdgcn--", f"-mcpu={chip}", "-mattr=-xnack", "-x=mir", "-o=-"]
    passes = ["-run-pass=si-insert-waitcnts,post-RA-hazard-rec"]
    mir = tool("llc", *options, *passes, stdin=mir)
    text = tool("llc", *options, "-start-after=branch-relaxation", stdin=mir).decode()
    bodies = re.findall(r"^k\d+:(.*?)s_endpgm", text, re.DOTALL | re.MULTILINE)
    assert len(bodies) == SEQUENCES
    return [[s for s in re.sub(";.*", "", body).split("\n") if s.strip()] for body in bodies]


def shortened(lines):
    for at, line in enumerate(lines):
        if nop := re.search(r"s_nop (\d+)", line):
            shorter = [f"s_nop {int(nop[1]) - 1} ; shortened"] if int(nop[1]) else ["; removed"]
            yield lines[:at] + shorter + lines[at + 1 :]


def reports(sequences, chip, capfd):
    """The report that each sequence gets, or ''."""
    on = device(chip, severity="global-race=off")  # both workgroups use one address
    bodies = {
        f"k{n}": SETUP + "\n".join(lines).replace(".LBB", f".L{n}_")
        for n, lines in enumerate(sequences)
    }
    module = on.handle("hipModuleLoadData", build_assembly(bodies, chip, lds=1024))
    memory = on.upload(np.zeros(16, np.uint32))
    for name in bodies:
        on.launch(on.handle("hipModuleGetFunction", module, name.encode()), 2, 64, [memory] * 2)
        on.library.hipDeviceSynchronize()
        yield capfd.readouterr().err


def llvm_is_wrong(report):
    """Where the ISA guides ask for more than LLVM 22 gives. All of these are warnings."""
    cases = [
        "onto one with another number of passes",
        "is overwritten after .* of the 19.*first: .*v_mfma_f64",
        "dot product.*second: .*v_s?mfma",
        "global_load_lds raises lgkmcnt",
    ]
    return any(re.search(case, report, re.DOTALL) for case in cases)


@pytest.mark.parametrize("chip", CHIPS)
def test_agreement_with_llc(chip, capfd):
    padded = padded_sequences(chip)
    found = list(reports(padded, chip, capfd))
    unexpected = [
        r + "\n".join(s) for s, r in zip(padded, found, strict=True) if r and not llvm_is_wrong(r)
    ]
    short = [s for lines, r in zip(padded, found, strict=True) if not r for s in shortened(lines)]
    missed = [
        "\n".join(s)
        for s, r in zip(short, reports(short, chip, capfd), strict=True)
        if "wait states" not in r
    ]
    assert len(short) > SEQUENCES / 2
    assert not unexpected, min(unexpected, key=len)
    assert not missed, min(missed, key=len)


def test_hazard_across_a_back_edge(capfd):
    loop = """
      s_mov_b32 s8, 1
      v_mov_b32 v2, 0
      s_nop 1
    again:
      v_mov_b32_dpp v3, v2 row_shr:1
      s_sub_u32 s8, s8, 1
      v_add_u32 v2, 1, v2
      {}
      s_cbranch_scc0 again
    """
    run_assembly(loop.format("s_nop 0"))
    with pytest.raises(HipError):
        run_assembly(loop.format(""))
    assert (
        "DPP reads a VGPR that a VALU instruction wrote after 1 of the 2" in capfd.readouterr().err
    )


def test_hazard_across_a_call(capfd):
    with pytest.raises(HipError):
        run_assembly("""
          s_call_b64 s[10:11], callee
          global_load_dword v2, v1, s[4:5]
          s_endpgm
        callee:
          v_mov_b32 v2, s4
          s_nop 0
          v_readfirstlane_b32 s4, v2
          s_setpc_b64 s[10:11]
        """)
    assert "after 1 of the 5 needed" in capfd.readouterr().err


SUMS = "v_mfma_f32_32x32x8_f16 v[8:23], v[0:1], v[0:1], 0\n"
READ = "\nv_mov_b32 v2, v8"
WIDE = "\nv_mfma_f32_16x16x128_f8f6f4 v[24:27], v[8:15], v[8:15], 0"
SWAPS = "v_permlane32_swap_b32 v2, v3\n{}\nv_permlane16_swap_b32 v4, v2"

# Code that is short of wait states as AMD's is, and like code that has no such excuse.
SHIPPED = {
    "taken branch": (
        "gfx942", SUMS + "s_nop 2\ns_cmp_eq_u32 s2, {}\ns_cbranch_scc1 on\ns_nop 0\non:" + READ,
        0, 1, "timed"),
    "passes over": ("gfx942", SUMS + "s_nop {}" + READ, 6, 5, "timed"),
    "packed f32": (
        "gfx942", SUMS + "{} v[2:3], v[0:1], v[0:1]" + READ, "v_pk_add_f32", "v_add_f64", "timed"),
    "another MFMA": (
        "gfx942", SUMS + "{}" + READ, SUMS.replace("8:23", "32:47"), "s_nop 0", "timed"),
    "lane swaps": ("gfx950", SWAPS, "v_permlane32_swap_b32 v5, v6", "s_nop 0", "timed"),
    "half of a factor": ("gfx950", "v_mov_b32 {}, 0" + WIDE, "v15", "v8", "disputed"),
    "unshuffled source": (
        "gfx942", "v_mov_b32 v2, 0\nv_mul_f32_dpp v3, {} row_newbcast:0", "v0, v2", "v2, v0",
        "disputed"),
    "rewritten SGPR": (
        "gfx950", "v_readlane_b32 s8, v0, 0\ns_mul_i32 {}, s8, 3\nv_mul_lo_u32 v2, v0, s8",
        "s8", "s9", "disputed"),
}  # fmt: skip


@pytest.mark.parametrize("name", SHIPPED)
def test_distances_that_amd_ships_are_warnings(name, capfd):
    chip, body, shipped, closer, kind = SHIPPED[name]
    body = "s_nop 1\n" + body
    run_assembly(body.format(shipped), chip, on=device(chip, strict=0))
    assert re.search(rf"warning: missing .*\[{kind}-wait-states\]", capfd.readouterr().err)
    for faulty, strict in [(shipped, 1), (closer, 0)]:
        with pytest.raises(HipError):
            run_assembly(body.format(faulty), chip, on=device(chip, strict=strict))
        assert "error: missing wait states" in capfd.readouterr().err
