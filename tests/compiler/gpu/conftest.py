"""AMD code runs on the emulator; NVIDIA code runs if there is a GPU."""

import pytest


@pytest.fixture(params=["gfx90a", "gfx942", "gfx950", "sm_80", "sm_90"])
def target(request, tilewright):
    flag = f"--target={request.param}"
    if request.param.startswith("sm_"):
        probe = tilewright("run", "-", flag, input="func.func @main() { return }", code=None)
        if probe.returncode:
            pytest.skip(f"no GPU here runs {request.param}")
    return flag
