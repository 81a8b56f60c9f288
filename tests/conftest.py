"""Fixtures for the whole suite."""

import os
from pathlib import Path

import matplotlib as mpl
import pytest


@pytest.fixture(scope="session")
def data_folder() -> Path:
    """The folder of public data sets. A test that asks for it is skipped if there is none."""
    name = os.environ.get("ACE_SBI_DATA")
    if not name:
        pytest.skip("set ACE_SBI_DATA to the folder of public data sets")
    folder = Path(name)
    if not folder.is_dir():
        pytest.fail(f"ACE_SBI_DATA is {name}, which is not a folder")
    return folder


def pytest_configure():
    mpl.use("Agg")
