import numpy as np
import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def paper(data_folder):
    """Read one of the ACE paper's sets, such as "oup_train", as float64 tensors (theta, x)."""

    def read(name):
        with np.load(data_folder / "paper" / f"{name}.npz") as arrays:
            return torch.tensor(arrays["theta"]).double(), torch.tensor(arrays["x"]).double()

    return read
