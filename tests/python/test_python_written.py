"""Arguments that a function writes, and calls whose data fail a check."""

import numpy as np
import pytest
import tilewright as tw
from python_helpers import INSERT_ROW, Foreign

ROW = np.arange(1, 5, dtype="f")
TARGETS = [{}, {"target": "gfx942", "device": "emulator"}]

LOOK_UP = """func.func @main(%table: !torch.vtensor<[4,2],f32>, %ids: !torch.vtensor<[3],si64>)
    -> !torch.vtensor<[3,2],f32> {
  %zero = torch.constant.int 0
  %rows = torch.aten.index_select %table, %zero, %ids
      : !torch.vtensor<[4,2],f32>, !torch.int, !torch.vtensor<[3],si64> -> !torch.vtensor<[3,2],f32>
  return %rows : !torch.vtensor<[3,2],f32>
}"""

CACHES = {
    "dense": lambda: np.zeros((8, 4), "f"),
    "transposed": lambda: np.zeros((4, 8), "f").T,
    "with gaps": lambda: np.zeros((16, 4), "f")[::2],
    "unaligned": lambda: np.zeros(129, "b")[1:].view("f").reshape(8, 4),
    "swapped bytes": lambda: np.zeros((8, 4), ">f4"),
}


@pytest.fixture(params=TARGETS, ids=str)
def options(request):
    return request.param


def test_an_array_of_any_layout_is_written(options):
    insert = tw.compile(INSERT_ROW, **options)
    assert insert["main"].updated == (1,)
    for name, make in CACHES.items():
        cache = make()
        assert insert(ROW, cache, 2) is None
        assert cache.tolist() == np.outer(np.arange(8) == 2, ROW).tolist(), name


def test_an_argument_that_overlaps_the_written_one_has_its_old_values(options):
    cache = np.arange(32, dtype="f").reshape(8, 4)
    tw.compile(INSERT_ROW, **options)(cache.reshape(32)[6:10], cache, 2)
    assert cache[2].tolist() == [6, 7, 8, 9]


def test_what_cannot_be_written_is_refused():
    insert, frozen = tw.compile(INSERT_ROW), np.zeros((8, 4), "f")
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(np.zeros(4, "f"), (8, 4), (0, 4))
    for cache, cause in [
        (frozen, "read-only"),
        (1.0, "read-only"),
        (repeated, "share their memory"),
        (Foreign(np.zeros((4, 8), "f").T), "dense and row-major"),
    ]:
        with pytest.raises(tw.UsageError, match=f"input 1 of @main is written.*{cause}"):
            insert(ROW, cache, 0)


def test_a_failed_check_is_the_error_of_that_call_alone(options):
    look_up, table = tw.compile(LOOK_UP, **options), np.arange(8, dtype="f").reshape(4, 2)
    for index in [9, 1, 2, 3, 4, 0]:
        ids = np.array([0, index, 1])
        if index < 4:
            assert look_up(table, ids).tolist() == table[ids].tolist()
            continue
        with pytest.raises(tw.OutOfRangeError, match=f":4:11: .*got index {index},"):
            look_up(table, ids)
