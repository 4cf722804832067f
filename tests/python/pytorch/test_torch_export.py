"""`tilewright.compile` on programs from `torch.export`."""

import copy

import pytest
import tilewright
from torch_helpers import Function, assert_same, small_network, torch

nn, Dim = torch.nn, torch.export.Dim


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.table = small_network(), torch.randn(8)
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, pair, *, scale, shift):
        self.calls += 1
        shift.mul_(2)
        y = self.network(pair["x"]) * scale + self.table + shift
        return {"y": y.t(), "more": [pair["z"][1:], self.calls * 1, None, 7, y.shape[0] * 2]}


def nested_arguments(batch):
    pair = {"x": torch.randn(batch, 16), "z": torch.randn(2 * batch + 1)}
    return (pair,), {"shift": torch.randn(8), "scale": 3}


def test_trees_keywords_state_and_derived_sizes(tmp_path):
    model, batch = Nested(), Dim("batch", max=9)
    sizes = {"pair": {"x": {0: batch}, "z": {0: 2 * batch + 1}}, "scale": None, "shift": None}
    program = torch.export.export(model, *nested_arguments(4), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "program.pt2")
    run = tilewright.compile(torch.export.load(tmp_path / "program.pt2"), strict=True)
    for size in (3, 1, 9):
        args, kwargs = nested_arguments(size)
        ours = copy.deepcopy(dict(reversed(kwargs.items())))
        assert_same((run(*args, **ours), ours), (model(*args, **kwargs), kwargs))

    (pair,), kwargs = nested_arguments(3)
    for args, named in (
        nested_arguments(10),
        (({**pair, "z": torch.randn(8)},), kwargs),
        (({**pair, "x": pair["x"].double()},), kwargs),
        (({**pair, "x": pair["x"].numpy()},), kwargs),
        (({**pair, "z": pair["z"].tolist()},), kwargs),
        ((pair,), {**kwargs, "scale": 4}),
        ((pair,), {"scale": 3}),
        ((pair["x"],), kwargs),
    ):
        with pytest.raises(tilewright.UsageError):
            run(*args, **named)


def test_weights_follow_the_model_and_strides_are_free():
    model, x = small_network(), torch.randn(16, 4).t()
    run = tilewright.compile(torch.export.export(model, (torch.randn(4, 16),)), strict=True)
    assert_same(run(x), model(x))
    model.load_state_dict(small_network().state_dict())
    assert_same(run(x), model(x))


def test_integer_arguments_and_numbers_from_data():
    def function(x, count, lengths):
        length = lengths.max().item()
        torch._check(length >= 0)
        torch._check(length <= x.shape[0])
        return x[:length] * count, x[x > 0].sum()

    inputs = torch.randn(9), 3, torch.tensor([2, 4])
    sizes = ({0: Dim.DYNAMIC}, Dim.DYNAMIC, None)
    run = tilewright.compile(
        torch.export.export(Function(function), inputs, dynamic_shapes=sizes), strict=True
    )
    inputs = torch.randn(7), 5, torch.tensor([6, 1])
    assert_same(run(*inputs), function(*inputs))
    with pytest.raises(tilewright.Error, match="assertion failed"):
        run(torch.randn(5), *inputs[1:])


def test_a_missing_op_is_reported_at_once():
    program = torch.export.export(Function(lambda x: torch.linalg.inv(x)), (torch.eye(3),))
    with pytest.raises(tilewright.CompileError, match=r"does not support aten\.linalg_inv"):
        tilewright.compile(program, strict=True)
