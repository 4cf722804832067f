"""What `torch.compile` promises beyond values: strides, aliases, mutation, sizes and errors."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import tilewright
from torch_helpers import assert_same, check, compiled, small_network, torch

nn, F = torch.nn, torch.nn.functional


def graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def test_strides_of_inputs_and_outputs():
    convolution = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)

    def function(image, sparse, spread, offset):
        y = convolution(image)
        return y, y.permute(0, 2, 3, 1).sin(), sparse.t() * 2, spread + offset, sparse.exp()[:, ::2]

    image = torch.randn(2, 3, 6, 5).contiguous(memory_format=torch.channels_last)
    inputs = image, torch.randn(5, 12)[:, ::2], torch.randn(4).expand(3, 4), torch.randn(9)[5:]
    assert_same(compiled(function)(*inputs), function(*inputs), check_stride=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_alias_what_they_alias_in_pytorch(dynamic):
    def function(x):
        y = x + 1
        return x[1:].t(), y[0], y.t()[1:], x.clone(), x.clone(), torch.ones(3)

    run = compiled(function, dynamic=dynamic)
    for _ in range(2):
        ours = torch.randn(5, 4)[1:]
        theirs = ours.clone()
        got, want = run(ours), function(theirs)
        for a, b in zip(got, want, strict=True):
            a += 1
            b += 1
        assert_same((ours, *got), (theirs, *want), check_stride=True)


def test_changed_inputs_and_buffers():
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(6, 4))
            self.register_buffer("length", torch.zeros(1, dtype=torch.int64))

        def forward(self, x):
            self.keys.index_copy_(0, self.length, x)
            self.length += 1
            x[:, 1:3].mul_(2)
            return self.keys.sum(0)

    ours, theirs = Cache(), Cache()
    run = compiled(ours)
    for _ in range(5):
        x = torch.randn(1, 4)
        y = x.clone()
        assert_same((run(x), x, ours.state_dict()), (theirs(y), y, theirs.state_dict()))


def test_changed_inputs_that_overlap():
    def function(a, b):
        a.add_(1)
        return a.sum() + b

    ours = torch.randn(4, 4)
    theirs = ours.clone()
    assert_same(
        (compiled(function)(ours[1], ours.t()), ours), (function(theirs[1], theirs.t()), theirs)
    )


@pytest.mark.parametrize(("dynamic", "count"), [(True, 1), (None, 2)])
def test_dynamic_sizes_share_a_graph(dynamic, count):
    layer = nn.Linear(8, 8)

    def function(x, start):
        batch, length, _ = x.shape
        y = layer(x)[:, start:] * length**-0.5 + torch.arange(start, length)[:, None] / batch
        return F.pad(y, (0, 0, 0, -length % 4)), x[:, : length // 2].flatten(0, 1), batch * length

    run, before = compiled(function, dynamic=dynamic), graphs()
    for batch, length, start in ((2, 9, 3), (3, 13, 2), (5, 21, 4), (4, 10, 5)):
        x = torch.randn(batch, length, 8)
        assert_same(run(x, start), function(x, start))
    assert graphs() - before == count


def test_float_arguments_that_change():
    run = compiled(lambda x, scale: x * scale + (1 - scale) / 4)
    for scale in (0.5, 1.5, -2.25):
        assert_same(run(torch.ones(3), scale), torch.ones(3) * scale + (1 - scale) / 4)


def test_graph_breaks_and_graphs_that_compute_nothing():
    model = small_network()

    def function(x):
        y = x.t()
        torch._dynamo.graph_break()
        y = model(y.t())
        return y.view(-1) * 2 if y.sum() > 0 else y[:0] + 1

    for seed in range(3):
        torch.manual_seed(seed)
        check(function, torch.randn(4, 16), fullgraph=False)


def test_control_flow_and_sizes_from_data():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() @ x, lambda x: x - 1, (x,))
        steps, z = torch.while_loop(
            lambda i, z: z.abs().sum() < 100, lambda i, z: (i + 1, z * 2), (torch.tensor(0), y)
        )
        return steps, z[z > 0], x.nonzero()

    run = compiled(function)
    for x in (torch.rand(3, 3), -torch.rand(3, 3).tril()):
        assert_same(run(x), function(x))


def test_regions_and_strides_with_dynamic_sizes():
    @torch.compiler.nested_compile_region
    def block(x):
        return F.interpolate(x.sin()[None], scale_factor=1.5, mode="linear")[0]

    def function(x):
        y = block(block(x))
        return y.as_strided((2, 3), (y.stride(0), 2)) + x.as_strided((3,), (x.stride(0),))

    run = compiled(function, dynamic=True)
    for x in (torch.randn(4, 6), torch.randn(5, 9)):
        assert_same(run(x), function(x))


def test_empty_tensors():
    def function(x):
        padded = F.pad(x, (1, 2), mode="circular")
        return padded, F.glu(x), x.roll(1, 0), x.unbind(1), x.sort(), x.sum(0), x.nonzero()

    check(function, torch.randn(0, 3, 4))


def test_constants_in_the_graph():
    def function(x):
        long = torch.tensor([float(i % 7) for i in range(80)])
        return x + long, x[torch.tensor([3, 1])], torch.tensor([True, False]) & (x[:2] > 0)

    check(function, torch.randn(80))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_floats(dtype):
    check(
        small_network().to(dtype),
        torch.randn(4, 16).to(dtype),
        tolerance=4 * torch.finfo(dtype).eps,
    )


def test_autocast_and_inference_mode():
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        check(small_network(), torch.randn(4, 16), tolerance=2e-2)


def test_a_graph_may_leave_grad_mode_and_come_back():
    model, x = small_network(), torch.randn(4, 16)

    def function(x):
        with torch.no_grad():
            plain = model(x)
        return model(x), plain

    with torch.enable_grad():
        tracked, plain = compiled(function)(x)
        assert torch.is_grad_enabled()
        assert tracked.requires_grad
        assert not plain.requires_grad
        assert_same(tracked, model(x))
        losses = (y.relu_().sum() for y in (tracked, model(x)))
        assert_same(*(torch.autograd.grad(loss, model[0].weight) for loss in losses))


@torch.library.custom_op("mine::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def test_missing_ops_are_named_with_their_lines():
    def function(x):
        y = torch.digamma(x)
        return halve(y) + torch.poisson(x.abs())

    line = function.__code__.co_firstlineno
    with pytest.raises(Exception, match="does not support") as caught:
        compiled(function, fullgraph=False)(torch.randn(3))
    assert f"aten.digamma at {__file__}:{line + 1}" in str(caught.value)
    assert "mine.halve" not in str(caught.value)
    assert re.search(r"aten\.poisson at .*: it draws random numbers", str(caught.value))


def test_a_failed_assertion_names_its_line():
    def function(x):
        torch._assert_async(x.min() > 0, 'only positive numbers, "\\{}"\r')
        return x.log()

    run = compiled(function)
    assert_same(run(torch.ones(3)), torch.zeros(3))
    with pytest.raises(tilewright.Error, match=f"{__file__}:.*only positive numbers"):
        run(-torch.ones(3))


def test_threads_share_a_compiled_model():
    model, inputs = small_network(), torch.randn(32, 4, 16).unbind()
    run = torch.no_grad()(compiled(model))
    run(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(run, inputs)), [model(x) for x in inputs])


def test_the_target_is_an_option():
    with pytest.warns(RuntimeWarning, match="gfx942.*emulator"):
        check(small_network(), torch.randn(4, 16), options={"target": "gfx942"})
    with pytest.raises(Exception, match="no option 'taget'"):
        check(small_network(), torch.randn(4, 16), options={"taget": "gfx942"})


def test_other_backends_and_settings_are_left_alone():
    layer, x = nn.GRU(4, 4), torch.randn(3, 1, 4)

    def settings():
        flags = torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled
        return torch._dynamo.config.allow_rnn, flags

    before, run = settings(), compiled(layer)
    assert settings() == before
    # PyTorch's settings belong to a thread, and this is not the one that compiled.
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(run, x).result(), layer(x))
    assert_same(copy.deepcopy(run)(x), layer(x))
    assert settings() == before
    with pytest.raises(torch._dynamo.exc.Unsupported, match="RNN"):
        torch.compile(lambda x: layer(x), backend="eager", fullgraph=True)(x)
