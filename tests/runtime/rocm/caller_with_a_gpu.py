"""A program that has its own current GPU, and runs MODULE on the other: PROGRAM LIBRARY MODULE."""

import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilewright

hip = ctypes.CDLL(sys.argv[1])


def current():
    ordinal = ctypes.c_int(-1)
    assert hip.hipGetDevice(ctypes.byref(ordinal)) == 0
    return ordinal.value


def on_gpu(own, step):
    assert hip.hipSetDevice(own) == 0
    result = step()
    assert current() == own
    return result


def call():
    assert held[0](np.arange(3, dtype=np.float32), 2.0).tolist() == [0, 2, 4]


def fail():
    with pytest.raises(tilewright.Error, match="the driver sees 2 GPUs"):
        tilewright.load(sys.argv[2], device="hip://2")


def destroy():
    held.clear()
    gc.collect()


with ThreadPoolExecutor(1) as other_thread:
    for own in (0, 1):
        held = [on_gpu(own, lambda: tilewright.load(sys.argv[2], device="hip://1"))]
        print(held[0].device)
        on_gpu(own, call)
        on_gpu(own, fail)
        other_thread.submit(on_gpu, 1 - own, call).result()
        other_thread.submit(on_gpu, own, destroy).result()
if hasattr(hip, "callsOnTheFirstGpu"):
    assert ctypes.c_int.in_dll(hip, "callsOnTheFirstGpu").value == 0
