"""Makes a failing program small, by editing its recipe for as long as it fails in the same way."""

import time
from copy import deepcopy

from .recipes import build


def edits(recipe):
    """Functions that simplify a recipe in place, the boldest first."""
    count = len(recipe.steps)

    def keep_only(position):
        def edit(r):
            del r.steps[position + 1 :]
            for step in r.steps[:position]:
                step.returned = False

        return edit

    def set_choice(position, index, change):
        def edit(r):
            choices = r.steps[position].choices
            choices[index] = change(choices[index])

        return edit

    yield from map(keep_only, range(count))
    for position in reversed(range(count)):
        yield lambda r, position=position: setattr(r.steps[position], "frozen", True)
    for position in range(count):
        # A step's first two choices say what it is.
        for index in range(2, len(recipe.steps[position].choices)):
            for change in (lambda n: 0, lambda n: n // 2, lambda n: max(n - 1, 0)):
                yield set_choice(position, index, change)


def weight(case):
    return (
        case.mlir.count("\n"),
        sum(v.data.size for v in case.inputs + case.expected),
        len(case.mlir),
    )


def shrink(case, still_fails, seconds):
    deadline = time.monotonic() + seconds
    tried, improved = {case.mlir}, True
    while improved:
        improved = False
        for edit in edits(case.recipe):
            if time.monotonic() > deadline:
                return case
            recipe = deepcopy(case.recipe)
            try:
                edit(recipe)
            except IndexError:  # an earlier edit removed the step
                continue
            smaller = build(recipe) if recipe != case.recipe else None
            if smaller and smaller.mlir not in tried and weight(smaller) < weight(case):
                tried.add(smaller.mlir)
                if still_fails(smaller):
                    case, improved = smaller, True
    return case
