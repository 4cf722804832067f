"""An installed tree, moved elsewhere: the commands, the C API's packages, and completion."""

import os
import re
import shutil
import subprocess

import pytest

SCALED = "1 2 3\n2 4 6\n10 20 30\n-1 -2 -3\n"


def run(*command, **environment):
    clean = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    done = subprocess.run(
        list(map(str, command)),
        env=clean | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def example(repository):
    return repository / "examples/c"


@pytest.fixture(scope="module")
def c_compiler(build):
    return re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_the_commands_need_nothing_of_the_build(prefix, build, example, target):
    program = prefix / "bin/tilewright"
    assert "[SUCCESS]" in run(program, "verify", example / "scale.mlir", f"--target={target}")
    assert str(build) + "/" not in run("ldd", program, prefix / "bin/tilewright-opt")


def test_the_example_builds_with_cmake(prefix, example, c_compiler, tmp_path):
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={c_compiler}"]
    run("cmake", "-S", example, "-B", tmp_path, *flags)
    run("cmake", "--build", tmp_path)
    for target, device in [("cpu", "cpu"), ("gfx90a", "gfx90a")]:
        module, source = tmp_path / "scale.twm", example / "scale.mlir"
        run(prefix / "bin/tilewright", "compile", source, f"--target={target}", "-o", module)
        heading, _, values = run(tmp_path / "call_module", module).partition("\n")
        assert device in heading
        assert values == SCALED


def test_the_example_builds_with_pkg_config(prefix, example, c_compiler, tmp_path):
    found = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "tilewright", **found).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-pthread"]
    run(c_compiler, *strict, example / "call_module.c", *flags, "-o", tmp_path / "call")
    run(prefix / "bin/tilewright", "compile", example / "scale.mlir", "-o", tmp_path / "s.twm")
    output = run(tmp_path / "call", tmp_path / "s.twm", LD_LIBRARY_PATH=str(prefix / "lib"))
    assert output.endswith(SCALED)
    assert "LLVM" not in run("ldd", prefix / "lib/libtilewright.so")


def test_the_stream_example_runs_on_the_emulator(prefix, example, c_compiler, tmp_path):
    folders = [prefix / "lib", prefix / "lib/tilewright/emulator"]
    flags = [f"-I{prefix}/include", *(f"-L{x}" for x in folders), "-ltilewright", "-lamdhip64"]
    program, module = tmp_path / "on_stream", tmp_path / "scale.twm"
    run(c_compiler, "-std=c99", "-Wall", "-Werror", example / "on_stream.c", *flags, "-o", program)
    compiler = prefix / "bin/tilewright"
    run(compiler, "compile", example / "scale.mlir", "--target=gfx942", "-o", module)
    output = run(program, module, LD_LIBRARY_PATH=":".join(map(str, folders)))
    assert output == "2 4 6\n10 20 30\n-1 -2 -3\n"


@pytest.mark.parametrize(
    "words, offered",
    [
        ("tilewright co", "compile conv convbfp16 convbfp8 convfp16 convfp8 convint8"),
        ("tilewright-runtime t", "test tune"),
        ("tilewright verify f.mlir --sw", "--sweep"),
        ("tilewright conv --in_ch", "--in_channels"),
        ("tilewright compile --backend =", "direct llvm"),
        ("tilewright compile --target = sm_8", "sm_80 sm_86 sm_89"),
        ("tilewright compile --ukernels=n", "--ukernels=none"),
        ("tilewright compile f", ""),
        ("tilewright-opt --tw-set-t", "--tw-set-target"),
    ],
)
def test_completion(prefix, words, offered):
    program, *rest = words.split()
    script = """. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _tilewright; echo "${COMPREPLY[*]}" """
    installed = prefix / "share/bash-completion/completions" / program
    output = run("bash", "-c", script, "-", installed, prefix / "bin" / program, *rest, LC_ALL="C")
    assert output.strip() == offered


def test_the_debian_package(build, example, tmp_path):
    if not shutil.which("dpkg-shlibdeps") or "/usr/lib/llvm-22/" not in run(
        "ldd", build / "bin/tilewright"
    ):
        pytest.skip("a .deb is made with Debian's tools and LLVM")
    fast = "CPACK_DEBIAN_COMPRESSION_TYPE=gzip"
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path, "-D", fast)
    (package,) = tmp_path.glob("tilewright_*.deb")
    depends = {each.split()[0] for each in run("dpkg-deb", "-f", package, "Depends").split(",")}
    assert {"libllvm22", "libmlir-22"} <= depends
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    assert (usr / "share/doc/tilewright/copyright").exists()
    verify = [usr / "bin/tilewright", "verify", example / "scale.mlir", "--target=gfx90a"]
    assert "[SUCCESS]" in run(*verify)
