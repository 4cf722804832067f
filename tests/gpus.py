"""Which NVIDIA GPUs this machine has, as their driver tells, and not the runtime under test.

A test that needs a GPU is skipped only where there is none. If there is one and it cannot be
used, the test fails.
"""

import ctypes
import functools
import subprocess
import sys
from pathlib import Path

NO_DEVICE = 100
CAPABILITY_ATTRIBUTES = (75, 76)


def ask_the_driver():
    """Prints each GPU's compute capability, as `90`, or exits with why it cannot."""
    has_card = any(Path("/dev").glob("nvidia[0-9]*"))
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(str(error) if has_card else 0)
    # The toolkit's stub of the driver fails here too, and hidden cards count as none.
    if status := cuda.cuInit(0):
        sys.exit(f"cuInit gives {status}" if has_card and status != NO_DEVICE else 0)

    def query(function, *arguments):
        value = ctypes.c_int()
        if status := getattr(cuda, function)(ctypes.byref(value), *arguments):
            sys.exit(f"{function} gives {status}")
        return value.value

    for ordinal in range(query("cuDeviceGetCount")):
        device = query("cuDeviceGet", ordinal)
        major, minor = (query("cuDeviceGetAttribute", a, device) for a in CAPABILITY_ATTRIBUTES)
        print(major * 10 + minor)


@functools.cache
def capabilities():
    # In a process of its own, since one that has started CUDA may not fork.
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"this machine has an NVIDIA GPU, but {done.stderr.strip()}")
    return [int(line) for line in done.stdout.split()]


def has_gpu_for(target):
    """`target` is `sm_90`, or one whose code all cards since the A100 run."""
    return any(found == 90 if target == "sm_90" else found >= 80 for found in capabilities())


def require_gpu_for(target):
    """Skips the test if `target` is NVIDIA's and no GPU here is of a kind that runs it."""
    import pytest  # lit imports this file too

    if target.startswith("sm_") and not has_gpu_for(target):
        pytest.skip(f"this machine has no GPU for {target}")


if __name__ == "__main__":
    ask_the_driver()
