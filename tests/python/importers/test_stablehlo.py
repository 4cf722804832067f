"""JAX's exports and StableHLO text, against JAX."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("torch_mlir")

import jax.numpy as jnp  # noqa: E402
import tilewright as tw  # noqa: E402
from jax import export, lax  # noqa: E402

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def assert_matches(module, function, *arguments):
    got = module(*jax.tree.leaves(arguments))
    wanted = jax.tree.leaves(jax.jit(function)(*arguments))
    for a, b in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        np.testing.assert_allclose(a, np.asarray(b), rtol=1e-4, atol=1e-4, strict=True)


def transformer(params, ids):
    def layer(x, w):
        h = jax.nn.standardize(x)
        q, k, v = (jnp.einsum("btd,dhe->bthe", h, w[name]) for name in "qkv")
        scores = jnp.einsum("bthe,bshe->bhts", q, k) / 4
        seen = jnp.arange(x.shape[1])[:, None] >= jnp.arange(x.shape[1])
        mixed = jnp.einsum("bhts,bshe->bthe", jax.nn.softmax(jnp.where(seen, scores, -1e9)), v)
        x += mixed.reshape(x.shape)
        return x + jax.nn.gelu(x @ w["up"], approximate=False) @ w["up"].T, None

    x, _ = lax.scan(layer, params["table"][ids], params["layers"])
    return {"logits": x @ params["table"].T}


LAYERS = {name: normal(2, 32, 2, 16) / 6 for name in "qkv"} | {"up": normal(2, 32, 48) / 8}
PARAMS = {"layers": LAYERS, "spare": normal(3), "table": normal(40, 32)}


@pytest.mark.parametrize("sizes", ["2, 9", "batch, tokens"])
def test_an_exported_transformer(write, sizes):
    ids = jax.ShapeDtypeStruct(export.symbolic_shape(sizes), jnp.int32)
    exported = export.export(jax.jit(transformer))(PARAMS, ids)
    module = tw.compile(write("model.jax", bytes(exported.serialize())))
    assert module["main"].argument_names[0] == "params.layers.k"
    assert module["main"].result_names == ("logits",)
    assert_matches(module, transformer, PARAMS, RANDOM.integers(0, 40, (2, 9), np.int32))


def what_upstream_leaves(x, i, u):
    return [
        jnp.sort(x, axis=0),
        jnp.argsort(u, descending=True),
        *lax.sort((i, u), num_keys=2),
        *lax.top_k(x, 3),
        x.at[i].add(x[:6]),
        x.at[i, i[::-1]].max(9.0),
        x.at[2:4, 1].set(7.0),
        jax.vmap(lambda row, at: row.at[at].mul(3.0))(x[:6], i),
        u.at[i].add(u),
        lax.switch(i[0], [jnp.sin, jnp.cos, jnp.abs], x),
        lax.switch(i[1], [jnp.sin, jnp.cos, jnp.abs], x),
        lax.cond(x[0, 0] > 0, jnp.exp, jnp.negative, x),
        lax.while_loop(lambda v: v.sum() < 1000, lambda v: v * 2, jnp.abs(x[0, :1]) + 1),
    ]


def test_sorts_scatters_and_control_flow_as_text():
    x = normal(8, 5)
    x[1, :3] = np.nan, -0.0, -np.inf
    arguments = (
        x,
        np.array([1, 20, 3, 1, -2, 0], np.int32),
        np.array([5, 2**31 + 1, 0, 7, 5, 9], np.uint32),
    )
    text = jax.jit(what_upstream_leaves).lower(*arguments).as_text()
    assert_matches(tw.compile(text), what_upstream_leaves, *arguments)


def test_a_refusal_names_the_op_and_its_line(tilewright, write):
    head = "func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {\n"
    tail = "\nreturn %y : tensor<2x2xf32> }"
    path = write("m.mlir", f"{head}%y = stablehlo.cholesky %x : tensor<2x2xf32>{tail}")
    assert (
        tilewright.error("run", path) == f"{path}:2:6: error: 'stablehlo.cholesky' is not supported"
    )
    write("m.mlir", f"{head}%y = stablehlo.abs %z : tensor<2x2xf32>{tail}")
    assert tilewright.error("run", path).startswith(f"{path}:2:20: error: use of undeclared")
