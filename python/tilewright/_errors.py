"""The exceptions, which follow the commands' exit codes, and warnings."""

import inspect
import warnings


class Error(Exception):
    """A bad file, sizes that disagree, a failed check, a device fault, or a lack of memory."""

    __module__ = "tilewright"


class CheckError(Error, RuntimeError):
    """The data of a call failed an assertion, or divided an integer by zero."""

    __module__ = "tilewright"


class OutOfRangeError(CheckError, IndexError):
    """An index or a label is out of range. PyTorch's ops raise either of the built-in types."""

    __module__ = "tilewright"


class CompileError(Error):
    """The compiler refused the source."""

    __module__ = "tilewright"


class UsageError(Error, TypeError, ValueError):
    """An option, argument or parameter has the wrong type or value."""

    __module__ = "tilewright"


class InternalError(Error):
    """A bug of Tilewright's."""

    __module__ = "tilewright"


def warn(note: str) -> None:
    """A RuntimeWarning at the line that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tilewright."):
        frame, level = frame.f_back, level + 1
    warnings.warn(note, RuntimeWarning, stacklevel=level)
