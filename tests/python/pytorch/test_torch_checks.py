"""Where eager raises for the values of its inputs, so does a compiled function, and only there."""

import subprocess
import sys

import pytest
import tilewright
from torch_helpers import Function, assert_same, compiled, needs_gpu, torch

F = torch.nn.functional
SIZE = 5
INDICES = [0, SIZE - 1, -1, -SIZE, SIZE, -SIZE - 1, -100, 2**32, -(2**63)]

# Each takes a square `x`, and two indices of which the second varies.
OPS = {
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index": lambda x, i: x[:, i],
    "index, sliced": lambda x, i: x[i][0],
    "index, discarded": lambda x, i: torch.where(i[:, None] == 2, x[i], 0),
    "index, clamped": lambda x, i: x[i.clamp(0, SIZE - 1)] + x[i % SIZE],
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[None]),
    "take": lambda x, i: x[0].take(i),
    "put": lambda x, i: x[0].put(i, x[1, :2]),
    "scatter": lambda x, i: x.scatter(0, i[None], 1.0),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[None], x, "amax"),
    "index_put": lambda x, i: x.index_put((i,), x[:2], accumulate=True),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_fill": lambda x, i: x.index_fill(1, i, 3.0),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i, weight=x[0].abs()),
    "nll_loss of images": lambda x, i: F.nll_loss(x[:, :2].view(1, SIZE, 1, 2), i.view(1, 1, 2)),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x[:2], i),
    "one_hot": lambda x, i: F.one_hot(i, SIZE),
    "max_unpool": lambda x, i: F.max_unpool1d(x[:2, :1], i[:, None], SIZE),
    "searchsorted": lambda x, i: torch.searchsorted(x[0, :2] * 0, x[1], sorter=i - 1),
    "division": lambda x, i: 7 // (i % 100),
    "remainder": lambda x, i: torch.fmod(i[:1], i % 100),
}


def expect_as_eager(run, function, *inputs):
    """Returns whether they raise. Eager's callers catch an IndexError or a RuntimeError."""
    try:
        want = function(*inputs)
    except (IndexError, RuntimeError) as error:
        with pytest.raises(type(error), match=__file__) as caught:
            run(*inputs)
        assert isinstance(caught.value, tilewright.CheckError)
        return True
    assert_same(run(*inputs), want)
    return False


@pytest.mark.parametrize("name", OPS)
def test_an_op_raises_where_eager_does(name):
    function, x = OPS[name], torch.randn(SIZE, SIZE)
    run = compiled(function)
    raised = [expect_as_eager(run, function, x, torch.tensor([2, i])) for i in INDICES]
    assert any(raised) != ("clamped" in name)


def test_an_exported_program_with_dynamic_sizes():
    # An export keeps the lines of functions of this name only.
    def forward(x, i):
        return F.cross_entropy(x.index_fill(0, i, 1.0)[i], i.abs())

    x, rows = torch.randn(SIZE, SIZE), {0: torch.export.Dim("rows")}
    inputs = x, torch.tensor([1, 2, 3])
    program = torch.export.export(Function(forward), inputs, dynamic_shapes=(None, rows))
    run = tilewright.compile(program, strict=True)
    for indices in ([-1, 4], [0, 1, 2, 5], [-5, 0]):
        assert expect_as_eager(run, forward, x, torch.tensor(indices)) == (indices != [-1, 4])


def test_the_error_has_the_op_the_line_the_value_and_the_bound():
    def function(table, ids):
        return F.embedding(ids.int(), table).sum(-1)

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(tilewright.OutOfRangeError) as caught:
        compiled(function)(torch.randn(10, 4), torch.tensor([[3, 11], [12, 0]]))
    assert str(caught.value) == (
        f"aten.embedding at {__file__}:{line}: "
        "got index 12, which is out of range for dimension 0 of size 10"
    )


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_a_full_cache_is_left_as_it_was(target):
    def step(keys, values, places, x):
        keys.index_copy_(1, places, x)
        values[:, places] = 2 * x
        places += 2
        return keys.sum() + values.sum()

    run, x = compiled(step, {"target": target}), torch.ones(2, 2, 8)
    state = torch.zeros(2, 3, 8), torch.zeros(2, 3, 8), torch.tensor([0, 1])
    assert run(*state, x) == 96
    before = [tensor.clone() for tensor in state]
    with pytest.raises(IndexError, match=r"index 3, .* of size 3"):
        run(*state, 5 * x)
    assert_same(list(state), before)
    assert run(*state[:2], torch.tensor([1, 2]), x) == 144


def test_indices_that_a_decomposition_makes_are_not_errors():
    def function(x, grid, i):
        mask = (i >= 0) & (i < 4)
        masked = torch.ops.aten._unsafe_masked_index(x[0, 0], mask[:, None], [i], 0.0)
        return masked, F.grid_sample(x, grid, align_corners=False), x[:, :0][..., i]

    grid = torch.tensor([[[[1e30, 0.0], [-3.0, 0.5]]]])
    inputs = torch.randn(1, 2, 4, 4), grid, torch.tensor([1, 9, -7])
    assert not expect_as_eager(compiled(function), function, *inputs)


ON_A_GPU = """import sys, torch
look_up = torch.compile(lambda table, ids: table[ids] * 2, backend="tilewright")
table, ids = torch.randn(10, 4, device="cuda"), torch.tensor([1, 2], device="cuda")
for _ in range(3):
    result = look_up(table, ids)
if sys.argv[1] == "captured":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = look_up(table, ids)
    ids += 9
    graph.replay()
else:
    result = look_up(table, ids + 9)
print("read", result.cpu())
"""


@needs_gpu
@pytest.mark.parametrize("how", ["called", "captured"])
def test_on_a_gpu_the_results_cannot_be_read(write, how):
    script = write("model.py", ON_A_GPU)
    done = subprocess.run(
        [sys.executable, script, how], capture_output=True, text=True, check=False
    )
    assert done.returncode != 0
    assert "read" not in done.stdout
    assert f"at {script}:2: got index 11, which is out of range" in done.stderr
