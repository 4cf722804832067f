"""What a Triton user writes: PyTorch's tensors, the autotuner, and nothing about the emulator."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 512})], key=["n"])
@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def gather(addresses, out):
    source = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    at = tl.arange(0, 64)
    tl.store(out + tl.program_id(0) * 64 + at, tl.load(source + at))


@triton.jit
def double(descriptor):
    place = [tl.program_id(0) * 16, 0]
    descriptor.store(place, 2 * descriptor.load(place))


@triton.jit
def unmasked(out):
    tl.store(out + tl.arange(0, 128), 1.0)


def check_add(x, y):
    out = torch.empty_like(x)
    add[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, out, len(x))
    assert torch.equal(out, x + y)


def main():
    values = torch.randn(1200, device=DEVICE)
    check_add(values[:1000], values[200:])
    check_add(*(torch.from_numpy(part) for part in (values.numpy()[:1000], values.numpy()[200:])))

    rows, out = [torch.randn(64) for _ in range(3)], torch.empty(3, 64)
    gather[(3,)](torch.tensor([row.data_ptr() for row in rows]), out)
    assert torch.equal(out, torch.stack(rows))

    matrix = torch.randn(40, 32)
    wanted = 2 * matrix
    double[(3,)](TensorDescriptor.from_tensor(matrix, [16, 32]))
    assert torch.equal(matrix, wanted)

    with pytest.raises(RuntimeError, match="illegal memory access"):
        unmasked[(1,)](torch.zeros(100))
    check_add(values[:1000], values[200:])


if __name__ == "__main__":
    main()
