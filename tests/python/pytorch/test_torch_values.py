"""The values at which a formula and eager's kernel are most likely to part."""

import math
import operator

import pytest
import tilewright
from torch_helpers import Function, assert_same, check, compiled, torch

F, randn, tensor = torch.nn.functional, torch.randn, torch.tensor
NAN, INF = math.nan, math.inf


def spoiled(*shape):
    """Random, with a NaN first and an infinity last."""
    x = randn(shape)
    x.view(-1)[0], x.view(-1)[-1] = NAN, INF
    return x


def test_numbers_on_the_left():
    def function(n, x):
        operators = [operator.mod, operator.floordiv, operator.sub, operator.truediv, operator.pow]
        on_bits = [operator.lshift, operator.rshift, torch.bitwise_and, torch.bitwise_xor]
        return (
            [f(23, n) for f in (*operators, *on_bits, torch.bitwise_or)],
            [f(2.5, y) for f in (*operators, torch.xlogy) for y in (n, x)],
            [torch.bucketize(v, n) for v in (3, 3.5)] + [torch.isin(2**24 + 1, n + 2**24 - 1)],
        )

    check(function, tensor([1, 3, 4, 9]), tensor([-1.5, 0.25, INF, 7]))


def test_numbers_beside_complex_tensors():
    z = torch.view_as_complex(tensor([[1, 2], [-3, 0.5], [1e30, -2e30], [0, 0], [0, -4.0]]))
    check(lambda z, x: (2 - z, 1j - z, 3 / z, z / 2, z / z.flip(0), x / z, 2j - x), z, randn(5))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_before_it_divides(dtype):
    def function(x, n):
        return x % n, x.fmod(n), n % x, n // x, x == n, x % torch.full((), n, dtype=torch.float64)

    x, run = (torch.arange(1, 80) * 0.1).to(dtype), compiled(function)
    # The second number is no longer a constant.
    for number in (0.1, 0.7):
        assert_same(run(x, number), function(x, number), 0)


def test_the_sign_of_a_quotient_of_zero():
    a, b = torch.cartesian_prod(*[tensor([-5.0, -1, -0.0, 0, 1, 5])] * 2).unbind(1)
    check(lambda a, b: 1 / (a // b), a, b, tolerance=0)


def test_integers_meet_floats_in_the_default_type():
    times = torch.arange(2**30, 2**30 + 4)
    torch.set_default_dtype(torch.float64)
    try:
        limit = 2**30 + 1.5
        check(lambda t: (t >= limit, limit > t, t == limit, torch.bucketize(limit, t)), times)
    finally:
        torch.set_default_dtype(torch.float32)


def test_powers_of_two_and_ten():
    def function(x, e, y):
        return torch.ldexp(x, e), y.round(decimals=2), y.round(decimals=-1)

    x, e = tensor([1e-30, 0, 3, INF, 1e30]), tensor([150, 900, -2, -900, -200])
    check(function, x, e, randn(50) * 30, tolerance=0)


def test_rounding_a_dynamic_size():
    def function(x):
        return x[: round(len(x) * 0.5)] + round(len(x) / 4), x * math.atan(len(x)), *digits(x)

    def digits(x):
        numbers = round(len(x) * 0.05, 1), round(len(x) / 8, 2), round(len(x) * 2.5, -1)
        return [torch.full((), number, dtype=torch.float64) for number in numbers]

    run = compiled(function, dynamic=True)
    for length in (5, 6, 7, 10):
        x = randn(length)
        assert_same(run(x), function(x))


def resizings(x, modes):
    results = []
    for mode in modes:
        flags = {"mode": mode.removesuffix(" antialiased"), "antialias": " " in mode}
        results += [F.interpolate(x, scale_factor=f, **flags) for f in ((1.1, 2.1), (0.6, 1.0))]
    return results


MODES = ["nearest", "nearest-exact", "bilinear", "bicubic"]
MODES += ["bilinear antialiased", "bicubic antialiased"]


def test_resizing_keeps_a_nan_to_its_neighbours():
    check(lambda x: resizings(x, MODES), spoiled(1, 2, 9, 7))


def test_resizing_with_dynamic_sizes():
    def function(x):
        return resizings(x, ["nearest", "nearest-exact", "bilinear", "bilinear antialiased"])

    sizes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        Function(function), (randn(1, 2, 12, 13),), dynamic_shapes=[sizes]
    )
    for run in (compiled(function, dynamic=True), tilewright.compile(program, strict=True)):
        for shape in ((9, 7), (130, 6), (11, 14)):
            x = spoiled(1, 2, *shape)
            assert_same(run(x), function(x), 1e-4)


def test_resizing_picks_eagers_pixels():
    def function(last, tall, line):
        return (
            [resizings(x, ["nearest", "nearest-exact"]) for x in (last, tall)],
            [F.interpolate(x, 47, mode=m) for x in (line, line.double()) for m in MODES[:2]],
        )

    last = randn(1, 4, 130, 4).contiguous(memory_format=torch.channels_last)
    check(function, last, randn(1, 1, 130, 4), randn(1, 1, 2), tolerance=0)


def test_resizing_bytes():
    pixels = torch.randint(256, (1, 3, 13, 9), dtype=torch.uint8)
    check(lambda x: resizings(x, MODES), pixels, tolerance=0)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_samples_outside_a_spoiled_image(dimensions):
    def function(x, grid):
        modes = ["nearest", "bilinear", "bicubic"][: 5 - dimensions]
        paddings = ["zeros", "border", "reflection"]
        return [F.grid_sample(x, grid, m, p, p == "border") for m in modes for p in paddings]

    sizes = [4, 5, 3][:dimensions]
    check(function, spoiled(1, 2, *sizes), spoiled(1, *sizes, dimensions) * 1.5)


def test_transposed_convolutions_with_spoiled_weights():
    def function(x, w):
        return [
            F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
            F.conv_transpose2d(x, w, padding=(0, 1), groups=2),
            F.conv_transpose2d(x, w, stride=(4, 1), dilation=2),
        ]

    run = compiled(function)
    for x, w in (
        (randn(2, 2, 4, 5), spoiled(2, 3, 3, 2)),
        (spoiled(2, 2, 4, 5), randn(2, 3, 3, 2)),
    ):
        # PyTorch's own kernel, since oneDNN's may multiply padding.
        assert_same(run(x, w), [y.float() for y in function(x.double(), w.double())])


def test_what_passes_over_a_nan():
    def function(x, labels):
        return (
            F.adaptive_max_pool1d(x, 2, return_indices=True),
            F.max_pool1d(x, 3, return_indices=True),
            F.embedding_bag(labels, x, tensor([0, 2]), mode="max"),
            F.multi_margin_loss(x, labels, reduction="none"),
            F.multilabel_margin_loss(x, F.pad(labels[:, None], (0, 5), value=-1)),
            *(torch.cdist(x, x, INF), torch.cdist(x, x, 0), x.log_softmax(1)),
        )

    x = spoiled(4, 6)
    x[0, 2] = x[1, 1] = NAN
    check(function, x, tensor([1, 0, 3, 2]))


def test_pools_to_no_size():
    check(lambda x: (F.adaptive_avg_pool2d(x, (3, 0)), F.adaptive_max_pool1d(x, 0)), randn(2, 4, 5))


def test_sums_that_f16_cannot_hold():
    x, labels = torch.full((9000, 2), -9.0).half(), torch.zeros(9000, dtype=torch.int64)
    assert compiled(F.nll_loss)(x, labels) == 9


def test_variances_have_eagers_range_and_digits():
    def function(x):
        return x.std(1), x.var(1), torch.std_mean(x, 1), torch.var_mean(x, 1)

    x = randn(4, 3000) * tensor([[1e25], [1e-25], [1e18], [1e-3]]) + tensor([[0], [0], [0], [1e3]])
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_running_totals_are_as_accurate_as_eagers(dynamic):
    def function(x):
        return x.cumsum(0), (1 + x / 64).cumprod(0), x.logcumsumexp(0)

    x = randn(100_003)
    got = compiled(function, dynamic=dynamic)(x)
    torch.testing.assert_close(got, function(x), rtol=3e-7, atol=1e-7)


def test_a_long_product_is_rounded_once():
    x = 1 + randn(300_000) / 1e4
    assert_same(compiled(torch.prod)(x), x.double().prod().float(), 1e-7)


READS = {
    "index": lambda x, i: x[i],
    "gather": lambda x, i: x.gather(0, i),
    "index_put": lambda x, i: x.index_put([i], x.sum()),
    "max": lambda x, i: x.max(),
    "argmin": lambda x, i: x.argmin(),
}


@pytest.mark.parametrize("name", READS)
def test_reading_from_nothing_is_an_error(name):
    def function(x, i):
        return READS[name](x[x > 0], i)

    run, x, i = compiled(function), tensor([3.0, -1, 2]), tensor([0])
    assert_same(run(x, i), function(x, i))
    with pytest.raises(tilewright.Error, match=r"element|Ne\(u0, 0\)"):
        run(-x.abs(), i)


REJECTED = {
    "masked_scatter": (lambda x: x.masked_scatter(x < 0, x[:1]), [-1, 2], [-1, -2]),
    "histc": (lambda x: x.histc(2), [1.0, 2.0], [1.0, INF]),
    "bincount": (torch.bincount, [1, 2], [1, -2]),
    "repeat_interleave": (torch.repeat_interleave, [2, 1], [2, -1]),
    "floor_divide": (lambda x: x // x.flip(0), [7, 2], [7, 0]),
    "remainder": (lambda x: 7 % x, [7, 2], [7, 0]),
    "fmod": (lambda x: x.fmod(x[1].item()), [7, 2], [7, 0]),
    "div": (lambda x: torch.div(x, x[1], rounding_mode="trunc"), [7, 2], [7, 0]),
}


@pytest.mark.parametrize("name", REJECTED)
def test_values_that_eager_rejects(name):
    function, good, bad = REJECTED[name]
    run = compiled(function)
    assert_same(run(tensor(good)), function(tensor(good)))
    with pytest.raises(tilewright.Error, match=name):
        run(tensor(bad))


def test_the_median_of_a_selection():
    def function(x):
        return x[x != 0].median(), x[x != 0].nanmedian()

    run = compiled(function)
    for x in tensor([[0, 0, 0], [3, 0, 1], [2, NAN, 0]]):
        assert_same(run(x), function(x))


def test_reading_past_a_view_is_refused():
    with pytest.raises(Exception, match="rest of a storage is not supported"):
        compiled(lambda x: x.as_strided((4,), (2,)) + 1)(randn(9)[:3])
