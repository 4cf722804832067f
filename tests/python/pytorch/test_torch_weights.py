"""Weights are read where they lie on every call, unless the caller asks for a snapshot."""

import copy
import gc
import weakref

import pytest
import tilewright
from torch_helpers import DEVICES, assert_same, compiled, needs_gpu, small_network, torch

nn = torch.nn
PACKED = {"pack_weights": True}
devices = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def loads(monkeypatch):
    """For each load of a module: how many parameters it has, and a weak reference to it."""
    from tilewright._torch import part

    seen, real = [], part.load_image

    def counting(*arguments):
        module = real(*arguments)
        seen.append((len(arguments[-1]["model"]), weakref.ref(module)))
        return module

    monkeypatch.setattr(part, "load_image", counting)
    return seen


def exported(model, x, **options):
    return tilewright.compile(torch.export.export(model, (x,)), strict=True, **options)


def fused_step(model, x):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


@devices
@pytest.mark.parametrize("front_end", ["compile", "dynamic", "export"])
def test_every_way_to_change_a_weight(loads, front_end, device):
    model, x = small_network().to(device), torch.randn(4, 16, device=device)
    is_export = front_end == "export"
    run = exported(model, x) if is_export else compiled(model, dynamic=front_end == "dynamic")
    # Another library's view of the memory, of which PyTorch knows nothing.
    outside = torch.from_dlpack(model[0].weight.detach())
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[3].weight.data[5, 7].add_(3),
        lambda: outside[3, 5].add_(4),
        lambda: model[1].running_mean.fill_(0.5),
        lambda: fused_step(model, x),
        lambda: model.load_state_dict(small_network().state_dict()),
        lambda: setattr(model[0].weight, "data", torch.randn(32, 16, device=device)),
    ]
    if not is_export:
        other = small_network().to(device).state_dict()
        changes.append(lambda: model.load_state_dict(other, assign=True))
    for change in changes:
        change()
        assert_same(run(x), model(x))
    assert [count for count, _ in loads] == [0]


def test_weights_in_inference_mode_and_in_numpy():
    with torch.inference_mode():
        array, layer, x = torch.randn(64, 64).numpy().copy(), nn.Linear(64, 64), torch.randn(8, 64)
        layer.weight = nn.Parameter(torch.from_numpy(array))
        run = compiled(layer)
        for change in (lambda: 0, lambda: layer.bias.add_(1), lambda: array[3, 5:6].fill(9)):
            change()
            assert_same(run(x), layer(x))


@devices
@pytest.mark.parametrize("front_end", ["compile", "export"])
def test_tied_weights_in_any_layout(front_end, device):
    model = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)).to(device)
    model[1].weight = model[0].weight
    ids, memory = torch.arange(6, device=device), torch.randn(400, device=device)
    run = exported(model, ids) if front_end == "export" else compiled(model)
    for sizes, strides, start in (
        ((20, 8), (8, 1), 3),
        ((20, 8), (1, 20), 0),
        ((20, 8), (18, 2), 1),
        ((20, 8), (0, 1), 0),
    ):
        model[0].weight.data = memory.as_strided(sizes, strides, start)
        for _ in range(2):
            memory.normal_()
            assert_same(run(ids), model(ids))


# PyTorch 2.11 would otherwise not look at a parameter again.
@torch._dynamo.config.patch(skip_tensor_guards_with_matching_dict_tags=False)
def test_weights_that_change_their_size():
    layer, x = nn.Linear(8, 4, bias=False), torch.randn(3, 8)
    run, fixed = compiled(layer), exported(layer, x)
    assert_same(run(x), layer(x))
    layer.weight.data = torch.randn(6, 8)
    assert_same(run(x), layer(x))
    with pytest.raises(tilewright.UsageError, match=r"weight must be \[4, 8\], not \[6, 8\]"):
        fixed(x)
    layer.weight = nn.Parameter(torch.randn(9, 8))
    assert_same(run(x), layer(x))


def test_an_exported_program_reads_its_state_dict():
    layer, x = nn.Linear(8, 4), torch.randn(3, 8)
    program = torch.export.export(layer, (x,))
    run = tilewright.compile(program, strict=True)
    program.state_dict["bias"] = nn.Parameter(torch.randn(4))
    assert_same(run(x), program.module()(x))


@needs_gpu
def test_a_call_waits_for_the_stream_that_writes_a_weight():
    layer, x = nn.Linear(64, 64).cuda(), torch.randn(8, 64, device="cuda")
    run = compiled(layer)
    run(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        layer.weight.add_(1)
        assert_same(run(x), layer(x), 1e-4)


@devices
@pytest.mark.parametrize("front_end", ["compile", "export"])
def test_packed_weights_are_a_snapshot(loads, front_end, device):
    model, x = small_network().to(device), torch.randn(4, 16, device=device)

    def snapshot():
        is_export = front_end == "export"
        return exported(model, x, **PACKED) if is_export else compiled(model, options=PACKED)

    if front_end == "compile" and not hasattr(torch._TorchCompileWrapper, "_dynamo_backend_init"):
        pytest.skip("this PyTorch does not tell one torch.compile from another")
    first, before = snapshot(), model(x)
    assert_same(first(x), before)
    for tensor in model.state_dict().values():
        tensor.add_(1)
    assert_same((snapshot()(x), first(x)), (model(x), before))
    gc.collect()
    assert [(count, module() is None) for count, module in loads] == [(8, False), (8, True)]


def test_instances_share_a_graph_and_keep_their_own_snapshots(loads):
    models, x = [small_network() for _ in range(5)], torch.randn(4, 16)
    run = compiled(lambda model, x: model(x), options=PACKED)
    for _ in range(3):
        assert_same([run(model, x) for model in models], [model(x) for model in models])
    assert [count for count, _ in loads] == [8] * 5
    del models[1]
    gc.collect()
    assert [module() is None for _, module in loads] == [False, True, False, False, False]


def test_a_buffer_that_the_graph_writes_is_not_packed():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.step, self.total = nn.Parameter(torch.randn(4)), nn.Buffer(torch.zeros(4))

        def forward(self, x):
            return self.total.add_(self.step) * x

    ours, x = Counter(), torch.randn(4)
    theirs, run = copy.deepcopy(ours), compiled(ours, options=PACKED)
    for _ in range(3):
        assert_same(run(x), theirs(x))
