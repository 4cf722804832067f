"""Trains a transformer on the processes of `torchrun`, and compares with one eager process.

torchrun --nproc-per-node=2 distributed_training.py [cpu|cuda] [KIND...]
"""

import os
import sys

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel
from training_models import Transformer, losses_of, twins

STRICT = {"backend": "tilewright", "options": {"strict": True}}


def data_parallel(model, mesh):
    """With such small buckets, Dynamo cuts the graph so that all-reduces overlap with it."""
    distributed._DEFAULT_FIRST_BUCKET_BYTES = 1 << 14
    wrapped = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1 / 32)
    return torch.compile(wrapped, **STRICT)


def fully_sharded(model, mesh):
    for block in model.blocks:
        block.compile(fullgraph=True, **STRICT)
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh):
    for block in model.blocks:
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh, plan)
    return torch.compile(model, fullgraph=True, **STRICT)


KINDS = {"ddp": data_parallel, "fsdp": fully_sharded, "tp": tensor_parallel}


def compare(kind, mesh):
    torch.manual_seed(0)
    ours, theirs = twins(Transformer(depth=2).to(mesh.device_type))
    # No label is ignored, so the mean of the processes' losses is that of the whole batch.
    batches = [[ours.batch()[0].clamp(min=1).to(mesh.device_type)] for _ in range(5)]
    own = batches if kind == "tp" else [[x.chunk(mesh.size())[mesh.get_rank()]] for (x,) in batches]
    run = KINDS[kind](ours, mesh)
    got = losses_of(run, torch.optim.SGD(ours.parameters(), 0.1, foreach=False), own)
    want = losses_of(theirs, torch.optim.SGD(theirs.parameters(), 0.1), batches)
    with torch.no_grad():
        got, want = (
            torch.cat([got, run(*own[0])[None]]),
            torch.cat([want, theirs(*batches[0])[None]]),
        )
    distributed.all_reduce(got)
    torch.testing.assert_close(got / mesh.size(), want, rtol=1e-4, atol=1e-4)


def main(device="cpu", *kinds):
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    mesh = distributed.init_device_mesh(device, (distributed.get_world_size(),))
    for kind in kinds or KINDS:
        torch._dynamo.utils.counters.clear()
        compare(kind, mesh)
        if mesh.get_rank() == 0:
            print(kind, torch._dynamo.utils.counters["aot_autograd"]["total"], "graphs")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
