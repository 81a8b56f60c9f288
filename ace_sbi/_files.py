"""Reads and atomically writes saved files: safetensors with JSON metadata, and no pickle."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ._migrations import migrate

__all__ = ["FORMAT_VERSION", "decode", "encode", "exists", "read", "write"]

FORMAT_VERSION = 4
_MARK = "ace_sbi_format"
# How a zip archive (torch.save) and pickles of protocols 2 to 5 begin.
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def write(
    path: str | os.PathLike[str],
    kind: str,
    description: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> None:
    """Save a `kind` of object. Whatever goes wrong, an earlier file at `path` stays whole.

    Args:
        path: Where to write, in a folder that exists.
        kind: Which class the file holds, so that a reader can pick it.
        description: Anything that `json` can write.
        tensors: Named tensors, on any device. They may share memory.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {target.parent} first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder. Add a file name.")

    content = encode(kind, description, tensors)
    # A kill leaves the temporary file behind, so the next save to this path removes it.
    prefix = f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    for leftover in target.parent.glob(f"{prefix}*.tmp"):
        with suppress(OSError):
            leftover.unlink()
    while not _replace(target, target.with_name(f"{prefix}{uuid.uuid4().hex}.tmp"), content):
        pass


def encode(kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """Return the bytes that `write` puts in a file."""
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    metadata = {_MARK: str(FORMAT_VERSION), "kind": kind, "description": json.dumps(description)}
    return safetensors.torch.save(copies, metadata | {"checksum": _checksum(metadata, copies)})


def _replace(target: Path, temporary: Path, content: bytes) -> bool:
    """Write a file in one step. This fails if another save took `temporary` for a leftover."""
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary.replace(target)
            return True
        return False
    finally:
        temporary.unlink(missing_ok=True)


def exists(path: str | os.PathLike[str]) -> bool:
    """Tell whether there is anything at a path, as `read` and `write` understand it."""
    return Path(path).expanduser().exists()


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any], dict[str, Tensor]]:
    """Return the kind, description and CPU tensors that `write` saved. Nothing in the file runs."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileNotFoundError(f"There is no file at {source.resolve()}. Check the path.")
    return decode(source.read_bytes(), str(path))


def decode(content: bytes, path: str) -> tuple[str, dict[str, Any], dict[str, Tensor]]:
    """Undo `encode`. `path` names the content in messages."""
    damaged = ValueError(f"{path} is cut off or damaged. Copy it again, or save it afresh.")
    foreign = "Only files written by the `save` methods of ace-sbi can be loaded."

    # A safetensors file is the length of its header in eight bytes, the JSON header, and the data.
    if content[8:10] != b'{"' and content[8:10] != b"{}":
        if content.startswith(_PICKLES):
            raise ValueError(
                f"{path} is a pickle or a torch.save archive, which could run code and is never "
                f"opened. {foreign}"
            )
        if len(content) < 10:
            raise damaged
        raise ValueError(f"{path} is not an ace-sbi file, or its start is damaged. {foreign}")
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = header.get("__metadata__") or {}
        version = int(metadata.get(_MARK, 0))
        tensors = safetensors.torch.load(content)
    except (ValueError, safetensors.SafetensorError) as error:
        raise damaged from error

    if not version:
        raise ValueError(f"{path} is a safetensors file from another program. {foreign}")
    whole = metadata.pop("checksum", None) == _checksum(metadata, tensors)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {version}, and this version of ace-sbi reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ace-sbi."
            + ("" if whole else " If no newer one saved it, the file is damaged.")
        )
    if not whole:
        raise damaged
    kind = metadata["kind"]
    return kind, *migrate(version, kind, json.loads(metadata["description"]), tensors)


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
