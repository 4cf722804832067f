"""The steps that programs are made of. A step takes the Program, draws its operands from it, and
returns a value or a list of them. To add one, write it and list it in its file's STEPS, as often as
it should be drawn."""

from . import (
    attention,
    chains,
    contractions,
    control,
    convolutions,
    elementwise,
    indexing,
    layout,
    long_sums,
    positions,
    reductions,
    small_floats,
    special,
)

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.STEPS
    for module in (
        elementwise,
        reductions,
        contractions,
        convolutions,
        layout,
        indexing,
        control,
        attention,
        chains,
        positions,
        special,
        long_sums,
        small_floats,
    )
}
# A single step, as `layout.pad`, may be asked for in place of a family.
SELECTIONS = FAMILIES | {
    f"{family}.{step.__name__}": [step] for family, steps in FAMILIES.items() for step in steps
}
