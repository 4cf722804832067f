"""What holds while a function that was compiled with this backend runs, and at no other time."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_current: ContextVar[Scope | None] = ContextVar("tilewright_scope", default=None)


class Scope:
    """Stands for one use of `torch.compile`. Dynamo enters it around each call, on that thread."""

    def __init__(self, wrapper: object) -> None:
        self._wrapper = wrapper

    @contextmanager
    def __call__(self) -> Iterator[None]:
        # Dynamo keeps its wrappers for good, and a scope must go with its compiled function.
        if vars(self._wrapper).get("backend_ctx_ctor") is self:
            vars(self._wrapper).pop("backend_ctx_ctor", None)
        # Without this, Dynamo leaves LSTM, GRU and RNN layers to PyTorch, and does not say so.
        restore = torch._dynamo.config._make_closure_patcher(allow_rnn=True)()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            restore()


def current() -> Scope | None:
    return _current.get()


def attach() -> None:
    """The backend's `_dynamo_backend_init`, which each `torch.compile` calls.

    Dynamo takes a backend's context from its `backend_ctx_ctor`. But `torch.compile` puts a wrapper
    around the backend that does not pass that attribute on, so it has to be set on the wrapper. The
    hook gets no argument, and finds the wrapper in its caller.
    """
    frame = inspect.currentframe()
    assert frame is not None
    assert frame.f_back is not None
    for value in frame.f_back.f_locals.values():
        if getattr(value, "_dynamo_backend_init", None) is attach:
            value.backend_ctx_ctor = Scope(value)
