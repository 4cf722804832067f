"""A mutable global is written where it lies, and what was taken from it stays as it was."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilewright as tw
from built_tools import unsanitized
from python_helpers import run

ROWS = """
util.global private mutable @g = dense<1.0> : $T
func.func @get() -> $T {
  %x = util.global.load @g : $T
  return %x : $T
}
// Negates all of it, doubles the first rows one by one, and gives an element as it was before.
func.func @step(%rows: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %x = util.global.load @g : $T
  %old = tensor.extract %x[%c1, %c1] : $T
  %negated = arith.negf %x : $T
  %new = scf.for %i = %c0 to %rows step %c1 iter_args(%y = %negated) -> $T {
    %row = tensor.extract_slice %y[%i, 0] [1, 1024] [1, 1] : $T to tensor<1024xf32>
    %twice = arith.addf %row, %row : tensor<1024xf32>
    %z = tensor.insert_slice %twice into %y[%i, 0] [1, 1024] [1, 1] : tensor<1024xf32> into $T
    scf.yield %z : $T
  }
  util.global.store %new, @g : $T
  return %old : f32
}"""


def rows(count):
    return ROWS.replace("$T", f"tensor<{count}x1024xf32>")


@unsanitized("freed memory is held back")
def test_no_second_tensor_is_made():
    script = """
        def peak():
            return next(int(x.split()[1]) for x in open("/proc/self/status") if "VmHWM" in x) * 1024

        step = tw.compile(sys.argv[1])["step"]
        before = peak()
        assert [float(step(3)) for _ in range(3)] == [1, -2, 4]
        print((peak() - before) / (16384 * 1024 * 4))
    """
    assert 0.9 < float(run(script, rows(16384))) < 1.5


@pytest.mark.parametrize("options", [{}, {"target": "gfx942", "device": "emulator"}], ids=str)
def test_an_earlier_result_does_not_change(options):
    module = tw.compile(rows(3), **options)
    seen = []
    for _ in range(3):
        seen.append(module["get"]())
        module["step"](1)
    assert [x[:, 0].tolist() for x in seen] == [[1, 1, 1], [-2, -1, -1], [4, 1, 1]]


def test_a_failed_call_leaves_a_value():
    module = tw.compile(rows(3))
    with pytest.raises(tw.Error, match="leaves dimension 0"):
        module["step"](4)
    assert module["get"]().shape == (3, 1024)


def test_other_threads_see_no_half_of_an_update():
    module = tw.compile(rows(256), threads=1)

    def work(number):
        return module["step"](0) if number % 2 else module["get"]()

    with ThreadPoolExecutor(4) as pool:
        assert all(np.ptp(x) == 0 for x in pool.map(work, range(200)))
