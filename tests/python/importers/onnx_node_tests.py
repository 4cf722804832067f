"""Runs ONNX's own node tests, those on tensors of numbers, and counts the outcomes.

    PYTHONPATH=build/python build/torch-venv/bin/python tests/python/importers/onnx_node_tests.py

`--iree` runs them through IREE instead, which must be installed.
"""

import argparse
import os
import re
import signal
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import tilewright
from onnx.backend.test.case.node import collect_testcases
from tilewright._importers import onnx_model
from tilewright._importers.program import Refusal, Request
from tilewright._importers.weights import write_safetensors

OUTCOMES = ["passed", "refused", "wrong", "crashed"]


def array_of(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def is_of_numbers(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    elements = [x.type.tensor_type.elem_type for x in values]
    # The expected values of these are one draw of NumPy's generator.
    is_random = re.search("bernoulli|training_dropout(?!_zero)", case.name)
    return all(elements) and onnx.TensorProto.STRING not in elements and not is_random


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(filter(is_of_numbers, collect_testcases(None)), key=lambda case: case.name)


def with_tilewright(model, inputs, target):
    """Imports in this process, which spares each case the start of another."""
    try:
        program = onnx_model.convert(Request("model.onnx", model.SerializeToString(), "model"))
    except Refusal as refusal:
        raise tilewright.CompileError(refusal.cause) from None
    with tempfile.NamedTemporaryFile() as weights:
        write_safetensors(weights, program.weights)
        weights.flush()
        module = tilewright.compile(
            program.text, target=target, parameters=weights.name, threads=1, cache=False
        )
    return module(*inputs)


def with_iree(model, inputs, target):
    from iree import compiler, runtime
    from iree.compiler.tools.import_onnx import __main__ as importer

    with tempfile.TemporaryDirectory() as folder:
        source, text = Path(folder, "model.onnx"), Path(folder, "model.mlir")
        onnx.save(model, source)
        try:
            importer.main(importer.parse_arguments([str(source), "-o", str(text)]))
            flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
            image = compiler.compile_file(str(text), target_backends=["llvm-cpu"], extra_args=flags)
            return runtime.load_vm_flatbuffer(image, driver="local-sync")[model.graph.name](*inputs)
        except Exception as error:
            raise tilewright.Error(str(error)) from None


def outcome_of(case, run=with_tilewright, target="cpu"):
    """One of OUTCOMES, and why."""
    inputs, expected = ([array_of(x) for x in values] for values in case.data_sets[0])
    try:
        results = run(case.model, inputs, target)
    except tilewright.InternalError as error:
        return "crashed", str(error)
    except tilewright.Error as error:
        return "refused", str(error)
    results = results if isinstance(results, tuple | list) else [results]
    for result, wanted in zip(results, expected, strict=True):
        got = np.asarray(result)
        if got.shape != wanted.shape:
            return "wrong", f"the shape is {got.shape}, not {wanted.shape}"
        if wanted.dtype.kind in "iub":
            agrees = got.view(wanted.dtype) == wanted
        else:
            # ONNX's own runner allows two units in the last place of bf16.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            agrees = np.isclose(got.astype(float), wanted.astype(float), rtol, case.atol, True)
        if not agrees.all():
            return "wrong", f"{got[~agrees][:4]} where {wanted[~agrees][:4]} is expected"
    return "passed", ""


def outcome_in_child(case, run, target):
    sys.stdout.flush()
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            print(f"crashed {case.name}: signal {-code}")
        return OUTCOMES[code] if code >= 0 else "crashed"
    signal.alarm(120)
    try:
        outcome, reason = outcome_of(case, run, target)
    except Exception as error:
        outcome, reason = "crashed", repr(error)
    print(outcome, f"{case.name}:", " ".join(reason.split())[:200], flush=True)
    os._exit(OUTCOMES.index(outcome))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth case")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--iree", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [case for case in cases() if re.search(options.pattern, case.name)][:: options.every]
    run = with_iree if options.iree else with_tilewright
    counts = Counter(outcome_in_child(case, run, options.target) for case in chosen)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    return bool(counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
