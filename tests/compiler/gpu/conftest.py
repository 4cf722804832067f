"""AMD code runs on the emulator; NVIDIA code runs if there is a GPU."""

import pytest
from gpus import require_gpu_for


@pytest.fixture(params=["gfx90a", "gfx942", "gfx950", "sm_80", "sm_90"])
def target(request):
    require_gpu_for(request.param)
    return f"--target={request.param}"
