"""Tells whether a weight still holds what was packed, without reading all of it.

PyTorch's version counter misses writes through `.data`, and inference tensors have none. But a
storage that is marked copy-on-write loses the mark on any write, and if nothing shares it, no copy
is made. So the mark serves as a dirty bit. Memory that PyTorch does not own, such as NumPy's or a
mapped file's, cannot be marked: there the version counter and some of the bytes stand in.
"""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence

import torch

_SAMPLES = 16
# A weight that has changed before this many calls in a row is state, and is not worth packing.
_PATIENCE = 3
_is_marked = torch._C._is_cow_tensor
_counter = itertools.count()
# A new number whenever a storage is found to have lost its mark. Graphs share storages.
_epochs: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()


def mark(weight: torch.Tensor) -> None:
    """Call this after reading a weight in a way that PyTorch takes for a write, as DLPack is."""
    storage = weight.untyped_storage()
    if storage.resizable() and not (weight.is_cpu and storage.is_shared()) and storage.nbytes():
        weight.detach()._lazy_clone()


def _stamp(weight: torch.Tensor) -> Hashable:
    """Differs from the last one if the weight may have changed since."""
    # Unlike `data_ptr`, this leaves the mark.
    address = torch._C._data_address(weight) + weight.storage_offset() * weight.itemsize
    storage = weight.untyped_storage()
    if not _is_marked(weight):
        mark(weight)
        _epochs.pop(storage, None)
    if _is_marked(weight):
        return address, _epochs.setdefault(storage, next(_counter))
    version = 0 if weight.is_inference() else weight._version
    return address, version, _sample(weight, address) if weight.is_cpu else None


def _sample(weight: torch.Tensor, address: int) -> bytes:
    start = weight.storage_offset() * weight.itemsize
    size = min(weight.nbytes, weight.untyped_storage().nbytes() - start)
    if size <= 0:
        return b""
    data = memoryview((ctypes.c_char * size).from_address(address)).cast("B")
    if size <= 8 * _SAMPLES:
        return data.tobytes()
    words = data[: size // 8 * 8].cast("Q")
    return words[:: len(words) // _SAMPLES | 1].tobytes()


class Snapshot:
    """Weights as they were when they were packed. `on_loss` is called when one of them is freed.

    `before` is the snapshot that these weights have outdated, or else the graph's latest.
    """

    def __init__(
        self,
        weights: Sequence[torch.Tensor],
        before: Snapshot | None,
        on_loss: Callable[[], object],
    ) -> None:
        self._references = [weakref.ref(weight, lambda _: on_loss()) for weight in weights]
        self._stamps = list(map(_stamp, weights))
        self._changes: list[int] = [0] * len(weights)
        if before:
            self._count_changes(weights, before)
        self.is_restless = [count >= _PATIENCE for count in self._changes]

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        if list(map(_stamp, weights)) != self._stamps:
            return False
        self._changes = [0] * len(weights)
        return True

    def _count_changes(self, weights: Sequence[torch.Tensor], before: Snapshot) -> None:
        old = [reference() for reference in before._references]
        is_another_instance = any(
            a is not b and a is not None and isinstance(b, torch.nn.Parameter)
            for a, b in zip(old, weights, strict=True)
        )
        for i, weight in enumerate(weights):
            if old[i] is weight:
                has_changed = before._stamps[i] != self._stamps[i]
            else:
                has_changed = old[i] is None or not is_another_instance
            self._changes[i] = before._changes[i] + 1 if has_changed else 0
