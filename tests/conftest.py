"""The fixtures that every folder shares."""

import os
import sys

import pytest
from built_tools import BUILD, REPOSITORY, built

# The Python package is the build's, here and in the processes that tests start.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
)


@pytest.fixture(scope="session", autouse=True)
def private_module_cache(tmp_path_factory):
    os.environ["TILEWRIGHT_CACHE_DIR"] = str(tmp_path_factory.mktemp("module-cache"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("trace-cache"))


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def tilewright():
    return built("bin/tilewright")


@pytest.fixture(scope="session")
def tilewright_opt():
    return built("bin/tilewright-opt")


@pytest.fixture(scope="session")
def tilewright_runtime():
    return built("bin/tilewright-runtime")


@pytest.fixture
def write(tmp_path):
    """`write(name, text_or_bytes)` makes a file in the test's own folder and returns its path."""

    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
