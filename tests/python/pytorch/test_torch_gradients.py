"""A gradient is right, or asking for it is an error."""

import numpy as np
import pytest
import tilewright
from torch_helpers import DEVICES, Function, assert_same, compiled, small_network, torch

nn, F, func, forward_ad = torch.nn, torch.nn.functional, torch.func, torch.autograd.forward_ad


@pytest.fixture(autouse=True)
def grad_mode(fresh_torch):
    with torch.enable_grad():
        yield


def no_backward():
    return pytest.raises(tilewright.Error, match="no backward pass")


def assert_gradients(make, gradients_with):
    """`gradients_with(make)` are eager's, or an error if the program was exported."""
    if make is exported:
        with no_backward():
            gradients_with(make)
    else:
        assert_same(gradients_with(make), gradients_with(lambda function, *inputs: function))


def in_pytorch():
    return pytest.warns(RuntimeWarning, match="PyTorch runs this graph")


def exported(function, *inputs):
    module = function if isinstance(function, nn.Module) else Function(function)
    examples = tuple(x.detach().clone() for x in inputs)
    return tilewright.compile(torch.export.export(module, examples), strict=True)


FRONT_ENDS = {"compile": lambda function, *inputs: compiled(function), "export": exported}
front_ends = pytest.mark.parametrize("make", FRONT_ENDS.values(), ids=FRONT_ENDS)


def energy(x):
    return (x.sin() * x.flip(0)).sum() + (x**3).mean()


def field(x):
    return x.softmax(0) * x.roll(1, 0)


TRANSFORMS = {
    "grad": func.grad(energy),
    "grad_and_value": func.grad_and_value(energy),
    "vjp": lambda x: func.vjp(field, x)[1](x.cos()),
    "jvp": lambda x: func.jvp(field, (x,), (x.cos(),)),
    "jacrev": func.jacrev(field),
    "jacfwd": func.jacfwd(field),
    "hessian": func.hessian(energy),
    "vmap": lambda x: func.vmap(field)(x.outer(x)),
    "vmap of grad": lambda x: func.vmap(func.grad(energy))(x.outer(x)),
    "grad of grad": func.grad(lambda x: func.grad(energy)(x).square().sum()),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_transforms_inside_a_compiled_function(mode, device):
    def every(x):
        return {name: transform(x) for name, transform in TRANSFORMS.items()}

    x = torch.randn(5, device=device, requires_grad=True)
    with mode():
        got, want = compiled(every)(x), every(x)
        assert torch.is_grad_enabled() == (mode is torch.enable_grad)
    assert_same(got, want)
    assert got["grad"].requires_grad == want["grad"].requires_grad


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_of_each_sample_through_functional_call(device):
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3)),
    )
    model.to(device, torch.float64).eval()

    def loss(weights, image, label):
        return F.cross_entropy(func.functional_call(model, weights, image[None]), label[None])

    gradients = func.vmap(func.grad(loss), (None, 0, 0))
    images, labels = torch.randn(3, 2, 8, 8).to(device, torch.float64), torch.arange(3).to(device)
    inputs = dict(model.named_parameters()), images, labels
    assert_same(compiled(gradients)(*inputs), gradients(*inputs))


def attention(x):
    query, key = x.flatten(0, 1)[None], x[:, 0][None]
    causal = F.scaled_dot_product_attention(query, key, key.cos(), is_causal=True, enable_gqa=True)
    mask = torch.arange(6, device=x.device) % 3 > 0
    return causal + F.scaled_dot_product_attention(query, query, query, mask[None], scale=0.3)


def convolutions(x):
    weight = x[:, :, :3, :2]
    y = F.conv_transpose2d(x, weight, x[0, :, 0, 0], (2, 1), 1, (1, 0), dilation=(1, 2))
    return F.conv2d(y, weight[:, :1], stride=(3, 2), padding=(0, 2), dilation=(2, 1), groups=2)


LAYERS = {
    "attention": attention,
    "convolutions": convolutions,
    "average": lambda x: F.avg_pool2d(x, (3, 2), (2, 3), 1, ceil_mode=True),
    "inner average": lambda x: F.avg_pool3d(x, 2, 1, (0, 1, 1), count_include_pad=False),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (4, 11)),
    "maximum": lambda x: F.max_pool3d(x, 2, 1),
    "replication": lambda x: F.pad(x, (2, -1, 0, 3), "replicate"),
    "nearest": lambda x: F.interpolate(x, scale_factor=(1.7, 0.6)),
    "bilinear": lambda x: F.interpolate(x, (9, 5), mode="bilinear"),
    "hardshrink": F.hardshrink,
}


@pytest.mark.parametrize("device", DEVICES)
def test_the_backward_ops_of_layers(device):
    def every(x):
        return {name: func.grad(lambda x, f=f: f(x).sin().sum())(x) for name, f in LAYERS.items()}

    x = torch.randn(2, 2, 6, 8) / 2
    assert_same(compiled(every)(x.to(device)), every(x), 1e-4, check_device=False)


@front_ends
@pytest.mark.filterwarnings("ignore:PyTorch runs this graph")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_transforms_around_a_compiled_function(make, mode):
    x = torch.randn(5)
    run = make(field, x) if make is exported else compiled(field, fullgraph=False)
    assert_same(run(x), field(x))
    for transform in (
        lambda f: func.jacrev(f)(x),
        lambda f: func.jvp(f, (x,), (x.cos(),)),
        lambda f: func.vmap(f)(x.outer(x)),
        lambda f: func.hessian(lambda y: f(y).sum())(x),
    ):
        with mode():
            assert_same(transform(run), transform(field))


@front_ends
def test_dual_tensors_keep_their_tangents(make):
    x, tangent = torch.randn(2, 5)
    run = make(field, x) if make is exported else compiled(field, fullgraph=False)
    run(x)
    with forward_ad.dual_level():
        with in_pytorch():
            run(x)
        dual = forward_ad.make_dual(x, tangent)
        assert_same(*(tuple(forward_ad.unpack_dual(f(dual))) for f in (run, field)))


@front_ends
def test_only_what_has_a_history_in_pytorch_has_one(make):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = small_network()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            with torch.no_grad():
                plain = self.network(x)
            y = self.network(x)
            return y, plain, y.detach() * 2, y.argmax(), x + 1

    model, x = Model(), torch.randn(4, 16)
    got = make(model, x)(x)
    assert_same(got, model(x))
    assert [y.requires_grad for y in got] == [True, False, False, False, False]
    assert not model.calls.requires_grad
    if make is exported:
        with no_backward():
            got[0].relu_().sum().backward()


@front_ends
def test_a_gradient_of_chosen_tensors(make):
    model, x = small_network(), torch.randn(4, 16, requires_grad=True)
    for wanted in (x, model[0].weight):
        assert_gradients(
            make, lambda make, w=wanted: torch.autograd.grad(make(model, x)(x).sum() + w.sum(), w)
        )


WRITES = {
    "element": lambda out, w: out.__setitem__(1, w.sum()),
    "copy": lambda out, w: out.copy_(w * 2),
    "view": lambda out, w: out.view(2, 2)[0].add_(w[:2]),
    "index": lambda out, w: out.index_add_(0, torch.tensor([0, 0, 1, 3]), w),
}


@front_ends
@pytest.mark.parametrize("name", WRITES)
def test_the_gradient_of_a_write_to_an_input(make, name):
    def function(out, w):
        WRITES[name](out, w)

    def gradients(make):
        w, whole = torch.arange(4.0, requires_grad=True), torch.ones(2, 4)
        make(function, whole[1], w)(whole[1], w)
        return whole, torch.autograd.grad(whole.square().sum() + w.sum(), w)

    assert_gradients(make, gradients)


@front_ends
def test_a_write_cuts_a_history(make):
    def gradients(make):
        w = torch.ones(4, requires_grad=True)
        hidden = w * 2
        make(lambda h: h[:2].zero_().sum(), hidden)(hidden)
        return torch.autograd.grad(hidden.sum(), w)

    assert_gradients(make, gradients)


def test_the_gradients_of_writes_to_buffers_and_outer_tensors():
    def gradients(wrap):
        torch.manual_seed(0)
        layer, total = nn.Linear(4, 4), torch.zeros(4)
        layer.register_buffer("last", torch.zeros(4))

        @wrap
        def step(x):
            layer.last.copy_(layer(x))
            with torch.enable_grad():
                total.add_(layer.weight[0])

        for mode in (torch.no_grad, torch.enable_grad, torch.enable_grad):
            with mode():
                step(torch.randn(4))
        return total, torch.autograd.grad(total.sum() + layer.last.sum(), layer.weight)

    assert_same(gradients(compiled), gradients(lambda step: step))


@front_ends
def test_a_later_write_through_a_returned_view_reaches_autograd(make):
    def gradient(view_of):
        w = torch.arange(6.0, requires_grad=True)
        hidden, store = (w * 2).view(2, 3).clone(), torch.zeros(2, 3)
        row, place = view_of(hidden, store)
        row.mul_(3)
        place.copy_(w[:2] * 5)
        return torch.autograd.grad(hidden.sum() + store.sum(), w)

    def views(hidden, store):
        return hidden[1], store.t()[2]

    assert_same(gradient(make(views, torch.ones(2, 3), torch.ones(2, 3))), gradient(views))


def test_a_later_write_through_one_output_reaches_another():
    def gradient(function):
        w = torch.arange(3.0, requires_grad=True)
        whole, part = function(torch.ones(4))
        part.mul_(w)
        return torch.autograd.grad(whole.sum(), w)

    def function(x):
        y = x * 2
        return y, y[1:]

    assert_same(gradient(compiled(function)), gradient(function))


def test_inputs_that_share_a_base():
    def function(keys, both, w):
        keys.add_(1)
        return both * w, both[1]

    ours, theirs, w = torch.ones(2, 3), torch.ones(2, 3), torch.randn(3, requires_grad=True)
    got, want = compiled(function)(ours[0], ours[:], w), function(theirs[0], theirs[:], w)
    assert_same((got, ours), (want, theirs))


def test_an_exported_view_is_a_copy_for_other_strides():
    x = torch.randn(3, 3, requires_grad=True)
    run = exported(lambda x: x.reshape(9), x)
    for given in (x[:], x.t()):
        assert_same(run(given), given.reshape(9))
        with no_backward():
            run(given).sum().backward()


def test_an_exported_program_with_sizes_from_data_and_an_inference_tensor():
    class Model(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,))[x > 0]

    model, x = Model(4, 4), torch.randn(4)
    with torch.inference_mode():
        given = x.clone()
    got = exported(model, x)(given)
    assert_same(got, model(x))
    with no_backward():
        got.sum().backward()


def test_autograd_grad_inside_a_graph():
    def function(x):
        return torch.autograd.grad(energy(x), x)

    x = torch.randn(5, requires_grad=True)
    assert_same(compiled(function, fullgraph=False)(x), function(x))
    torch._dynamo.reset()
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        assert_same(compiled(function)(x), function(x))


def hooked(x):
    y = x.view(-1)
    y.register_hook(lambda gradient: gradient * 5)
    return y


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize(
    "function",
    [
        Reverse.apply,
        lambda x: Reverse.apply(x).exp(),
        lambda x: torch.utils.checkpoint.checkpoint(field, x, use_reentrant=False),
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: x[x > 0],
        lambda x: hooked(x).sin(),
    ],
    ids=["view", "function", "checkpoint", "cond", "mask", "hook"],
)
def test_histories_through_higher_order_ops(function):
    x = torch.randn(5, requires_grad=True)
    got = compiled(lambda x: function(x))(x)
    assert_same(got, function(x))
    assert_same(*(torch.autograd.grad(y.sum() + x.sum(), x) for y in (got, function(x))))


@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: (x // 0.3).sin() + x, "floor_divide"),
        (hooked, "hook"),
        (lambda x: torch.pdist(x[:, None]), "does not support aten._pdist_backward"),
    ],
)
def test_a_pass_that_cannot_be_traced_is_an_error_only_in_backward(function, cause):
    x = torch.randn(5, requires_grad=True)
    got = compiled(function)(x)
    assert_same(got, function(x))
    with pytest.raises(tilewright.Error, match=f"no backward pass.*{cause}"):
        got.sum().backward()


@front_ends
def test_weights_that_come_to_require_grad(make):
    def gradients(make):
        torch.manual_seed(0)
        model, x = small_network().requires_grad_(False), torch.randn(4, 16)
        run = make(model, x)
        assert not any(run(x).requires_grad for _ in range(2))
        bias = model[3].bias.requires_grad_()
        return torch.autograd.grad(run(x).sum() + bias.sum(), bias)

    assert_gradients(make, gradients)


def test_a_frozen_model_feeds_one_that_trains():
    frozen = nn.Conv2d(2, 3, 1).requires_grad_(False).to(memory_format=torch.channels_last)
    x, shift = torch.randn(2, 2, 4, 4), torch.randn(4, requires_grad=True)
    features = [f(x.to(memory_format=torch.channels_last)) for f in (compiled(frozen), frozen)]
    assert_same(*(torch.autograd.grad(y.add_(shift).square().sum(), shift) for y in features))


def test_a_module_refuses_to_drop_a_gradient():
    module = tilewright.compile(
        """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %y = arith.addf %x, %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }"""
    )
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(tilewright.UsageError, match="requires grad"):
        module(x)
    with forward_ad.dual_level(), pytest.raises(tilewright.UsageError, match="tangent"):
        module(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
    with pytest.raises(tilewright.UsageError, match=r"torch\.func"):
        func.jacfwd(module)(torch.ones(2))
    with torch.no_grad():
        assert np.array_equal(module(x), [2, 2])
