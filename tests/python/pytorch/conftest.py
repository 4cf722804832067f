import pytest


@pytest.fixture(autouse=True)
def fresh_torch():
    """Each test starts without compiled graphs, with the same random numbers, and without grad."""
    import torch

    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
