"""Predicted times follow the documented rules, and reach the commands."""

import ctypes
import json
import shutil
from ctypes import c_size_t

import numpy as np
import pytest
from emulator_harness import Device, HipError, build_assembly, device
from test_emulator_counts import loop

MFMA = "v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[0:1], 0\n"
SETUP = "v_and_b32 v2, 63, v0\nv_lshlrev_b32 v3, 4, v2\ns_nop 1\n"
# The fields of a workload.
CYCLES, SLOWEST, LOADED, MISSED = 0, 3, 9, 10


def predicted(body, groups=1, block=256, chip="gfx950", size=1 << 20, lds=65536, **settings):
    on = device(chip, sample=1, counts="api", **settings)
    image = build_assembly(SETUP + body, chip, lds=lds, vgprs=16, agprs=16)
    module = on.handle("hipModuleLoadData", image)
    memory = on.handle("hipMalloc", c_size_t(size))
    on.launch(on.handle("hipModuleGetFunction", module, b"kernel"), groups, block, [memory] * 2)
    on.call("hipDeviceSynchronize")
    on.call("hipFree", memory)
    (kernel,) = on.counts()
    return kernel["predicted"]


def cycles_of(body, field=CYCLES, **options):
    """For one copy of the body among many."""
    few, many = (predicted(body * n, **options)["workload"][field] for n in (40, 140))
    return (many - few) / 100


@pytest.mark.parametrize(
    ("beside", "cycles"),
    [
        ("v_mov_b32 v9, 0\n" * 6, 32),
        ("v_mov_b32 v9, 0\n" * 8, 40),
        ("v_exp_f32 v9, v2\n" * 3, 32),
        ("v_pk_add_f32 v[8:9], v[2:3], v[2:3]\n", 36),
    ],
)
def test_what_overlaps_an_mfma(beside, cycles):
    assert cycles_of(MFMA + beside) == cycles


@pytest.mark.parametrize(
    ("waves", "stride", "cycles"),
    [(1, 16, 8), (1, 32, 8), (1, 64, 16), (4, 16, 16), (4, 32, 32), (4, 128, 128)],
)
def test_lds_reads_take_what_amd_measured(waves, stride, cycles):
    body = f"v_mul_u32_u24 v3, {stride}, v2\n"
    few, many = (
        predicted(body + "ds_read_b128 v[4:7], v3\n" * n, block=64 * waves)["workload"][CYCLES]
        for n in (40, 140)
    )
    assert (many - few) / 100 == cycles


def test_waves_of_a_simd_share_its_matrix_unit():
    assert [cycles_of(MFMA, block=block) for block in (64, 256, 512)] == [32, 32, 64]


def test_a_wait_exposes_latency_and_other_work_hides_it():
    load, wait = "global_load_dword v4, v1, s[4:5] sc1\n", "s_waitcnt vmcnt(0)\n"
    assert cycles_of(load + wait, SLOWEST) > 3000 and cycles_of(load + wait) < 250
    assert cycles_of(load + MFMA * 10 + wait) == pytest.approx(320, abs=8)
    assert predicted(loop(load + wait, 100))["limited_by"] == "memory latency"


@pytest.mark.parametrize(
    ("kibibytes", "groups", "fits"), [(32, 1, True), (64, 1, False), (32, 512, False)]
)
def test_l1_serves_what_fits_a_workgroups_part_of_it(kibibytes, groups, fits):
    # Each iteration reads the next KiB of a ring.
    step = f"""
      global_load_dword v4, v1, s[4:5]
      v_add_u32 v1, 1024, v1
      v_and_b32 v1, {1024 * kibibytes - 1}, v1
      s_waitcnt vmcnt(0)
    """
    workload = predicted(loop(step, 640), groups)["workload"]
    misses = kibibytes if fits else 640
    assert workload[LOADED] == groups * misses * 1024
    assert workload[SLOWEST] == pytest.approx(3000 * misses + 120 * (640 - misses), rel=0.2)


# Over several rounds, how two workgroups' iterations fall between each other varies with length.
@pytest.mark.parametrize(("groups", "error"), [(1, 0.01), (512, 0.01), (2304, 0.05)])
def test_sampled_iterations_predict_what_all_of_them_do(groups, error):
    step = "global_load_dword v4, v1, s[4:5] sc1\n" + MFMA * 6 + "s_waitcnt vmcnt(0)\ns_barrier\n"
    epilogue = "\n" + "s_nop 15\n" * 500

    def cycles(iterations):
        return np.array(predicted(loop(step, iterations) + epilogue, groups)["workload"][:4])

    # The first two are short enough to be replayed whole.
    few, more = cycles(100), cycles(300)
    assert cycles(4100) == pytest.approx(few + 20 * (more - few), rel=error)


@pytest.mark.parametrize(("groups", "rounds"), [(256, 1), (257, 2), (2560, 10), (2561, 11)])
def test_a_partial_round_takes_as_long_as_a_whole_one(groups, rounds):
    one, many = (predicted(loop(MFMA * 8), n, lds=160 << 10)["workload"] for n in (1, groups))
    assert many[CYCLES] == pytest.approx(rounds * one[CYCLES])


def test_the_clock_falls_under_load():
    idle, busy = (predicted(loop(MFMA * 20, 100), groups) for groups in (1, 256))
    assert idle["gigahertz"] == 2.4 and busy["gigahertz"] < 2 and busy["limited_by"] == "MFMA"


def test_workgroups_of_a_chiplet_share_their_misses():
    def missed(offset):
        body = f"{offset}\nv_add_u32 v1, s8, v1\nglobal_load_dword v4, v1, s[4:5]"
        workload = predicted(body, 256)["workload"]
        assert workload[LOADED] == 256 * 1024
        return workload[MISSED] / 1024

    assert missed("s_mov_b32 s8, 0") == 8
    assert missed("s_lshl_b32 s8, s2, 10") == 256


def test_a_huge_launch_is_sampled_and_is_bound_by_hbm():
    body = "s_lshl_b32 s8, s2, 12\nv_lshl_add_u32 v1, v0, 4, s8\n"
    body += "global_load_dwordx4 v[4:7], v1, s[4:5]"
    time = predicted(body, 1 << 20, size=1 << 32, lds=0)
    assert time["limited_by"] == "HBM bandwidth"
    assert 4 < (1 << 32) / time["microseconds"] / 1e6 < 8  # TB/s, of a nominal 8


def test_sampling_predicts_what_a_whole_run_does():
    body = SETUP + loop("global_load_dword v4, v1, s[4:5]\ns_waitcnt vmcnt(0)\n" + MFMA)
    on, memory = device("gfx950", counts="api"), np.zeros(1 << 18, np.uint32)
    on.run(build_assembly(body, "gfx950", lds=65536), "kernel", 300, 256, memory, memory)
    sampled = predicted(body.removeprefix(SETUP), 300)
    assert on.counts()[0]["predicted"]["microseconds"] == sampled["microseconds"]


def test_a_program_can_ask_for_samples(capfd):
    on, words = Device(chip="gfx950", counts="api"), np.zeros(300, np.uint32)
    body = "s_lshl_b32 s8, s2, 2\nv_mov_b32 v2, s8\nv_mov_b32 v3, 1\n" + loop("s_nop 0", 100)
    image = build_assembly(body + "\nglobal_store_dword v2, v3, s[4:5]", "gfx950")

    def run(instructions, memory=words):
        memory[:] = 0
        on.call("tilewrightEmulatorSample", ctypes.c_uint64(instructions))
        on.run(image, "kernel", 300, 64, memory, words.copy())
        return json.loads(on.library.tilewrightEmulatorCounts(1))

    sampled = run(10**6)
    assert sampled["sampled"] and 0 < words.sum() < 100
    assert run(100)["omitted_launches"] == 1
    assert run(10**6, words[:10])["omitted_launches"] == 1 and not capfd.readouterr().err
    whole = run(0)
    assert "sampled" not in whole and words.all()
    (kernel,) = sampled["kernels"]
    estimated = kernel.pop("estimated")
    assert {"waves", "instructions", "global_bytes_written"} <= estimated.keys() - kernel.keys()
    del kernel["predicted"]["workload"]
    assert [kernel | estimated] == whole["kernels"]


@pytest.mark.parametrize("settings", [{"sample": 0, "counts": "api"}, {}])
def test_sampling_can_be_forbidden_and_needs_counts(settings):
    with pytest.raises(HipError, match="hipErrorNotSupported"):
        device("gfx950", **settings).call("tilewrightEmulatorSample", ctypes.c_uint64(10**6))


def test_the_product_chooses_the_compute_units(capfd):
    large, small = (
        predicted(loop(MFMA * 8), 304, chip="gfx942", product=name)["workload"][CYCLES]
        for name in ("MI300X", "MI308X")
    )
    assert small == pytest.approx(4 * large)
    with pytest.raises(HipError):
        Device(chip="gfx950", product="MI300X")
    assert "choose MI355X" in capfd.readouterr().err


def test_constants_can_be_tried_on_a_workload():
    time, result = predicted(loop(MFMA, 100)), ctypes.c_double()
    workload = np.array(time["workload"])
    on = device("gfx950", sample=1, counts="api")
    on.call("tilewrightEmulatorPredict", workload.ctypes, c_size_t(1), None, ctypes.byref(result))
    assert result.value == pytest.approx(time["microseconds"], abs=1e-3)
    constants = np.array([10, 200, 0, 0, 0, 1, 1, 1, 1.0])
    arguments = workload.ctypes, c_size_t(1), constants.ctypes, ctypes.byref(result)
    on.call("tilewrightEmulatorPredict", *arguments)
    assert result.value == pytest.approx(10 + workload[CYCLES] / 2400)


MATMUL = """func.func @main(%a: tensor<128x256xf16>, %b: tensor<256x128xf16>,
    %c: tensor<128x128xf32>) -> tensor<128x128xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<128x256xf16>, tensor<256x128xf16>)
      outs(%c : tensor<128x128xf32>) -> tensor<128x128xf32>
  return %d : tensor<128x128xf32>
}"""


@pytest.fixture
def on_emulator(tilewright, write):
    source = write("matmul.mlir", MATMUL)

    def run(command, *flags):
        return tilewright(command, source, "--target=gfx942", "--device=emulator", *flags).stdout

    return run


def test_bench_and_explain_label_one_prediction(on_emulator):
    time = json.loads(on_emulator("bench", "--json"))["counts"]["predicted"]
    assert f"Predicted for an MI300X: {time['microseconds']} us" in on_emulator("bench")
    report = json.loads(on_emulator("explain", "--time", "--json"))
    total = sum(kernel["predicted_ms"] for kernel in report["kernels"])
    assert 1e3 * total == pytest.approx(time["microseconds"], abs=0.01)
    assert f"median error of {time['median_error_percent']}%" in report["prediction"]
    assert json.loads(on_emulator("explain", "--json")) == report
    table = on_emulator("explain")
    assert report["prediction"] in table and report["kernels"][0]["limited_by"] in table


def test_tune_chooses_by_predicted_time(on_emulator, tmp_path):
    def microseconds(*flags):
        report = json.loads(on_emulator("bench", "--json", *flags))
        return report["counts"]["predicted"]["microseconds"]

    plans = tmp_path / "plans.json"
    assert "by times predicted for an MI300X" in on_emulator("tune", "--candidates=4", "-o", plans)
    assert "predicted" in plans.read_text()
    assert microseconds(f"--tuning={plans}") <= microseconds()


def test_a_products_name_as_the_target_chooses_its_model(on_emulator):
    assert "predicted for an MI308X" in on_emulator("explain", "--time", "--target=mi308x")


def test_tune_chooses_the_same_plans_from_samples(on_emulator, tmp_path, monkeypatch):
    def tuned():
        on_emulator("tune", "--candidates=3", "-o", tmp_path / "plans.json")
        (kernel,) = json.loads((tmp_path / "plans.json").read_text())["kernels"]
        return kernel

    whole = tuned()
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SAMPLE", "1")
    sampled = tuned()
    assert sampled.pop("unchecked", False) == bool(whole["plan"])
    assert sampled == whole


def test_results_of_samples_come_with_a_warning(tilewright, write, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_SAMPLE", "1")
    flags = [write("matmul.mlir", MATMUL), "--target=gfx942", "--device=emulator"]
    assert "results are wrong" in tilewright("run", *flags, *["--input=random"] * 3).stderr
    assert not tilewright("bench", *flags).stderr


def matmul_of(size):
    return MATMUL.replace("128x", f"{size}x").replace("256x", f"{size}x")


EMULATED = ["--target=gfx942", "--device=emulator"]
POOR_PLAN = "tile_m=16,tile_n=16"


def test_the_table_of_a_long_call_has_only_estimates(tilewright):
    done = tilewright("bench", "-", *EMULATED, input=matmul_of(3072))
    exact, estimated = done.stdout.split("\n  estimated\n")
    assert "mfma cycles" not in exact and "--json or --strict gives them" in done.stderr
    # gfx942 does 256 f16 multiply-adds in a cycle.
    assert f" {3072**3 // 256}\n" in estimated


@pytest.mark.parametrize(("flags", "variable"), [(["--json"], ""), ([], "api")])
def test_a_long_call_runs_whole_if_counts_are_asked_for(tilewright, monkeypatch, flags, variable):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_COUNTS", variable)
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_CHECKS", "0")
    flags = [*flags, *EMULATED, f"--plan={POOR_PLAN}"]
    done = tilewright("bench", "-", *flags, input=matmul_of(1792))
    assert "exact counts take about" in done.stderr
    assert "estimated" not in done.stdout and "sampled" not in done.stdout
    assert str(1792**3 // 256) in done.stdout


def only_kernel(path):
    (kernel,) = json.loads(path.read_text())["kernels"]
    return kernel


@pytest.fixture
def candidates(tilewright, write, tmp_path):
    """Emits a folder whose default is so slow that another plan wins."""

    def emit(text, name):
        source, folder = write(f"{name}.mlir", text), tmp_path / name
        flags = [source, "--target=gfx942"]
        tilewright("tune", *flags, "--candidates=3", f"--emit-candidates={folder}")
        key = only_kernel(folder / "candidates.json")["key"]
        tilewright("compile", *flags, f"--plan={key}:{POOR_PLAN}", "-o", folder / "0.twm")
        return folder

    return emit


def test_tune_checks_the_winner_of_a_large_matmul(tilewright, candidates, tmp_path):
    source, plans = matmul_of(1280), tmp_path / "plans.json"
    folder = candidates(source, "right")
    # The same kernels with their operands exchanged are as fast, and wrong.
    wrong = candidates(source.replace("ins(%a, %b", "ins(%b, %a"), "wrong")
    command = ["tune", folder, "--device=emulator", "-o", plans]
    assert not tilewright(*command).stderr
    winner = only_kernel(plans)
    assert winner["plan"] and "unchecked" not in winner

    listed = only_kernel(folder / "candidates.json")["plans"]
    best = listed.index(winner["plan"])
    other = 3 - best
    shutil.copy(wrong / f"{best}.twm", folder)
    errors = tilewright(*command, code=1).stderr
    assert f"{listed[best]} is left out: result 0 of @main differs" in errors
    assert only_kernel(plans)["plan"] == listed[other] and "unchecked" not in only_kernel(plans)


def test_tune_marks_a_winner_that_is_too_large_to_check(tilewright, candidates, tmp_path):
    folder, plans = candidates(matmul_of(5120), "huge"), tmp_path / "plans.json"
    done = tilewright("tune", folder, "--device=emulator", "-o", plans)
    assert "marks 1 plan as unchecked" in done.stderr and "(unchecked)" in done.stdout
    assert only_kernel(plans)["unchecked"]
    flags = ["--target=gfx942", f"--tuning={plans}", "-o", tmp_path / "tuned.twm"]
    assert not tilewright("compile", tmp_path / "huge.mlir", *flags).stderr


@pytest.mark.parametrize(
    ("flag", "cause"), [("--target=gfx90a", "no model of gfx90a"), ("--counts=t", "the same file")]
)
def test_emulate_refuses_a_trace_that_would_be_lost(tilewright, flag, cause):
    assert cause in tilewright("emulate", "--trace=t", flag, "--", "true", code=2).stderr


def test_a_small_matmul_runs_whole(tilewright, write, tmp_path):
    flags = [write("small.mlir", MATMUL), "--target=gfx942", "--device=emulator"]
    assert "sampled" not in json.loads(tilewright("bench", *flags, "--json").stdout)["counts"]
    assert not tilewright("tune", *flags, "--candidates=2", "-o", tmp_path / "plans.json").stderr


def test_explain_names_the_dynamic_sizes_that_it_chose(tilewright):
    source = MATMUL.replace("128x256", "?x256").replace("128x128", "?x128")
    table = tilewright("explain", "-", "--target=gfx950", "--dynamic-size=77", input=source).stdout
    assert "for @main(77x256xf16, 256x128xf16, 77x128xf32)" in table


# The host program reads a kernel's result, which sampling would leave wrong.
BRANCHES_ON_A_RESULT = """func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %last = arith.constant 4095 : index
  %zero = arith.constant 0.0 : f32
  %y = arith.mulf %x, %x : tensor<4096xf32>
  %square = tensor.extract %y[%last] : tensor<4096xf32>
  %positive = arith.cmpf ogt, %square, %zero : f32
  %z = scf.if %positive -> tensor<4096xf32> {
    %more = arith.addf %y, %x : tensor<4096xf32>
    scf.yield %more : tensor<4096xf32>
  } else {
    scf.yield %y : tensor<4096xf32>
  }
  return %z : tensor<4096xf32>
}"""


@pytest.mark.parametrize(
    ("source", "target", "with_time"),
    [(BRANCHES_ON_A_RESULT, "gfx942", True), (MATMUL, "gfx90a", False)],
)
def test_explain_has_no_times_where_samples_give_none(tilewright, source, target, with_time):
    command = ["explain", "-", f"--target={target}", "--device=emulator"]
    done = tilewright(*command, input=source)
    assert "predicted" not in done.stdout and not done.stderr
    if with_time:
        assert "predicted" in tilewright(*command, "--time", input=source).stdout


def test_trace_shows_waves_and_stalls(on_emulator, tmp_path):
    on_emulator("bench", f"--trace={tmp_path / 'trace.json'}")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [e for e in events if e["ph"] == "X" and (e["pid"], e["tid"]) == (1, 1)]
    assert {"mfma", "vmem", "stall: memory"} <= {event["name"] for event in slices}
    ends = [event["ts"] + event["dur"] for event in slices[:-1]]
    assert ends == pytest.approx([event["ts"] for event in slices[1:]])
