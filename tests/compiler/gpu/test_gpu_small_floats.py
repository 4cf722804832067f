"""fp8, fp4 and MX scales: their conversions, and the matrix instructions that take them."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from generator.small_elements import E2M1, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0, SMALL_FLOATS
from gpus import require_gpu_for

AMD = [
    f"--target={chip} --backend={backend}"
    for chip in ("gfx90a", "gfx942", "gfx950")
    for backend in ("llvm", "direct")
]
NVIDIA = ["--target=sm_80", "--target=sm_90"]


def flags_to_run(setting):
    flags = setting.split()
    require_gpu_for(flags[0].removeprefix("--target="))
    return flags


def function(arguments, lines, results):
    """Arguments and results map names to types."""
    listed = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    kinds = ", ".join(results.values())
    body = "\n".join([*lines, f"return {', '.join(results)} : {kinds}"])
    return f"func.func @main({listed}) -> ({kinds}) {{\n{body}\n}}"


@pytest.mark.parametrize("setting", ["--target=cpu", *AMD, *NVIDIA])
def test_conversions_of_every_bit_pattern(run, setting):
    """Each code is widened. Every bf16 is narrowed, and so are the f32s on either side of it."""
    bits = (np.arange(2**16, dtype=np.uint32)[:, None] << 16) + np.uint32([0, 1, 2**16 - 1])
    numbers = bits.ravel()[:-1].view(np.float32)
    arguments, lines, results = {"%x": f"tensor<{numbers.size}xf32>"}, [], {}
    for small in SMALL_FLOATS:
        codes, wide = (f"tensor<{len(small.table)}x{element}>" for element in (small, "f32"))
        arguments[f"%{small}"] = codes
        results |= {f"%w{small}": wide, f"%n{small}": f"tensor<{numbers.size}x{small}>"}
        lines.append(f"%w{small} = arith.extf %{small} : {codes} to {wide}")
        lines.append(f"%n{small} = arith.truncf %x : {arguments['%x']} to {results[f'%n{small}']}")
    inputs = [numbers, *(np.arange(len(small.table)).astype(np.uint8) for small in SMALL_FLOATS)]
    flags = flags_to_run(setting) if setting != "--target=cpu" else []
    got = run(function(arguments, lines, results), inputs, *flags, results=len(results))
    for small, wide, narrow in zip(SMALL_FLOATS, got[::2], got[1::2], strict=True):
        np.testing.assert_array_equal(wide, small.table, str(small))
        zeros = small.table == 0
        np.testing.assert_array_equal(np.signbit(wide[zeros]), np.signbit(small.table[zeros]))
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(narrow.view(np.uint8), small.to_file(numbers), str(small))


@pytest.mark.parametrize(
    ("chip", "small", "name"),
    [("gfx942", E4M3FNUZ, "fp8"), ("gfx942", E5M2FNUZ, "bf8"), ("gfx950", E4M3, "fp8")],
    ids=str,
)
def test_a_chip_converts_its_own_kinds(tilewright, tmp_path, chip, small, name):
    wide, narrow = "tensor<4096xf32>", f"tensor<4096x{small}>"
    lines = [
        f"%w = arith.extf %b : {narrow} to {wide}",
        f"%n = arith.truncf %a : {wide} to {narrow}",
    ]
    text = function({"%a": wide, "%b": narrow}, lines, {"%w": wide, "%n": narrow})
    flags = [f"--target={chip}", f"--dump-dir={tmp_path}", "-o", tmp_path / "m.twm"]
    tilewright("compile", "-", *flags, input=text)
    code = "".join(path.read_text() for path in tmp_path.glob("*.s"))
    assert f"v_cvt_pk_{name}_f32" in code
    assert f"_f32_{name}" in code


@dataclass(frozen=True)
class Matmul:
    """Both operands have K last, in blocks of 32. If they are `scaled`, each block has an E8M0."""

    lhs: object
    rhs: object
    m: int = 70
    n: int = 45
    blocks: int = 12
    scaled: bool = False
    dynamic: bool = False
    # Whether the operands come as bytes, as IREE's tests have them.
    as_bytes: bool = False

    @property
    def text(self):
        m, n, k = ("?",) * 3 if self.dynamic else (self.m, self.n, self.blocks)
        out = f"tensor<{m}x{n}xf32>"
        arguments, lines, ins, body = {}, [], {}, []
        for name, rows, small in (("a", m, self.lhs), ("b", n, self.rhs)):
            kind = arguments[f"%{name}"] = f"tensor<{rows}x{k}x32x{small}>"
            ins[f"%{name}" + "8" * self.as_bytes] = kind, f"{name}, k, l", f"%x{name}: {small}"
            if self.as_bytes:
                given = arguments[f"%{name}"] = f"tensor<{rows}x{k}x{4 * small.bits}xi8>"
                lines.append(f"%{name}8 = flow.tensor.bitcast %{name} : {given} -> {kind}")
            cast = f"extf %x{name} : {small}"
            if self.scaled:
                kind = arguments[f"%s{name}"] = f"tensor<{rows}x{k}x{E8M0}>"
                ins[f"%s{name}"] = kind, f"{name}, k", f"%y{name}: {E8M0}"
                cast = f"scaling_extf %x{name}, %y{name} : {small}, {E8M0}"
            body.append(f"%w{name} = arith.{cast} to f32")
        kinds, subscripts, elements = zip(*ins.values(), strict=True)
        maps = ", ".join(f"affine_map<(a, b, k, l) -> ({part})>" for part in (*subscripts, "a, b"))
        lines.append(f"""%r = linalg.generic {{indexing_maps = [{maps}],
            iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
            ins({", ".join(ins)} : {", ".join(kinds)}) outs(%c : {out}) {{
          ^bb0({", ".join(elements)}, %sum: f32):
            {" ".join(body)}
            %product = arith.mulf %wa, %wb : f32
            %next = arith.addf %sum, %product : f32
            linalg.yield %next : f32
          }} -> {out}""")
        return function(arguments | {"%c": out}, lines, {"%r": out})

    def check(self, run, *flags, values=None):
        """Unless `values` are given for the left operand, every sum is exact."""
        random, inputs, factors = np.random.RandomState(0), [], []
        for rows, small in ((self.m, self.lhs), (self.n, self.rhs)):
            data = small.nearest(random.randint(-12, 13, (rows, self.blocks, 32)) / 2)
            data = values if values is not None and not factors else data
            codes = small.to_file(data)
            if self.as_bytes and small.bits == 4:
                codes = codes[..., ::2] | codes[..., 1::2] << 4
            inputs.append(codes)
            if self.scaled:
                scales = 2.0 ** random.randint(-1, 3, (rows, self.blocks))
                inputs.append(E8M0.to_file(scales))
                data = data * scales[..., None]
            factors.append(data)
        [got] = run(self.text, [*inputs, np.zeros((self.m, self.n), np.float32)], *flags)
        np.testing.assert_array_equal(got, np.einsum("mkl,nkl->mn", *factors), str(self))


FP8, MX = "v_mfma_f32_16x16x32_", "v_mfma_scale_f32_16x16x128_f8f6f4"
# The instruction on gfx942, and on gfx950.
MATMULS = {
    Matmul(E4M3FNUZ, E4M3FNUZ): (FP8 + "fp8_fp8", "x32_f16"),
    Matmul(E4M3FNUZ, E5M2FNUZ, blocks=5, dynamic=True): (FP8 + "bf8_fp8", "x32_f16"),
    Matmul(E4M3, E4M3, 128, 64, 16): (FP8 + "fp8_fp8", MX),
    Matmul(E5M2, E4M3): ("x16_f16", MX),
    Matmul(E2M1, E2M1, 64, 128, 32, scaled=True, as_bytes=True): ("x16_bf16", MX),
    Matmul(E2M1, E2M1, blocks=13, scaled=True, dynamic=True): ("x16_bf16", MX),
    Matmul(E4M3, E2M1, scaled=True): ("x16_bf16", MX),
    Matmul(E2M1, E5M2, blocks=7, scaled=True): ("x16_bf16", MX),
}


@pytest.mark.parametrize("setting", [*AMD, *NVIDIA])
def test_matmuls(run, setting):
    has_instructions = "gfx942" in setting or "gfx950" in setting
    for matmul in list(MATMULS)[:: 1 if has_instructions or setting in NVIDIA else 3]:
        matmul.check(run, *flags_to_run(setting))


@pytest.mark.parametrize("plan", ["mma_m=32,tile_m=64,tile_n=64", "split=3"])
@pytest.mark.parametrize("setting", AMD[3:5])
def test_other_plans(run, setting, plan):
    for matmul in (Matmul(E4M3, E4M3, blocks=29), Matmul(E4M3, E2M1, blocks=29, scaled=True)):
        matmul.check(run, *setting.split(), f"--plan={plan}")


def block_scaled(small, m, n, k):
    """A scale for each 128 of K, and for each row of the left operand or 128 of the right one."""
    blocks = -(-k // 128) if k != "?" else k
    squares = -(-n // 128)
    kinds = [f"tensor<{x}>" for x in (f"{m}x{k}x{small}", f"{n}x{k}x{small}")]
    kinds += [f"tensor<{rows}x{blocks}xf32>" for rows in (m, squares)]
    places = "m, k", "n, k", "m, k floordiv 128", "n floordiv 128, k floordiv 128", "m, n"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({place})>" for place in places)
    out = f"tensor<{m}x{n}xf32>"
    line = f"""%r = linalg.generic {{indexing_maps = [{maps}],
          iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %b, %s, %t : {", ".join(kinds)}) outs(%c : {out}) {{
        ^bb0(%x: {small}, %y: {small}, %u: f32, %v: f32, %sum: f32):
          %wx = arith.extf %x : {small} to f32
          %wy = arith.extf %y : {small} to f32
          %sx = arith.mulf %wx, %u : f32
          %sy = arith.mulf %wy, %v : f32
          %product = arith.mulf %sx, %sy : f32
          %next = arith.addf %sum, %product : f32
          linalg.yield %next : f32
        }} -> {out}"""
    names = "%a", "%b", "%s", "%t", "%c"
    return function(dict(zip(names, [*kinds, out], strict=True)), [line], {"%r": out})


@pytest.mark.parametrize("setting", [*AMD[1:], *NVIDIA])
def test_scales_for_blocks_of_128(run, explain, setting):
    random, m, n = np.random.RandomState(0), 70, 150
    small = E4M3FNUZ if setting == AMD[2] else E4M3
    instruction = {"gfx942": "fp8_fp8", "gfx950": "f8f6f4"}.get(setting[9:15], "f16")
    for k, rows, plan in [(640, m, "split=2"), (848, "?", "split=3")]:
        text, flags = block_scaled(small, rows, n, k), [*setting.split(), f"--plan={plan}"]
        assert instruction in explain(text, *flags, "--codegen-opt=0")[0]["instruction"]
        a, b = (small.nearest(random.randint(-12, 13, (side, k)) / 2) for side in (m, n))
        s, t = (random.randint(1, 8, (side, -(-k // 128))) / 4 for side in (m, 2))
        inputs = [small.to_file(a), small.to_file(b), *map(np.float32, (s, t, np.zeros((m, n))))]
        [got] = run(text, inputs, *flags_to_run(setting), flags[-1])
        left, right = a * s.repeat(128, 1)[:, :k], b * t.repeat(128, 0).repeat(128, 1)[:n, :k]
        np.testing.assert_array_equal(got, left @ right.T)


@pytest.mark.parametrize("setting", AMD[2:])
@pytest.mark.parametrize("small", [E4M3, E5M2], ids=str)
def test_every_code_reaches_a_matmul(run, setting, small):
    """On gfx942, that takes in -0, the NaNs and the infinities, which its own types lack."""
    values = np.zeros((256, 1, 32))
    values[np.arange(256), 0, np.arange(256) % 32] = small.table
    with np.errstate(invalid="ignore"):
        Matmul(small, E4M3, 256, 32, 1).check(run, *setting.split(), values=values)


@pytest.mark.parametrize("matmul", MATMULS, ids=range(len(MATMULS)))
def test_explain_names_the_instruction(explain, matmul):
    sixteen = "bf16" if matmul.scaled else "f16"
    wanted = dict(zip(("gfx942", "gfx950"), MATMULS[matmul], strict=True))
    for chip, name in (wanted | {"sm_90": f"f32.{sixteen}.{sixteen}"}).items():
        for kernel in explain(matmul.text, f"--target={chip}", "--codegen-opt=0", "--plan=split=1"):
            assert name in kernel["instruction"]
            assert ("widened" in kernel["reason"]) == ("f16" in name)


@pytest.mark.parametrize("backend", ["llvm", "direct"])
@pytest.mark.parametrize(
    ("chip", "matmul", "products_per_cycle"),
    [
        ("gfx942", Matmul(E4M3FNUZ, E4M3FNUZ, 128, 128, 16), 512),
        ("gfx950", Matmul(E4M3, E4M3, 128, 128, 16, scaled=True), 1024),
        ("gfx950", Matmul(E2M1, E2M1, 128, 128, 16, scaled=True), 2048),
    ],
    ids=["fp8", "mxfp8", "mxfp4"],
)
def test_no_cycle_is_wasted(tilewright, backend, chip, matmul, products_per_cycle):
    flags = [f"--target={chip}", f"--backend={backend}", "--plan=tile_m=128,tile_n=128,split=1"]
    report = json.loads(tilewright("bench", "-", *flags, "--json", input=matmul.text).stdout)
    [counts] = report["counts"]["kernels"]
    assert counts["mfma_cycles"] == 128 * 128 * 512 // products_per_cycle
    assert counts["scratch_bytes"] == 0
