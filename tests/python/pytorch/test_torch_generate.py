"""Hugging Face's `generate`, set up as the manual and the example do it."""

import copy
import runpy

import pytest
from torch_helpers import DEVICES, assert_same, torch

transformers = pytest.importorskip("transformers", reason="`make test` installs transformers")

SMALL = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 90, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SMALL |= {"pad_token_id": 0, "eos_token_id": None}
SETTINGS = "recompile_limit", "specialize_float"


@pytest.fixture
def models(repository):
    """Gives a model that Tilewright compiles, and its twin in eager mode."""
    use_tilewright = runpy.run_path(repository / "examples/generate.py")["use_tilewright"]

    def make(name, device="cpu", **options):
        config = transformers.AutoConfig.for_model(name, **SMALL)
        eager = transformers.AutoModelForCausalLM.from_config(config).eval().to(device)
        ours = copy.deepcopy(eager)
        use_tilewright(ours, strict=True, **options)
        return ours, eager

    torch._dynamo.utils.counters.clear()
    config = torch._dynamo.config
    with config.patch({name: getattr(config, name) for name in SETTINGS}):
        yield make
    assert not torch._dynamo.utils.counters["graph_break"]


def expect_as_eager(ours, eager, lengths, **settings):
    width = max(lengths)
    is_token = torch.arange(width) >= width - torch.tensor(lengths)[:, None]
    ids = torch.randint(3, 90, is_token.shape) * is_token
    given = {"input_ids": ids.to(ours.device), "attention_mask": is_token.long().to(ours.device)}
    given |= {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    got, want = ours.generate(**given, **settings), eager.generate(**given)
    assert_same((got.sequences, got.logits), (want.sequences, want.logits), 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_padded_batches_of_any_size_share_two_graphs(models, cache, device):
    ours, eager = models("llama", device)
    for lengths in ([5, 9, 7], [140, 3], [6, 2, 11, 11, 10]):
        expect_as_eager(ours, eager, lengths, cache_implementation=cache)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2


def test_a_mixture_of_experts_on_an_emulated_gpu(models):
    expect_as_eager(*models("mixtral", target="gfx942"), [40], cache_implementation="static")
