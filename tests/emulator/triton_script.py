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


def as_for_a_gpu():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert properties.multi_processor_count == 304 and properties.gcnArchName.startswith("gfx942")
    assert "MI300X" in torch.cuda.get_device_name()
    torch.manual_seed(0)
    layer = torch.nn.Linear(1000, 1000).to("cuda")
    x, y = layer(torch.randn(1000, device="cuda:0")).detach(), torch.ones(1000).cuda().to(0)
    assert x.is_cuda and x.device == y.device == DEVICE
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        check_add(x, y)
        end.record()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert start.elapsed_time(end) > 0
    # PyTorch's own code would fail if it believed in the GPU.
    with torch.random.fork_rng():
        layer(y).sum().backward()
        torch.optim.Adam(layer.parameters()).step()


def main():
    as_for_a_gpu()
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
