"""Quantised weights as libraries and checkpoints hold them."""

import json
from unittest import mock

import pytest
from torch_helpers import assert_same, compiled, needs_gpu, torch

aten = torch.ops.aten
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


@pytest.fixture
def kernels(tilewright, tmp_path):
    """`kernels(function, *inputs)` runs it, and gives its result and what `explain` says of it."""

    def run(function, *inputs, target="cpu"):
        torch._dynamo.reset()
        with torch.no_grad():
            result = compiled(function, {"target": target, "dump_dir": tmp_path})(*inputs)
        source = min(tmp_path.glob("*.mlir"))
        flags = f"--target={target}", "--codegen-opt=0", "--json"
        return result, json.loads(tilewright("explain", source, *flags).stdout)["kernels"]

    return run


def powers_of_two(*shape):
    return 2.0 ** torch.randint(-2, 2, shape)


def packed_into_words(values):
    """Along the last dimension, the earliest in the lowest bits."""
    return (values.unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()


def nibbles_of(words):
    return (words.unsqueeze(-1) >> torch.arange(0, 32, 4, device=words.device).int()) & 15


def gptq(values, zeros, scales):
    def weight(words, zero_words, scales):
        values = nibbles_of(words).transpose(1, 2).reshape(len(scales), -1, words.shape[1])
        zeros = nibbles_of(zero_words).flatten(1) + 1
        return ((values - zeros[:, None]) * scales[:, None]).flatten(0, 1)

    words = packed_into_words(values.t()).t().contiguous()
    return weight, (words, packed_into_words(zeros - 1), scales)


def gptq_with_any_groups(values, zeros, scales):
    """As its libraries write it, where the shifts and each row's group are data."""

    def weight(words, zero_words, scales, shifts, groups):
        values = (words[:, None] >> shifts[:, None]).to(torch.int8) & 15
        zeros = ((zero_words[..., None] >> shifts).to(torch.int8) & 15).flatten(1) + 1
        return scales[groups] * (values.flatten(0, 1) - zeros[groups])

    groups = torch.arange(len(values)) // (len(values) // len(scales))
    return weight, (*gptq(values, zeros, scales)[1], torch.arange(0, 32, 4).int(), groups)


def awq(values, zeros, scales):
    def weight(words, zero_words, scales):
        values, zeros = (
            nibbles_of(x).unflatten(-1, (2, 4)).transpose(-1, -2).flatten(1)
            for x in (words, zero_words)
        )
        differences = values.unflatten(0, (len(scales), -1)) - zeros[:, None]
        return (differences * scales[:, None]).flatten(0, 1)

    words = (packed_into_words(x.unflatten(1, (-1, 8))[..., AWQ_ORDER]) for x in (values, zeros))
    return weight, (*(x.flatten(1) for x in words), scales)


def bytes_along_k(values, zeros, scales, high_first=False):
    def weight(pairs, zeros, scales):
        halves = [pairs & 15, pairs >> 4]
        values = torch.stack(halves[::-1] if high_first else halves, -1).view(*scales.shape, -1)
        return ((values.to(scales.dtype) - zeros[..., None]) * scales[..., None]).flatten(1).t()

    first, second = values.t().unflatten(1, (-1, 2)).unbind(-1)
    pairs = first << 4 | second if high_first else second << 4 | first
    return weight, [x.contiguous() for x in (pairs.byte(), zeros.t().to(scales), scales.t())]


def high_nibble_first(*parts):
    return bytes_along_k(*parts, high_first=True)


LAYOUTS = [gptq, gptq_with_any_groups, awq, bytes_along_k, high_nibble_first]


def four_bit_layer(layout, rows, dtype, k=256, n=128, group=64):
    """A function, its inputs and its result, all of whose sums are exact."""
    values, zeros = torch.randint(16, (k, n)), torch.randint(1, 16, (k // group, n))
    scales, x = powers_of_two(k // group, n), torch.randint(-4, 5, (rows, k)).float()
    weight, parts = layout(values, zeros, scales.to(dtype))
    want = x @ ((values - zeros.repeat_interleave(group, 0)) * scales.repeat_interleave(group, 0))
    return lambda x, *parts: x @ weight(*parts), (x.to(dtype), *parts), want.to(dtype)


def assert_fused(kernels, path):
    """Only the activations may be prepared before the matmul."""
    names = [kernel["name"] for kernel in kernels]
    matmul = [kernel["path"] for kernel in kernels].index(path)
    assert all(name.endswith("pack_lhs") for name in names[:matmul]), names


@pytest.mark.parametrize("layout", LAYOUTS)
def test_four_bit_checkpoints(kernels, layout):
    for rows, dtype in [(1, torch.float16), (7, torch.float32), (40, torch.bfloat16)]:
        function, inputs, want = four_bit_layer(layout, rows, dtype)
        got, made = kernels(function, *inputs)
        assert_same(got, want, 0)
        has_own_path = rows <= 32 and layout is not gptq_with_any_groups
        # Zero points that are gathered are unpacked first.
        gathers = layout is gptq_with_any_groups
        assert_fused(made[gathers:], "dots" if has_own_path else "mmt4d")
        assert ("four bits" in made[-1]["reason"]) == has_own_path


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("device", ["gfx942", pytest.param("cuda", marks=needs_gpu)])
def test_four_bit_checkpoints_on_gpus(layout, device):
    layers = [four_bit_layer(layout, rows, torch.float16, n=64) for rows in (1, 5, 300)]

    def function(inputs):
        return [layer[0](*own) for layer, own in zip(layers, inputs, strict=True)]

    where, options = ("cuda", {}) if device == "cuda" else ("cpu", {"target": device})
    got = compiled(function, options)([[x.to(where) for x in layer[1]] for layer in layers])
    assert_same([x.cpu() for x in got], [layer[2] for layer in layers], 0)


def test_many_rows_leave_a_gpus_weights_packed(kernels):
    function, inputs, want = four_bit_layer(gptq, 300, torch.bfloat16, n=64)
    got, made = kernels(function, *inputs, target="gfx950")
    assert_same(got, want, 0)
    assert "bf16" in made[0]["instruction"]


@pytest.mark.parametrize("cpu", ["host", "x86-64-v3", "x86-64"])
def test_other_cpus_and_shapes(cpu):
    layers = [
        four_bit_layer(bytes_along_k, 5, torch.float32, k=96, n=37, group=32),
        four_bit_layer(bytes_along_k, 2, torch.float32, k=1024, n=35, group=512),
        four_bit_layer(gptq, 3, torch.float32, k=384, n=48 * 17, group=32),
        four_bit_layer(awq, 1, torch.float32, k=64, n=96, group=8),
    ]

    def function(inputs):
        return [layer[0](*own) for layer, own in zip(layers, inputs, strict=True)]

    if cpu == "x86-64-v3" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this CPU lacks AVX2")
    got = compiled(function, {"cpu": cpu})([layer[1] for layer in layers])
    assert_same(got, [layer[2] for layer in layers], 0)


@pytest.mark.parametrize("cpu", ["host", "x86-64-v3"])
def test_experts_in_mxfp4_that_a_table_decodes(cpu):
    """As gpt-oss stores and writes them."""

    def function(x, blocks, exponents, table, experts):
        pairs, scales = blocks[experts].int(), torch.exp2(exponents[experts] - 127.0)
        values = torch.stack([table[pairs & 15], table[pairs >> 4]], -1).flatten(-2)
        return ((values * scales[..., None]).flatten(2) @ x[..., None]).relu()

    if cpu == "x86-64-v3" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this CPU lacks AVX2")
    blocks = torch.randint(256, (3, 24, 8, 16), dtype=torch.uint8)
    exponents = torch.randint(125, 129, (3, 24, 8), dtype=torch.uint8)
    x, experts = torch.randint(-4, 5, (2, 256)).float(), torch.tensor([2, 0])
    inputs = x, blocks, exponents, torch.tensor(E2M1), experts
    assert_same(compiled(function, {"cpu": cpu})(*inputs), function(*inputs), 1e-6)


def tinygemm_layer(rows, n, k=256, group=32):
    """The values, the op's other arguments, and its result."""
    values, x = torch.randint(16, (n, k), dtype=torch.int32), torch.randint(-2, 3, (rows, k))
    scales, zeros = powers_of_two(k // group, n), torch.randint(-2, 3, (k // group, n)) / 2
    weight = (values.t() - 8) * scales.repeat_interleave(group, 0)
    want = x.float() @ (weight + zeros.repeat_interleave(group, 0))
    return values, x.bfloat16(), torch.stack([scales, zeros], -1).bfloat16(), want.bfloat16()


@pytest.mark.parametrize(("rows", "n"), [(1, 128), (3, 112), (50, 64)])
def test_pytorchs_int4_on_the_cpu(rows, n):
    values, x, scales, want = tinygemm_layer(rows, n)
    packed = aten._convert_weight_to_int4pack_for_cpu(values, 1)
    got = compiled(lambda *given: aten._weight_int4pack_mm_for_cpu(*given))(x, packed, 32, scales)
    assert_same(got, want, 0)


def packed_for_gpus(values, is_amd):
    """What `_convert_weight_to_int4pack` gives for 8 inner tiles, nibble by nibble."""
    n, k = values.shape
    columns, lanes = (16, 64) if is_amd else (8, 32)
    counts = n // columns, k // 128, lanes, 4, 8
    tile, step, lane, word, nibble = torch.meshgrid(*map(torch.arange, counts), indexing="ij")
    pair = nibble % 4
    column = lane % 16 if is_amd else lane // 4
    byte = lane // 16 * 2 + pair % 2 + pair // 2 * 8 if is_amd else lane % 4 + pair * 4
    chosen = values[tile * columns + column, step * 128 + word * 32 + byte * 2 + nibble // 4]
    return packed_into_words(chosen).view(n // 8, k // 128, 32, 4)


@pytest.mark.parametrize(("is_amd", "rows"), [(False, 1), (True, 1), (False, 24), (True, 24)])
def test_pytorchs_int4_for_gpus_on_the_emulator(is_amd, rows):
    values, x, scales, want = tinygemm_layer(rows, 48)
    run = compiled(
        lambda x, packed, scales: aten._weight_int4pack_mm(x, packed, 32, scales),
        {"target": "gfx942", "cache": False},
    )
    formulas = "tilewright._torch.formulas.quantised"
    torch._dynamo.reset()
    with mock.patch(f"{formulas}._is_rocm", lambda: is_amd):
        assert_same(run(x, packed_for_gpus(values, is_amd), scales), want, 0)


@needs_gpu
@pytest.mark.parametrize("rows", [1, 16, 200])
def test_pytorchs_int4_on_a_gpu(rows):
    values, x, scales, want = (x.cuda() for x in tinygemm_layer(rows, 256, 1024))
    packed = aten._convert_weight_to_int4pack((values[:, ::2] << 4 | values[:, 1::2]).byte(), 8)
    assert torch.equal(packed.cpu(), packed_for_gpus(values.cpu(), bool(torch.version.hip)))
    got = compiled(lambda *given: aten._weight_int4pack_mm(*given))(x, packed, 32, scales)
    assert_same(got, want, 0)


def torchao_configs():
    ao = pytest.importorskip("torchao.quantization", reason="`make test` installs torchao")
    from torchao.prototype.mx_formats import inference_workflow as mx
    from torchao.prototype.quantization.int4 import inference_workflow as int4
    from torchao.quantization.quantize_.common import KernelPreference

    fp4 = torch.float4_e2m1fn_x2
    return ao.quantize_, {
        "int8": ao.Int8WeightOnlyConfig(),
        "int8 activations": ao.Int8DynamicActivationInt8WeightConfig(),
        "int4 in bytes": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
        "int4": int4.PrototypeInt4WeightOnlyConfig(group_size=32),
        "fp8": ao.Float8WeightOnlyConfig(),
        "mxfp4": mx.MXDynamicActivationMXWeightConfig(
            activation_dtype=fp4, weight_dtype=fp4, kernel_preference=KernelPreference.EMULATED
        ),
        "nvfp4": mx.NVFP4WeightOnlyConfig(),
    }


@pytest.mark.parametrize(
    "name", ["int8", "int8 activations", "int4 in bytes", "int4", "fp8", "mxfp4", "nvfp4"]
)
def test_torchao(name):
    quantize, configs = torchao_configs()
    model = torch.nn.Sequential(torch.nn.Linear(256, 128)).bfloat16()
    quantize(model, configs[name])
    x = torch.randn(2, 256).bfloat16()
    with torch.no_grad():
        got, want = compiled(model)(x).float(), model(x).float()
    # Eager rounds each weight to bf16, and then the result.
    assert (got - want).norm() < 2**-7 * want.norm()


@pytest.mark.filterwarnings("ignore:there is no gfx942 GPU")
@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("bits", [4, 8])
def test_small_scales_keep_huge_activations_finite(kernels, target, rows, bits):
    def linear(x, stored, scales):
        values = nibbles_of(stored).flatten(1) - 8 if bits == 4 else stored
        return x @ (values.float().unflatten(1, (-1, 32)) * scales[..., None]).flatten(1).t()

    values = torch.randint(0, 16, (48, 256))
    stored = packed_into_words(values) if bits == 4 else values.to(torch.int8)
    x = torch.randint(-3, 4, (rows, 256)) * 2.0**125
    inputs = x, stored, powers_of_two(48, 8) * 2.0**-70
    result, _ = kernels(linear, *inputs, target=target)
    assert result.isfinite().all()
    assert torch.equal(result, linear(*inputs))
