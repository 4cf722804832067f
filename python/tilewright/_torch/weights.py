"""The snapshots of `pack_weights=True`.

Nothing here asks whether a weight has changed. A snapshot stands for certain tensors, as they were
when it was taken, and goes when one of them or its owner does.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

Call = Callable[..., Any]


class Snapshots:
    """A graph's module, loaded once for each owner and set of weights.

    One graph serves every instance of a model, and every `torch.compile` of it.
    """

    def __init__(self) -> None:
        self._loaded: dict[tuple[int, ...], tuple[Call, list[weakref.ref[Any]]]] = {}
        self._lock = threading.Lock()

    def get(self, owner: object, weights: Sequence[torch.Tensor], load: Callable[[], Call]) -> Call:
        key = (id(owner), *map(id, weights))
        with self._lock:
            if key not in self._loaded:
                call = load()
                self._loaded[key] = call, [self._watch(x, key) for x in (owner, *weights)]
            return self._loaded[key][0]

    def _watch(self, value: object, key: tuple[int, ...]) -> weakref.ref[Any]:
        """Drops the snapshot before another object can take this one's `id`."""
        snapshots = weakref.ref(self)

        def drop(_: object) -> None:
            if alive := snapshots():
                alive._loaded.pop(key, None)

        return weakref.ref(value, drop)
