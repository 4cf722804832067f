"""What decides whether the GPU tests are skipped, on the mock of the CUDA driver."""

import gpus
import pytest


@pytest.fixture
def mock_gpu(build, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build / "tests/lib"))
    gpus.capabilities.cache_clear()
    yield
    gpus.capabilities.cache_clear()


def test_a_gpu_that_is_there_is_found(mock_gpu):
    assert gpus.capabilities() == [90]
    assert gpus.has_gpu_for("sm_80")
    assert gpus.has_gpu_for("sm_90")


def test_only_a_gpu_of_another_kind_skips(monkeypatch):
    monkeypatch.setattr(gpus, "capabilities", lambda: [75, 120])
    assert gpus.has_gpu_for("sm_86")
    with pytest.raises(pytest.skip.Exception, match="no GPU for sm_90"):
        gpus.require_gpu_for("sm_90")
