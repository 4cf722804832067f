"""The counts are exact, and the issue model follows its documented rules."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from emulator_harness import CHIPS, LIBRARY, build_assembly, build_hip, device, run_assembly


def counted(body, chip="gfx942", **options):
    on = device(chip, counts="api")
    run_assembly(body, chip, on=on, **options)
    (kernel,) = on.counts()
    return kernel


def loop(body, times=10, label="again", counter="s20"):
    return f"""s_mov_b32 {counter}, {times - 1}
      {label}:
      {body}
      s_sub_u32 {counter}, {counter}, 1
      s_cbranch_scc0 {label}
    """


def gemm(name, chip, k=256):
    on = device(chip, counts="api")
    a, c = np.ones((128, k), np.float16), np.zeros((128, 128), np.float32)
    on.run(build_hip("gemm.hip", chip), name, 1, 256, a, a.copy(), c, 128, k)
    (kernel,) = on.counts()
    return kernel


@pytest.mark.parametrize(("chip", "cycles"), [("gfx90a", 32), ("gfx942", 16)])
def test_gemm_totals(chip, cycles):
    kernel = gemm("plain", chip)
    mfmas = 128 * 128 * 256 // 16**3
    assert (kernel["name"], kernel["launches"], kernel["waves"]) == ("plain", 1, 4)
    assert kernel["instructions"]["mfma"] == mfmas and kernel["mfma_cycles"] == mfmas * cycles
    assert kernel["instructions"]["barrier"] == 4 * 2 * 8
    assert kernel["global_bytes_written"] == 128 * 128 * 4
    # The rest is the arguments.
    assert 0 < kernel["global_bytes_read"] - 2 * 128 * 256 * 2 <= 4 * 32
    assert kernel["lds_bytes"] == 20480
    assert kernel["occupancy"] == {"waves_per_simd": 3, "workgroups_per_cu": 3, "limited_by": "LDS"}
    assert kernel["hottest_loop"]["iterations"] == 4 * 8
    assert kernel["hottest_loop"]["per_iteration"]["instructions"]["mfma"] == 32


@pytest.mark.parametrize("chip", CHIPS)
def test_pipelined_gemm_is_ranked_ahead(chip):
    plain, pipelined = (gemm(name, chip)["hottest_loop"] for name in ("plain", "pipelined"))
    assert (
        pipelined["modelled"]["stall_cycles"]["vmem"]
        < plain["modelled"]["stall_cycles"]["vmem"] / 2
    )
    key, full = "simd_cycles_per_iteration", "modelled_at_full_occupancy"
    assert pipelined["modelled"][key] < 0.8 * plain["modelled"][key]
    # With enough waves to hide the loads, both may keep the matrix unit busy.
    assert pipelined[full][key] <= plain[full][key]


@pytest.mark.parametrize(
    ("chip", "access", "stride", "conflicts"),
    [
        ("gfx942", "ds_read_b32 v4, v2", 4, 0),
        ("gfx942", "ds_read_b32 v4, v2", 0, 0),
        ("gfx942", "ds_read_b32 v4, v2", 8, 2),
        ("gfx942", "ds_read_b32 v4, v2", 128, 62),
        ("gfx950", "ds_read_b32 v4, v2", 128, 31),
        ("gfx942", "ds_read_b64 v[4:5], v2", 16, 4),
        ("gfx942", "ds_read_b128 v[4:7], v2", 16, 0),
        ("gfx950", "ds_read_b128 v[4:7], v2", 16, 0),
        ("gfx942", "ds_write_b128 v2, v[4:7]", 128, 56),
    ],
)
def test_bank_conflicts(chip, access, stride, conflicts):
    kernel = counted(f"v_mul_u32_u24 v2, {stride}, v0\n{access}", chip, lds=8192)
    assert kernel["lds_bank_conflict_cycles"] == conflicts


@pytest.mark.parametrize(
    ("stride", "offset", "transactions"), [(4, 0, 4), (4, 4, 5), (0, 0, 1), (64, 0, 64)]
)
def test_transactions(stride, offset, transactions):
    kernel = counted(
        f"v_mul_u32_u24 v2, {stride}, v0\nglobal_load_dword v3, v2, s[4:5] offset:{offset}"
    )
    # The prologue loads 16 bytes of arguments.
    assert (kernel["global_bytes_read"], kernel["global_transactions"]) == (
        16 + 256,
        1 + transactions,
    )


def test_hottest_loop_is_the_inner_one():
    inner = loop("v_mov_b32 v2, 0", 50, "inner", "s21")
    kernel = counted(loop("s_nop 0", 20, "first") + loop("v_mov_b32 v3, 0\n" * 9 + inner, 3))
    assert kernel["instructions"]["valu"] == 1 + 3 * (9 + 50)
    assert kernel["hottest_loop"]["iterations"] == 150
    assert kernel["hottest_loop"]["per_iteration"]["instructions"]["total"] == 3
    assert counted("s_nop 0")["hottest_loop"] is None


def test_model_rules():
    def model(body, **options):
        return counted(loop(body), **options)["hottest_loop"]["modelled"]

    assert model("v_mov_b32 v2, 0\nv_exp_f32 v3, v0")["cycles_per_iteration"] == 4 + 16 + 8
    # Four transactions and the latency, and then the wait, the subtraction and the branch.
    load = model("global_load_dword v2, v1, s[4:5]\ns_waitcnt vmcnt(0)")
    assert (load["cycles_per_iteration"], load["stall_cycles"]["vmem"]) == (4 + 500 + 12, 500)
    mfma = "v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[0:1], a[0:15]"
    assert model(mfma)["cycles_per_iteration"] == 32
    shared = model(mfma, block=512)
    assert (shared["waves_per_simd"], shared["cycles_per_iteration"]) == (2, 64)


def test_launches_add_up_until_they_are_read():
    on, image = device(counts="api"), build_assembly("s_nop 0", "gfx942")
    kernel = on.handle("hipModuleGetFunction", on.handle("hipModuleLoadData", image), b"kernel")
    for groups in (2, 5):
        on.launch(kernel, groups, 100, [kernel, kernel])
    table = " ".join(on.library.tilewrightEmulatorCounts(0).decode().split())
    assert "kernel kernel launches 2 workgroups 7 waves 14 instructions total 70," in table
    assert on.counts() == []


def test_counts_at_exit(tmp_path):
    def run(destination):
        program = f"import ctypes; ctypes.CDLL({str(LIBRARY)!r}).hipInit(0)"
        environment = {**os.environ, "TILEWRIGHT_EMULATOR_COUNTS": destination}
        return subprocess.run(
            [sys.executable, "-c", program],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        ).stderr

    assert "not a GPU" in run("-")
    assert run("api") == run(str(tmp_path / "counts.json")) == ""
    assert json.loads((tmp_path / "counts.json").read_text())["emulated"] is True
