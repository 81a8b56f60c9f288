import math
import os
import pickle
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from ace_sbi import _files
from ace_sbi._files import read, write


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.ace"
    write(path, "posterior", {"names": ["β"]}, {"weight": torch.arange(6.0)})
    return path


def test_round_trip(path):
    matrix = torch.arange(6.0, requires_grad=True).reshape(2, 3)
    tensors = {
        "matrix": matrix,
        "view": matrix.T,
        "step": torch.tensor(3),
        "mask": torch.tensor([True, False]),
        "half": torch.ones(2, dtype=torch.bfloat16),
        "empty": torch.empty(0, 2, dtype=torch.float64),
    }
    description = {"high": math.inf, "names": ["β"], "scale": 0.1 + 0.2}
    write(str(path), "checkpoint", description, tensors)
    kind, loaded_description, loaded = read(path)
    assert (kind, loaded_description) == ("checkpoint", description)
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert list(path.parent.iterdir()) == [path]


def test_permissions_are_those_of_any_new_file(path):
    other = path.with_name("other")
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(path, monkeypatch, failure):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        write(path, "other", {}, {})
    assert read(path)[0] == "posterior"
    assert list(path.parent.iterdir()) == [path]


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="create the folder"):
        write(tmp_path / "absent" / "model.ace", "posterior", {}, {})
    with pytest.raises(IsADirectoryError, match="file name"):
        write(tmp_path, "posterior", {}, {})
    with pytest.raises(FileNotFoundError, match="no file"):
        read(tmp_path / "absent")


def test_every_cut_and_every_changed_byte_is_noticed(path):
    content = path.read_bytes()
    for i in range(len(content)):
        path.write_bytes(content[:i])
        with pytest.raises(ValueError, match="cut off or damaged"):
            read(path)
        path.write_bytes(content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :])
        with pytest.raises(ValueError, match=r"damaged|another program"):
            read(path)


def test_pickles_are_never_run(path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    for save in lambda: path.write_bytes(pickle.dumps(Trap())), lambda: torch.save(Trap(), path):
        save()
        with pytest.raises(ValueError, match="is a pickle"):
            read(path)
    assert not path.with_name("ran").exists()


def test_files_of_other_programs(path):
    safetensors.torch.save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="another program"):
        read(path)
    path.write_text("day,cases\n1,3\n")
    with pytest.raises(ValueError, match="not an ace-sbi file"):
        read(path)


def test_a_newer_format(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_files, "FORMAT_VERSION", _files.FORMAT_VERSION + 1)
        write(path, "posterior", {}, {})
    with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
        read(path)


def test_the_next_save_removes_what_a_kill_left(path, monkeypatch):
    with monkeypatch.context() as patch:  # A killed process cleans nothing up.
        patch.setattr(os, "fsync", lambda _: sys.exit())
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        with pytest.raises(SystemExit):
            write(path, "killed", {}, {})
    assert len(list(path.parent.iterdir())) == 2
    write(path, "next", {}, {})
    assert list(path.parent.iterdir()) == [path]


def test_two_saves_at_once_both_succeed(path, monkeypatch):
    def interrupt(_):
        monkeypatch.undo()
        write(path, "second", {}, {})

    monkeypatch.setattr(os, "fsync", interrupt)
    write(path, "first", {}, {})
    assert read(path)[0] == "first"
    assert list(path.parent.iterdir()) == [path]
