"""Random ops are compiled, follow `torch.manual_seed`, and have eager's distributions."""

import math

import pytest
import tilewright
from torch_helpers import DEVICES, Function, assert_same, compiled, needs_gpu, torch

F, aten = torch.nn.functional, torch.ops.aten
COUNT = 40_000
# Two samples of one distribution, of that size, differ by more once in a million times.
KOLMOGOROV_LIMIT = math.sqrt(-math.log(0.5e-6) / COUNT)
WEIGHTS = [0.0, 4.0, 0.5, 0.0, 2.0, 1.0, 0.0]

# Each takes a transposed matrix of ones.
OPS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand f64": lambda x: torch.rand(x.shape, dtype=torch.float64),
    "rand_like f16": lambda x: torch.rand_like(x, dtype=torch.float16),
    "randn": lambda x: torch.randn(x.shape),
    "randn_like f64": lambda x: torch.randn_like(x.double()),
    "randn bf16": lambda x: torch.randn(x.shape, dtype=torch.bfloat16),
    "randint": lambda x: torch.randint(-3, 9, x.shape),
    "randint u8": lambda x: torch.randint(256, x.shape, dtype=torch.uint8),
    "randint_like": lambda x: torch.randint_like(x, 2, 7),
    "uniform": lambda x: x.clone().uniform_(-2, 5),
    "normal": lambda x: x.clone().normal_(3, 0.5),
    "normal of tensors": lambda x: torch.normal(x, 2 * x[0]),
    "normal of a mean": lambda x: torch.normal(x, 3.0),
    "normal of a size": lambda x: torch.normal(2.0, 3.0, x.shape),
    "log_normal": lambda x: x.clone().log_normal_(0.5, 1.5),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "exponential": lambda x: x.clone().exponential_(3),
    "geometric": lambda x: x.int().geometric_(0.2),
    "bernoulli": lambda x: torch.bernoulli(0.3 * x),
    "bernoulli of a number": lambda x: x.bool().bernoulli_(0.8),
    "bernoulli of a tensor": lambda x: x.clone().bernoulli_(0.6 * x[0]),
    "random": lambda x: aten.random_(x.to(torch.int8)),
    "random i64": lambda x: aten.random_(x.long()),
    "random in a range": lambda x: aten.random_(x.clone(), -4, 4),
    "dropout": lambda x: F.dropout(x, 0.25),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.5, training=True).round(decimals=3),
    "dropout1d": lambda x: F.dropout1d(x.reshape(200, -1, 1), 0.75),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x.reshape(-1, 1).expand(-1, 3))[:, 0].clone(),
    "randperm": lambda x: torch.randperm(COUNT).diff(),
    "multinomial": lambda x: (x.reshape(-1, 1) * torch.tensor(WEIGHTS)).multinomial(1),
    "with replacement": lambda x: torch.tensor(WEIGHTS).multinomial(COUNT, True),
    "without replacement": lambda x: (
        (x.reshape(-1, 1) * torch.tensor(WEIGHTS)).multinomial(3) * torch.tensor([49, 7, 1])
    ).sum(1),
}


def distance(a, b):
    """The greatest difference between two samples' distribution functions."""
    a, b = (x.flatten().double().sort().values for x in (a, b))
    points = torch.cat([a, b])
    shares = [torch.searchsorted(x, points, right=True) / len(x) for x in (a, b)]
    return (shares[0] - shares[1]).abs().max()


def test_each_op_has_eagers_distribution_type_and_strides():
    def draw_all(x):
        return {name: op(x) for name, op in OPS.items()}

    x = torch.ones(400, COUNT // 400).t()
    got, want = compiled(draw_all)(x), draw_all(x)
    for name, values in want.items():
        ours = got[name]
        assert (ours.dtype, ours.shape) == (values.dtype, values.shape), name
        assert ours.squeeze().stride() == values.squeeze().stride(), name
        assert distance(ours, values) < KOLMOGOROV_LIMIT, name
    for name in ("multinomial", "with replacement", "without replacement"):
        assert got[name].unique().tolist() == want[name].unique().tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_the_seed_decides_the_numbers_and_no_two_draws_are_related(device):
    def function(x):
        return torch.stack([torch.rand_like(x), torch.rand_like(x), torch.randn_like(x)])

    run, x = compiled(function, dynamic=True), torch.empty(COUNT, device=device)
    calls = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        calls.append(torch.cat([run(x), run(x)]))
    assert torch.equal(calls[0], calls[1])
    rows = torch.cat([calls[0], calls[2], calls[0].roll(1, 1)]).cpu()
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(COUNT)


def test_targets_and_exports_draw_the_same():
    def function(x):
        return F.dropout(x, 0.5), x.multinomial(1), torch.randperm(x.shape[1])

    x, results = torch.rand(3, 70), []
    exported = tilewright.compile(torch.export.export(Function(function), (x,)), strict=True)
    for run in (compiled(function), compiled(function, {"target": "gfx942"}), exported):
        torch.manual_seed(3)
        results.append(run(x))
    assert results[0][2].sort().values.tolist() == list(range(70))
    for other in results[1:]:
        assert_same(other, results[0], 0)


def test_bounds_are_kept():
    def function(x):
        narrow = x.bfloat16()
        return (
            *(torch.rand_like(narrow), narrow.clone().uniform_(1, 2), x.clone().exponential_()),
            *(F.dropout(x, 1.0), torch.bernoulli(x), torch.bernoulli(0 * x), torch.rand(0, 3)),
        )

    unit, uniform, times, dropped, ones, zeros, empty = compiled(function)(torch.ones(COUNT))
    assert (unit.min(), unit.max()) == (0, 1 - 2**-8)
    assert (uniform.min(), uniform.max()) == (1, 2 - 2**-7)
    assert times.min() > 0
    assert ones.all()
    assert not torch.cat([dropped, zeros]).any()
    assert empty.shape == (0, 3)


def test_each_round_of_a_loop_and_each_branch_draws_anew():
    def function(x, flag):
        def step(i, rows):
            return i + 1, torch.cat([rows[1:], torch.rand(1, 8)])

        _, rows = torch.while_loop(lambda i, _: i < 4, step, (torch.tensor(0), x))
        other = torch.cond(flag, lambda x: torch.rand_like(x), lambda x: x + 1, (x,))
        return torch.cat([rows, other, torch.rand_like(x)])

    run = compiled(function)
    drawn = torch.cat([run(torch.zeros(4, 8), torch.tensor(True)) for _ in range(2)])
    assert len(drawn.unique()) == drawn.numel()


def test_a_branch_that_is_left_to_pytorch_draws_the_same():
    def drawing(finish):
        def draw(x):
            return finish(x), torch.rand_like(x), torch.randn_like(x), torch.randint(-9, 9, (50,))

        def blank(x):
            return x + 1, x + 2, x + 3, x.long()

        torch.manual_seed(5)
        run = compiled(lambda x: torch.cond(x.sum() > 0, draw, blank, (x,)), {"strict": False})
        return run(torch.ones(50))[1:]

    with pytest.warns(RuntimeWarning, match="digamma"):
        in_pytorch = drawing(torch.digamma)
    assert_same(in_pytorch, drawing(torch.sin))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda p: p.multinomial(1), [[1, -1], [1, math.nan], [1, math.inf], [0, 0]]),
        (torch.bernoulli, [[0, 1.5], [-1, 0], [math.nan, 0]]),
        (lambda std: torch.normal(0.0, std), [[1, -1]]),
    ],
    ids=["multinomial", "bernoulli", "normal"],
)
def test_bad_parameters_raise_as_in_eager(function, bad):
    run = compiled(lambda x: function(x))
    run(torch.tensor([[0.5, 0.5], [0.0, 1.0]]))
    for row in bad:
        for each, error in ((function, RuntimeError), (run, tilewright.CheckError)):
            with pytest.raises(error):
                each(torch.tensor([[0.5, 0.5], row]))


@needs_gpu
def test_each_replay_of_a_captured_graph_draws_anew():
    run, x = compiled(lambda x: x + torch.rand_like(x)), torch.zeros(64, device="cuda")
    run(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run(x)
    drawn = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        drawn.append(result.clone())
    assert torch.equal(drawn[0], drawn[2])
    assert not torch.equal(drawn[0], drawn[1])
