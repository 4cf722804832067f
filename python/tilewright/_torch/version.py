"""Importing this refuses a PyTorch that is too old. pyproject.toml states the same bound."""

import re

import torch

from tilewright._errors import Error

OLDEST = 2, 10

if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
    _wanted = ".".join(map(str, OLDEST))
    raise Error(f"Tilewright needs PyTorch {_wanted} or later, but this is {torch.__version__}")
