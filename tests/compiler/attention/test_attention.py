"""`tw.attention` against NumPy. AMD code runs on the emulator; NVIDIA code, if there is a GPU."""

import json
import re

import numpy as np
import pytest
from attention_cases import GROUPS, SPLIT, Case, Program, log_sum_exp, tensor
from gpus import require_gpu_for

AMD = ["gfx90a", "gfx942", "gfx950"]
NVIDIA = ["sm_80", "sm_90"]
SETTINGS = [
    *(f"--target={target}" for target in ["cpu", *AMD, *NVIDIA]),
    "--target=gfx90a --backend=direct",
    "--cpu=x86-64",
]


@pytest.fixture
def check(run):
    def check_cases(cases, *flags):
        for flag in flags:
            require_gpu_for(flag.removeprefix("--target="))
        program = Program(cases)
        program.check(run(program.text, program.inputs(), *flags, results=len(program.expected)))

    return check_cases


def attention(query, key, element="f16", causal=False):
    q, k = tensor(query, element), tensor(key, element)
    return f"""func.func @main(%q: {q}, %k: {k}, %v: {k}) -> {q} {{
      %r = tw.attention {"causal" * causal} %q, %k, %v : ({q}, {k}, {k}) -> {q}
      return %r : {q}
    }}"""


@pytest.mark.parametrize("flags", SETTINGS)
@pytest.mark.parametrize("group", GROUPS)
def test_values(check, group, flags):
    check(GROUPS[group], *flags.split())


@pytest.mark.parametrize("flags", ["-O0", "-O0 --target=gfx942"])
def test_the_plain_path(check, flags):
    check(GROUPS["masks"] + GROUPS["groups"] + GROUPS["log_sum_exp"], *flags.split())


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_f64_and_single_queries_and_keys(check, target):
    cases = [Case(21, 70, 9, "f64", causal=True), Case(1, 300, 64), Case(40, 1, 8), Case(9, 9, 1)]
    check(cases, f"--target={target}")


@pytest.mark.parametrize("target", ["cpu", *AMD, *NVIDIA])
def test_split_keys(check, target):
    plan = "split=3,mma_m=32" if target == "gfx950" else "split=4"
    check(SPLIT, f"--target={target}", f"--plan={plan}")


@pytest.mark.parametrize("target", ["cpu", "gfx942", *NVIDIA])
def test_split_keys_take_one_more_kernel(explain, target):
    kernels = explain(Program(SPLIT).text, f"--target={target}", "--plan=split=4")
    attentions = [kernel for kernel in kernels if kernel["path"] == "attention"]
    assert all("split=4" in kernel["plan"] for kernel in attentions)
    # Each case has a line of its own, and with dynamic sizes several versions of its kernels.
    for part in attentions, [kernel for kernel in kernels if kernel not in attentions]:
        assert len({kernel["source"] for kernel in part}) == len(SPLIT)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_a_sweep_reaches_the_splits(tilewright, target):
    def plans(keys):
        text = Program([Case(9, keys, 16, heads=(), mask=("i1", 9), log_sum_exp=True)]).text
        flags = [
            "--sweep",
            f"--target={target}",
            *["--plan=tile_m=32,tile_n=32"] * (target != "cpu"),
        ]
        printed = tilewright("verify", "-", *flags, input=text).stdout
        return max(map(int, re.findall(r"(\d+) plans, all right", printed)), default=1)

    # One part has at least 64 keys.
    assert plans(200) > plans(64)


def test_more_keys_than_the_cpu_adds_in_a_row(check):
    check([Case(9, 9001, 8, "f32"), Case(17, 4097, 6, "f32", mask=("i1", 17), dynamic=(-1, -2))])


def test_equal_values_survive_many_keys_on_the_cpu(run):
    inputs = ["9x8xf32=0", "500000x8xf32=0", "500000x8xf32=0.1"]
    (got,) = run(attention((9, 8), (500_000, 8), "f32"), inputs)
    np.testing.assert_allclose(got, 0.1, rtol=2e-6)


@pytest.mark.parametrize("target", ["gfx950", "sm_80", "sm_90"])
@pytest.mark.parametrize("tile", ["tile_m=128,tile_n=32", "tile_m=32,tile_n=64"])
def test_tiles(check, target, tile):
    check([Case(150, 170, 64, causal=True)], f"--target={target}", f"--plan={tile}")


@pytest.mark.parametrize("target", NVIDIA)
def test_every_case_is_fused_for_nvidia(explain, target):
    cases = GROUPS["masks"] + GROUPS["large_heads"][:2] + GROUPS["log_sum_exp"]
    kernels = explain(Program(cases).text, f"--target={target}")
    assert {kernel["path"] for kernel in kernels} == {"attention"}
    assert len({kernel["source"] for kernel in kernels}) == len(cases)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("cpu", ""), *((chip, "v_mfma") for chip in AMD), ("sm_80", "mma"), ("sm_90", "wgmma")],
)
def test_the_vae_stores_no_scores(explain, target, instruction):
    (kernel,) = explain(attention([16384, 512], [16384, 512]), f"--target={target}")
    assert kernel["path"] == "attention"
    assert kernel.get("instruction", "").startswith(instruction)
    assert kernel["resources"].get("spills", 0) == 0


def test_decoding_stays_written_out_and_in_f16(explain):
    kernels = explain(attention([4, 32, 1, 128], [4, 8, 8192, 128]), "--target=gfx942")
    matmuls = [kernel["instruction"] for kernel in kernels if kernel["path"] == "matrix"]
    assert matmuls == ["v_mfma_f32_16x16x16_f16"] * 2


@pytest.mark.parametrize("target", ["cpu", "gfx90a"])
def test_extreme_scores(run, target):
    """A long tail of weights that f16 holds only as denormals, huge scores, and a NaN."""
    q, k = np.zeros((16, 16), np.float16), np.zeros((2048, 16), np.float16)
    v = np.ones_like(k)
    q[:, 0], k[0, 0], v[0] = 1, 44, -1
    q[1, 1], k[:, 1], q[1, 0] = 60000, 60000, 0
    q[2, 0] = np.nan
    (got,) = run(attention(q.shape, k.shape), [q, k, v], f"--target={target}")
    tail = 2047 * np.exp(-11)
    np.testing.assert_allclose(got[0], (tail - 1) / (tail + 1), atol=1e-3)
    np.testing.assert_allclose(got[1], 2046 / 2048, atol=1e-3)
    assert np.isnan(got[2]).all()


def test_causal_attention_skips_the_hidden_keys(tilewright):
    def counts(causal):
        flags = ["--target=gfx942", "--plan=tile_m=64,tile_n=64", "--json"]
        text = attention([512, 64], [512, 64], causal=causal)
        report = json.loads(tilewright("bench", "-", *flags, input=text).stdout)
        return report["counts"]["kernels"][0]

    whole, causal = counts(False), counts(True)
    # Of 8 x 8 tiles, those on and below the diagonal.
    assert causal["instructions"]["mfma"] * 64 == whole["instructions"]["mfma"] * 36
    assert whole["lds_bank_conflict_cycles"] == 0


def test_the_reference_agrees(tilewright):
    tilewright("verify", "-", "--target=gfx942", input=Program(GROUPS["groups"][:1]).text)


# Each op's arguments after the query, key and value, and the shape of its log-sum-exp.
ATEN = {
    "flash_attention_for_cpu": ("zero false mask none", (1, 2, 9)),
    "flash_attention": ("zero false false none", (1, 2, 9)),
    "efficient_attention": ("mask true zero false none", (1, 2, 32)),
    "cudnn_attention": ("mask true zero false false none", (1, 2, 9, 1)),
}


@pytest.mark.parametrize("name", ATEN)
def test_the_log_sum_exp_of_aten_ops(run, name):
    words, shape = ATEN[name][0].split(), ATEN[name][1]
    types = {"zero": "!torch.float", "none": "!torch.none", "mask": "!mask"}
    text = f"""!x = !torch.vtensor<[1,2,9,8],f32>
    !mask = !torch.vtensor<[9,9],f32>
    !lse = !torch.vtensor<[{",".join(map(str, shape))}],f32>
    func.func @main(%q: !x, %k: !x, %v: !x, %mask: !mask) -> !lse {{
      %zero = torch.constant.float 0.0
      %true = torch.constant.bool true
      %false = torch.constant.bool false
      %none = torch.constant.none
      %r:2 = torch.operator "torch.aten._scaled_dot_product_{name}"
        (%q, %k, %v, {", ".join(f"%{word}" for word in words)})
        : (!x, !x, !x, {", ".join(types.get(word, "!torch.bool") for word in words)}) -> (!x, !lse)
      return %r#1 : !lse
    }}"""
    case = Case(9, 9, 8, "f32", mask=("f32", 9))
    q, k, _, mask = inputs = [x for x, _ in case.draw(np.random.default_rng(0))]
    want = log_sum_exp(q @ k.swapaxes(-1, -2) * 8**-0.5 + (mask if "mask" in words else 0))
    (got,) = run(text, inputs)
    assert got.shape == shape
    got = got.reshape(1, 2, -1)
    np.testing.assert_allclose(got[..., :9], np.where(want == -np.inf, 0, want), atol=1e-5)
    assert (got[..., 9:] == np.inf).all()


def test_the_log_sum_exp_is_refused_in_another_type(tilewright):
    text = Program([Case(9, 9, 4, heads=(), log_sum_exp=True)]).text.replace("9xf32", "9xf16")
    error = tilewright.error("explain", "-", input=text)
    assert "log-sum-exp of 'tensor<9xf32>', not 'tensor<9xf16>'" in error


def test_lengths_that_disagree_at_run_time(tilewright):
    text = Program([Case(9, 9, 4, heads=(), dynamic=(-2,))]).text
    inputs = [f"--input={length}x4xf16" for length in (9, 9, 8)]
    message = tilewright.error("run", "-", *inputs, input=text)
    assert "sizes disagree" in message
    assert "tw.attention" in message


@pytest.mark.parametrize(
    ("types", "result", "message"),
    [
        ("4x8xf16 4x8xf32 4x8xf16", "4x8xf16", "one float type and one rank"),
        ("4x8xi8 4x8xi8 4x8xi8", "4x8xi8", "one float type and one rank"),
        ("8xf16 8xf16 8xf16", "8xf16", "rank of at least 2"),
        ("4x8xf16 4x7xf16 4x8xf16", "4x8xf16", "different head sizes"),
        ("4x8xf16 5x8xf16 4x8xf16", "4x8xf16", "different lengths"),
        ("3x4x8xf16 2x4x8xf16 2x4x8xf16", "3x4x8xf16", "cannot share the heads"),
        ("4x8xf16 4x8xf16 4x6xf16", "4x8xf16", "gives 'tensor<4x6xf16>'"),
        ("4x8xf16 4x8xf16 4x8xf16 4xi8", "4x8xf16", "mask of floats or of i1"),
        ("4x8xf16 4x8xf16 4x8xf16 3x4xi1", "4x8xf16", "cannot broadcast the mask"),
    ],
)
def test_refusals(tilewright, types, result, message):
    types = [f"tensor<{type_}>" for type_ in types.split()]
    names = [f"%a{i}" for i in range(len(types))]
    text = f"""func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))}) {{
      %r = tw.attention {", ".join(names)} : ({", ".join(types)}) -> tensor<{result}>
      return
    }}"""
    error = tilewright.error("explain", "-", input=text)
    assert message in error
    assert ":2:12:" in error
