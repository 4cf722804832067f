"""Rewrites the files in Inputs that come from PyTorch, so that the tests need no PyTorch.

python record.py aten      # needs torch
python record.py models    # needs iree-base-compiler, torchvision and transformers as well
"""

import lzma
import re
import sys
from pathlib import Path

import numpy as np
import torch
from aten_cases import GROUPS, Late

INPUTS = Path(__file__).parent / "Inputs"
sys.path.append(str(Path(__file__).resolve().parents[4] / "benchmarks"))

import sdxl_int8  # noqa: E402
import sdxl_unet  # noqa: E402
from weights import random_parameter  # noqa: E402

aten = torch.ops.aten


def to_torch(value):
    if isinstance(value, list):
        return [to_torch(item) for item in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return value.value if isinstance(value, Late) else value


def evaluate(case):
    space, name = re.fullmatch(r"(?:(prims?)\.)?(.*)", case.name).groups()
    stem, _, overload = name.partition(".")
    op = getattr(getattr(getattr(torch.ops, space or "aten"), stem), overload or "default")
    given = list(zip(op._schema.arguments, map(to_torch, case.resolved()), strict=False))
    named = {argument.name: value for argument, value in given}
    if stem.startswith("_scaled_dot_product") and not stem.endswith("cpu"):
        # These run only on a GPU, and mean what the public function does.
        op, given = aten.scaled_dot_product_attention, given[:3]
        options = {"attn_mask": named.get("attn_bias"), "is_causal": named["is_causal"]}
        return op(*(value for _, value in given), **options, scale=named["scale"])
    if case.name == "prims.convert_element_type":
        return aten._to_copy(named["a"], dtype=named["dtype"])
    result = op(
        *(value for argument, value in given if not argument.kwarg_only),
        **{argument.name: value for argument, value in given if argument.kwarg_only},
    )
    # Their other results serve only the backward pass.
    return result[0] if re.search("attention_for_cpu|native_batch_norm", stem) else result


def record_aten():
    arrays = {}
    for case in (case for cases in GROUPS.values() for case in cases):
        result = evaluate(case)
        form = "list" if isinstance(result, list) else "tensors"
        if isinstance(result, int | float):
            form = "number"
        for i, part in enumerate(result if isinstance(result, list | tuple) else [result]):
            arrays[f"{case.key}-{form}-{i}"] = np.array(part if form == "number" else part.numpy())
    np.savez_compressed(INPUTS / "aten.npz", **arrays)


def export(program):
    """torch-mlir's text for an exported program, with its weights as named parameters."""
    from iree.compiler.extras.fx_importer import FxImporter

    importer = FxImporter()
    importer._cc.set_symbolic_guards(program)
    importer.import_stateless_graph(program.graph, import_symbolic_shape_expressions=True)
    text = importer.module.operation.get_asm()
    start, signature, rest = re.match(r"(.*?func.func @main\()(.*?)(\) -> .*)", text, re.S).groups()
    header, _, body = rest.partition("\n")
    specs, kept, declared, loads = program.graph_signature.input_specs, [], [], []
    for spec, argument in zip(specs, signature.split(", "), strict=True):
        if spec.target is None:
            kept.append(argument)
            continue
        name, type_ = argument.split(": ")
        sizes, element = re.search(r"\[(.*)\],s?(\w+)", type_).groups()
        tensor = f"tensor<{'x'.join([*filter(None, sizes.split(',')), element])}>"
        key = spec.target.removeprefix("model.").replace("/", ".")
        source = f'#stream.parameter.named<"model"::"{key}">'
        if element[0] == "i":
            value = {**program.state_dict, **program.constants}[spec.target]
            source = f"dense<{value.tolist()}>"
        declared.append(f"  util.global private @{key} = {source} : {tensor}\n")
        loads.append(f"    {name}.raw = util.global.load @{key} : {tensor}\n")
        loads.append(f"    {name} = torch_c.from_builtin_tensor {name}.raw : {tensor} -> {type_}\n")
    start = start.replace("  func.func", "".join(declared) + "  func.func")
    return f"{start}{', '.join(kept)}{header}\n{''.join(loads)}{body}"


def drawn(name, shape):
    return random_parameter(name, shape, torch.arange)


def save(name, text, inputs, **outputs):
    (INPUTS / f"{name}.mlir.xz").write_bytes(lzma.compress(text.encode()))
    arrays = {f"input{i}": value.numpy() for i, value in enumerate(inputs)}
    for kind, values in outputs.items():
        arrays |= {f"{kind}{i}": value.numpy() for i, value in enumerate(values)}
    np.savez_compressed(INPUTS / f"{name}.npz", **arrays)


class Function(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def record_library_model(name, model, call, inputs, dynamic):
    """Exported at one size with the core ATen decompositions, and recorded at another."""
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(drawn(key, tensor.shape))
    function = Function(model, call).eval()
    program = torch.export.export(function, inputs(2, 0), dynamic_shapes={"inputs": dynamic})
    given = inputs(3, 5)
    save(name, export(program.run_decompositions()), given, output=[function(*given)])


def record_unet(name, call, inputs):
    """Decomposed as the SDXL exports are. PyTorch's values are computed in f32."""
    weights = {}

    def weight(key, shape):
        return weights.setdefault(key, drawn(key, shape).half())

    def as_floats(values):
        return [value.float() if value.is_floating_point() else value for value in values]

    exact = sdxl_unet.Unet(torch, sdxl_unet.SMALL, lambda key, shape: weight(key, shape).float())
    outputs = call(exact, *as_floats(inputs))
    quantised = call(Int8Unet(torch, sdxl_unet.SMALL, weight), *inputs)
    wide = call(Int8Unet(torch, sdxl_unet.SMALL, exact.weight), *as_floats(inputs))

    def traced(model, *given):
        unet = sdxl_unet.Unet(torch, sdxl_unet.SMALL, lambda key, _: model[key.replace(".", "/")])
        return call(unet, *given)

    model = torch.nn.ParameterDict({key.replace(".", "/"): w for key, w in weights.items()})
    ops = [aten.addmm, aten.native_layer_norm, aten.native_group_norm, aten.upsample_nearest2d]
    table = torch._decomp.get_decompositions([*ops, aten.t, aten.split, aten.split_with_sizes])
    program = torch.export.export(Function(model, traced), inputs).run_decompositions({})
    graph = torch.fx.experimental.proxy_tensor.make_fx(program.graph_module, table, "fake")
    program._graph_module = graph(*program.state_dict.values(), *inputs)
    save(name, export(program), inputs, output=outputs, int8=quantised, int8_in_f32=wide)


class Int8Unet(sdxl_unet.Unet):
    """The int8 reconstruction's arithmetic, in whole numbers that doubles hold exactly."""

    def apply_weights(self, name, x, weight, bias, apply):
        if not sdxl_int8.is_quantised(name):
            return apply(x, weight, bias)
        planes = sdxl_int8.quantise(weight.numpy(), None if bias is None else bias.numpy())
        p = {key: torch.from_numpy(value) for key, value in planes.items()}
        whole = (x * p["premul_input"] * p["q_input:scale"]).round().clamp(-128, 127)
        offset = None if bias is None else p["bias:qs"].double()
        sums = apply(whole.double(), p["weight:qs"].double() - p["weight:m"].double(), offset)
        scale = (p["weight:d"] * p["q_input:rscale"]).reshape(-1, *[1] * (weight.dim() - 2))
        return (sums.float() * scale).to(x.dtype)


def record_models():
    import torchvision
    import transformers

    torch.manual_seed(0)
    free = torch.export.Dim.DYNAMIC
    record_library_model(
        "resnet",
        torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=10),
        lambda model, image: model(image),
        lambda batch, _: (torch.randn(batch, 3, 36, 40),),
        ({0: free},),
    )

    def tokens(batch, more):
        seen = torch.arange(12 + more) < 12 - torch.arange(batch)[:, None]
        return torch.randint(50, seen.shape), seen.long()

    bert = transformers.DistilBertConfig(
        vocab_size=50, n_layers=1, n_heads=2, dim=32, hidden_dim=48
    )
    gpt = transformers.GPT2Config(vocab_size=50, n_layer=1, n_head=2, n_embd=32, use_cache=False)
    gpt._attn_implementation = "eager"
    bert.max_position_embeddings = gpt.n_positions = 32
    for name, model in (
        ("distilbert", transformers.DistilBertModel(bert)),
        ("gpt2", transformers.GPT2Model(gpt)),
    ):
        record_library_model(
            name,
            model,
            lambda model, ids, seen: model(ids, attention_mask=seen)[0],
            tokens,
            ({0: free, 1: torch.export.Dim("length", max=31)},) * 2,
        )

    def layers(unet, image, rows):
        """No layer reads another's result, so that no rounding can differ."""
        return (
            unet.conv("strided", image, 24, 3, stride=2),
            unet.conv("shortcut", image, 40, 1),
            unet.linear("biased", rows, 48),
            unet.linear("plain", rows, 24, bias=False),
        )

    inputs = torch.randn(2, 32, 9, 8).half() * 2.5, torch.randn(2, 19, 64).half() * 2.5
    record_unet("layers", layers, inputs)
    inputs = sdxl_unet.example_inputs(torch, sdxl_unet.SMALL)
    record_unet("unet", lambda unet, *given: (unet.step(*given),), inputs)


if __name__ == "__main__":
    with torch.no_grad():
        {"aten": record_aten, "models": record_models}[sys.argv[1]]()
