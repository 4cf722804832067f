"""The cache of compiled modules."""

import json
import os
import subprocess
import threading

import numpy as np
import pytest
import tilewright as tw
from python_helpers import SCALE, finish, start
from tilewright import _compiler, _files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """`compiles(source, ...)` tells whether getting that module ran the compiler."""
    runs, real = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: runs.append(a) or real(*a, **k))

    def compile_it(source, **options):
        runs.clear()
        module = tw.compile(source, **options)
        if module.target == "cpu":
            assert module(np.ones(2, "f"), 3).tolist() == [3, 3]
        return bool(runs)

    return compile_it


def variant(number):
    return f"{SCALE}// {number}\n"


def test_what_decides_a_module_decides_its_key(compiles, write, monkeypatch, tmp_path):
    for options in [{}, {"opt_level": 1}, {"target": "gfx90a"}, {"cpu": "generic"}]:
        assert compiles(SCALE, **options)
        assert not compiles(SCALE, **options)
    assert not compiles(SCALE, threads=1, device="cpu", parameters={"": {"w": np.ones(3)}})
    assert compiles(SCALE, cache=False)
    assert compiles(SCALE, dump_dir=tmp_path / "dump")

    for number in range(2):
        assert compiles(write("a.mlir", variant(number)))
        assert not compiles(tmp_path / "a.mlir")
        tuning = {"format": "tilewright-tuning", "version": 1, "target": "cpu", "kernels": []}
        assert compiles(SCALE, tuning=write("t.json", json.dumps(tuning, indent=number)))
        assert not compiles(SCALE, tuning=tmp_path / "t.json")

    assert b"flags" in _compiler._host_cpu() or b"Features" in _compiler._host_cpu()
    monkeypatch.setattr(_compiler, "_host_cpu", lambda: b"another")
    assert compiles(SCALE)
    assert not compiles(SCALE, target="gfx90a")

    monkeypatch.setattr(_files, "LIBRARIES", tmp_path)
    for build in ["one", "another"]:
        write("libtw_cpu.so", build)
        assert compiles(SCALE)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[:98:-1]])
def test_a_damaged_entry_is_replaced(compiles, folder, damage):
    compiles(SCALE)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles(SCALE)
    assert not compiles(SCALE)


def test_another_users_entry_is_not_run(compiles, folder):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    compiles(SCALE)
    os.chown(next(folder.iterdir()), 12345, -1)
    assert compiles(SCALE)


def test_a_folder_that_cannot_be_made_only_costs_time(compiles, folder):
    folder.write_text("a file")
    assert compiles(SCALE)
    assert compiles(SCALE)


def test_a_pipe_is_left_to_the_compiler(compiles, folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[SCALE], daemon=True).start()
    assert compiles(pipe)
    assert not folder.exists()


def test_the_default_folder_is_private(compiles, tmp_path, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiles(SCALE)
    assert (tmp_path / "tilewright").stat().st_mode & 0o777 == 0o700


def test_the_limit_drops_what_was_used_longest_ago(compiles, folder, monkeypatch):
    compiles(variant(0))
    (first,) = folder.iterdir()
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", f"{2.5 * first.stat().st_size / 2**20:f}")
    compiles(variant(1))
    abandoned, foreign = folder / f"{first.name}.ab.partial", folder / "notes.twm"
    for path in abandoned, foreign:
        path.write_bytes(first.read_bytes())
    for path in folder.iterdir():
        os.utime(path, (1, 1) if path == first else (2, 2))
    assert not compiles(variant(0))
    assert compiles(variant(2))
    assert (abandoned.exists(), foreign.exists()) == (False, True)
    assert [compiles(variant(number)) for number in (0, 2, 1)] == [False, False, True]

    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "0")
    assert compiles(variant(1))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "2G")
    with pytest.raises(tw.UsageError, match="TILEWRIGHT_CACHE_MB"):
        tw.compile(SCALE)


def test_processes_that_evict_each_others_entries_stay_right(compiles, folder):
    compiles(SCALE)
    limit = 2.5 * next(folder.iterdir()).stat().st_size
    script = """
        for turn in range(9):
            number = (turn + int(sys.argv[1])) % 3
            source = f'''func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
              %k = arith.constant dense<{number}.0> : tensor<4xf32>
              %y = arith.addf %x, %k : tensor<4xf32>
              return %y : tensor<4xf32> }}'''
            assert tw.compile(source)(np.ones(4, "f"))[0] == 1 + number
    """
    for process in [start(script, i, TILEWRIGHT_CACHE_MB=f"{limit / 2**20:f}") for i in range(4)]:
        finish(process)
    assert {path.suffix for path in folder.iterdir()} == {".twm"}
    assert sum(path.stat().st_size for path in folder.iterdir()) <= limit
