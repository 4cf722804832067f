"""Weights are packed once, and again whenever they change."""

import gc
import weakref

import pytest
from torch_helpers import assert_same, compiled, small_network, torch

nn = torch.nn


@pytest.fixture
def loads(monkeypatch):
    """For each load of a module: how many parameters it has, and a weak reference to it."""
    from tilewright._torch import graph

    seen, real = [], graph.compile

    def counting(text, **options):
        module = real(text, **options)
        seen.append((len(options["parameters"]["model"]), weakref.ref(module)))
        return module

    monkeypatch.setattr(graph, "compile", counting)
    return seen


@pytest.mark.parametrize("inference_mode", [False, True])
def test_every_way_to_change_a_weight(loads, inference_mode):
    with torch.inference_mode(inference_mode), torch.no_grad():
        model, x = small_network(), torch.randn(4, 16)
        run = compiled(model)
        changes = [
            lambda: None,
            lambda: model[0].weight.mul_(2),
            lambda: model[3].weight.data[5, 7].add_(3),
            lambda: model[1].running_mean.fill_(0.5),
            lambda: model.load_state_dict(small_network().state_dict()),
            lambda: model.load_state_dict(small_network().state_dict(), assign=True),
            lambda: setattr(model[0].weight, "data", torch.randn(32, 16)),
            lambda: model[0].weight.detach().numpy().fill(0.25),
        ]
        for count, change in enumerate(changes, 1):
            change()
            for _ in range(2):
                assert_same(run(x), model(x))
            assert len(loads) == count
        assert {count for count, _ in loads} == {8}


def test_weights_in_memory_that_pytorch_does_not_own():
    array, layer, x = torch.randn(64, 64).numpy().copy(), nn.Linear(64, 64), torch.randn(8, 64)
    layer.weight = nn.Parameter(torch.from_numpy(array))
    run = compiled(layer)
    for change in (lambda: 0, lambda: layer.weight[3, 5].add_(1), lambda: array.fill(0.5)):
        change()
        assert_same(run(x), layer(x))


def test_instances_share_a_graph_and_keep_their_own_weights(loads):
    models, x = [small_network() for _ in range(5)], torch.randn(4, 16)
    run = compiled(lambda model, x: model(x))
    for _ in range(3):
        assert_same([run(model, x) for model in models], [model(x) for model in models])
    assert [count for count, _ in loads] == [8] * 5
    del models[1]
    gc.collect()
    assert [module() is None for _, module in loads] == [False, True, False, False, False]


def test_graphs_share_weights_without_disturbing_each_other(loads):
    model, inputs = small_network(), [torch.randn(4, 16), torch.randn(1, 16)]
    run = compiled(model, dynamic=False)
    for step in range(6):
        if step == 3:
            model[0].weight.data.neg_()
        assert_same([run(x) for x in inputs], [model(x) for x in inputs])
    assert len(loads) == 4


@pytest.mark.parametrize("replaces", [False, True])
def test_a_weight_that_keeps_changing_becomes_an_argument(loads, replaces):
    model, x = small_network(), torch.randn(4, 16)
    run = compiled(model)
    for _ in range(8):
        if replaces:
            model[1].running_mean = torch.randn(32)
        else:
            model[1].running_mean.add_(1)
        assert_same(run(x), model(x))
    assert [count for count, _ in loads] == [8, 8, 8, 7]


def test_tied_weights_and_no_packing(loads):
    model, ids = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)), torch.arange(6)
    model[1].weight = model[0].weight
    for packs in (True, False):
        assert_same(compiled(model, options={"pack_weights": packs})(ids), model(ids))
    assert [count for count, _ in loads] == [1, 0]
