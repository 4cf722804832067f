"""The importers' process."""

import os
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from tilewright._importers import LACKS_PACKAGES, REFUSED
from tilewright._importers.program import Refusal, Request
from tilewright._importers.weights import write_safetensors

# Each needs packages that the others do not.
_IMPORTERS: dict[str, Callable[[], Any]] = {
    "jax_export": lambda: import_module("tilewright._importers.jax_export"),
    "onnx_dialect": lambda: import_module("tilewright._importers.onnx_dialect"),
    "onnx_model": lambda: import_module("tilewright._importers.onnx_model"),
    "stablehlo": lambda: import_module("tilewright._importers.stablehlo"),
    "torch_export": lambda: import_module("tilewright._importers.torch_export"),
}
_PACKAGES = {"flatbuffers", "jax", "jaxlib", "onnx", "torch", "torch_mlir"}


def main(importer: str, name: str, scope: str, source: str, text: str, weights: str) -> None:
    """The last three are files. A refusal's place and cause go where the text would, as lines."""
    warnings.simplefilter("ignore")
    try:
        request = Request(name, Path(source).read_bytes(), scope)
        program = _IMPORTERS[importer]().convert(request)
        Path(text).write_text(program.text, encoding="utf-8")
        with open(weights, "wb") as file:
            write_safetensors(file, program.weights)
    except ImportError as error:
        if str(error.name).partition(".")[0] not in _PACKAGES:
            raise
        sys.exit(LACKS_PACKAGES)
    except Refusal as refusal:
        lines = (" ".join(x.splitlines()) for x in (refusal.place or name, refusal.cause))
        Path(text).write_bytes(os.fsencode("\n".join(lines)))
        sys.exit(REFUSED)
