"""Arguments by name, and writes that are cut short."""

import signal
import subprocess
import sys

import pytest
import tilewright

SUBTRACT = """func.func @main(%a: f32 {tw.name = "self"}, %b: f32 {tw.name = "b"})
    -> (f32 {tw.name = "d"}) {
  %d = arith.subf %a, %b : f32
  return %d : f32
}"""


def test_arguments_go_by_name():
    module = tilewright.compile(SUBTRACT)
    assert (module["main"].argument_names, module["main"].result_names) == (("self", "b"), ("d",))
    assert module(b=1.0, self=5.0) == module(5.0, b=1.0) == 4
    for arguments, named, cause in [
        ((), {"b": 1.0}, "'self' of @main is missing"),
        ((1.0,), {"c": 1.0}, "no input 'c'; its names are: self, b"),
        ((1.0,), {"self": 1.0}, "twice"),
    ]:
        with pytest.raises(tilewright.UsageError, match=cause):
            module(*arguments, **named)


def test_a_process_that_dies_while_it_saves_leaves_no_file(tmp_path):
    script = f"""import resource, signal, tilewright
module = tilewright.compile({SUBTRACT!r})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
module.save("m.twm")"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert done.returncode == -signal.SIGXFSZ
    assert list(tmp_path.iterdir()) == []
