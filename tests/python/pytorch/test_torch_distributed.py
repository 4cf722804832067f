"""Processes that train together give one process's losses."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from torch_helpers import DEVICES, torch

SCRIPT = Path(__file__).with_name("distributed_training.py")


@pytest.mark.parametrize("device", DEVICES)
def test_ddp_fsdp_and_tensor_parallelism(device):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    count = 2 if device == "cpu" else min(torch.cuda.device_count(), 2)
    flags = [f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *flags, SCRIPT, device],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    graphs = {
        line.split()[0]: int(line.split()[1])
        for line in done.stdout.splitlines()
        if line.endswith(" graphs")
    }
    assert graphs.keys() == {"ddp", "fsdp", "tp"}
    assert graphs["ddp"] > 2 and min(graphs.values()) > 0
