"""Imports what `jax.export.Exported.serialize` wrote."""

from jax import export

from tilewright._importers import stablehlo
from tilewright._importers.program import Program, Refusal, Request, first_line


def convert(request: Request) -> Program:
    try:
        exported = export.deserialize(bytearray(request.content))
    except ImportError:
        raise
    # The reader trusts its input, so a damaged file may raise anything.
    except Exception as error:
        raise Refusal(f"JAX cannot read the export: {first_line(error)}") from None
    if exported.nr_devices != 1 or len(exported.platforms) != 1 or exported.ordered_effects:
        raise Refusal("the export must be for one device of one platform, and have no effects")
    with stablehlo.context():
        module = stablehlo.read(bytes(exported.mlir_module_serialized), request.name)
        # JAX drops the arguments that nothing reads, but its callers pass them all.
        dropped = set(range(len(exported.in_avals))) - set(exported.module_kept_var_idx)
        for position in sorted(dropped):
            value = exported.in_avals[position]
            sizes = [size if isinstance(size, int) else None for size in value.shape]
            stablehlo.insert_argument(module, position, sizes, value.dtype.name)
        return stablehlo.lower(module, request.name)
