"""What a compiled call does with PyTorch's memory and streams."""

import gc
import threading

import pytest
import tilewright
from torch_helpers import DEVICES, assert_same, compiled, needs_gpu, torch

nn = torch.nn


def layers(device, count=8, width=256):
    """Enough launches to be replayed as a graph. In f16 on Hopper they use tensor maps."""
    model = nn.Sequential(*(x for _ in range(count) for x in (nn.Linear(width, width), nn.Tanh())))
    return model.to(device, torch.float16 if device == "cuda" else torch.float32).eval()


def rows_for(model, count=128):
    weight = model[0].weight
    return torch.randn(count, weight.shape[1], device=weight.device, dtype=weight.dtype)


def assert_close(got, want):
    assert_same(got, want, 2e-3 if got.dtype == torch.float16 else 2e-5)


def keep_stream_busy():
    """For about a second."""
    torch.cuda._sleep(2 * 10**9)


@pytest.mark.parametrize("device", DEVICES)
def test_results_are_pytorchs_own_tensors(device):
    x = torch.randn(4, 6, device=device)
    for y in compiled(lambda x: (x + 1, x.t() * 2, x > 0))(x):
        assert y._base is None
        assert y.untyped_storage().resizable()
    with torch.inference_mode():
        assert compiled(torch.sin)(x).is_inference()
    assert not compiled(torch.sin)(x).is_inference()


@pytest.mark.parametrize("device", DEVICES)
def test_results_and_arguments_may_move_between_calls(device):
    model = layers(device)
    fast, kept = compiled(model, dynamic=True), []
    for count in [128, 128, 128, 128, 40, 128, 40, 40, 128, 128]:
        x = rows_for(model, count)
        kept.append((x, fast(x)))
    for x, y in kept:
        assert_close(y, model(x))


@pytest.mark.parametrize("device", DEVICES)
def test_a_weight_that_is_replaced_is_seen(device):
    model = layers(device)
    fast, x = compiled(model), rows_for(model)
    for layer in list(model)[::4]:
        for _ in range(3):
            fast(x)
        layer.weight.data = layer.weight.data * 2
        assert_close(fast(x), model(x))


def test_a_negated_weight_is_not_read_as_its_memory():
    model = nn.Linear(4, 4)
    fast, x = compiled(model), torch.randn(2, 4)
    fast(x)
    model.weight = nn.Parameter(model.weight.data._neg_view())
    assert_same(fast(x), model(x))


@needs_gpu
def test_a_call_is_queued_on_the_current_stream():
    model = layers("cuda")
    fast, source = compiled(model), rows_for(model)
    want, x = model(source), torch.zeros_like(source)
    for stream in [torch.cuda.current_stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            for _ in range(4):
                fast(x.zero_())
            torch.cuda.synchronize()
            keep_stream_busy()
            y = fast(x.copy_(source))
            assert not stream.query(), "the call has waited"
            assert torch.cuda.current_stream() == stream
            assert_close(y, want)


@needs_gpu
def test_threads_call_on_streams_of_their_own():
    model = layers("cuda")
    fast, xs = compiled(model), [rows_for(model) for _ in range(4)]
    fast(xs[0])
    torch.cuda.synchronize()
    results = {}

    def work(index):
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            results[index] = [fast(xs[index]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(len(xs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    for index, x in enumerate(xs):
        assert_close(torch.stack(results[index]), model(x).expand(50, -1, -1))


@needs_gpu
@pytest.mark.parametrize("warm_ups", [1, 4])
def test_a_call_can_be_captured(warm_ups):
    model = layers("cuda")
    fast, x = compiled(model), rows_for(model)
    for _ in range(warm_ups):
        fast(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fast(x)
    for _ in range(3):
        x.copy_(rows_for(model))
        graph.replay()
        other = fast(-x)
        assert_close(y, model(x))
        assert_close(other, model(-x))


@needs_gpu
def test_all_memory_is_pytorchs_and_none_is_kept():
    model = layers("cuda", width=4096)
    fast, weights = compiled(model, dynamic=False), torch.cuda.memory_allocated()
    for count in [4096, 2048, 1024]:
        x = rows_for(model, count)
        fast(x)
        torch.cuda.synchronize()
        outside = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(5):
            fast(x)
        torch.cuda.synchronize()
        # The input, the result, and two layers' activations.
        assert torch.cuda.max_memory_allocated() - weights <= 4.1 * x.nbytes
        assert outside - torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved() < x.nbytes
        del x
        gc.collect()
        assert torch.cuda.memory_allocated() == weights


@needs_gpu
def test_a_full_gpu_is_pytorchs_error():
    outer = compiled(lambda x: x[:, None] * x, dynamic=True)
    with pytest.raises(torch.OutOfMemoryError):
        outer(torch.ones(2**20, device="cuda"))
    assert outer(torch.ones(3, device="cuda")).sum() == 9


@needs_gpu
def test_a_module_follows_the_stream_of_pytorchs_tensors(repository):
    scale = tilewright.compile(repository / "examples/c/scale.mlir", target="sm_80")
    source, factor = torch.arange(100.0, device="cuda"), torch.tensor(2.0, device="cuda")
    x, producer = torch.zeros_like(source), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        torch.cuda.synchronize()
        scale(x[::2], factor)
        keep_stream_busy()
        result = scale(x.copy_(source)[::2], factor)
        assert not producer.query(), "the call has waited"
    assert_same(torch.from_dlpack(result), source[::2] * 2)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.from_dlpack(scale(x, factor))
    factor.fill_(3)
    graph.replay()
    assert_same(y, source * 3)
