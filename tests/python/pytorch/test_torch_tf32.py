"""PyTorch's switches for tf32."""

import subprocess
import sys

import torch_helpers  # noqa: F401

# A process cannot give cuDNN's switch its first state again.
SCRIPT = """
import torch, tilewright

def function(x, image, filters):
    return x @ x, torch.conv2d(image, filters)

def rounded():
    return [bool((x - y).abs().max() > 1e-3) for x, y in zip(run(*inputs), function(*inputs))]

inputs = torch.randn(64, 64), torch.randn(1, 16, 10, 10), torch.randn(32, 16, 3, 3)
run = torch.compile(function, backend="tilewright", options={"target": "gfx942"})
assert rounded() == [False, False]
torch.backends.cudnn.allow_tf32 = True
assert rounded() == [False, True]
torch.backends.cuda.matmul.allow_tf32 = True
assert rounded() == [True, True]
torch.backends.cudnn.allow_tf32 = False
assert rounded() == [False, False]
"""


def test_they_are_followed_from_call_to_call():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
