"""How waves interleave, random schedules, and races between workgroups."""

import re

import numpy as np
import pytest
from emulator_harness import CHIPS, HipError, build_assembly, build_hip, device, run_assembly
from test_emulator_kernels import KERNELS

# Each wave reads what the first wave wrote, the second after `{}`. With no barrier between, the
# first then replaces it with data from global memory.
READ_AND_REPLACE = """
  v_and_b32 v3, 255, v1
  ds_write_b32 v3, v3
  s_waitcnt lgkmcnt(0)
  v_readfirstlane_b32 s8, v0
  s_mov_b32 m0, 0
  s_cmp_eq_u32 s8, 0
  s_barrier
  s_cbranch_scc1 read
  {}
read:
  ds_read_b32 v2, v3
  s_waitcnt lgkmcnt(0)
  s_cbranch_scc0 done
  {}
done:
  global_store_dword v1, v2, s[6:7]
"""
REPLACEMENTS = {
    "in registers": "global_load_dword v4, v1, s[4:5]\ns_waitcnt vmcnt(0)\nds_write_b32 v3, v4",
    "straight to LDS": "global_load_lds_dword v1, s[4:5]",
}
OLD, NEW = 4 * np.arange(64), np.arange(64)
every_replacement = pytest.mark.parametrize("how", REPLACEMENTS)


def second_wave_reads(how, on, delay=0):
    body = READ_AND_REPLACE.format("s_nop 0\n" * (delay // 4), REPLACEMENTS[how])
    return run_assembly(body, outputs=128, block=128, on=on, lds=256)[64:]


@every_replacement
@pytest.mark.parametrize(("delay", "wanted"), [(0, OLD), (300, OLD), (1000, NEW)])
def test_loads_take_time(how, delay, wanted):
    np.testing.assert_array_equal(second_wave_reads(how, device(checks=0), delay), wanted)


@every_replacement
@pytest.mark.parametrize("delay", [0, 300])
def test_a_race_with_room_is_a_warning(how, delay, capfd):
    np.testing.assert_array_equal(second_wave_reads(how, device(strict=0), delay), OLD)
    assert re.match(r".* warning: race: LDS .* apart \[timed-lds-race\]", capfd.readouterr().err)
    with pytest.raises(HipError):
        second_wave_reads(how, device(), delay)


@every_replacement
def test_a_close_race_is_an_error(how, capfd):
    with pytest.raises(HipError):
        second_wave_reads(how, device(strict=0), 560)
    assert "error: race: LDS" in capfd.readouterr().err


# Each wave reads the other's part of LDS in a loop, and then overwrites its own with no barrier.
LAST_PREFETCH = """
  ds_write_b32 v1, v0
  v_xor_b32 v3, 256, v1
  s_mov_b32 s8, 0
  s_waitcnt lgkmcnt(0)
  s_barrier
again:
  ds_read_b32 v2, v3
  s_sub_u32 s8, s8, 1
  s_cbranch_scc0 again
  ds_write_b32 v1, v1
  s_nop 15
  s_nop 15
  s_waitcnt lgkmcnt(0)
  {}
"""
STORE_IT = "global_store_dword v1, v2, s[6:7]"


@pytest.mark.parametrize(
    ("then", "used"),
    [
        ("", False),
        ("v_mov_b32 v2, 0\n" + STORE_IT, False),
        (STORE_IT, True),
        ("s_mov_b64 exec, 1\nv_mov_b32 v2, 0\ns_mov_b64 exec, -1\n" + STORE_IT, True),
    ],
)
def test_a_race_on_a_loops_last_prefetch_matters_if_it_is_used(then, used, capfd):
    def run(strict):
        body = LAST_PREFETCH.format(then)
        run_assembly(body, outputs=128, block=128, on=device(strict=strict), lds=512)

    if not used:
        run(strict=0)
        assert re.search(r"warning: race: .*\[unused-lds-race\]", capfd.readouterr().err)
    with pytest.raises(HipError):
        run(strict=int(not used))
    assert re.search(r"error: race: LDS.*\n.*\n.*ds_.*\n  second: .*ds_", capfd.readouterr().err)


@every_replacement
def test_random_schedules_shake_a_race_out_and_repeat(how):
    def outcomes():
        return [second_wave_reads(how, device(checks=0, seed=n), 300)[1] for n in range(8)]

    assert set(outcomes()) == {OLD[1], NEW[1]} and outcomes() == outcomes()


@pytest.mark.parametrize("name", KERNELS)
def test_sound_kernels_are_right_in_any_schedule(name):
    for seed in range(3):
        KERNELS[name](device(seed=seed), build_hip(f"{name}.hip", "gfx942"))


def share(name, on, chip="gfx942", groups=8):
    """Both arguments are the same memory."""
    words = np.zeros(1024, np.uint32)
    pointer = on.upload(words)
    on.run(build_hip("races.hip", chip), name, groups, 64, pointer, pointer)
    return on.download(words, pointer)


def test_workgroups_that_clear_and_accumulate_start_together_unless_seeded():
    # Each of eight clears one word, and later its eight lanes add 1 to all of them.
    body = """
      s_mov_b64 exec, 255
      s_lshl_b32 s8, s2, 2
      v_mov_b32 v2, s8
      v_mov_b32 v3, 0
      global_store_dword v2, v3, s[4:5] sc1
      s_barrier
      v_mov_b32 v4, 1
      global_atomic_add v1, v4, s[4:5]
    """

    def totals(**settings):
        words = np.full(8, 77, np.uint32)
        device(**settings).run(build_assembly(body, "gfx942"), "kernel", 8, 64, words, words.copy())
        return words.tolist()

    assert totals(threads=1) == totals(threads=4) == [8] * 8
    assert totals(threads=1, seed=1) != [8] * 8


def test_a_seed_shuffles_workgroups():
    plain, shuffled = (
        share("take_tickets", device(threads=1, **seed), groups=100)[1:101].tolist()
        for seed in ({}, {"seed": 1})
    )
    assert shuffled != plain == sorted(shuffled) == list(range(100))


RACES = {
    "write_write": r"byte 0 .* is written while workgroup \(0, 0, 0\) may be writing it",
    "read_write": r"byte 256 .* is written while workgroup \(0, 0, 0\) may be reading it",
    "write_read": r"byte 256 .* is read while workgroup \(0, 0, 0\) may be writing it",
    "scalar_read": r"byte 0 .* is read while .*\n.*\n.*\n  second: .* s_load_dword",
    "one_byte": r"byte 2 .* is written while workgroup \(2, 0, 0\) may be writing it",
    "clear_and_add": r"byte 0 .* may be writing it.*\n.*\n  first: .* global_store",
    "part_after_ticket": r"byte 64 .* is read while workgroup \(0, 0, 0\) may be writing it",
}


@pytest.mark.parametrize("name", RACES)
def test_race_between_workgroups(name, capfd):
    share(name, device(strict=0, threads=1))
    report = capfd.readouterr().err
    assert re.search(f"warning: race: {RACES[name]}", report) and report.count("warning:") == 1
    with pytest.raises(HipError):
        share(name, device(threads=1))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("settings", [{"threads": 1}, {"threads": 4, "seed": 1}], ids=str)
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("part_before_ticket", 28),
        ("same_value", 28),
        ("interleaved_bytes", 0x07070707),
        ("swap_loop", np.float32(7).view(np.uint32)),
        ("chain", 28),
    ],
)
def test_sharing_that_is_no_race(name, wanted, settings, chip):
    assert share(name, device(chip, **settings), chip)[0] == wanted
