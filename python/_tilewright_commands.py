"""A wheel's commands. They stand apart from the package, whose import would load NumPy."""

import os
import signal
import sys
from typing import NoReturn


def _become(name: str) -> NoReturn:
    program = os.path.join(os.path.dirname(__file__), "tilewright", "_prefix", "bin", name)
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The importers are in this environment, which need not be the active one.
    os.environ.setdefault("TILEWRIGHT_PYTHON", sys.executable)
    os.execv(program, [program, *sys.argv[1:]])


def tilewright() -> NoReturn:
    _become("tilewright")


def opt() -> NoReturn:
    _become("tilewright-opt")


def runtime() -> NoReturn:
    _become("tilewright-runtime")
