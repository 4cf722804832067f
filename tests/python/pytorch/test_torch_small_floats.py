"""float8 and float4: PyTorch's own casts, and its scaled matmuls."""

import pytest
import tilewright
from torch_helpers import assert_same, check, compiled, torch

F = torch.nn.functional
E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
FLOAT8 = [E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, E8M0]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def bits(tensors):
    return [(x.dtype, x.stride(), x.view(torch.uint8).tolist()) for x in tensors]


@pytest.mark.parametrize("target", ["cpu", "gfx942", "gfx950"])
def test_casts_of_every_bit_pattern(target):
    def function(sources, codes):
        return (
            [x.to(dtype) for x in sources for dtype in FLOAT8],
            [codes.view(dtype).float() for dtype in FLOAT8],
        )

    halves = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    singles = ((halves << 16)[:, None] + torch.tensor([0, 1, 2**16 - 1])).int().view(torch.float32)
    sources = [singles.flatten()]
    if target == "cpu":
        # Rounding these to f32 first would make them ties.
        sources += [singles[:, 0].double() * (1 + sign * 2**-40) for sign in (1, -1)]
        sources += [halves.short().view(torch.half), halves]
    inputs = sources, torch.arange(256, dtype=torch.uint8)
    got, want = compiled(function, {"target": target})(*inputs), function(*inputs)
    for ours, theirs in zip(got[0], want[0], strict=True):
        assert ours.dtype == theirs.dtype
        assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8)), ours.dtype
    assert_same(got[1], want[1], 0)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, E8M0], ids=str)
def test_ops_that_move_them(dtype):
    def function(x, rows):
        filled = [torch.full((2,), number, dtype=dtype) for number in (0, 0.7, 3, 5, 6)]
        return x.t(), torch.cat([x, x[rows]]), x.where(x.float() > 1, x[0]), *filled

    inputs = (torch.rand(5, 6) * 4).to(dtype), torch.tensor([3, 0])
    assert bits(compiled(function)(*inputs)) == bits(function(*inputs))


def operands(m, n, k, first=E4M3, second=E4M3):
    a, b = (torch.randint(-6, 7, shape) / 2 for shape in ((m, k), (n, k)))
    return a.to(first), b.to(second).t()


@pytest.mark.parametrize("options", [{}, {"target": "gfx942"}, {"pack_weights": True}], ids=str)
def test_scaled_matmuls(options):
    def function(a, b, one, rows, columns, bias):
        kind = F.ScalingType.RowWise
        return (
            torch._scaled_mm(a, b, one, one, out_dtype=torch.float32),
            torch._scaled_mm(a, b, rows, columns, bias, out_dtype=torch.bfloat16),
            torch._scaled_mm(a, b, one * 4, one).float(),
            F.scaled_mm(a, b, rows, kind, columns, kind, output_dtype=torch.float16),
        )

    run = compiled(function, options)
    for m in (24, 37):
        a, b = operands(m, 48, 64, second=E5M2 if not options else E4M3)
        rows, columns = (2.0 ** torch.randint(-2, 2, shape) for shape in ((m, 1), (1, 48)))
        inputs = a, torch.nn.Parameter(b, False), torch.tensor(2.0), rows, columns
        bias = torch.randint(-4, 5, (48,)).bfloat16()
        assert_same(run(*inputs, bias), function(*inputs, bias), 0)


def test_an_activation_that_is_quantised_on_the_way():
    def function(x, weight, scale):
        own = x.abs().amax(-1, keepdim=True) / 448
        return torch._scaled_mm((x / own).to(E4M3), weight, own, scale, out_dtype=torch.float32)

    inputs = torch.randint(-7, 8, (32, 64)) * 1.0, operands(1, 48, 64)[1], torch.rand(1, 48)
    check(function, *inputs)


def swizzled(scales):
    """As SWIZZLE_32_4_4 lays out whole tiles."""
    rows, blocks = scales.shape
    return scales.view(rows // 128, 4, 32, blocks // 4, 4).permute(0, 3, 2, 1, 4).flatten()


@pytest.mark.parametrize("target", ["cpu", "gfx950"])
@pytest.mark.parametrize("swizzle", ["NO_SWIZZLE", "SWIZZLE_32_4_4"])
def test_mx_matmuls(target, swizzle):
    """Eager has them only on GPUs."""

    def function(a, b, scale_a, scale_b):
        kind, order = F.ScalingType.BlockWise1x32, getattr(F.SwizzleType, swizzle)
        return F.scaled_mm(
            a, b.t(), scale_a, kind, scale_b, kind, order, order, output_dtype=torch.float32
        )

    pairs = [torch.randint(256, (rows, 128), dtype=torch.uint8) for rows in (128, 256)]
    scales = [torch.randint(126, 129, (len(x), 8), dtype=torch.uint8).view(E8M0) for x in pairs]
    a, b = (
        E2M1[torch.stack([x & 15, x >> 4], -1).flatten(1).long()]
        * s.float().repeat_interleave(32, 1)
        for x, s in zip(pairs, scales, strict=True)
    )
    given = [x.view(torch.float4_e2m1fn_x2) for x in pairs]
    given += scales if swizzle == "NO_SWIZZLE" else map(swizzled, scales)
    assert_same(compiled(function, {"target": target})(*given), a @ b.t(), 0)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_nvfp4_and_mx_without_a_recipe(target):
    def function(a, b, small_a, small_b, whole, mx_a, mx_b):
        kinds = [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise]
        orders = [F.SwizzleType.SWIZZLE_32_4_4, F.SwizzleType.NO_SWIZZLE]
        sides = [small_a, whole], kinds, [small_b, whole], kinds, orders, orders
        return (
            F.scaled_mm(a, b.t(), *sides, output_dtype=torch.float32),
            torch._scaled_mm(a, b.t(), small_a, small_b, out_dtype=torch.float32),
            torch._scaled_mm(a, b.t(), mx_a, mx_b, out_dtype=torch.float32),
        )

    pairs = torch.randint(256, (2, 128, 64), dtype=torch.uint8)
    values = E2M1[torch.stack([pairs & 15, pairs >> 4], -1).flatten(2).long()]
    small, mx = torch.randint(1, 8, (2, 128, 8)) / 2, 2.0 ** torch.randint(-1, 2, (2, 128, 4))
    inputs = [*pairs.view(torch.float4_e2m1fn_x2), *(swizzled(x).to(E4M3) for x in small)]
    inputs += [torch.tensor(0.5), *(swizzled(x).to(E8M0) for x in mx)]
    (a, b), (c, d) = values * small.repeat_interleave(16, 2), values * mx.repeat_interleave(32, 2)
    got = compiled(function, {"target": target})(*inputs)
    assert_same(got, (a @ b.t() / 4, a @ b.t(), c @ d.t()), 0)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_scales_for_blocks_of_128(target):
    def function(a, b, rows, columns, squares):
        strip, square = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
        padded = F.pad(squares, (0, 0, 0, 1))
        return (
            torch._scaled_mm(a, b, rows, squares, out_dtype=torch.float32),
            F.scaled_mm(a, b, rows, strip, padded, square, output_dtype=torch.float32),
            torch._scaled_mm(a, b, rows, columns, out_dtype=torch.float32),
            torch._scaled_mm(b.t(), a.t(), squares.t(), rows.t(), out_dtype=torch.float32).t(),
        )

    a, b = operands(24, 144, 320)
    rows, columns, squares = (torch.randint(1, 8, s) / 4 for s in ((24, 3), (3, 144), (3, 2)))
    left = a.float() * rows.repeat_interleave(128, 1)[:, :320]
    by_squares, by_columns = (
        left @ (b.float() * x.repeat_interleave(128, 0)[:320, :144])
        for x in (squares.repeat_interleave(128, 1), columns)
    )
    got = compiled(function, {"target": target})(a, b, rows, columns, squares)
    assert_same(got, (by_squares, by_squares, by_columns, by_squares), 0)


def test_scaled_matmuls_that_add_or_have_groups():
    def function(x, a, experts, rows, columns, ends):
        kind = F.ScalingType.RowWise
        sides = rows[:, None], kind, columns[:1], kind
        return (
            F.scaled_addmm(x, a, experts[0], *sides, beta=2, alpha=0.5),
            torch._scaled_grouped_mm(a, experts, rows, columns, ends, out_dtype=torch.bfloat16),
            F.scaled_grouped_mm(a, experts, rows, kind, columns, kind, offs=ends),
        )

    a, b = operands(32, 2 * 16, 32)
    experts, x = b.t().view(2, 16, 32).transpose(1, 2), torch.randint(9, (32, 16)).float()
    rows, columns = (2.0 ** torch.randint(-2, 2, shape) for shape in ((32,), (2, 16)))
    each = (a.float() * rows[:, None]) @ (experts.float() * columns[:, None])
    grouped = torch.cat([each[0, :16], each[1, 16:]]).bfloat16()
    got = compiled(function)(x, a, experts, rows, columns, torch.tensor([16, 32]).int())
    assert_same(got, (2 * x + each[0] / 2, grouped, grouped), 0)


def test_modules_take_arrays_of_ml_dtypes():
    ml_dtypes = pytest.importorskip("ml_dtypes", reason="`make test` installs ml_dtypes")
    module = tilewright.compile("""
      func.func @main(%x: tensor<3xf8E4M3FN>, %y: tensor<3xf4E2M1FN>) -> tensor<3xf32> {
        %a = arith.extf %x : tensor<3xf8E4M3FN> to tensor<3xf32>
        %b = arith.extf %y : tensor<3xf4E2M1FN> to tensor<3xf32>
        %r = arith.mulf %a, %b : tensor<3xf32>
        return %r : tensor<3xf32>
      }""")
    x, y = torch.tensor([[448, -0.25, 3], [0.5, 6, -1.5]]).numpy()
    got = module(x.astype(ml_dtypes.float8_e4m3fn), y.astype(ml_dtypes.float4_e2m1fn)[::-1])
    assert got.tolist() == (x * y[::-1]).tolist()


def test_pairs_of_float4_are_moved_and_never_taken_for_numbers():
    pairs = torch.randint(256, (4, 6), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert bits([compiled(lambda x: torch.cat([x, x[1:]]))(pairs)]) == bits(
        [torch.cat([pairs, pairs[1:]])]
    )
    with pytest.raises(Exception, match=r"(?i)float4_e2m1fn_x2"):
        compiled(lambda x: x.float())(pairs)


def test_modules_exchange_them_through_dlpack():
    module = tilewright.compile("""
      func.func @main(%x: tensor<2x4xf8E4M3FN>, %y: tensor<2x4xf4E2M1FN>)
          -> (tensor<2x4xf4E2M1FN>, tensor<2x4xf8E5M2>) {
        %a = arith.truncf %x : tensor<2x4xf8E4M3FN> to tensor<2x4xf4E2M1FN>
        %b = arith.extf %y : tensor<2x4xf4E2M1FN> to tensor<2x4xf8E5M2>
        return %a, %b : tensor<2x4xf4E2M1FN>, tensor<2x4xf8E5M2>
      }""")
    x = E2M1[::2].view(2, 4).t().contiguous().t().to(E4M3)
    pairs = torch.tensor([[0x21, 0x87], [0x43, 0xF9]], dtype=torch.uint8)
    a, b = map(torch.from_dlpack, module(x, pairs.t().view(torch.float4_e2m1fn_x2)))
    assert (a.dtype, b.dtype) == (torch.float4_e2m1fn_x2, E5M2)
    assert a.view(torch.uint8).tolist() == [[0x20, 0x64], [0xA8, 0xEC]]
    assert b.float().tolist() == [[0.5, 1, 1.5, 2], [6, -0.0, -0.5, -6]]
    with pytest.raises(tilewright.UsageError, match="but is tensor<2x4xf8E5M2>"):
        module(b, a)
