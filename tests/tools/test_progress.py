"""The line that long work shows on a terminal."""

import os
import pty
import select
import subprocess

ENDLESS = """func.func @main(%x: tensor<64xf32>, %n: index) -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<64xf32> {
    %z = math.cos %y : tensor<64xf32>
    scf.yield %z : tensor<64xf32>
  }
  return %r : tensor<64xf32>
}"""


def test_a_long_run_shows_its_progress(tilewright, write):
    source = write("endless.mlir", ENDLESS)
    reader, terminal = pty.openpty()
    command = [tilewright.path, "run", source, "--input=64xf32", f"--input={2**60}", "--threads=1"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal) as process:
        while b"running: kernel 0 of 1\r" not in shown and select.select([reader], [], [], 60)[0]:
            shown += os.read(reader, 1024)
        process.kill()
    os.close(reader)
    os.close(terminal)
    assert b"running: kernel 0 of 1\r" in shown
    assert b"\n" not in shown
