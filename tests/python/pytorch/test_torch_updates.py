"""Inputs and buffers that a graph writes: where they lie, and no more of them than changes."""

import ctypes
import mmap

import mutation_programs
import pytest
import tilewright
from torch_helpers import DEVICES, Function, assert_same, compiled, torch

F = torch.nn.functional
EMULATED = {"target": "gfx942", "device": "emulator"}


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    mutation_programs.check_in_turn(seed, **(EMULATED if seed >= 8 else {}))


class Untouched:
    """Zeros in memory whose pages come into being only when they are read or written."""

    def __init__(self, *shape):
        count = torch.Size(shape).numel()
        self._memory = mmap.mmap(-1, 4 * count + mmap.PAGESIZE)
        self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.tensor = torch.frombuffer(self._memory, dtype=torch.float32, count=count).view(shape)

    def share_touched(self):
        pages = (ctypes.c_ubyte * (self.tensor.nbytes // mmap.PAGESIZE))()
        start, size = ctypes.c_void_p(self.tensor.data_ptr()), ctypes.c_size_t(self.tensor.nbytes)
        assert ctypes.CDLL(None).mincore(start, size, pages) == 0
        return sum(page & 1 for page in pages) / len(pages)


@torch.library.custom_op("updates::first_rows", mutates_args=())
def first_rows(cache: torch.Tensor) -> torch.Tensor:
    return cache[:, :4].clone(memory_format=torch.contiguous_format)


first_rows.register_fake(lambda cache: cache[:, :4].clone(memory_format=torch.contiguous_format))


@torch.library.custom_op("updates::put_rows", mutates_args=["cache"])
def put_rows(cache: torch.Tensor, rows: torch.Tensor, x: torch.Tensor) -> None:
    cache[:, rows] = x


def old_and_new(cache, rows, x):
    old = cache[:, rows] * 2
    cache[:, rows] += x
    return old + cache[:, rows]


def in_a_branch(cache, rows, x):
    def put(cache, x):
        return cache.index_copy(1, rows, x)

    cache.copy_(torch.cond(x.sum() > -1e9, put, lambda cache, x: put(cache, -x), (cache, x)))


SMALL_UPDATES = {
    "index_copy_": lambda cache, rows, x: cache.index_copy_(1, rows, x)[:, :4].sum(1),
    "index_put_": lambda cache, rows, x: cache[1].index_put_((rows,), x[0]).shape,
    "index_add_": lambda cache, rows, x: cache.index_add_(1, rows, x),
    "scatter_": lambda cache, rows, x: cache.scatter_(1, rows[None, :, None].expand_as(x), x)[1],
    "copy_": lambda cache, rows, x: cache[:, 3:5].copy_(x).sum(),
    "add_": lambda cache, rows, x: cache.transpose(0, 1)[7:9].add_(x).mul_(2),
    "view": lambda cache, rows, x: cache.view(-1, 256).t()[:, rows].sum() + cache[0, 0].fill_(1),
    "old and new": old_and_new,
    "custom write": lambda cache, rows, x: put_rows(cache, rows, x + 1) or cache[:, :4] * 2,
    "branch": in_a_branch,
    "custom op": lambda cache, rows, x: first_rows(cache.index_copy_(1, rows, x)) + cache[:, :4],
}


def check_small_update(function, prepare, order=(0, 1, 2)):
    shape = 2, 4096, 256
    memory = Untouched(*(shape[order.index(axis)] for axis in range(3)))
    ours, theirs = memory.tensor.permute(order), torch.zeros_like(memory.tensor).permute(order)
    others = torch.tensor([3, 1]), torch.randn(2, 2, 256)
    run = prepare(function, (torch.zeros_like(theirs), *others))
    results = [(run(ours, *others), function(theirs, *others)) for _ in range(2)]
    assert memory.share_touched() < 0.05
    assert_same((results[-1][0], ours), (results[-1][1], theirs))


@pytest.mark.parametrize("name", SMALL_UPDATES)
def test_a_small_update_touches_little(name):
    check_small_update(SMALL_UPDATES[name], lambda function, _: compiled(function))


@pytest.mark.parametrize("name", ["index_put_", "old and new"])
def test_so_it_does_with_dynamic_sizes_in_another_order(name):
    def prepare(function, _):
        return compiled(function, dynamic=True)

    check_small_update(SMALL_UPDATES[name], prepare, order=(1, 0, 2))


@pytest.mark.parametrize("name", ["index_add_", "old and new"])
def test_so_it_does_in_an_exported_program(name):
    def prepare(function, inputs):
        return tilewright.compile(torch.export.export(Function(function), inputs), strict=True)

    check_small_update(SMALL_UPDATES[name], prepare)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = torch.nn.Linear(32, 96)
        self.register_buffer("cache", torch.zeros(2, 1, 4, 12, 8))
        self.register_buffer("length", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        q, k, v = self.qkv(x).view(1, 1, 3, 4, 8).permute(2, 0, 3, 1, 4)
        keys, values = self.cache[0], self.cache[1]
        keys.index_copy_(2, self.length, k)
        values[:, :, self.length] = v
        self.length += 1
        seen = torch.arange(12, device=x.device) < self.length
        return F.scaled_dot_product_attention(q, keys, values, seen[None])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", ["compile", "export"])
def test_decoding_with_a_cache(way, device):
    ours, theirs = Decoder().to(device), Decoder().to(device)
    theirs.load_state_dict(ours.state_dict())
    steps = torch.randn(6, 1, 1, 32, device=device)
    if way == "compile":
        run = compiled(ours)
    else:
        run = tilewright.compile(torch.export.export(ours, (steps[0],)), strict=True)
    for x in steps:
        version = ours.cache._version
        assert_same((run(x), ours.state_dict()), (theirs(x), theirs.state_dict()))
        assert ours.cache._version > version


@pytest.mark.parametrize("device", DEVICES)
def test_an_optimisers_step(device):
    def step(weights, means, squares, gradients):
        torch._foreach_lerp_(means, gradients, 0.1)
        torch._foreach_mul_(squares, 0.99)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.01)
        torch._foreach_addcdiv_(weights, means, [x.sqrt() + 1e-8 for x in squares], -0.01)
        torch._foreach_zero_(gradients)

    shapes = (7, 33), (33,), (), (0, 3), (5, 1, 129)
    ours = [[torch.rand(shape, device=device) for shape in shapes] for _ in range(4)]
    theirs = [[x.clone() for x in tensors] for tensors in ours]
    compiled(step)(*ours)
    step(*theirs)
    assert_same(ours, theirs)


def test_inputs_that_are_swapped():
    def swap(a, b, c):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        c.copy_(c * 1j)
        return old

    ours = [torch.randn(5), torch.randn(5), torch.randn(5, dtype=torch.complex64)]
    theirs = [x.clone() for x in ours]
    assert_same((compiled(swap)(*ours), ours), (swap(*theirs), theirs))


def add_and_read(a, b):
    a.add_(1)
    return a + b


def test_one_tensor_passed_twice():
    run, ours = compiled(add_and_read), torch.zeros(4)
    assert run(ours, torch.zeros(4)).tolist() == [1] * 4
    assert run(ours, ours).tolist() == [4] * 4


@pytest.mark.parametrize("way", ["compile", "export"])
def test_inputs_that_overlap_only_in_a_later_call(way):
    def prepare(strict):
        if way == "compile":
            return compiled(add_and_read, {"strict": strict})
        program = torch.export.export(Function(add_and_read), (torch.zeros(4), torch.zeros(4)))
        return tilewright.compile(program, strict=strict)

    run, memory = prepare(strict=False), torch.zeros(8)
    run(torch.zeros(4), torch.zeros(4))
    assert run(memory[:4], memory[4:]).tolist() == [1] * 4
    with pytest.warns(RuntimeWarning, match="writes an input that overlaps another"):
        assert run(memory[:4], memory[2:6]).tolist() == [4, 4, 2, 2]
    run = prepare(strict=True)
    run(torch.zeros(4), torch.zeros(4))
    with pytest.raises(tilewright.Error, match="writes an input that overlaps another"):
        run(memory[:4], memory[2:6])


def test_autograd_sees_a_write_to_what_it_saved():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    with torch.enable_grad():
        loss = (weight * x).sum()
    compiled(lambda x: x[1:].zero_().sum())(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_expanded_input_is_not_written():
    x = torch.zeros(1, 3).expand(2, 3)
    with pytest.raises(Exception, match=r"more than one element|overlap"):
        compiled(lambda x: x.add_(1))(x)
    assert not x.any()
