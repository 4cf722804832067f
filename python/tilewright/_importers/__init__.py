"""Turns programs in other formats into MLIR text and a file of weights.

The commands and `tilewright.compile` both run main.py in a process of its own, so the LLVM of
torch-mlir never meets ours. Each importer is a module with a function `convert(request)`, and
support/FileKinds.cpp chooses one.
"""

# The exit codes of that process.
REFUSED, LACKS_PACKAGES = 3, 4
