"""Sorts and scans among other ops, which fuse with them or must not."""

import pytest
from torch_helpers import compiled, torch

F = torch.nn.functional


@pytest.mark.parametrize("dynamic", [False, True])
def test_neighbours_of_sorts_and_scans(dynamic):
    def function(x, mask):
        values, indices = x.t().sort(dim=0, descending=True, stable=True)
        return (
            (values * 2, indices.int() + 1),
            (mask.long().cumsum(1) - 1).masked_fill(~mask, 1),
            x.t().flatten().cumsum(0).view_as(x).t() + 1,
            (x.flip(1).cumsum(1).flip(1), x.cumsum(0).cumsum(1).sum(0)),
            (x.cumsum(1)[:, -1], x.cumsum(1)[:, :, None] * x[:, None, :3]),
            F.pad(x - x.amax(1, keepdim=True), (3, 2)).cumsum(1),
            (x.topk(3).values.softmax(-1), x.flatten().topk(1).values + 1),
            (mask.sort(stable=True).indices, (x.abs() * 50).to(torch.uint8).sort(stable=True)),
        )

    x, mask = torch.randn(6, 40), torch.rand(6, 40) > 0.5
    got = compiled(function, dynamic=dynamic)(x, mask)
    torch.testing.assert_close(got, function(x, mask), rtol=1e-5, atol=1e-4)


def test_sampling_from_long_rows():
    def function(logits):
        best, tokens = (logits * torch.arange(9000) / 9000).sort(descending=True, stable=True)
        kept = torch.zeros_like(logits).scatter(1, tokens, best.softmax(-1).cumsum(-1))
        # These keys depend on their places, and so cannot be gathered.
        return kept, F.pad(logits, (3, 2)).topk(7).indices

    logits = torch.randn(2, 9000)
    torch.testing.assert_close(compiled(function)(logits), function(logits))
