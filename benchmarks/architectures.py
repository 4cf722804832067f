"""Published architectures at their published sizes, with random weights, so nothing is downloaded.

`small` keeps an architecture's kinds of layer and shrinks the rest, so that a script can be tried
on a CPU. Needs the packages torch, transformers and timm.
"""

from __future__ import annotations

import copy
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sdxl_unet

# A module that gives one tensor, and its inputs.
Built = tuple[Any, tuple[Any, ...]]
CAUSAL = "AutoModelForCausalLM"

# Each configuration of transformers takes those of these that it has.
SMALL_CONFIG = {
    **dict.fromkeys(["hidden_size", "d_model", "embedding_size"], 64),
    **dict.fromkeys(["intermediate_size", "d_ff", "encoder_ffn_dim"], 96),
    **dict.fromkeys(["num_hidden_layers", "num_decoder_layers", "num_key_value_heads"], 1),
    **dict.fromkeys(["head_dim", "d_kv", "max_source_positions"], 16),
    "num_attention_heads": 4,
    "vocab_size": 1000,
}


def first_result(model: Any, names: Sequence[str], **flags: Any) -> Any:
    """A module that passes its arguments to `model` under those names, and gives one tensor."""
    torch = importlib.import_module("torch")

    def forward(self: Any, *inputs: Any) -> Any:
        return self.model(**dict(zip(names, inputs, strict=True)), **flags)[0]

    wrapper = type("FirstResult", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = model
    return wrapper


@dataclass(frozen=True)
class Vision:
    """A model of timm's, on images with their channels last, which is the fastest for cuDNN."""

    name: str
    batch: int = 32
    side: int = 224
    # The arguments of `create_model` that make it small.
    small: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float16"

    def build(self, torch: Any, small: bool) -> Built:
        timm = importlib.import_module("timm")
        model = timm.create_model(self.name, **(self.small if small else {}))
        batch, side = (2, self.small.get("img_size", 32)) if small else (self.batch, self.side)
        image = torch.randn(batch, side, side, 3).permute(0, 3, 1, 2)
        return model.to(memory_format=torch.channels_last), (image,)


@dataclass(frozen=True)
class Transformer:
    """A model of transformers'. `config` is how it differs from its kind's default."""

    kind: str
    batch: int
    length: int
    config: dict[str, Any] = field(default_factory=dict)
    auto: str = "AutoModel"
    dtype: str = "float16"
    # Whether an encoder is told which tokens are padding, as a tokenizer's output tells it.
    is_masked: bool = True

    def build(self, torch: Any, small: bool) -> Built:
        transformers = importlib.import_module("transformers")
        transformers.logging.set_verbosity_error()
        usual = transformers.AutoConfig.for_model(self.kind)
        shrunk = {usual.attribute_map.get(key, key): size for key, size in SMALL_CONFIG.items()}
        shrunk = {key: size for key, size in shrunk.items() if small and hasattr(usual, key)}
        config = type(usual)(**self.config | shrunk | {"pad_token_id": 0})
        model = getattr(transformers, self.auto).from_config(config)
        batch, length = (2, 16) if small else (self.batch, self.length)

        if self.kind == "whisper":
            sound = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
            return first_result(model.encoder, ["input_features"]), (sound,)
        if model.main_input_name == "input_values":
            return first_result(model, ["input_values"]), (torch.randn(batch, 320 * length),)
        ids = torch.randint(3, config.vocab_size, (batch, length))
        inputs = {"input_ids": ids}
        if config.is_encoder_decoder:
            inputs["decoder_input_ids"] = ids[:, : length // 4].clone()
        if self.is_masked and self.auto != CAUSAL:
            inputs["attention_mask"] = torch.ones_like(ids)
        flags = {"use_cache": False} if hasattr(config, "use_cache") else {}
        return first_result(model, [*inputs], **flags), (*inputs.values(),)


class SdxlUnet:
    """One step at 1024 x 1024, with guidance."""

    dtype = "float16"

    def build(self, torch: Any, small: bool) -> Built:
        config = sdxl_unet.SMALL if small else sdxl_unet.FULL
        inputs = sdxl_unet.example_inputs(torch, config)
        weights = torch.nn.ParameterDict()

        def draw(name: str, shape: Sequence[int]) -> Any:
            weight = torch.randn(shape, dtype=torch.float16)
            if len(shape) > 1:
                weight *= weight[0].numel() ** -0.5
            else:
                weight = 0.1 * weight + name.endswith(".weight")
            weights[name.replace(".", "_")] = torch.nn.Parameter(weight)
            return weight.to("meta")

        def forward(self: Any, *given: Any) -> Any:
            unet = sdxl_unet.Unet(torch, config, lambda n, _: self.weights[n.replace(".", "_")])
            return unet.step(*given)

        sdxl_unet.Unet(torch, config, draw).step(*(x.to("meta") for x in inputs))
        model = type("Unet", (torch.nn.Module,), {"forward": forward})()
        model.weights = weights
        return model.to(memory_format=torch.channels_last), inputs


class Trivial:
    """One tiny kernel, so that what is timed is the call."""

    dtype = "float16"

    def build(self, torch: Any, small: bool) -> Built:
        return torch.nn.ReLU(), (torch.randn(64),)


LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
QWEN2_05B = {
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
}
T5_BASE = {
    "d_model": 768,
    "d_ff": 2048,
    "num_layers": 12,
    "num_heads": 12,
    "feed_forward_proj": "gated-gelu",
}
WHISPER_SMALL = {
    "d_model": 768,
    "encoder_layers": 12,
    "encoder_attention_heads": 12,
    "encoder_ffn_dim": 3072,
    "decoder_layers": 0,
}

Architecture = Vision | Transformer | SdxlUnet | Trivial
# The models that are timed whole.
TIMED: dict[str, Architecture] = {
    "bert-1x128": Transformer("bert", 1, 128),
    "bert-16x512": Transformer("bert", 16, 512),
    "resnet50": Vision("resnet50", small={"layers": (1, 1, 1, 1)}),
    "vit-b": Vision("vit_base_patch16_224", small={"depth": 1, "img_size": 32}),
    "llama-1b": Transformer("llama", 1, 2048, LLAMA_1B, CAUSAL, "bfloat16"),
    "sdxl-unet": SdxlUnet(),
    "convnext-t": Vision("convnext_tiny", small={"depths": (1, 1, 1, 1)}),
    "efficientnet-b0": Vision("efficientnet_b0", small={"depth_multiplier": 0.1}),
    "swin-t": Vision("swin_tiny_patch4_window7_224", small={"depths": (2,), "img_size": 56}),
    "gpt2": Transformer("gpt2", 4, 1024, auto=CAUSAL),
    "t5-base": Transformer("t5", 8, 512, T5_BASE, dtype="bfloat16"),
    "whisper-small": Transformer("whisper", 4, 1500, WHISPER_SMALL),
}
# Further models, from which only shapes are drawn.
OTHERS: dict[str, Architecture] = {
    "resnext50": Vision("resnext50_32x4d"),
    "regnety-4g": Vision("regnety_040"),
    "inception-v3": Vision("inception_v3", side=299),
    "mobilenet-v3": Vision("mobilenetv3_large_100", batch=64),
    "densenet121": Vision("densenet121"),
    "vgg16": Vision("vgg16", batch=16),
    "mixer-b": Vision("mixer_b16_224"),
    "dinov2-l": Vision("vit_large_patch14_dinov2", batch=4, side=518),
    "wav2vec2": Transformer("wav2vec2", 4, 500),
    "bart-l": Transformer("bart", 8, 384),
    "qwen2-0.5b": Transformer("qwen2", 4, 777, QWEN2_05B, CAUSAL, "bfloat16"),
    "gemma2-2b": Transformer("gemma2", 1, 1024, auto=CAUSAL, dtype="bfloat16"),
    "mistral-7b": Transformer("mistral", 1, 3000, auto=CAUSAL, dtype="bfloat16"),
}
ALL = TIMED | OTHERS | {"trivial": Trivial()}


def as_if_trained(torch: Any, model: Any, inputs: tuple[Any, ...]) -> None:
    """New models switch their residual branches off, and know nothing of their activations' sizes.

    Their results would then say little about most layers, and a card runs faster on zeros.
    """
    for name, weight in model.named_parameters():
        if weight.dim() == 1 and name.endswith(("weight", "gamma")) and weight.abs().max() < 1e-3:
            weight.fill_(0.2)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(*inputs)


def in_f32(model: Any, inputs: tuple[Any, ...]) -> Any:
    """The result of the same weights and inputs without the rounding to 16 bits, or to tf32."""
    torch = importlib.import_module("torch")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wide = (x.float() if x.is_floating_point() else x for x in inputs)
        return copy.deepcopy(model).float()(*wide)


def build(architecture: Architecture, device: str, *, small: bool = False) -> Built:
    """In 16 bits, and with the same values in every process."""
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = architecture.build(torch, small)
    if device != "meta":
        with torch.no_grad():
            as_if_trained(torch, model.eval(), inputs)
    dtype = getattr(torch, architecture.dtype)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return model.to(dtype).eval(), inputs
