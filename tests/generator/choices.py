"""Every random decision is a small number, and 0 is the simplest. A recipe records them, so that a
program can be built again from edited decisions: that is how a failure shrinks."""

import random
from dataclasses import dataclass, field

# Sizes, from plain to awkward: around the widths of vectors, tiles and waves.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 77, 96, 127, 128)
LARGE_SIZES = (129, 160, 200, 255, 256, 257, 300, 384, 513, 1000, 1025, 4096, 5003, 20011)


@dataclass
class Step:
    choices: list = field(default_factory=list)
    # The step's ops are left out, and its results become arguments of the function.
    frozen: bool = False
    # The function may return its results.
    returned: bool = True


class Choices:
    """Replays `step.choices`. Past their end it draws from `source` and records, or answers 0."""

    def __init__(self, step, source: random.Random | None):
        self.recorded, self.source, self.position = step.choices, source, 0

    def _next(self, count, draw):
        if self.position == len(self.recorded):
            self.recorded.append(draw(self.source) if self.source else 0)
        self.position += 1
        return min(self.recorded[self.position - 1], count - 1)

    def below(self, count):
        return self._next(count, lambda source: int(source.random() * count))

    def between(self, low, high):
        return low + self.below(high - low + 1)

    def chance(self, probability):
        return self._next(2, lambda source: int(source.random() < probability)) == 1

    def pick(self, options):
        options = list(options)
        return options[self.below(len(options))]

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in range(len(left))]

    def subset(self, items, probability=0.5):
        return [item for item in items if self.chance(probability)]

    def size(self, limit, empty=0.02):
        if self.chance(empty):
            return 0
        return self.pick(n for n in SIZES + LARGE_SIZES if n <= max(limit, 1))

    def shape(self, rank, elements=None):
        elements = elements or self.pick((60, 600, 600, 6000, 6000, 60000))
        sizes = []
        for left in range(rank, 0, -1):
            sizes.append(self.size(min(elements, elements ** (1.5 / left))))
            elements //= max(sizes[-1], 1)
        return tuple(self.shuffled(sizes))
