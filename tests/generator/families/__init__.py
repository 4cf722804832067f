"""The steps that programs are made of. A step takes the Program, draws its operands from it, and
returns a value or a list of them. To add one, write it and list it in its file's STEPS, as often as
it should be drawn."""

from . import (
    attention,
    contractions,
    control,
    convolutions,
    elementwise,
    indexing,
    layout,
    reductions,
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
    )
}
