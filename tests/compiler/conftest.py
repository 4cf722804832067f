"""Fixtures that compile MLIR text and run it on NumPy arrays."""

import json

import numpy as np
import pytest
from matmul_cases import Matmuls


@pytest.fixture
def run(tilewright, tmp_path):
    """`run(text, inputs, *flags)` gives the results. An input is an array, or an --input value."""

    def call(text, inputs, *flags, results=1):
        arguments = [f"--output=@{tmp_path}/out{i}.npy" for i in range(results)]
        for i, value in enumerate(inputs):
            if not isinstance(value, str):
                np.save(tmp_path / f"in{i}.npy", value)
                value = f"@{tmp_path}/in{i}.npy"
            arguments.append(f"--input={value}")
        tilewright("run", "-", *arguments, "--strict", *flags, input=text)
        return [np.load(tmp_path / f"out{i}.npy") for i in range(results)]

    return call


@pytest.fixture
def explain(tilewright):
    def kernels(text, *flags, may_be_empty=False):
        report = json.loads(tilewright("explain", "-", "--json", *flags, input=text).stdout)
        # What a test says of all the kernels must not hold for lack of any.
        assert report["kernels"] or may_be_empty
        return report["kernels"]

    return kernels


@pytest.fixture
def matmuls(tmp_path):
    return Matmuls(tmp_path)
