"""Prints docs/speed.svg, the chart of the README's table of speeds."""

from __future__ import annotations

import math
import re
from html import escape
from pathlib import Path

README = Path(__file__).resolve().parent.parent / "README.md"
ROW = re.compile(
    r"^\| (.+?) \| (.+?) \| (.+?) \| \[([0-9.]+)\N{MULTIPLICATION SIGN}\]\(.+?\) \|$", re.MULTILINE
)
WIDTH, LABELS, LINE, TOP = 900, 390, 26, 44
COLOURS = ["#2f6fb3", "#3f9b5b", "#b3702f", "#8a5fb0"]


def text(x: float, y: float, words: str, style: str = "") -> str:
    plain = words.replace("`", "")
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(plain)}</text>'


def chart(rows: list[tuple[str, str, str, str]]) -> str:
    most = math.ceil(max(float(row[3]) for row in rows))
    unit, bottom = (WIDTH - LABELS - 120) / most, TOP + LINE * len(rows)
    machines = list(dict.fromkeys(row[0] for row in rows))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(LABELS, 24, "Tilewright's speed over its peer's", 'font-weight="bold"'),
    ]
    for i, (machine, work, peer, ratio) in enumerate(rows):
        y, length = TOP + LINE * i, float(ratio) * unit
        colour = COLOURS[machines.index(machine) % len(COLOURS)]
        parts += [
            text(LABELS - 8, y + 14, f"{machine}: {work}", 'text-anchor="end"'),
            f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="19" fill="{colour}"/>',
            text(
                LABELS + max(length, unit) + 6,
                y + 14,
                f"{ratio}\N{MULTIPLICATION SIGN} {peer}",
            ),
        ]
    parts += [
        f'<path d="M{LABELS + unit:.0f} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        text(LABELS + unit, bottom + 16, "as fast as the peer", 'text-anchor="middle"'),
    ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(ROW.findall(README.read_text())))
