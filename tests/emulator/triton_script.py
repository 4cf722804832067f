"""What a Triton user writes: PyTorch's tensors, the autotuner, and nothing about the emulator."""

from concurrent.futures import ThreadPoolExecutor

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


@triton.jit
def increment(x):
    tl.store(x, tl.load(x) + 1)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.full((1,), 2, device="cuda")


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


def as_in_the_tutorials():
    properties = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)
    assert properties["multiprocessor_count"] == 304
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total
    x = torch.ones(1, pin_memory=True).cuda().requires_grad_()
    Doubled.apply(x).backward()
    assert x.grad == 2
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.ones, 1, device="cuda").result() == 1


def moves_copy():
    host, resident = torch.zeros(1), 2 * torch.zeros(1, device=DEVICE)
    before = [resident.cpu(), resident.to("cpu")]
    moves = [
        torch.Tensor.cuda,
        lambda x: x.to("cuda"),
        lambda x: x.to(device=DEVICE),
        lambda x: x.to(resident.device),
        lambda x: torch.as_tensor(x, device=0),
    ]
    for move in moves:
        increment[(1,)](move(host))
        increment[(1,)](move(resident[:]))
    assert host == 0 and before == [0, 0] and resident == len(moves)


def main():
    as_for_a_gpu()
    as_in_the_tutorials()
    moves_copy()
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
