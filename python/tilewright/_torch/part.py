"""Runs an FX graph of functional ATen ops as one compiled module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils.dlpack import to_dlpack

from tilewright._errors import Error, UsageError
from tilewright._source import compile_source, load_image
from tilewright._torch import scope
from tilewright._torch.dialect import PARAMETER_SCOPE
from tilewright._torch.layouts import meta, transposition
from tilewright._torch.options import Options
from tilewright._torch.outputs import Outputs
from tilewright._torch.weights import Snapshots
from tilewright._torch.writer import Source


def device_of(module: GraphModule) -> torch.device:
    """The accelerator, if the graph has one: PyTorch keeps scalars on the CPU even then."""
    values = torch.utils._pytree.tree_leaves([meta(node) for node in module.graph.nodes])
    devices = {x.device for x in values if isinstance(x, torch.Tensor) and not x.is_cpu}
    if len(devices) > 1 or any(device.type != "cuda" for device in devices):
        names = " and ".join(sorted(map(str, devices)))
        raise UsageError(
            f"Tilewright runs a graph on the CPU or on one GPU, but this one is on {names}"
        )
    return devices.pop() if devices else torch.device("cpu")


class Part:
    """Holds nothing of the graph, and can be pickled without what it has compiled and loaded."""

    def __init__(
        self,
        module: GraphModule,
        source: Source,
        outputs: Outputs,
        options: Options,
        is_shared: bool,
    ) -> None:
        self._device = device_of(module)
        self._orders = [transposition(meta(n)) for n in module.graph.find_nodes(op="placeholder")]
        self._source = source
        self._outputs, self._result_count = outputs.glue, len(outputs.computed)
        self._options = options
        self._is_shared = is_shared
        self._start()

    def _start(self) -> None:
        self._settings = self._options.on(self._device)
        self._image: bytes | None = None
        self._snapshots = Snapshots()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_settings": None, "_image": None, "_snapshots": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def __call__(self, *inputs: Any) -> Any:
        if self._source.is_empty:
            return self._outputs.run(inputs, ())
        call = self.load(inputs)
        try:
            results = call(*self._arguments(inputs))
        except Error as error:
            raise self._source.explain(error) from None
        return self._outputs.run(inputs, (results,) if self._result_count == 1 else results)

    def compile(self, images: dict[Any, bytes]) -> bytes:
        """The module's bytes. `images` has those of other parts, which may be the same."""
        if self._image is None:
            key = self._source.text, self._device
            if key not in images:
                images[key] = compile_source(self._source.text, **self._settings)._instance.image
            self._image = images[key]
        return self._image

    def load(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Compiles and loads, unless that has been done. Needs inputs as far as the last weight."""
        packed = [inputs[i] for i in self._source.parameters]
        owner = scope.current() if packed and self._is_shared else None
        return self._snapshots.get(owner or self, packed, partial(self._load, inputs))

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

    def _load(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        source = self._source
        tensors = {str(i): self._dense(inputs, i) for i in source.parameters}
        tensors |= {
            key: x.detach().to(self._device).contiguous() for key, x in source.constants.items()
        }
        device, threads = self._settings.get("device", "auto"), self._settings.get("threads")
        try:
            return load_image(self.compile({}), "", device, threads, {PARAMETER_SCOPE: tensors})
        except Error as error:
            raise source.explain(error) from None
