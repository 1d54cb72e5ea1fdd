"""A Monitor on one rank of a real two-process group. The other rank knows nothing of it."""

import os
import subprocess
import sys
from pathlib import Path

import samples

RANK = """
import sys, torch, gradgap, oracles, samples, zoo
rank, store = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)

def trained(watch):
    oracles.seed_all(rank)
    inner, data = zoo.ZOO["batch norm and dropout"].build()
    model = torch.nn.parallel.DistributedDataParallel(inner, static_graph=True)
    optimizer = torch.optim.Adam(model.parameters())
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=1) if watch else None
    for _ in range(3):
        optimizer.zero_grad()
        samples.loss_fn(model, data["train"]).backward()
        optimizer.step()
        if watch:
            oracles.assert_true(monitor.step(), oracles.true_numbers(inner, samples.loss_fn, data))
    return oracles.snapshot(model, optimizer)

assert trained(watch=rank == 0) == trained(watch=False)
torch.distributed.destroy_process_group()
"""


def test_ddp_training_is_untouched_and_the_numbers_are_true(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, rank, tmp_path / "store"],
            cwd=Path(samples.__file__).parent,
            env=environment,
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
