"""The built tools, from $TILEWRIGHT_BUILD or else from build/.

Tests import from here: `conftest` names whichever folder's conftest.py was loaded last.
"""

import os
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", REPOSITORY / "build")).resolve()
SANITIZED = "libclang_rt." in os.environ.get("LD_PRELOAD", "")


def unsanitized(reason):
    """Marks a test that cannot hold under `make sanitize`."""
    return pytest.mark.skipif(SANITIZED, reason=f"under a sanitizer: {reason}")


class Tool:
    """A program. Calling it runs it and asserts its exit code; a signal always fails the test."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *arguments, code=0, input=None, text=True, timeout=300, **options):
        """Returns the CompletedProcess. `code=None` accepts any exit code."""
        command = [str(self.path), *map(str, arguments)]
        done = subprocess.run(
            command,
            input=input,
            capture_output=True,
            text=text,
            timeout=timeout,
            check=False,
            **options,
        )
        report = f"{' '.join(command)}\nexit {done.returncode}\n{done.stdout[-2000:]}{done.stderr}"
        assert done.returncode >= 0, report
        assert code is None or done.returncode == code, report
        return done

    def error(self, *arguments, code=1, **options):
        """Asserts a failure with exactly one line on standard error, and returns that line."""
        lines = self(*arguments, code=code, **options).stderr.splitlines()
        assert len(lines) == 1, lines
        assert "error" in lines[0], lines
        return lines[0]


def built(relative):
    path = BUILD / relative
    if not path.exists():
        pytest.fail(f"{path} is missing: run make, or set TILEWRIGHT_BUILD", pytrace=False)
    return Tool(path)
