"""Attention on 16-bit types stays in them where PyTorch has no fused kernel for the operands."""

import json
import subprocess

import pytest
from tilewright import _files
from torch_helpers import DEVICES, assert_same, compiled, torch

F, attention = torch.nn.functional, torch.nn.attention


def operands(dtype, device="cpu", keys=(2, 4, 40, 32), values=32):
    shapes = (2, 4, 24, 32), keys, (*keys[:-1], values)
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def hidden_row(mask):
    mask[..., 3, :] = False
    return mask


CASES = {
    "causal": lambda: ({}, {"is_causal": True, "scale": 0.3}),
    "boolean mask": lambda: ({}, {"attn_mask": hidden_row(torch.rand(2, 1, 24, 40) > 0.3)}),
    "mask along keys": lambda: (
        {},
        {"attn_mask": hidden_row(torch.ones(24, 1) > 0).expand(2, 1, 24, 40)},
    ),
    "f32 mask": lambda: ({"values": 16}, {"attn_mask": torch.randn(1, 40)}),
    "shared heads": lambda: ({"keys": (2, 2, 40, 32)}, {"enable_gqa": True}),
    "broadcast": lambda: ({"keys": (3, 1, 1, 40, 32)}, {}),
}


@pytest.fixture(autouse=True)
def unfused():
    with attention.sdpa_kernel(attention.SDPBackend.MATH):
        yield


def call(query, key, value, flags):
    return F.scaled_dot_product_attention(query, key, value, **flags)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("index", "name"), list(enumerate(CASES)))
def test_values(index, name, device):
    dtype, dynamic = (torch.float16, torch.bfloat16)[index % 2], index % 3 == 1
    shapes, flags = CASES[name]()
    flags = {key: x.to(device) if torch.is_tensor(x) else x for key, x in flags.items()}
    inputs = *operands(dtype, device, **shapes), flags
    got = compiled(call, dynamic=dynamic)(*inputs)
    assert_same(got, call(*inputs), 2 * torch.finfo(dtype).eps, check_stride=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_gpu_uses_its_16_bit_matrix_instructions(mode, monkeypatch):
    from tilewright._torch import part

    texts, real = [], part.compile_source

    def recording(text, **options):
        texts.append(text)
        return real(text, **options)

    monkeypatch.setattr(part, "compile_source", recording)
    with mode():
        inputs = *operands(torch.float16), CASES["mask along keys"]()[1]
        got = compiled(call, {"target": "gfx942", "device": "emulator"})(*inputs)
        assert_same(got, call(*inputs), 2e-3)
    for target in ("sm_80", "sm_90", "gfx942"):
        command = [_files.COMPILER, "explain", "--json", f"--target={target}", "-"]
        done = subprocess.run(command, input=texts[0], text=True, capture_output=True, check=True)
        (kernel,) = (x for x in json.loads(done.stdout)["kernels"] if x["path"] == "attention")
        assert "f16" in kernel["instruction"]
