#!/usr/bin/env python3
"""Answers prompts with a Hugging Face language model whose forward pass Tilewright compiles.

PYTHONPATH=build/python build/torch-venv/bin/python examples/generate.py "Why is the sky blue?"
"""

import argparse
import sys
from typing import Any

import torch
import transformers


def use_tilewright(model: Any, **options: Any) -> None:
    """After this, `model.generate` runs compiled code for any batch, length and cache."""
    torch._dynamo.config.recompile_limit = 32
    torch._dynamo.config.specialize_float = True
    model.generation_config.disable_compile = True
    model.compile(backend="tilewright", dynamic=True, options=options)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("prompts", nargs="*", default=["Why is the sky blue?"], help="several make a padded batch")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--tokens", type=int, default=48, help="the most tokens in an answer")
    add("--cache", choices=["dynamic", "static"], default="static")
    add("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--target", default="auto", help="such as gfx942, which needs no GPU")
    add("--compare", action="store_true", help="fail unless eager PyTorch gives the same tokens")
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(flags.model, padding_side="left")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=flags.dtype)
    model.to(flags.device)
    chats = [[{"role": "user", "content": prompt}] for prompt in flags.prompts]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    ).to(flags.device)

    def answers(**settings: Any) -> torch.Tensor:
        tokens = model.generate(**inputs, **settings, max_new_tokens=flags.tokens, do_sample=False)
        return tokens[:, inputs["input_ids"].shape[1] :]

    wanted = answers() if flags.compare else None
    use_tilewright(model, target=flags.target)
    got = answers(cache_implementation=flags.cache)
    print(*tokenizer.batch_decode(got, skip_special_tokens=True), sep="\n\n")
    if wanted is not None:
        if not torch.equal(got, wanted):
            sys.exit(f"eager PyTorch gives {tokenizer.batch_decode(wanted)}")
        print(f"All {got.numel()} tokens equal eager PyTorch's.", file=sys.stderr)


if __name__ == "__main__":
    main()
