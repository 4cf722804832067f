from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

version: str

def describe(
    image: bytes, place: bytes, /
) -> tuple[str, list[tuple[str, tuple[str, ...], tuple[str, ...]]]]:
    """A module's target, and each function's name, argument types and result types."""

class Device:
    def __init__(self, target: str, name: str, threads: int, emulator: bytes, /) -> None: ...
    @property
    def description(self) -> str: ...
    @property
    def is_emulated(self) -> bool: ...
    @property
    def stream(self) -> int | None:
        """None unless this is a real GPU."""

class Result:
    @property
    def shape(self) -> list[int]: ...
    @property
    def element(self) -> tuple[int, int]:
        """DLPack's type code, and the bits."""
    @property
    def device(self) -> tuple[int, int]: ...
    def download(self) -> Result: ...
    def as_numpy(self) -> NDArray[Any]: ...
    def as_dlpack(self) -> Any: ...

class Program:
    def __init__(
        self,
        image: bytes,
        device: Device,
        files: Sequence[tuple[str, bytes]],
        find_parameter: Callable[[str, str], object],
        /,
    ) -> None: ...
    def call(
        self, position: int, arguments: list[object], wrap: Callable[[Result], object], /
    ) -> list[Any]:
        """Results that NumPy cannot hold go through `wrap`."""
