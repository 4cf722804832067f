"""Compares the backend with PyTorch on small random models of well-known architectures.

python zoo.py                        # all; needs transformers, timm and torchvision
python zoo.py --way=export llama t5
"""

import argparse
import time
import warnings
from collections import Counter

import tilewright
import timm
import torch
import torchvision
import transformers
from torch.utils import _pytree as pytree

SMALL = {"hidden_size": 32, "d_model": 32, "embedding_size": 32, "intermediate_size": 48}
SMALL |= {"vocab_size": 90, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8}
SMALL |= {"num_key_value_heads": 2, "d_ff": 48, "d_kv": 8, "num_decoder_layers": 1}
SMALL |= {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}
SMALL |= {"encoder_ffn_dim": 48, "ffn_dim": 48, "word_embed_proj_dim": 32, "rotary_dim": 4}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
SMALL |= {"sliding_window": 5, "num_local_experts": 4, "max_source_positions": 20}
SMALL |= {"image_size": 32, "patch_size": 8, "conv_dim": [16] * 7, "state_size": 4}

STRICT = {"backend": "tilewright", "options": {"strict": True}}
DECODERS = "llama gpt2 mistral mixtral qwen3 gemma2 gpt_neox gptj opt bloom phi falcon mamba"
ENCODERS = "bert roberta albert deberta-v2 modernbert mpnet convbert xlnet clip_text_model"
OTHERS = "t5 bart whisper wav2vec2 vit dinov2"
TIMM = """mobilenetv3_small_050 efficientnet_b0 convnext_atto swin_tiny_patch4_window7_224
test_vit test_nfnet test_byobnet mobilevit_xxs levit_128s maxvit_rmlp_pico_rw_256 regnety_002"""
TORCHVISION = "shufflenet_v2_x0_5 squeezenet1_1 lraspp_mobilenet_v3_large"


def from_transformers(name):
    usual = transformers.AutoConfig.for_model(name)
    config = type(usual)(
        **{
            usual.attribute_map.get(key, key): value
            for key, value in SMALL.items()
            if usual.attribute_map.get(key, key) in usual.to_dict()
        }
    )
    is_decoder = name in DECODERS.split()
    auto = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel
    model = auto.from_config(config)

    def inputs(batch, length):
        ids = torch.randint(3, 90, (batch, length))
        seen = (torch.arange(length) >= torch.arange(batch)[:, None]).long()
        given = {
            "input_ids": {"input_ids": ids, "attention_mask": seen},
            "input_features": {"input_features": torch.randn(batch, 80, 40)},
            "input_values": {"input_values": torch.randn(batch, 200 * length)},
            "pixel_values": {"pixel_values": torch.randn(batch, 3, 32, 32)},
        }[model.main_input_name]
        if config.is_encoder_decoder:
            given["decoder_input_ids"] = ids[:, 2:].clone()
        return given | ({"use_cache": False} if hasattr(config, "use_cache") else {})

    return model, inputs


def build(name):
    """The model, and a function of batch and length that gives its keyword arguments."""
    if name in TIMM.split():
        model = timm.create_model(name, num_classes=10)
        size = model.default_cfg["input_size"] if "swin" in name or "vit" in name else (3, 64, 64)
    elif name in TORCHVISION.split():
        flags = {"weights_backbone": None} if name.startswith("lraspp") else {}
        model, size = torchvision.models.get_model(name, **flags), (3, 64, 64)
    else:
        return from_transformers(name)
    key = "input" if name.startswith("lraspp") else "x"
    return model, lambda batch, _: {key: torch.randn(batch, *size)}


def compare(got, want):
    for a, b in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        if isinstance(b, torch.Tensor):
            torch.testing.assert_close(a, b, rtol=0, atol=1e-4 * float(b.abs().max()))


def check(name, way):
    model, inputs = build(name)
    model.eval()
    if way == "generate":
        given = inputs(2, 7) | {"use_cache": True, "max_new_tokens": 6, "min_new_tokens": 6}
        for cache in (None, "static"):
            flags = {"cache_implementation": cache, "disable_compile": True, "output_logits": True}
            results = []
            for forward in (model.forward, torch.compile(model.forward, **STRICT)):
                model.forward = forward
                results.append(
                    model.generate(**given, **flags, return_dict_in_generate=True).logits
                )
            del model.forward
            compare(*reversed(results))
        return
    if way == "export":
        given = inputs(2, 9)
        free = torch.export.Dim.AUTO
        sizes = {
            key: {0: free, 1: free} if torch.is_tensor(x) else None for key, x in given.items()
        }
        run = tilewright.compile(
            torch.export.export(model, (), given, dynamic_shapes=sizes), strict=True
        )
    else:
        run = torch.compile(model, **STRICT, dynamic=way == "dynamic")
    for sizes in [(2, 9)] if way == "static" else [(2, 9), (3, 12)]:
        given = inputs(*sizes)
        compare(run(**given), model(**given))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--way", choices=["static", "dynamic", "export", "generate"], default="static"
    )
    flags, totals = parser.parse_args(), Counter()
    every = (
        DECODERS
        if flags.way == "generate"
        else f"{DECODERS} {ENCODERS} {OTHERS} {TIMM} {TORCHVISION}"
    )
    warnings.simplefilter("ignore")
    for name in flags.names or every.split():
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        torch.manual_seed(0)
        start = time.process_time()
        try:
            with torch.no_grad():
                check(name, flags.way)
            outcome, detail = (
                "right",
                f"{torch._dynamo.utils.counters['stats']['unique_graphs']} graphs",
            )
        except Exception as error:
            outcome, detail = "FAILED", " ".join(repr(error).split())[:500]
        totals[outcome] += 1
        print(outcome, name, f"{time.process_time() - start:.0f} s", detail, flush=True)
    print(dict(totals))
    return totals["FAILED"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
