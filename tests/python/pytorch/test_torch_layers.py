"""Layers, functions and small models against PyTorch, compiled and exported."""

import pytest
import tilewright
from torch_helpers import assert_same, check, compiled, torch

nn, F, randn = torch.nn, torch.nn.functional, torch.randn


class Decoder(nn.Module):
    """Rotary positions as complex numbers, shared key heads, RMS norms, experts and a cache."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(40, 32), nn.RMSNorm(32)
        self.project, self.route = nn.Linear(32, 64, bias=False), nn.Linear(32, 4)
        self.experts = nn.Parameter(randn(4, 32, 32) / 6)
        angles = torch.arange(64.0).outer(100 ** -torch.linspace(0, 1, 4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, ids, cache):
        x = self.embed(ids)
        start, length = cache.shape[2], ids.shape[1]
        heads = self.project(self.norm(x)).unflatten(-1, (8, 8)).transpose(1, 2)
        pairs = torch.view_as_complex(heads[:, :6].unflatten(-1, (4, 2)))
        turned = torch.view_as_real(pairs * self.turns[start : start + length]).flatten(-2)
        cache = torch.cat([cache, torch.cat([turned[:, 4:], heads[:, 6:]], 1)], 2)
        seen = torch.arange(start + length) <= torch.arange(start, start + length)[:, None]
        y = F.scaled_dot_product_attention(turned[:, :4], *cache.chunk(2, 1), seen, enable_gqa=True)
        x = x + y.transpose(1, 2).flatten(2)
        shares, chosen = self.route(x).softmax(-1).topk(2)
        x = torch.einsum("bti,btkio,btk->bto", F.silu(x), self.experts[chosen], shares)
        return x @ self.embed.weight.t(), cache


def test_generating_with_a_growing_cache():
    model, ids, cache = Decoder().eval(), torch.randint(40, (2, 9)), torch.zeros(2, 4, 0, 8)
    run = compiled(model)
    for _ in range(12):
        logits, grown = run(ids, cache)
        assert_same((logits, grown), model(ids, cache))
        ids, cache = logits[:, -1:].argmax(-1), grown


def vision():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.Hardswish()),
        *(nn.Conv2d(8, 8, 5, padding="same", groups=8), nn.InstanceNorm2d(8), nn.PReLU(8)),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.ConvTranspose2d(8, 12, 4, 2), nn.GroupNorm(3, 12)),
        *(nn.PixelShuffle(2), nn.Upsample(scale_factor=1.5, mode="bicubic"), nn.Dropout2d()),
        *(nn.LocalResponseNorm(2), nn.AvgPool2d(2), nn.Flatten(2), nn.Softmax(1)),
    )


IMAGE, TEXT = [(2, 3, 18, 20)], [(2, 7, 16)]
LAYERS = {
    "vision": (vision, IMAGE),
    "transformer": (lambda: nn.Transformer(16, 2, 1, 1, 24, batch_first=True), TEXT * 2),
    "lstm": (lambda: nn.LSTM(16, 8, 2, bidirectional=True, batch_first=True), TEXT),
    "gru": (lambda: nn.GRU(16, 8, batch_first=True), TEXT),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, shapes = LAYERS[name]
    check(make().eval(), *map(randn, shapes), tolerance=1e-4)


@pytest.mark.parametrize("name", ["vision", "transformer"])
def test_exported_layers_with_a_dynamic_batch(name):
    make, shapes = LAYERS[name]
    model, sizes = make().eval(), [{0: torch.export.Dim.DYNAMIC}] * len(shapes)
    program = torch.export.export(model, tuple(map(randn, shapes)), dynamic_shapes=sizes)
    inputs = [randn(3, *shape[1:]) for shape in shapes]
    assert_same(tilewright.compile(program, strict=True)(*inputs), model(*inputs), 1e-4)


def test_formulas():
    """Each op that `formulas/` writes out. `opinfo.py` tries them on many more arguments."""
    attention = nn.MultiheadAttention(6, 2, batch_first=True).eval()
    layer = nn.TransformerEncoderLayer(6, 2, 8, norm_first=True, batch_first=True).eval()

    def function(x, image, grid, ids, hidden):
        text, changed = x.view(2, 2, 6), x * 1
        changed.diagonal(1).zero_()
        changed.as_strided((2, 2), (7, 2), 1).add_(1)
        return (
            *(changed, x.hypot(x.flip(0)), x.fmax(x.log()), x.fmin(x.log()), x.angle()),
            *(torch.cdist(x, x[:3], 1), torch.pdist(x), x[:2, :2].addbmm(text, text.mT)),
            *(x.masked_scatter(x > 0, -x), x.put(ids, x[0], True), x.nonzero_static(size=30)),
            *(x.index_reduce(1, ids, x, "amax"), ids.bincount(), x.histc(5), x.kthvalue(2)),
            *(x.median(0), x.log().nanmedian(), torch.searchsorted(ids.cumsum(0), 4)),
            F.embedding_bag(ids, x, torch.tensor([0, 2, 2]), mode="mean", padding_idx=3),
            F.grouped_mm(x.repeat(1, 2)[:, :8], image[:, 0, :8], offs=ids[[3, 0]].int() + 1),
            F.adaptive_max_pool2d(image, (4, 3), return_indices=True),
            F.interpolate(image, (4, 11), mode="bilinear", antialias=True),
            F.interpolate(image, scale_factor=0.4, mode="bicubic", antialias=True),
            F.grid_sample(image, grid[:, 0, ..., :2], align_corners=False),
            F.grid_sample(image[:, None], grid, padding_mode="reflection", align_corners=True),
            attention(text, text, text, key_padding_mask=hidden),
            layer(text, src_key_padding_mask=hidden),
        )

    inputs = randn(4, 6), randn(2, 3, 9, 8), randn(2, 2, 3, 4, 3), torch.tensor([3, 0, 3, 1, 2, 0])
    check(function, *inputs, torch.tensor([[False, False], [False, True]]))


def test_formulas_on_other_types_and_at_an_offset():
    def function(doubles, halves, pixels):
        return (
            *(doubles.angle(), halves.angle(), pixels.angle(), pixels.bincount()),
            torch.searchsorted(doubles, 0.1),
            doubles[1:].as_strided_scatter(-doubles[:2], (2,), (2,)),
        )

    doubles = torch.tensor([-1, 0.1, 0.2, 3], dtype=torch.float64)
    check(function, doubles, doubles.half(), torch.tensor([255, 0, 7]).byte(), tolerance=0)


def test_the_median_of_nothing_is_nan():
    assert all(map(torch.isnan, compiled(lambda x: (x.median(), x.nanmedian()))(randn(0, 3))))


def test_the_length_of_extreme_complex_numbers():
    inf, nan = float("inf"), float("nan")
    pairs = [(3e30, -4e30), (3e-30, 4e-30), (0, 0), (inf, nan), (nan, -inf), (inf, inf), (1, nan)]
    z = torch.view_as_complex(torch.tensor(pairs))
    torch.testing.assert_close(compiled(torch.abs)(z), z.abs(), rtol=1e-6, atol=0, equal_nan=True)


def test_complex_numbers():
    def function(z, x):
        w = torch.complex(x, x[0]).conj() * z.t()[1] + torch.polar(x.abs(), x) * (1 - 2j)
        return w - x, w.abs(), w.real, torch.cat([w, w[:1]]).sum(0).imag

    check(function, randn(4, 2, dtype=torch.complex64), randn(3, 4))
