"""A whole training step, with its optimiser, beside eager PyTorch and Inductor.

    python benchmarks/training.py resnet18 distilbert
    python benchmarks/training.py --device=cuda --dtype=bfloat16 --batch=32 resnet50 bert gpt2 llama

Needs torchvision and transformers. The weights are random, and dropout is off so that the losses
can be compared. Eager uses PyTorch's fused optimiser, and the compilers compile theirs.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers as hf

Step = Callable[[], torch.Tensor]
Batch = dict[str, torch.Tensor]


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.nn.functional.cross_entropy(self.network(images), labels),)


def image_model(name: str, count: int) -> tuple[torch.nn.Module, Batch]:
    network = torchvision.models.get_model(name).to(memory_format=torch.channels_last)
    images = torch.randn(count, 3, 224, 224).to(memory_format=torch.channels_last)
    return Classifier(network), {"images": images, "labels": torch.randint(1000, (count,))}


def text_model(name: str, count: int, length: int) -> tuple[torch.nn.Module, Batch]:
    tokens = torch.randint(1000, (count, length))
    if name == "distilbert":
        config = hf.DistilBertConfig(dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0)
        labels = torch.randint(2, (count,))
        return hf.DistilBertForSequenceClassification(config), {
            "input_ids": tokens,
            "labels": labels,
        }
    if name == "bert":
        config = hf.BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        model = hf.BertForMaskedLM(config)
    elif name == "gpt2":
        config = hf.GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
        model = hf.GPT2LMHeadModel(config)
    else:
        sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
        config = hf.LlamaConfig(vocab_size=128256, num_key_value_heads=8, use_cache=False, **sizes)
        config.tie_word_embeddings = True
        model = hf.LlamaForCausalLM(config)
    return model, {"input_ids": tokens, "labels": tokens}


def step_of(model: torch.nn.Module, batch: Batch, dtype: torch.dtype, options: Any) -> Step:
    """`options` are those of `torch.compile`, or None for eager."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True if options is None else None)
    # Dynamo tries a function's graphs in turn, so each backend gets functions of its own.
    names = {"model": model, "optimizer": optimizer}
    loss_of, update = eval("lambda x: model(**x)[0], lambda: optimizer.step()", names)
    if options is not None:
        loss_of = torch.compile(loss_of, fullgraph=True, **options)
        update = torch.compile(update, **options)
    device = batch["labels"].device

    def step() -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(device.type, dtype, dtype != torch.float32):
            loss = loss_of(batch)
        loss.backward()
        update()
        optimizer.zero_grad()
        return loss.detach().cpu()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = "resnet18", "resnet50", "distilbert", "bert", "gpt2", "llama"
    parser.add_argument("models", nargs="+", choices=names)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", help="autocast's")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--only", action="append", choices=["eager", "inductor", "tilewright"])
    flags = parser.parse_args()
    on_gpu = flags.device != "cpu"
    backends = {
        "eager": None,
        "inductor": {"mode": "reduce-overhead"} if on_gpu else {},
        "tilewright": {"backend": "tilewright", "options": {"strict": True}},
    }
    # One thread's own time is its wall time on an idle machine, and does not change on a busy one.
    clock = time.perf_counter if on_gpu or torch.get_num_threads() > 1 else time.process_time
    for name in flags.models:
        torch.manual_seed(0)
        if name.startswith("resnet"):
            model, batch = image_model(name, flags.batch)
        else:
            model, batch = text_model(name, flags.batch, flags.length)
        batch = {key: x.to(flags.device) for key, x in batch.items()}
        for backend in flags.only or backends:
            torch.compiler.reset()
            own = copy.deepcopy(model).to(flags.device)
            step = step_of(own, batch, getattr(torch, flags.dtype), backends[backend])
            start = time.perf_counter()
            step()
            first, times = time.perf_counter() - start, []
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            for _ in range(2 + flags.steps):
                start = clock()
                loss = step()
                times.append(clock() - start)
            peak = f"  {torch.cuda.max_memory_reserved() / 2**30:.2f} GiB" if on_gpu else ""
            print(
                f"{name:11}{backend:11}{statistics.median(times[2:]) * 1e3:9.1f} ms  "
                f"first step {first:5.1f} s  last loss {loss:.4f}{peak}",
                flush=True,
            )
            del own, step
            if on_gpu:
                torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
