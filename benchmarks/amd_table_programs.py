"""The programs that amd_table.py times. Each GEMM is A[M, K] times the transpose of B[N, K]."""

from __future__ import annotations

from workloads import Function, Value, matmul, tensor

Size = tuple[int, int, int]


def linear(size: Size, element: str) -> str:
    f, result = matmul(*size, element, transposed=True)
    return f.text(f.narrow(result, element))


def row_scaled(size: Size, element: str) -> str:
    """i8 or fp8, with an f32 scale for each row of either operand, a bias and a bf16 result."""
    m, n, k = size
    f = Function()
    a, b = f.argument([m, k], element), f.argument([n, k], element)
    sums = f.contraction("m,k;n,k->m,n", a, b, [(a, 0), (b, 0)])
    others = [f.argument([rows], "f32") for rows in (m, n, n)]
    body, total = ("%f = arith.sitofp %x0 : i32 to f32; ", "%f") if element == "i8" else ("", "%x0")
    body += f"%s = arith.mulf {total}, %x1 : f32; %t = arith.mulf %s, %x2 : f32; "
    body += "%u = arith.addf %t, %x3 : f32; %y = arith.truncf %u : f32 to bf16"
    return f.text(f.generic("m,n;m;n;n->m,n", [sums, *others], f.like(sums, "bf16"), body))


def sum_of_scaled(f: Function, maps: str, operands: list[Value], out: Value, body: str) -> Value:
    """`body` defines the two scaled operands, %a and %b."""
    body += "; %p = arith.mulf %a, %b : f32; %y = arith.addf %acc, %p : f32"
    like = [(out, i) for i in range(len(out[1]))]
    return f.narrow(f.generic(maps, operands, f.zeros(like, "f32"), body), "bf16")


def tile_scaled(size: Size, element: str) -> str:
    """fp8 with f32 scales for each 1 x 128 of A and 128 x 128 of B, laid out as aiter's are."""
    m, n, k = size
    f = Function()
    operands = [f.argument([*rows, k // 128, 128], element) for rows in ([m], [n // 128, 128])]
    operands += [f.argument(shape, "f32") for shape in ([k // 128, m], [n // 128, k // 128])]
    body = "; ".join(
        f"%w{i} = arith.extf %x{i} : {element} to f32; %{x} = arith.mulf %w{i}, %x{i + 2} : f32"
        for i, x in enumerate("ab")
    )
    out = ("", [m, n // 128, 128], "f32")
    return f.text(sum_of_scaled(f, "m,k,l;n,j,k,l;k,m;n,k->m,n,j", operands, out, body))


def mxfp4(size: Size) -> str:
    """aiter is given its scales shuffled. Here B's are a parameter, and A's a plain argument."""
    m, n, k = size
    f = Function()
    operands = [f.argument([rows, k // 32, 32], "f4E2M1FN") for rows in (m, n)]
    operands.append(f.argument([m, k // 32], "f8E8M0FNU"))
    kind = tensor([n, k // 32], "f8E8M0FNU")
    operands.append((f.op(f"util.global.load @scales : {kind}"), [n, k // 32], "f8E8M0FNU"))
    body = "; ".join(
        f"%{x} = arith.scaling_extf %x{i}, %x{i + 2} : f4E2M1FN, f8E8M0FNU to f32"
        for i, x in enumerate("ab")
    )
    result = sum_of_scaled(f, "m,k,l;n,k,l;m,k;n,k->m,n", operands, ("", [m, n], "f32"), body)
    weight = f'util.global private @scales = #flow.parameter.named<"model"::"scales"> : {kind}\n'
    return weight + f.text(result)


def convolution(batch: int, side: int, channels: int, outputs: int, stride: int) -> str:
    """3 x 3 and padded, in f16 with the channels last."""
    f = Function()
    x = f.argument([batch, side, side, channels], "f16")
    w = f.argument([outputs, 3, 3, channels], "f16")
    out = ("", [batch, side // stride, side // stride, outputs], "f16")
    maps = f"n,{stride}*h+r,{stride}*w+s,c;k,r,s,c->n,h,w,k"
    sums = f.contraction(maps, f.padded(x, [0, 1, 1, 0]), w, [(out, i) for i in range(4)])
    return f.text(f.narrow(sums, "f16"))


def attention(batch: int, heads: int, key_heads: int, length: int, causal: bool) -> str:
    q, k = (tensor([batch, count, length, 128], "bf16") for count in (heads, key_heads))
    return (
        f"func.func @main(%q: {q}, %k: {k}, %v: {k}) -> {q} {{\n"
        f"  %r = tw.attention {'causal ' * causal}%q, %k, %v : ({q}, {k}, {k}) -> {q}\n"
        f"  return %r : {q}\n}}\n"
    )
