"""The kernels that models get when their weights are arguments, as they are by default."""

import json

import pytest
from torch_helpers import Function, assert_same, compiled, torch

nn, F = torch.nn, torch.nn.functional


@pytest.fixture
def launches(tilewright, monkeypatch):
    """Checks a model on the CPU and the emulator, and gives the paths of its launches there."""
    from tilewright._torch.part import Part

    sources, compile_part = [], Part.compile

    def recorded(part, *arguments):
        sources.append(part._source.text)
        return compile_part(part, *arguments)

    monkeypatch.setattr(Part, "compile", recorded)

    def run(model, *inputs, **flags):
        for target in ("cpu", "gfx942"):
            options = {"target": target, "cache": False}
            assert_same(compiled(model.eval(), options, **flags)(*inputs), model(*inputs), 1e-4)
        report = tilewright("bench", "-", "--target=gfx942", "--json", input=sources[-1])
        kernels = json.loads(report.stdout)["counts"]["kernels"]
        return sorted(
            kernel["name"].split("_")[1] for kernel in kernels for _ in range(kernel["launches"])
        )

    return run


def with_norm(inputs, outputs, taps, **flags):
    norm = nn.BatchNorm2d(outputs)
    for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        statistic.uniform_(0.5, 1.5)
    return [nn.Conv2d(inputs, outputs, taps, padding=taps // 2, **flags), norm, nn.ReLU()]


def test_a_bottleneck_needs_no_transposes_and_batches_its_norms(launches):
    layers = [*with_norm(16, 32, 1), *with_norm(32, 32, 3, groups=8), *with_norm(32, 32, 1)]
    layers += [*with_norm(32, 32, 5, groups=32), *with_norm(32, 32, 1)]
    x = torch.randn(2, 16, 12, 12).to(memory_format=torch.channels_last)
    paths = launches(nn.Sequential(*layers, nn.Conv2d(32, 16, 1)), x)
    # The factors of four norms are one kernel. Those after the groups have another shape.
    assert paths == ["matrix"] * 4 + ["stencil"] * 2 + ["vector"] * 2


def test_filters_of_one_shape_are_copied_by_one_kernel(launches):
    layers = [nn.Conv2d(16, 16, 1), *(nn.Conv2d(16, 16, 3) for _ in range(3))]
    paths = launches(nn.Sequential(*layers), torch.randn(1, 16, 12, 12))
    assert paths == ["matrix"] * 4 + ["vector"]


class Gated(nn.Module):
    def __init__(self, in_one):
        super().__init__()
        self.norm, self.down = nn.LayerNorm(32), nn.Linear(48, 32)
        self.layers = nn.ModuleList(
            [nn.Linear(32, 96)] if in_one else [nn.Linear(32, 48), nn.Linear(32, 48)]
        )

    def forward(self, x):
        normed = self.norm(x)
        results = [layer(normed) for layer in self.layers]
        up, gate = results if len(results) == 2 else results[0].chunk(2, -1)
        return x + self.down(F.gelu(gate) * up)


@pytest.mark.parametrize("in_one", [False, True])
def test_a_gated_block_is_a_norm_and_two_matmuls(launches, in_one):
    assert launches(Gated(in_one), torch.randn(2, 40, 32)) == ["matrix", "matrix", "rows"]


def test_query_key_and_value_are_one_launch(launches):
    def attend(x, *weights):
        heads = [F.linear(x, w).unflatten(-1, (2, 32)).transpose(1, 2) for w in weights]
        return F.scaled_dot_product_attention(*heads)

    inputs = [torch.randn(1, 48, 64), *(torch.randn(64, 64) / 8 for _ in range(3))]
    assert launches(Function(attend), *inputs) == ["attention", "matrix"]


def test_an_embedding_and_its_norm_are_one_kernel(launches):
    model = nn.Sequential(nn.Embedding(5000, 768), nn.LayerNorm(768))
    # The other kernel checks the indices.
    assert launches(model, torch.randint(5000, (1, 128))) == ["rows"] * 2
