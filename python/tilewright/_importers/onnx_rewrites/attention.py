"""The Attention op, where it is what the compiler has one kernel for."""

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite

_PLAIN = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale"}


@rewrite("Attention")
def _attention(g: Graph, n: Node) -> str | None:
    """Any other form is left to its function."""
    query, key, value, mask, *cache = n.padded(4)
    defaults = {name: x.default_value for name, x in n.schema(g.opsets).attributes.items()}
    unusual = (
        x
        for name, x in n.attributes.items()
        if name not in _PLAIN and x != (defaults[name].i or defaults[name].f)
    )
    if any(cache) or len(n.stated) > 1 or list(unusual) or g.element(value) != g.element(query):
        return None
    if mask and (g.shape(mask)[-1] != g.shape(key)[-2] or g.types[mask].dtype.kind in "iu"):
        return None
    is_flat = g.rank(query) == 3
    if is_flat:
        heads = (n.attributes[f"{kind}_num_heads"] for kind in ("q", "kv", "kv"))
        query, key, value = (
            g.Transpose(g.Reshape(x, [0, 0, count, -1]), perm=[0, 2, 1, 3])
            for x, count in zip((query, key, value), heads, strict=True)
        )
    result = g.aten(
        "scaled_dot_product_attention",
        *(query, key, value, mask or None),
        *(0.0, bool(n.attributes.get("is_causal")), n.attributes.get("scale"), True),
        result=Tensor(g.element(query), (*g.shape(query)[:3], g.shape(value)[3])),
    )
    return g.Reshape(g.Transpose(result, perm=[0, 2, 1, 3]), [0, 0, -1]) if is_flat else result
