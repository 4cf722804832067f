"""The options of `torch.compile`, and of `tilewright.compile` for an exported program."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch
import torch._inductor.config

from tilewright._errors import UsageError
from tilewright._source import compile_source

_SWITCHES = ["fallback_random", "pack_weights", "strict", "verify"]
_OF_SOURCES = [
    x for x in inspect.signature(compile_source).parameters if x not in ("source", "parameters")
]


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


@dataclass(frozen=True)
class Options:
    """`given` are the options that any source takes, as far as the user chose them."""

    given: dict[str, Any]
    pack_weights: bool = False
    strict: bool = False
    fallback_random: bool = False
    verify: bool = False

    @staticmethod
    def parse(options: dict[str, Any]) -> Options:
        names = [*_OF_SOURCES, *_SWITCHES]
        for name in options.keys() - names:
            raise UsageError(f"there is no option {name!r}; there are {', '.join(names)}")
        given = {name: value for name, value in options.items() if value != "auto"}
        # Test suites set this to compare any backend with eager.
        given.setdefault("fallback_random", torch._inductor.config.fallback_random)
        switches = {name: given.pop(name, False) for name in _SWITCHES}
        for name, value in switches.items():
            if value not in (False, True):
                raise UsageError(f"{name} must be True or False, not {value!r}")
        return Options(given, **switches)

    def on(self, device: torch.device) -> dict[str, Any]:
        """The arguments of `compile_source` for tensors on that device."""
        # A GPU may have several names, and its tensors can be read nowhere else.
        if device.type == "cpu" and self.given.get("target", "cpu") != "cpu":
            return dict(self.given)
        return _defaults_for(device) | self.given
