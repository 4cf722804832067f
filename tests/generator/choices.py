"""Every random decision is a small number, and 0 is the simplest. A recipe records them, so that a
program can be built again from edited decisions: that is how a failure shrinks."""

import random
from dataclasses import dataclass, field


def around(*widths):
    return [width + offset for width in widths for offset in (-1, 0, 1)]


# On both sides of the widths of vectors, tiles, waves, cache blocks, pages and grids.
SIZES = sorted(
    {*range(1, 10), 12, 24, 77, 160, 200, 300, 320, 384, 768, 1000, 5003, 20011, 200_000}
    | {*around(48, 96, 192, *(2**power for power in range(4, 21)))}
)
# How far a pad, a slice or a window reaches past an edge or stays away from it.
MARGINS = sorted({0, 1, 2, 3, 4, 12, 24, 40, 100, *around(8, 16, 32, 64, 128), 256})
STRIDES = (1, 2, 3, 4, 5, *around(8, 16, 32, 64))

# The most elements in a tensor: of most steps, and of the few that outgrow caches and fill a GPU.
ROOM, LARGE_ROOM = 100_000, 2_200_000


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
        self.room = ROOM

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

    def mostly(self, usual, rare, probability=0.1):
        """One of `usual`, or now and then one of `rare`."""
        return self.pick(rare if self.chance(probability) else usual)

    def size(self, limit, empty=0.02):
        if self.chance(empty):
            return 0
        limit = max(int(limit), 1)
        if self.chance(0.15):
            return self.between(1, limit)
        return self.pick(n for n in SIZES if n <= limit)

    def margin(self, limit=MARGINS[-1]):
        return self.pick(n for n in MARGINS if n <= limit)

    def stride(self, probability=0.15):
        return self.mostly((1, 1, 1, 2, 2, 3), STRIDES, probability)

    def shape(self, rank, elements=None):
        if not elements and rank and self.room > ROOM:
            return self.full_shape(rank, self.pick((self.room // 8, self.room // 2)))
        elements = elements or self.pick((60, 600, 600, 6000, 6000, 60000))
        sizes = []
        for left in range(rank, 0, -1):
            sizes.append(self.size(min(elements, elements ** (1.5 / left))))
            elements //= max(sizes[-1], 1)
        return tuple(self.shuffled(sizes))

    def full_shape(self, rank, elements):
        """A shape of at least a quarter of `elements`."""
        sizes = []
        for _ in range(rank - 1):
            sizes.append(self.size(elements**0.5, empty=0))
            elements //= sizes[-1]
        sizes.append(self.pick(n for n in SIZES if elements / 4 <= n <= elements))
        return tuple(self.shuffled(sizes))
