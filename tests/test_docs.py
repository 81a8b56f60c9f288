"""The code in the manual runs, with training cut short."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import torch

from ace_sbi.inference.fitting import Effort

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in path.read_text("utf-8")
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ace_sbi.inference.fitting.task.MOST_STEPS", 100)
    monkeypatch.setattr("ace_sbi.likelihood.task.MOST_STEPS", 100)
    for effort in ("ace.FOCUSED", "sequential.trainer.FOCUSED", "sequential.trainer.DRAFT"):
        monkeypatch.setattr(f"ace_sbi.inference.{effort}", Effort(40, 40, 40))
    monkeypatch.setattr("ace_sbi.images.task.default_steps", lambda count: 10)
    blocks, names = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), {}
    torch.manual_seed(0)
    exec("\n".join(blocks), names)
    plt.close("all")
    results = [names[name] for name in ("draws", "values", "theta") if name in names]
    assert results
    assert all(torch.as_tensor(result).isfinite().all() for result in results)
