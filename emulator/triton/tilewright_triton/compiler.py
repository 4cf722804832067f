"""Triton wants a compiler from each backend. This one leaves every target to Triton's own."""

from triton.backends.amd import compiler as amd


class NoCompiler(amd.HIPBackend):  # type: ignore[misc]
    @staticmethod
    def supports_target(target: object) -> bool:
        return False
