"""What a second process need not trace again, and which versions of PyTorch are taken."""

import importlib
import tomllib

import pytest
import tilewright
from torch_helpers import assert_same, compiled, small_network, torch


@pytest.fixture
def traces(monkeypatch, tmp_path):
    """`traces(function, *inputs)` runs it as a new process would, and says whether that traced."""
    from tilewright._torch import dynamo

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    seen, real = [], dynamo.CompiledGraph

    def recording(*arguments, **flags):
        seen.append(None)
        return real(*arguments, **flags)

    def run(function, *inputs, **flags):
        torch._dynamo.reset()
        seen.clear()
        copies = [x.clone() for x in inputs]
        got = compiled(function, **flags)(*inputs)
        assert_same((got, inputs), (function(*copies), copies), check_stride=True)
        return bool(seen)

    monkeypatch.setattr(dynamo, "CompiledGraph", recording)
    return run


@pytest.mark.parametrize("packs", [False, True])
def test_a_model_is_traced_once_and_brings_its_own_weights(traces, packs):
    options = {"pack_weights": packs}
    assert traces(small_network(), torch.randn(4, 16), options=options)
    assert not traces(small_network(), torch.randn(4, 16), options=options)


def test_both_passes_of_a_training_graph_are_traced_once(traces):
    weight = torch.randn(50, requires_grad=True)

    def function(x):
        return torch.nn.functional.dropout(x * weight.sin())

    def gradient():
        torch._dynamo.reset()
        torch.manual_seed(0)
        with torch.enable_grad():
            return torch.autograd.grad(compiled(function)(torch.ones(50)).sum(), weight)

    counts = torch._dynamo.utils.counters["aot_autograd"]
    first, hits = gradient(), counts["autograd_cache_hit"]
    assert_same(gradient(), first, 0)
    assert counts["autograd_cache_hit"] == hits + 1


def test_writes_views_constants_and_guards_come_back(traces):
    def function(x):
        x.mul_(2)
        y = x[:6, :3] + torch.tensor([float(i) for i in range(90)])[3:6]
        return y.t(), y[1:], x[0], x.shape[0] * 2

    assert traces(function, torch.randn(8, 5), dynamic=True)
    assert not traces(function, torch.randn(8, 5), dynamic=True)
    traces(function, torch.randn(4, 7), dynamic=True)


def test_what_an_entry_depends_on(traces, monkeypatch):
    from tilewright._torch import trace_cache

    x = torch.randn(3)

    def function(x):
        return x.sin()

    def on_another_line(x):
        return x.sin()

    assert traces(function, x)
    assert not traces(function, x)
    assert traces(on_another_line, x)
    assert traces(function, x, options={"opt_level": 1})
    for _ in range(2):
        assert traces(function, x, options={"cache": False})
    for fact in ("_own_code", "compiler_build"):
        monkeypatch.setattr(trace_cache, fact, lambda: b"another")
        assert traces(function, x)


def test_the_warning_comes_from_the_cache_too(traces):
    def function(x):
        return torch.lgamma(x.exp()).t() + 1

    for is_first in (True, False):
        with pytest.warns(RuntimeWarning, match="lgamma"):
            assert traces(function, torch.eye(3), options={"strict": False}) == is_first
    with pytest.raises(Exception, match="does not support"):
        traces(function, torch.eye(3))


@pytest.mark.filterwarnings("ignore:Tilewright")
def test_graphs_that_an_entry_cannot_hold_are_right_twice(traces):
    def with_an_effect(x):
        return torch.linalg.inv(x * 2)

    def with_a_subgraph(x):
        return torch.cond(x.sum() > 0, lambda x: x.lgamma(), lambda x: x - 1, (x + 1,))

    for function in [with_an_effect, with_a_subgraph] * 2:
        traces(function, torch.eye(3), options={"strict": False})


def test_an_op_that_is_defined_anew_is_traced_anew(traces):
    for factor in (2, 3):
        with torch.library._scoped_library("startup", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, by=factor: x * by, "CompositeImplicitAutograd")
            assert traces(lambda x: torch.ops.startup.scale(x), torch.ones(3))


def test_inputs_that_overlap_do_not_take_the_entry_of_others():
    def function(a, b):
        a.add_(1)
        return b * 2

    for overlap in (False, True):
        torch._dynamo.reset()
        a, b = torch.zeros(3), torch.zeros(3)
        got = compiled(function)(a[:], a[:] if overlap else b[:])
        assert_same(got, torch.full((3,), 2.0 * overlap))


def test_an_old_pytorch_is_refused(monkeypatch, repository):
    from tilewright._torch import version

    oldest = "{}.{}".format(*version.OLDEST)
    project = tomllib.loads((repository / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["torch"] == [f"torch>={oldest}"]
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(tilewright.Error, match=rf"needs PyTorch {oldest} or later.*2\.5\.1"):
        importlib.reload(version)
