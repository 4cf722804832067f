"""A compiled model trains as it does in eager mode."""

import functools
import runpy

import pytest
from torch_helpers import DEVICES, assert_same, compiled, torch
from training_models import MODELS, Block, Transformer, losses_of, trained, twins

nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def grad_mode(fresh_torch):
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def gradients(run, model, *batch):
    loss = run(*batch)
    return loss, *torch.autograd.grad(loss, trained(model))


def assert_near(got, want, share):
    """Each tensor is within that share of its length."""
    for ours, theirs in zip(got, want, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).float().norm() <= share * theirs.float().norm()


def kept_by(run, *inputs):
    """The tensors that the forward pass keeps for the backward pass."""
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        run(*inputs)
    return kept


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_follows_eager_for_200_steps(name, device):
    ours, theirs = twins(MODELS[name]().to(device))
    batches = [[x.to(device) for x in ours.batch()] for _ in range(8)] * 25
    got, want = (
        losses_of(run, torch.optim.SGD(trained(model), 0.02, momentum=0.9), batches)
        for run, model in [(compiled(ours), ours), (theirs, theirs)]
    )
    assert want[-8:].mean() < want[:8].mean() / 2
    assert_same(got, want, 2e-3)
    assert_same(ours.state_dict(), theirs.state_dict(), 5e-3)


@pytest.mark.parametrize(
    ("name", "target", "dtype"),
    [
        ("cnn", "gfx90a", torch.float16),
        ("transformer", "gfx950", torch.bfloat16),
        ("lora", "gfx942", torch.float32),
    ],
    ids=str,
)
def test_steps_on_an_emulated_gpu(name, target, dtype, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_STRICT", "1")
    ours, theirs = twins(MODELS[name]())
    batches = [ours.batch() for _ in range(3)]
    start = [weight.clone() for weight in trained(ours)]

    def steps(run, model):
        cast = torch.autocast("cpu", dtype, enabled=dtype != torch.float32)
        losses = losses_of(cast(run), torch.optim.SGD(trained(model), 0.1), batches)
        moves = [(new - old).flatten() for new, old in zip(trained(model), start, strict=True)]
        return losses, torch.cat(moves)

    run = compiled(ours, {"target": target, "device": "emulator"})
    share = max(1e-4, 10 * torch.finfo(dtype).eps)
    assert_near(steps(run, ours), steps(theirs, theirs), share)


@pytest.mark.parametrize("device", DEVICES)
def test_dynamic_batch_and_length_take_one_graph(device):
    model = Transformer().to(device)
    run = compiled(model, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size, length in [(3, 9), (5, 17), (2, 40)]:
            tokens = model.batch(size, length)[0].to(device)
            assert_same(gradients(run, model, tokens), gradients(model, model, tokens))


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_with_scaled_and_accumulated_gradients(device):
    def train(model, run):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        # The first scales overflow, and their steps are skipped.
        scaler, scales = torch.amp.GradScaler(device, 2.0**36, backoff_factor=2.0**-12), []
        for step, batch in enumerate(batches):
            with torch.autocast(device, torch.float16):
                loss = run(batch)
            scaler.scale(loss).backward()
            if step % 2 == 1:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                scales.append(scaler.get_scale())
        return scales, list(model.parameters())

    ours, theirs = twins(Transformer().to(device))
    batches = [ours.batch()[0].to(device) for _ in range(8)]
    got, want = train(ours, compiled(ours)), train(theirs, theirs)
    assert got[0] == want[0] == [2.0**24, 2.0**12, 2.0**12, 2.0**12]
    assert_near(got[1], want[1], 5e-3)


def test_a_part_that_leaves_autocast_has_its_gradient_in_f32():
    def function(x, w):
        with torch.autocast("cpu", enabled=False):
            return (x @ w).sin().sum()

    x, w = torch.randn(8, 8), torch.randn(8, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        losses = compiled(function)(x, w), function(x, w)
    assert_same(*(torch.autograd.grad(loss, w) for loss in losses))


def test_checkpointing_keeps_only_the_input():
    block, x = Block(), torch.randn(2, 7, 32, requires_grad=True)

    def function(x):
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False).sum()

    run, weights = compiled(function), {w.data_ptr() for w in block.parameters()}
    assert {kept.data_ptr() for kept in kept_by(run, x)} - weights == {x.data_ptr()}
    assert_same(gradients(run, block, x), gradients(function, block, x), 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_both_passes_drop_the_same_elements(device, is_checkpointed):
    def dropped(x):
        return F.dropout(x.exp(), 0.5)

    def function(x):
        checkpoint = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
        return checkpoint(dropped, x) if is_checkpointed else dropped(x)

    run, x = compiled(function), torch.randn(1000, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    assert 400 < int((first == 0).sum()) < 600
    assert not torch.equal(first, second)
    for y in (first, second):
        assert_same(torch.autograd.grad(y.sum(), x)[0], y)
    torch.manual_seed(1)
    assert torch.equal(run(x), first)
    assert any(kept.dtype == torch.bool for kept in kept_by(run, x)) != is_checkpointed


@pytest.mark.parametrize("device", DEVICES)
def test_images_of_any_size(device):
    model = nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.MaxPool2d(2)).to(device)
    run = compiled(model, dynamic=True)
    for shape in [(3, 2, 17, 20), (4, 2, 22, 19)]:
        x = torch.randn(shape, device=device, requires_grad=True)
        wanted = x, model[0].weight
        assert_same(*(torch.autograd.grad(f(x).sin().sum(), wanted) for f in (run, model)), 1e-4)


def test_neither_scores_nor_a_softmax_are_kept():
    def function(x, labels):
        logits = F.scaled_dot_product_attention(x, x, x).flatten(0, 2) @ x[0, 0].t()
        return F.cross_entropy(logits, labels)

    x, labels = torch.randn(1, 2, 50, 4, requires_grad=True), torch.randint(50, (100,))
    large = [kept for kept in kept_by(compiled(function), x, labels) if kept.numel() > x.numel()]
    assert_same(large, [F.scaled_dot_product_attention(x, x, x).flatten(0, 2) @ x[0, 0].t()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_causal", [False, True])
def test_long_attention_takes_its_queries_in_blocks(device, is_causal, monkeypatch):
    from tilewright._torch.derivatives import attention

    monkeypatch.setattr(attention, "_BLOCK_SCORES", 1000)
    monkeypatch.setattr(attention, "_BLOCK_ROWS", 8)
    mask = None if is_causal else torch.rand(21, 21, device=device) < 0.7

    def function(q, k, v):
        flags = {"is_causal": is_causal, "enable_gqa": True}
        return F.scaled_dot_product_attention(q, k, v, mask, **flags).sin().sum()

    inputs = [torch.randn(2, n, 21, 8, device=device, requires_grad=True) for n in (4, 2, 2)]
    runs = compiled(function, {"cache": False}), function
    assert_same(*(torch.autograd.grad(run(*inputs), inputs) for run in runs))


def test_the_attention_ops_of_a_gpu():
    """They have no kernel for the CPU, but they can be traced there, and we compile them."""
    aten = torch.ops.aten

    def function(q, k, v, bias):
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)
        cudnn = aten._scaled_dot_product_cudnn_attention(q, k, v, bias.detach(), True, scale=0.3)
        flash = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)
        return (efficient[0] + cudnn[0] * flash[0]).sin().sum()

    def reference(q, k, v, bias):
        attend = functools.partial(F.scaled_dot_product_attention, q, k, v)
        return (
            (attend(bias) + attend(bias.detach(), scale=0.3) * attend(is_causal=True)).sin().sum()
        )

    inputs = [torch.randn(2, 3, 21, n, requires_grad=True) for n in (8, 8, 8, 21)]
    runs = compiled(function), reference
    assert_same(*(torch.autograd.grad(run(*inputs), inputs) for run in runs))


@pytest.mark.parametrize("device", DEVICES)
def test_a_backward_pass_can_be_repeated_and_gives_the_same_bits(device):
    model = Transformer().to(device)
    loss = compiled(model)(model.batch()[0].to(device))
    first, second = (torch.autograd.grad(loss, trained(model), retain_graph=True) for _ in "12")
    assert_same(first, second, 0)


def test_gradients_have_their_weights_strides():
    model = MODELS["cnn"]()
    model.down.to(memory_format=torch.channels_last)
    _, *got = gradients(compiled(model), model, *model.batch())
    assert [x.stride() for x in got] == [x.stride() for x in trained(model)]


def test_weights_that_are_trained_get_no_snapshot():
    ours, theirs = twins(nn.Linear(4, 1))
    batches = [(torch.randn(4),) for _ in range(4)]
    assert_same(
        losses_of(
            compiled(ours, {"pack_weights": True}), torch.optim.SGD(trained(ours), 1), batches
        ),
        losses_of(theirs, torch.optim.SGD(trained(theirs), 1), batches),
    )


def test_an_op_that_pytorch_runs_lies_between_compiled_parts_of_both_passes():
    def function(x):
        return torch.digamma(x.exp()).sin().sum()

    x = torch.randn(5, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="digamma|polygamma") as warned:
        got = torch.autograd.grad(compiled(function, {"strict": False})(x), x)
    assert len(warned) == 2
    assert_same(got, torch.autograd.grad(function(x), x))


OPTIMISERS = {
    "adamw": lambda weights: torch.optim.AdamW(weights, torch.tensor(0.01)),
    "adam": lambda weights: torch.optim.Adam(weights, 0.01, amsgrad=True, foreach=True),
    "sgd": lambda weights: torch.optim.SGD(weights, 0.1, 0.9, weight_decay=0.1, foreach=True),
    "rmsprop": lambda weights: torch.optim.RMSprop(weights, centered=True, foreach=True),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_compiled_step_updates_in_place(name, device):
    def train(model, wrap):
        optimizer = OPTIMISERS[name](model.parameters())
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9 if name == "adamw" else 1)

        @wrap
        def step():
            nn.utils.clip_grad_norm_(list(model.parameters()), 0.5, foreach=True)
            optimizer.step()

        places = [weight.data_ptr() for weight in model.parameters()]
        for x in batches:
            optimizer.zero_grad()
            model(x).square().sum().backward()
            step()
            schedule.step()
        assert [weight.data_ptr() for weight in model.parameters()] == places
        return model.state_dict()

    ours, theirs = twins(nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 2)).to(device))
    batches = torch.randn(5, 3, 6, device=device)
    got = train(ours, lambda step: compiled(step, fullgraph=False))
    assert_same(got, train(theirs, lambda step: step))


def test_the_ops_on_lists():
    def function(xs, ys, number):
        return (
            torch._foreach_add(xs, ys, alpha=2),
            torch._foreach_mul(xs, number),
            torch._foreach_div(xs, [2, 0.5]),
            torch._foreach_addcmul(xs, ys, ys, [2, 3]),
            torch._foreach_maximum(xs, ys),
            torch._foreach_minimum(xs, 0.1),
            torch._foreach_lerp(xs, ys, 0.3),
            torch._foreach_pow(2.0, xs),
            torch._foreach_norm(xs, 1),
            torch.ops.aten._foreach_max(xs),
            torch._foreach_copy_(ys, xs),
            torch._foreach_zero_([x * 2 for x in xs]),
        )

    xs, ys = ([torch.randn(3), torch.randn(2, 2).half()] for _ in "xy")
    given = [[y.clone() for y in ys] for _ in "12"]
    got, want = compiled(function)(xs, given[0], torch.tensor(3.0)), function(xs, given[1], 3.0)
    assert_same((got, given[0]), (want, given[1]), 2e-3)


def test_fine_tuning_with_hugging_faces_trainer(repository, tmp_path, capsys):
    """The example, with a small random model in place of the published one."""
    transformers = pytest.importorskip("transformers", reason="`make test` installs transformers")
    pytest.importorskip("accelerate", reason="`make test` installs accelerate")
    example = runpy.run_path(repository / "examples/fine_tune.py")
    text = " ".join([*example["SUBJECTS"], *sum(example["VERDICTS"], ())])
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(text.split()))]
    transformers.DistilBertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(
        tmp_path
    )
    sizes = {"vocab_size": len(words), "dim": 32, "hidden_dim": 32, "n_heads": 2, "n_layers": 1}
    transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained(tmp_path)
    torch._dynamo.utils.counters.clear()
    example["main"](str(tmp_path), epochs=20, rate=3e-3)
    assert "16 of 16 are right" in capsys.readouterr().out
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] >= 2
