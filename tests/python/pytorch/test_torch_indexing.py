"""Gathers that read through views, and scatters that accumulate, on the CPU and an emulated GPU."""

import pytest
from torch_helpers import assert_same, compiled, torch

each_target = pytest.mark.parametrize("target", ["cpu", "gfx942"])


@each_target
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gather_from_a_view(target, dynamic):
    def function(x, i):
        turned = x.permute(2, 0, 1)
        return (
            *(turned[i], turned[:, i, i], x[1:, ::2][i], turned.flatten()[7 * i]),
            *(x[:1].expand(5, -1, -1)[i], x.flip(0)[i], x.half().float().mT[i]),
            turned.reshape(-1, 4).index_select(0, 9 * i),
        )

    x, i = torch.randn(6, 4, 9), torch.tensor([3, 0, 3, 1, 2, 1, 0])
    assert_same(compiled(function, {"target": target}, dynamic=dynamic)(x, i), function(x, i), 1e-3)


@each_target
@pytest.mark.parametrize(("places", "dynamic"), [(40, False), (30_000, False), (40, True)])
def test_runs_of_every_length_are_combined(target, places, dynamic):
    def function(x, i, rows):
        return x.index_add(0, i, rows), x.index_reduce(0, i, rows, "amax", include_self=False)

    lengths = torch.tensor([0, 1, 63, 64, 65, 0, 2, 130, 8300])
    i = torch.arange(9).repeat_interleave(lengths)[torch.randperm(lengths.sum())]
    x, rows = (torch.randint(-99, 99, (n, 19)).float() for n in (places, len(i)))
    run = compiled(function, {"target": target}, dynamic=dynamic)
    assert_same(run(x, i, rows), function(x, i, rows), 0)
