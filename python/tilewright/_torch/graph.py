"""Runs an FX graph of functional ATen ops, with its weights packed once."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from tilewright._api import compile
from tilewright._errors import Error, UsageError
from tilewright._torch.dialect import PARAMETER_SCOPE
from tilewright._torch.layouts import meta, transposition
from tilewright._torch.outputs import Outputs
from tilewright._torch.weights import Snapshot, mark
from tilewright._torch.writer import Source

_OPTIONS = [*inspect.signature(compile).parameters, "pack_weights"]
_OPTIONS = [name for name in _OPTIONS if name not in ("source", "parameters")]


def _device_of(module: GraphModule) -> torch.device:
    """The accelerator, if the graph has one: PyTorch keeps scalars on the CPU even then."""
    values = torch.utils._pytree.tree_leaves([meta(node) for node in module.graph.nodes])
    devices = {x.device for x in values if isinstance(x, torch.Tensor) and not x.is_cpu}
    if len(devices) > 1 or any(device.type != "cuda" for device in devices):
        names = " and ".join(sorted(map(str, devices)))
        raise UsageError(
            f"Tilewright runs a graph on the CPU or on one GPU, but this one is on {names}"
        )
    return devices.pop() if devices else torch.device("cpu")


def _defaults_for(device: torch.device) -> dict[str, Any]:
    if device.type == "cpu":
        return {"target": "cpu", "threads": torch.get_num_threads()}
    gpu = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return {"target": gpu.gcnArchName.partition(":")[0], "device": f"hip://{device.index}"}
    # Later chips run sm_80's PTX, but not sm_90's.
    return {"target": "sm_90" if gpu.major == 9 else "sm_80", "device": f"cuda://{device.index}"}


@dataclass
class _Loaded:
    """The module with one set of weights. It goes when one of them does."""

    source: Source
    call: Callable[..., Any]
    snapshot: Snapshot


class CompiledGraph:
    """`weights` are the positions of inputs that are likely to be the same from call to call.

    One graph can serve several sets of weights, such as the layers of a model that are compiled one
    by one. `options` are those of `tilewright.compile`, and `pack_weights`.
    """

    def __init__(
        self, module: GraphModule, weights: Collection[int], options: dict[str, Any]
    ) -> None:
        self._module = module
        self._device = _device_of(module)
        for name in options.keys() - _OPTIONS:
            raise UsageError(f"there is no option {name!r}; there are {', '.join(_OPTIONS)}")
        self._options = _defaults_for(self._device)
        if options.get("target", self._options["target"]) != self._options["target"]:
            self._options = {}
        self._options |= {name: value for name, value in options.items() if value != "auto"}
        self._outputs = Outputs(module.graph)
        self._orders = [transposition(meta(n)) for n in module.graph.find_nodes(op="placeholder")]
        packed = weights if self._options.pop("pack_weights", True) else ()
        self._source = Source(module, self._outputs.computed, packed)
        self._loaded: dict[tuple[int, ...], _Loaded] = {}
        self._latest: Snapshot | None = None
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> list[Any]:
        if self._source.is_empty:
            return self._outputs.assemble(inputs, ())
        with self._lock:
            loaded = self._module_for(inputs)
        try:
            results = loaded.call(*[self._dense(inputs, i) for i in loaded.source.arguments])
        except Error as error:
            raise loaded.source.explain(error) from None
        count = len(self._outputs.computed)
        return self._outputs.assemble(inputs, (results,) if count == 1 else results)

    def load(self, first_inputs: Sequence[Any]) -> None:
        """Compiles and loads now, given inputs as far as the last weight."""
        with self._lock:
            self._module_for(first_inputs)

    def _dense(self, inputs: Sequence[Any], position: int) -> Any:
        value, order = inputs[position], self._orders[position]
        if not isinstance(value, torch.Tensor):
            return value
        value = value.detach().resolve_neg().to(self._device)
        if value.is_complex():
            value = torch.view_as_real(value.resolve_conj())
        return (value.permute(order) if order else value).contiguous()

    def _module_for(self, inputs: Sequence[Any]) -> _Loaded:
        given = [inputs[i] for i in self._source.parameters]
        table, key = self._loaded, tuple(map(id, given))
        loaded = table.get(key)
        if loaded and loaded.snapshot.is_current(given):
            return loaded
        before = table.pop(key).snapshot if loaded else self._latest
        del loaded
        self._latest = snapshot = Snapshot(given, before, lambda: table.pop(key, None))
        if any(snapshot.is_restless):
            flags = zip(self._source.parameters, snapshot.is_restless, strict=True)
            packed = [position for position, is_restless in flags if not is_restless]
            self._source = Source(self._module, self._outputs.computed, packed)
            self._loaded, self._latest = {}, None
            return self._module_for(inputs)
        table[key] = loaded = _Loaded(self._source, self._load(inputs), snapshot)
        for weight in given:
            mark(weight)
        return loaded

    def _load(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        source = self._source
        tensors = {str(i): self._dense(inputs, i) for i in source.parameters}
        tensors |= {
            key: x.detach().to(self._device).contiguous() for key, x in source.constants.items()
        }
        try:
            return compile(source.text, parameters={PARAMETER_SCOPE: tensors}, **self._options)
        except Error as error:
            raise source.explain(error) from None
