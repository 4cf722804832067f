"""Ctrl-C during a call. Without it, each of these calls would outlast the test's timeout."""

import signal
import subprocess
import time

import pytest
from python_helpers import SPIN, run

# One kernel, with as many long sums as it is told.
SUMS = """func.func @main(%n: index, %x: tensor<4096xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%n) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %short = tensor.extract_slice %x[0][16][1] : tensor<4096xf32> to tensor<16xf32>
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (j)>, affine_map<(i, j, k) -> (k)>,
                       affine_map<(i, j, k) -> (i)>],
      iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%x, %short : tensor<4096xf32>, tensor<16xf32>) outs(%zeros : tensor<?xf32>) {
  ^body(%a: f32, %b: f32, %sum: f32):
    %i = linalg.index 0 : index
    %whole = arith.index_cast %i : index to i32
    %real = arith.sitofp %whole : i32 to f32
    %shifted = arith.addf %a, %real : f32
    %angle = arith.mulf %shifted, %b : f32
    %sine = math.sin %angle : f32
    %next = arith.addf %sum, %sine : f32
    linalg.yield %next : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}"""


@pytest.mark.parametrize(
    "source, count, threads",
    [(SPIN, 10**12, 1), (SUMS, 10**8, 1), (SUMS, 10**8, 3)],
    ids=["loop", "kernel", "parallel kernel"],
)
def test_a_call_stops_and_the_module_stays_usable(source, count, threads):
    run(
        """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        module, x = tw.compile(sys.argv[1], threads=int(sys.argv[3])), np.ones(4096, "f")
        before = module(100, x)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            module(int(sys.argv[2]), x)
            sys.exit("the call ended")
        except KeyboardInterrupt:
            assert module(100, x).tolist() == before.tolist()
        """,
        source,
        count,
        threads,
    )


def test_a_call_goes_on_after_a_handler_that_returns():
    run(
        """
        import signal
        module, x = tw.compile(sys.argv[1], threads=2), np.ones(4096, "f")
        few, answers = module(8, x), []
        def handler(*_):
            answers.append(module(8, x).tolist())
            if len(answers) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            module(10**8, x)
        except TimeoutError:
            pass
        assert answers == [few.tolist()] * 3
        """,
        SUMS,
    )


def test_a_command_stops(build, tilewright, write, tmp_path):
    module = tmp_path / "spin.twm"
    tilewright("compile", write("spin.mlir", SPIN), "-o", module)
    command = [build / "bin/tilewright", "run", module, f"--input={10**12}", "--input=4096xf32=1"]
    with subprocess.Popen(
        ["env", "--default-signal=INT", *command], stdout=subprocess.PIPE
    ) as process:
        try:
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
        assert process.stdout.read() == b""
