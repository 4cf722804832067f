import pytest


@pytest.fixture(scope="session")
def scale(tilewright, repository, tmp_path_factory):
    """A module for gfx942 that multiplies a vector by a number."""
    path = tmp_path_factory.mktemp("scale") / "scale.twm"
    tilewright("compile", repository / "examples/c/scale.mlir", "--target=gfx942", "-o", path)
    return path
