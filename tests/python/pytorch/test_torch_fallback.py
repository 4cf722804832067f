"""Ops that PyTorch runs between our parts of a graph."""

import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest
import tilewright
from torch_helpers import DEVICES, Function, assert_same, compiled, torch

nn, F = torch.nn, torch.nn.functional
LENIENT = {"strict": False}
calls = []


@torch.library.custom_op("fallback::spy", mutates_args=())
def spy(x: torch.Tensor, name: str) -> torch.Tensor:
    calls.append((name, x.stride(), x.storage_offset()))
    return (x + 1).contiguous()


spy.register_fake(lambda x, name: x.new_empty(x.shape))
spy.register_autograd(lambda _, gradient: (gradient, None))


@torch.library.custom_op("fallback::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: int) -> None:
    x.mul_(factor)


@torch.library.custom_op("fallback::positives", mutates_args=())
def positives(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x[x > 0], x.sum()


positives.register_fake(
    lambda x: (x.new_empty(torch.library.get_ctx().new_dynamic_size()), x.new_empty(()))
)


@pytest.fixture(autouse=True)
def no_other_warnings():
    calls.clear()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Tilewright")
        yield


@pytest.fixture
def parts(monkeypatch):
    """The text of each module that is loaded."""
    from tilewright._torch.part import Part

    seen, real = [], Part._load

    def recording(self, inputs):
        seen.append(self._source.text)
        return real(self, inputs)

    monkeypatch.setattr(Part, "_load", recording)
    return seen


@contextmanager
def one_warning(pattern):
    with pytest.warns(RuntimeWarning, match=pattern) as caught:
        yield
    assert len([x for x in caught if "Tilewright" in str(x.message)]) == 1


def through_dynamo(function, *_, **options):
    return compiled(function, LENIENT | options)


def through_export(function, *inputs, **options):
    module = function if isinstance(function, nn.Module) else Function(function)
    return tilewright.compile(torch.export.export(module, inputs), **options)


each_way = pytest.mark.parametrize("way", [through_dynamo, through_export])


@each_way
@pytest.mark.parametrize("device", DEVICES)
def test_a_missing_op_runs_in_pytorch_with_one_warning(way, device, parts):
    class Model(nn.Module):
        def forward(self, x):
            a, b = torch.digamma(x.exp()), torch.digamma(x * x + 1)
            return a * torch.arange(4, device=x.device) + torch.lgamma(b.t()).t()

    function = Model()
    x, line = torch.randn(3, 4, device=device), Model.forward.__code__.co_firstlineno
    with one_warning(rf"aten\.digamma at .*:{line + 1}; aten\.lgamma at .*:{line + 2}.*strict"):
        run = way(function, x)
        for _ in range(2):
            assert_same(run(x), function(x))
    assert len(parts) == 2
    assert "exp" in parts[0]
    assert "arange" in parts[1]


def test_a_form_that_the_compiler_refuses(parts):
    def function(x):
        return x.as_strided((4,), (2,)) + 1

    x = torch.randn(9)[:3]
    with one_warning(r"aten\.as_strided.*rest of a storage"):
        assert_same(compiled(function, LENIENT)(x), function(x))
    assert len(parts) == 1


def test_types_that_we_lack():
    def function(x, stored):
        spectrum = torch.view_as_complex(x.view(4, 3, 2)).t() * 2
        small = (x + 1).to(torch.uint8).view(torch.bits8)
        return (
            small.t().view(torch.uint8) + stored.t().view(torch.uint8),
            torch.fft.fft(spy(spectrum, "complex")).sum(),
            spectrum,
        )

    inputs = torch.randn(4, 6), torch.ones(4, 6, dtype=torch.uint8).view(torch.bits8)
    with one_warning("bits8"):
        assert_same(compiled(function, LENIENT)(*inputs), function(*inputs), check_stride=True)


@each_way
def test_custom_ops_are_silent_and_get_their_order_and_strides(way, parts):
    def function(x, image):
        first = spy(x.sin().t()[1:], "first")
        second = spy(x[:, ::2], "second")
        return (
            first * 2,
            second * 2,
            spy(image.relu(), "third"),
            spy(x.exp().expand(2, 4, 6), "last"),
        )

    inputs = torch.randn(4, 6), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    want, eager_calls = function(*inputs), calls.copy()
    run = way(function, *inputs, strict=True)
    calls.clear()
    assert_same(run(*inputs), want, check_stride=True)
    assert calls == eager_calls
    assert len(parts) == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.t(), lambda x: x[1:, ::2]])
def test_custom_ops_that_write(view, dynamic):
    def function(x):
        before = x + 1
        x[0] = 5
        scale_(x[1], 2)
        scale_(x[2], 3)
        y = x * 3
        row = y[1:]
        scale_(row, x.shape[0])
        return before, y, row, x.t(), x.sum()

    run = compiled(function, dynamic=dynamic)
    for rows in (5, 7) if dynamic else (5,):
        ours = torch.randn(rows, 8)
        theirs = ours.clone()
        got, want = run(view(ours)), function(view(theirs))
        for outputs in (got, want):
            outputs[2].add_(1)
            outputs[3].add_(1)
        assert_same((ours, *got), (theirs, *want))


@each_way
def test_a_written_input_may_move_in_its_storage(way):
    def function(x):
        scale_(x[1], 2)
        return x + 1

    ours = torch.randn(3, 4, 5)
    theirs = ours.clone()
    run = way(function, ours[0].clone())
    for i in range(3):
        assert_same((run(ours[i]), ours), (function(theirs[i]), theirs))


def test_sizes_and_numbers_cross_parts(parts):
    def function(x):
        kept, total = positives(x[x < 1] * 2)
        distinct = torch.unique(kept.round())
        count = (x > 0).sum().item()
        y = spy(distinct * count, "y") + x.shape[0] * x.shape[1]
        return y + total, torch.ones(kept.shape[0] + 1), distinct.shape[0], count

    run = compiled(function, LENIENT, dynamic=True)
    with one_warning("unique"):
        for x in (torch.randn(5, 6), torch.randn(7, 3), -torch.rand(3, 4)):
            assert_same(run(x), function(x))
    assert len(parts) == 4


def test_random_ops_can_be_left_to_draw_what_eager_draws():
    def function(x):
        deep = torch.rand_like(x.t().sin())
        torch.rand(3)
        noise = torch.empty(6).normal_() + torch.randint(9, (6,))
        return F.dropout(x * 2, 0.3) + noise, deep, torch.multinomial(x.softmax(1), 2)

    run, x = compiled(function, {"fallback_random": True}), torch.randn(5, 6)
    results = []
    for each in (run, function):
        torch.manual_seed(7)
        results.append([each(x), each(x), torch.rand(2)])
    assert_same(*results)


@each_way
def test_pytorchs_errors_are_raised(way):
    def function(x):
        return spy(torch.linalg.cholesky(x * 2), "after") + 1

    good = torch.eye(3)
    with one_warning("cholesky"):
        run = way(function, good)
        assert_same(run(good), function(good))
    calls.clear()
    with pytest.raises(torch.linalg.LinAlgError, match="positive-definite"):
        run(-good)
    assert not calls


def test_nothing_follows_a_failed_assertion():
    def function(x):
        torch._assert_async(x.min() > 0, "only positive numbers")
        return spy(x, "after")

    with pytest.raises(tilewright.Error, match="only positive numbers"):
        compiled(function)(-torch.ones(3))
    assert not calls


@each_way
def test_gradients_are_not_lost(way):
    x = torch.rand(3, requires_grad=True)
    with torch.enable_grad():
        results = way(lambda x: (spy(x, "x"), spy(x * 2, "y") + 1), x)(x)
        if way is through_dynamo:
            assert torch.autograd.grad(sum(results).sum(), x)[0].tolist() == [3, 3, 3]
            return
        for result in results:
            with pytest.raises(tilewright.Error, match="no backward pass"):
                result.sum().backward()


def test_control_flow_with_a_missing_op_goes_as_a_whole():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.lgamma() * 2, lambda x: x - 1, (x * 2,)) + 1

    run = compiled(function, LENIENT)
    with one_warning(r"aten\.lgamma inside cond"):
        for x in (torch.rand(3), -torch.rand(3)):
            assert_same(run(x), function(x))


def test_a_region_with_a_custom_op_goes_as_a_whole():
    @torch.compiler.nested_compile_region
    def block(x):
        return spy(x.sin(), "inside") * 2

    def function(x):
        return block(block(x + 1)) - 1

    x = torch.randn(3)
    with one_warning(r"fallback\.spy inside invoke_subgraph"):
        assert_same(compiled(function, LENIENT)(x), function(x))


@each_way
def test_autocast_applies_once(way):
    def function(x):
        with torch.autocast("cpu", enabled=False):
            return torch.linalg.matrix_exp(x * 2).lgamma() + spy(x, "x")

    x = torch.rand(3, 3)
    with torch.autocast("cpu", torch.bfloat16), one_warning("lgamma"):
        assert_same(way(function, x)(x), function(x), 1e-4)


@each_way
def test_each_part_takes_a_snapshot(way):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 2)

        def forward(self, x):
            return self.second(spy(self.first(x), "between"))

    model, x = Model(), torch.randn(3, 4)
    run, want = way(model, x, pack_weights=True), model(x)
    assert_same(run(x), want)
    for weight in model.parameters():
        weight.data.zero_()
    assert_same(run(x), want)


RANK = """
import sys, warnings, torch, torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

rank = int(sys.argv[2])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
warnings.filterwarnings("error", "Tilewright")

def function(x, total):
    y = x.sin() @ x.t()
    dist.all_reduce(y)
    gathered = collectives.all_gather_tensor(y.relu() * x[0, 0], 0, dist.group.WORLD)
    total += 1
    dist.all_reduce(total)
    return gathered + 1

torch.manual_seed(rank)
x, ours, theirs = torch.randn(3, 4), torch.ones(2) * rank, torch.ones(2) * rank
run = torch.compile(function, backend="tilewright", fullgraph=True, options={"strict": True})
for _ in range(2):
    torch.testing.assert_close((run(x, ours), ours), (function(x, theirs), theirs))
dist.destroy_process_group()
"""


def test_collectives_between_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANK, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
