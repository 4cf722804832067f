"""Matmuls whose loads and reads are dealt out between their MFMAs. All sums here are exact."""

import json
import re

import numpy as np
import pytest
from generator.small_elements import E2M1, E4M3, E4M3FNUZ, E8M0
from matmul_cases import Matmuls
from test_gpu_convolutions import HWC, Convolution
from test_gpu_siblings import Gated
from test_gpu_small_floats import Matmul, block_scaled

CHIPS = ["gfx942", "gfx950"]


@pytest.fixture
def interleaved(tilewright, tmp_path):
    """As `run`, but every matmul's usual version must be interleaved. It keeps their `plans`,
    and counts the `copies` that reorder an operand."""

    def call(text, inputs, *flags, results=1):
        module = tmp_path / "module.twm"
        tilewright("compile", "-", "-o", module, *flags, input=text)
        kernels = json.loads(tilewright("explain", module, "--json").stdout)["kernels"]
        usual = [kernel for kernel in kernels if kernel["name"].endswith("_matrix")]
        call.plans = [kernel["plan"] for kernel in usual]
        call.copies = sum("relayout=1" in kernel["plan"] for kernel in kernels)
        assert usual
        assert all("interleave=1" in plan for plan in call.plans), call.plans
        if "--backend=llvm" in flags:
            assert not any(kernel["resources"]["scratch_bytes"] for kernel in usual)
        arguments = [f"--output=@{tmp_path}/out{i}.npy" for i in range(results)]
        for i, value in enumerate(inputs):
            if not isinstance(value, str):
                np.save(tmp_path / f"in{i}.npy", value)
                value = f"@{tmp_path}/in{i}.npy"
            arguments.append(f"--input={value}")
        tilewright("run", module, "--strict", *arguments)
        return [np.load(tmp_path / f"out{i}.npy") for i in range(results)]

    return call


def flags_for(chip, plan, backend="llvm"):
    return f"--target={chip}", f"--backend={backend}", f"--plan=interleave=1,{plan}"


@pytest.mark.parametrize("backend", ["llvm", "direct"])
@pytest.mark.parametrize("chip", CHIPS)
def test_types_and_layouts(interleaved, matmuls, chip, backend):
    """K goes more than once round the stages, but for the last two, which end inside a step."""
    matmuls.add("f16", 70, 72, 576, "mk,nk").add("bf16", 64, 136, 448, "mk,kn")
    matmuls.add("f16", 72, 40, 448, "km,kn").add("i8", 33, 64, 896, "mk,nk")
    matmuls.add("f16", 40, 64, 200, "mk,kn").add("bf16", 50, 48, 40, "mk,nk")
    matmuls.check(interleaved, *flags_for(chip, "split=1", backend))


@pytest.mark.parametrize(
    ("chip", "plan", "order", "backend"),
    [
        ("gfx950", "tile_m=256,tile_n=256,waves_m=2,waves_n=2", "mk,nk", "llvm"),
        ("gfx950", "tile_m=256,tile_n=256,waves_m=1,waves_n=4", "mk,kn", "direct"),
        ("gfx950", "tile_m=96,tile_n=160", "km,kn", "llvm"),
        ("gfx950", "tile_m=32,tile_n=128,tile_k=128", "mk,nk", "llvm"),
        ("gfx942", "tile_m=256,tile_n=256,waves_m=2,waves_n=2", "mk,nk", "direct"),
        ("gfx942", "tile_m=160,tile_n=128", "mk,kn", "llvm"),
        ("gfx942", "tile_m=128,tile_n=96,stages=2", "mk,nk", "llvm"),
    ],
)
def test_tiles(interleaved, matmuls, chip, plan, order, backend):
    matmuls.add("f16", 264, 264, 512, order)
    matmuls.check(interleaved, *flags_for(chip, f"{plan},split=1", backend))
    assert set(plan.split(",")) <= set(interleaved.plans[0].split())


@pytest.mark.parametrize("chip", CHIPS)
def test_a_split_and_dynamic_sizes(interleaved, tmp_path, chip):
    Matmuls(tmp_path).add("f16", 40, 64, 960, "mk,nk").check(
        interleaved, *flags_for(chip, "split=3")
    )
    assert "split=3" in interleaved.plans[0]
    # The second takes the version for any sizes.
    for k in (328, 77):
        Matmuls(tmp_path).add("f16", 40, 72, k, "mk,nk", dynamic=True).check(
            interleaved, *flags_for(chip, "tile_m=64,tile_n=64,relayout=0")
        )


@pytest.mark.parametrize("chip", CHIPS)
def test_siblings_with_a_narrow_result(interleaved, chip):
    case = Gated(70, 136, 320, "halves", dynamic=True)
    case.check(interleaved, *flags_for(chip, "tile_m=64,tile_n=128,waves_n=2,split=1"))
    assert "pairs_fragments=1" in interleaved.plans[0]


@pytest.mark.parametrize("chip", CHIPS)
def test_padded_convolutions(interleaved, chip):
    for case in Convolution(1, 64, 72), Convolution(2, 24, 40, stride=2, layout=HWC):
        case.check(interleaved, *flags_for(chip, "split=1"))


@pytest.mark.parametrize(
    ("chip", "case", "plan"),
    [
        ("gfx942", Matmul(E4M3FNUZ, E4M3FNUZ, blocks=20), "split=1"),
        ("gfx942", Matmul(E4M3, E4M3, blocks=20), "split=1"),
        ("gfx950", Matmul(E4M3, E4M3, 100, 70, 28), "tile_m=96,tile_n=64,tile_k=128,split=1"),
        ("gfx950", Matmul(E2M1, E2M1, blocks=48, scaled=True), "relayout=0,split=1"),
        ("gfx950", Matmul(E2M1, E2M1, 100, blocks=48, scaled=True), "relayout=1,split=2,tile_m=96"),
        ("gfx950", Matmul(E4M3, E2M1, blocks=21, scaled=True), "relayout=1,split=1"),
    ],
    ids=range(6),
)
def test_small_floats(interleaved, chip, case, plan):
    case.check(interleaved, *flags_for(chip, plan))
    assert interleaved.copies == 2 * ("relayout=1" in plan)


@pytest.mark.parametrize("backend", ["llvm", "direct"])
def test_shuffled_scales_follow_paired_fragments(interleaved, backend):
    case, out = Matmul(E2M1, E2M1, 40, 136, 32, scaled=True), "tensor<40x136xf32>"
    narrow = out.replace("f32", "f16")
    text = case.text.replace(f"-> ({out})", f"-> {narrow}").replace(
        f"return %r : {out}", f"%h = arith.truncf %r : {out} to {narrow}\nreturn %h : {narrow}"
    )
    rng, inputs, factors = np.random.default_rng(0), [], []
    for rows in (case.m, case.n):
        data, scales = rng.integers(-2, 3, (rows, 32, 32)), 2.0 ** rng.integers(-1, 2, (rows, 32))
        inputs += [E2M1.to_file(data.astype(float)), E8M0.to_file(scales)]
        factors.append(data * scales[..., None])
    flags = flags_for("gfx950", "tile_n=128,waves_n=2,relayout=1,split=1", backend)
    [got] = interleaved(text, [*inputs, np.zeros((case.m, case.n), np.float32)], *flags)
    assert "pairs_fragments=1" in interleaved.plans[0]
    assert interleaved.copies == 2
    np.testing.assert_array_equal(got, np.einsum("mkl,nkl->mn", *factors).astype(np.float16))


@pytest.mark.parametrize(
    ("chip", "small", "k", "plan", "backend"),
    [
        ("gfx942", E4M3FNUZ, 640, "tile_m=96,tile_n=128,tile_k=128", "llvm"),
        ("gfx942", E4M3, 848, "tile_m=32,tile_n=32,tile_k=256", "direct"),
        ("gfx950", E4M3, 640, "tile_m=96,tile_n=256,tile_k=128", "llvm"),
        ("gfx950", E4M3, 1024, "tile_m=32,tile_n=64,tile_k=256", "direct"),
    ],
    ids=range(4),
)
def test_scales_for_blocks_of_128(interleaved, chip, small, k, plan, backend):
    rng, m, n = np.random.default_rng(0), 70, 260
    a, b = (small.nearest(rng.integers(-12, 13, (side, k)) / 2) for side in (m, n))
    s, t = (rng.integers(1, 8, (side, -(-k // 128))) / 4 for side in (m, 3))
    inputs = [small.to_file(a), small.to_file(b), *map(np.float32, (s, t, np.zeros((m, n))))]
    flags = flags_for(chip, f"{plan},split=1", backend)
    [got] = interleaved(block_scaled(small, m, n, k), inputs, *flags)
    left, right = a * s.repeat(128, 1)[:, :k], b * t.repeat(128, 0).repeat(128, 1)[:n, :k]
    np.testing.assert_array_equal(got, left @ right.T)


@pytest.mark.parametrize("order", ["mk,nk", "mk,kn"])
def test_the_loop_only_multiplies_reads_and_copies(run, matmuls, tmp_path, monkeypatch, order):
    """A step of a 256 x 256 tile never waits for all its copies, and has no bank conflict."""
    matmuls.add("f16", 256, 256, 1536, order)
    flags = flags_for("gfx950", "tile_m=256,tile_n=256,waves_m=2,waves_n=2,split=1")
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_COUNTS", str(tmp_path / "counts.json"))
    matmuls.check(run, *flags, f"--dump-dir={tmp_path}")
    (code,) = (path.read_text() for path in tmp_path.glob("*.s"))
    loop = max(re.findall(r"^(\.LBB\w+):(.*?)s_cbranch\w+ \1$", code, re.MULTILINE | re.DOTALL))[1]
    counts = [len(re.findall(word, loop)) for word in ("v_mfma", " lds$|lds\n", "s_barrier")]
    assert counts == [128, 16, 1]
    assert re.findall(r"vmcnt\((\d+)\)", loop) == ["8"]
    assert not re.search("v_accvgpr|ds_write|scratch_", loop)
    (kernel,) = json.loads((tmp_path / "counts.json").read_text())["kernels"]
    assert kernel["lds_bank_conflict_cycles"] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("interleave:8 await", "interleave:7 await", "must multiply each step once"),
        ("read_late:0", "multiply:0", 'cannot have "multiply:0"'),
        ("read_late:0", "", "multiplies fragments that it has not read"),
        ("read_early:1", "", "does not finish as much as it starts"),
        ("read_late:0", "read_late:0 deposit_lhs:1", "deposits what it has not fetched"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(tilewright_opt, matmuls, old, new, message):
    planning = ["--tw-input", "--tw-form-kernels", "--tw-fuse-kernels", "--tw-plan-kernels"]
    target = "--tw-set-target=target=gfx950 plan=interleave=1,split=1"
    text = tilewright_opt(target, *planning, input=matmuls.add("f16", 64, 64, 512).text).stdout
    assert old in text
    failure = tilewright_opt("--tw-emit-kernels", input=text.replace(old, new), code=1)
    assert message in failure.stderr


def test_a_card_with_fewer_compute_units_gets_larger_tiles(explain, run, tmp_path):
    def tiles_on(card):
        text = Matmuls(tmp_path).add("f16", 1024, 1024, 512, "mk,nk").text
        (kernel,) = explain(text, f"--target={card}", "--plan=split=1", "--codegen-opt=0")
        m, n = (int(re.search(rf"tile_{side}=(\d+)", kernel["plan"])[1]) for side in "mn")
        return -(-1024 // m) * -(-1024 // n)

    assert tiles_on("mi308x") < tiles_on("mi300x")
    Matmuls(tmp_path).add("f16", 64, 64, 256).check(run, "--target=mi308x")
