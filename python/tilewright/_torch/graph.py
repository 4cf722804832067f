"""Runs an FX graph of functional ATen ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils.dlpack import to_dlpack

from tilewright._errors import Error, UsageError
from tilewright._source import compile_source
from tilewright._torch import scope
from tilewright._torch.dialect import PARAMETER_SCOPE
from tilewright._torch.layouts import meta, transposition
from tilewright._torch.outputs import Outputs
from tilewright._torch.weights import Snapshots
from tilewright._torch.writer import Source

_OPTIONS = [
    *(x for x in inspect.signature(compile_source).parameters if x not in ("source", "parameters")),
    "pack_weights",
]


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
    # Every card since the A100 runs the code of sm_80 and of sm_86, which plans for 100 KB of
    # shared memory. Only Hopper runs sm_90's.
    has_100_kb = gpu.major == 12 or (gpu.major, gpu.minor) in {(8, 6), (8, 8), (8, 9)}
    target = "sm_90" if gpu.major == 9 else "sm_86" if has_100_kb else "sm_80"
    return {"target": target, "device": f"cuda://{device.index}"}


class CompiledGraph:
    """`weights` are the positions of the parameters and buffers that the graph does not write.

    They are arguments like any other, unless `options`, which are those of `tilewright.compile`,
    have `pack_weights`. If the graph `is_shared` by every `torch.compile` of its function, each of
    those takes its own snapshot.
    """

    def __init__(
        self,
        module: GraphModule,
        weights: Collection[int],
        options: dict[str, Any],
        is_shared: bool = False,
    ) -> None:
        self._device = _device_of(module)
        for name in options.keys() - _OPTIONS:
            raise UsageError(f"there is no option {name!r}; there are {', '.join(_OPTIONS)}")
        self._options = _defaults_for(self._device)
        # A GPU may have several names, and its tensors can be read nowhere else.
        if self._device.type == "cpu" and options.get("target", "cpu") != "cpu":
            self._options = {}
        self._options |= {name: value for name, value in options.items() if value != "auto"}
        self._outputs = Outputs(module.graph)
        self._orders = [transposition(meta(n)) for n in module.graph.find_nodes(op="placeholder")]
        packs = self._options.pop("pack_weights", False)
        if packs not in (False, True):
            raise UsageError(f"pack_weights must be True or False, not {packs!r}")
        self._source = Source(module, self._outputs.computed, weights if packs else ())
        self._snapshots = Snapshots()
        self._is_shared = is_shared

    def __call__(self, *inputs: Any) -> list[Any]:
        if self._source.is_empty:
            return self._outputs.assemble(inputs, ())
        call = self.load(inputs)
        try:
            results = call(*self._arguments(inputs))
        except Error as error:
            raise self._source.explain(error) from None
        count = len(self._outputs.computed)
        return self._outputs.assemble(inputs, (results,) if count == 1 else results)

    def load(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Compiles and loads, unless that has been done. Needs inputs as far as the last weight."""
        packed = [inputs[i] for i in self._source.parameters]
        owner = scope.current() if packed and self._is_shared else None
        return self._snapshots.get(owner or self, packed, partial(self._compile, inputs))

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """Tensors go as bare capsules, which cost a tenth of DLPack's whole protocol.

        On a GPU one goes whole, and so has the call wait for the stream that writes them all.
        """
        values = [self._dense(inputs, i) for i in self._source.arguments]
        tensors = [i for i, value in enumerate(values) if isinstance(value, torch.Tensor)]
        if tensors and self._device.type != "cpu":
            whole = tensors.pop()
            values[whole] = values[whole].detach()
        for i in tensors:
            values[i] = to_dlpack(values[i])
        return values

    def _dense(self, inputs: Sequence[Any], position: int) -> Any:
        """The input in its memory order. It is copied only if it has gaps or lies elsewhere."""
        value, order = inputs[position], self._orders[position]
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_complex():
            value = torch.view_as_real(value.resolve_conj())
        if value.device != self._device:
            value = value.to(self._device)
        # These two stand for other values than their memory holds.
        if value.is_neg() or value._is_zerotensor():
            value = value.clone()
        return (value.permute(order) if order else value).contiguous()

    def _compile(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        source = self._source
        tensors = {str(i): self._dense(inputs, i) for i in source.parameters}
        tensors |= {
            key: x.detach().to(self._device).contiguous() for key, x in source.constants.items()
        }
        try:
            return compile_source(
                source.text, parameters={PARAMETER_SCOPE: tensors}, **self._options
            )
        except Error as error:
            raise source.explain(error) from None
