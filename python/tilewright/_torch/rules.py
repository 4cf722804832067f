"""Which ops the compiler has a rule for. A test holds `rules.txt` to the compiler's tables."""

from __future__ import annotations

from pathlib import Path
from typing import Any

_NAMES = frozenset(Path(__file__).with_name("rules.txt").read_text().split())


def rule_for(op: Any) -> str | None:
    name = str(op).removesuffix(".default")
    if not name.startswith(("aten.", "prims.", "tilewright.")):
        return None
    name = name.removeprefix("aten.").removeprefix("tilewright.")
    return name if name in _NAMES else None
