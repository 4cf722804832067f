"""The option `verify` passes right graphs, and names the op in a wrong one."""

import pytest
import tilewright
from torch_helpers import DEVICES, compiled, torch
from training_models import MODELS, losses_of, trained


@pytest.fixture(autouse=True)
def grad_mode(fresh_torch):
    with torch.enable_grad():
        yield


@pytest.fixture
def miscompile(monkeypatch):
    """Has the compiler take one op for another."""
    from tilewright._torch import writer

    def take(op, other):
        rule_for = writer.rule_for
        monkeypatch.setattr(writer, "rule_for", lambda x: other if x is op else rule_for(x))

    return take


def function(x, w):
    y = (x @ w).tanh()
    z = y.sin()
    return (z * y).exp().sum()


def verified(function):
    return compiled(function, {"verify": True})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "casts"), [("cnn", False), ("transformer", True)])
def test_right_steps_pass(name, casts, device):
    model = MODELS[name]().to(device)
    batches = [[x.to(device) for x in model.batch()] for _ in range(3)]
    run = torch.autocast(device, torch.bfloat16, casts)(verified(model))
    assert losses_of(run, torch.optim.SGD(trained(model), 0.1), batches).isfinite().all()


@pytest.mark.parametrize(
    ("op", "other", "which"), [("sin", "tan", "forward"), ("cos", "cosh", "backward")]
)
def test_the_first_op_that_differs_is_named(miscompile, op, other, which):
    miscompile(getattr(torch.ops.aten, op).default, other)
    line = function.__code__.co_firstlineno + 2
    message = (
        rf"aten.{op} at {__file__}:{line} differs from eager PyTorch in the {which} pass: elem"
    )
    with pytest.raises(tilewright.Error, match=message):
        verified(function)(torch.randn(3, 4), torch.randn(4, 5, requires_grad=True)).backward()


def test_a_wrong_write_is_found(miscompile):
    miscompile(torch.ops.aten.floor.default, "ceil")
    with pytest.raises(tilewright.Error, match=r"aten.floor at .* \[1\] is 2, not 1, and 1 of 3"):
        verified(lambda x: x.floor_().mul_(2).sum())(torch.tensor([1, 1.5, 3]))


def test_rounding_that_a_comparison_magnifies_is_no_fault():
    """We keep the sum in f32, where eager rounds it back to 1."""

    def is_raised(x, small):
        return (x + small - x) > 0

    x, small = torch.ones(4, dtype=torch.bfloat16), torch.full([4], 2**-10, dtype=torch.bfloat16)
    assert verified(is_raised)(x, small).shape == (4,)
