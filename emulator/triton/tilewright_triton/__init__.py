"""A Triton backend that runs AMD's kernels on the emulator, with PyTorch's CPU tensors.

`tilewright emulate` puts it on PYTHONPATH, where Triton finds it by its entry point.
"""
