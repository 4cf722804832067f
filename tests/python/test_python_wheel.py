"""The tree that a wheel holds, laid out from this build as pip's build would."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from built_tools import unsanitized


@pytest.fixture(scope="module")
def project(repository):
    return tomllib.loads((repository / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def site(project, repository, build, tmp_path_factory):
    first, settings = tmp_path_factory.mktemp("wheel") / "first", project["tool"]["scikit-build"]
    for package in settings["wheel"]["packages"]:
        shutil.copytree(repository / package, first / Path(package).name)
    prefix = first / settings["wheel"]["install-dir"]
    for component in settings["install"]["components"]:
        install = ["cmake", "--install", build, "--prefix", prefix, "--component", component]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    yield first.rename(first.with_name("moved"))
    shutil.rmtree(first.parent)


def python(site, script, *arguments):
    clean = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=clean | {"PYTHONPATH": str(site)},
        cwd=site.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# One test, so that parallel workers do not each copy LLVM.
@unsanitized("a wheel would carry the sanitizer's library")
def test_a_wheel_stands_alone(site, project, repository):
    source = repository / "examples/c/scale.mlir"
    for command, entry in project["project"]["scripts"].items():
        launch = "from {} import {} as main; main()".format(*entry.split(":"))
        assert f"Examples:\n  {command} " in python(site, launch, "--help")
        for target in ["cpu", "gfx942"] if command == "tilewright" else []:
            assert "[SUCCESS]" in python(site, launch, "verify", source, f"--target={target}")

    calls = """if True:
        import sys, numpy, tilewright
        for target, device in [("cpu", "cpu"), ("gfx90a", "emulator"), ("gfx942", "emulator")]:
            scale = tilewright.compile(sys.argv[1], target=target, device=device)
            assert scale(numpy.ones(3, "f"), 2).tolist() == [2, 2, 2]
        print(tilewright.__file__)"""
    assert python(site, calls, source).startswith(str(site))

    prefix = site / "tilewright/_prefix"
    binaries = [*prefix.glob("bin/*"), *site.rglob("*.so")]
    listing = "import os, sys; os.execvp('ldd', ['ldd', *sys.argv[1:]])"
    found = [x.split() for x in python(site, listing, *binaries).splitlines() if " => " in x]
    outside = {words[0].partition(".")[0] for words in found if not words[2].startswith(str(site))}
    assert outside <= {"libc", "libm", "libstdc++", "libgcc_s", "libz"}

    if Path("/usr/share/doc/libmlir-22/copyright").exists():
        licences = {path.name for path in (prefix / "share/doc/tilewright/licences").iterdir()}
        assert {"libllvm22", "libmlir-22", "nanobind", "Apache-2.0"} <= licences
