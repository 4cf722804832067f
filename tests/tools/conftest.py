"""Modules that no compiler made, which test the tools alone."""

import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def modules(build, tmp_path_factory):
    """The folder that WriteSampleModules.cpp has filled."""
    folder = tmp_path_factory.mktemp("modules")
    subprocess.run([build / "tests/bin/write-sample-modules"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def mock_cuda(build):
    """An environment in which libcuda.so.1 is the mock."""
    return {**os.environ, "LD_LIBRARY_PATH": str(build / "tests/lib")}
