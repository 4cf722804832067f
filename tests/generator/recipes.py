"""From a seed to a recipe, and from a recipe to a program with its inputs and expected results."""

import random
from dataclasses import dataclass

import numpy as np

from .choices import LARGE_ROOM, Choices, Step
from .families import FAMILIES, SELECTIONS
from .program import NAME, Program
from .values import Rejected, known, require

# How often each family is drawn when none is asked for.
MIX = {
    "elementwise": 8,
    "layout": 10,
    "contractions": 6,
    "reductions": 6,
    "positions": 6,
    "special": 4,
    "control": 3,
    "convolutions": 3,
    "indexing": 2,
    "chains": 2,
    "attention": 1,
    "long_sums": 1,
    "small_floats": 0,
}


@dataclass
class Recipe:
    seed: int
    families: list
    # The chance that a size is dynamic.
    openness: float
    steps: list


@dataclass
class Case:
    recipe: Recipe
    mlir: str
    inputs: list
    expected: list


def run_step(p, recipe, step, position, source):
    """Returns the step's results, and whether to return them even if they are used."""
    p.choose = Choices(step, source)
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    p.random = np.random.RandomState([recipe.seed, position])
    first_line = len(p.lines)
    try:
        make = p.choose.pick(SELECTIONS[p.choose.pick(recipe.families)])
        if p.choose.chance(0.01):
            p.choose.room = LARGE_ROOM
        results = make(p)
        results = results if isinstance(results, list) else [results]
        require(len(p.lines) > first_line)
    except Rejected:
        del p.lines[first_line:]
        return [], False
    usable = [v for v in results if v.dynamic is not None and not v.final]
    if step.frozen:
        usable = [
            p.argument(known(v.element, v.element.nearest(v.data), 0, v.dynamic)) for v in usable
        ]
    p.pool += [v for v in usable if not v.element.is_float or np.all(np.abs(v.data) < 2**24)]
    return results, p.choose.chance(0.15)


def build(recipe, source=None):
    """The Case, or None if every step was rejected. With a `source` the recipe is filled in."""
    p = Program()
    p.openness = recipe.openness
    made = []
    with np.errstate(all="ignore"):
        for position, step in enumerate(recipe.steps):
            results, always = run_step(p, recipe, step, position, source)
            made += [
                (value, always, len(p.lines))
                for value in results
                if step.returned and not step.frozen
            ]
    results = [
        value
        for value, always, end in made
        if always or not any(value.name in NAME.findall(line) for line in p.lines[end:])
    ]
    if not results and made:
        results = [made[-1][0]]
    return Case(recipe, *p.finish(results), results) if results else None


def generate(seed, families=None):
    source = random.Random(seed)
    families = families or [name for name in FAMILIES for _ in range(MIX[name])]
    while True:
        # The time goes with the number of kernels, so most programs are short.
        if source.random() < 0.02:
            count = 9 + int(source.random() * 24)
        else:
            count = 1 + int(source.random() ** 2.5 * 8)
        steps = [Step() for _ in range(count)]
        openness = (0, 0, 0.3, 1)[int(source.random() * 4)]
        if case := build(Recipe(seed, families, openness, steps), source):
            return case
