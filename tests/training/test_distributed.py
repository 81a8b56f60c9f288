"""Two processes under torchrun train as well as one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import json, os, torch
from scipy import stats
from ace_sbi import Grid, Settings, Task, fit

def generate(latents):
    return latents["mean"][:, None] + 0.3 * torch.randn(len(latents["mean"]), 4)

task, rank = Task({"mean": stats.norm()}, generate, Grid((4,), (2,))), os.environ["RANK"]
settings = Settings(steps=300)
together = fit(task, settings, checkpoint="run", distributed=True, progress=False)
alone = fit(task, settings, seed=int(rank), progress=False)
losses = [min(fitted.history.validation_loss) for fitted in (together, alone)]
weights = torch.cat([weight.flatten() for weight in together.network.parameters()]).tolist()
with open(f"{rank}.json", "w") as file:
    json.dump([losses, weights, together.history.training_loss], file)
"""


def test_two_processes_reach_the_accuracy_of_one(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run(
        [*launch, *loopback, "train.py"], cwd=tmp_path, env=environment, check=True, timeout=300
    )
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first[1] == second[1]
    assert first[2] != second[2]  # Each had its own examples.
    assert first[0][0] == pytest.approx((first[0][1] + second[0][1]) / 2, abs=0.03)
    assert (tmp_path / "run").exists()
