"""Threads, forks and exits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilewright as tw
from python_helpers import MATMUL, run, small_integers


@pytest.mark.parametrize("target, device, size", [("cpu", "cpu", 150), ("gfx942", "emulator", 9)])
def test_threads_share_a_module_from_its_first_call(target, device, size):
    module = tw.compile(MATMUL, target=target, device=device, threads=3)

    def work(rows):
        a, b, c = small_integers(rows, 70), small_integers(70, size), small_integers(rows, size)
        return np.array_equal(module(a, b, c), a @ b + c)

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(size, size + 36)))


def test_a_call_releases_the_gil():
    # With this interval a thread runs only when the other gives the GIL up, and the call has no
    # end that anybody would wait for.
    run("""
        import os, threading
        spin, x = tw.compile(SPIN, threads=1), np.ones(4096, "f")
        spin(1, x)
        sys.setswitchinterval(1e6)
        threading.Thread(target=spin, args=(2**60, x)).start()
        os._exit(0)
    """)


@pytest.mark.parametrize("target, device", [("cpu", "cpu"), ("gfx942", "emulator")])
def test_a_child_can_call_and_drop_its_parents_module(target, device):
    run(
        """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        module = tw.compile(MATMUL, target=sys.argv[1], device=sys.argv[2], threads=3)
        size = 300 if sys.argv[1] == "cpu" else 20
        a = small_integers(size, size)
        want = np.einsum("ik,kj", a, a) + a
        stop = threading.Event()

        def keep_calling():
            while not stop.is_set():
                assert np.array_equal(module(a, a, a), want)

        busy = threading.Thread(target=keep_calling)
        busy.start()
        for turn in range(12):
            if (child := os.fork()) == 0:
                if turn % 2:
                    assert np.array_equal(module(a, a, a), want)
                    assert size < 300 or len(os.listdir("/proc/self/task")) == 3
                del module
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        """,
        target,
        device,
    )


@pytest.mark.parametrize("target, device", [("cpu", "cpu"), ("gfx942", "emulator")])
def test_the_interpreter_exits_while_daemon_threads_call(target, device):
    run(
        """
        import threading, time
        spin = tw.compile(SPIN, target=sys.argv[1], device=sys.argv[2])
        kept = spin(1, np.ones(4096, "f"))
        called = threading.Barrier(4)

        def keep_calling(steps):
            called.wait()
            while True:
                spin(steps, kept)

        class SlowToDie:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        for steps in [1, 3, 20]:
            threading.Thread(target=keep_calling, args=(steps,), daemon=True).start()
        called.wait()
        sys.last = SlowToDie()
        """,
        target,
        device,
    )
