import pytest
from gpus import has_gpu_for

torch = pytest.importorskip("torch", reason="PyTorch is not installed; `make test` installs it")

needs_gpu = pytest.mark.skipif(
    not (torch.version.cuda and has_gpu_for("sm_80")) and not torch.cuda.is_available(),
    reason="no GPU, or a PyTorch without CUDA",
)
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def compiled(function, options=None, **flags):
    """Strict and without graph breaks, unless a test wants otherwise: PyTorch must hide no gap."""
    options = {"strict": True} | (options or {})
    flags = {"fullgraph": True} | flags
    return torch.compile(function, backend="tilewright", options=options, **flags)


def assert_same(got, want, tolerance=2e-5, **flags):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, **flags)


def check(function, *inputs, tolerance=2e-5, **flags):
    assert_same(compiled(function, **flags)(*inputs), function(*inputs), tolerance)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def small_network():
    nn = torch.nn
    return nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 8)).eval()
