"""Readers for MNIST's IDX files and for a CelebA folder."""

import csv
import gzip
import math
import zlib
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from .pixels import LARGEST_SIDE

MNIST_SPLITS = {"train": "train", "test": "t10k"}
CELEBA_SPLITS = {"train": 0, "validation": 1, "test": 2, "all": None}


def read_idx(path: str | PathLike[str]) -> np.ndarray:
    """Return the array of bytes in an IDX file, which is gzipped if its name ends in .gz."""
    source = Path(path).expanduser()
    content = source.read_bytes()
    try:
        content = gzip.decompress(content) if source.suffix.lower() == ".gz" else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}). Download it again.") from error
    if len(content) < 4 or content[:3] != b"\0\0\x08" or len(content) < 4 + 4 * content[3]:
        raise ValueError(
            f"{path} is damaged, or is not an IDX file of bytes. A gzipped one must end in .gz."
        )
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(
            f"{path} is cut off or damaged: it announces the shape {tuple(shape)}, but holds "
            f"{len(values):,} values. Download it again."
        )
    return values.reshape(shape).copy()


def read_mnist(folder: str | PathLike[str], split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Return the images (N, 28, 28) and labels (N,) of the "train" or "test" set in a folder."""
    prefix = MNIST_SPLITS[_one_of(split, MNIST_SPLITS)]
    images, labels = (
        read_idx(_find(folder, f"{prefix}-{part}*ubyte*")) for part in ("images", "labels")
    )
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"The files in {folder} do not belong together: the images have shape {images.shape} "
            f"and the labels {labels.shape}. Download them again."
        )
    return images, labels


def read_celeba(
    folder: str | PathLike[str], split: str = "train", *, size: int = 32, limit: int | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return faces (N, size, size, 3), and their attributes as 0 or 1 by file name.

    Args:
        folder: The official download or the Kaggle one, unpacked.
        split: "train", "validation", "test" or "all".
        size: The side to which the central square of each picture is reduced.
        limit: Read only this many faces.
    """
    number = CELEBA_SPLITS[_one_of(split, CELEBA_SPLITS)]
    if not 1 <= size <= LARGEST_SIDE:
        raise ValueError(f"size must be from 1 to {LARGEST_SIDE}, not {size}.")
    path = _find(folder, "list_attr_celeba.[tc][xs][tv]")
    attributes = _read_table(path, (-1, 0, 1), header=1)
    if number is not None:
        other = _find(folder, "list_eval_partition.[tc][xs][tv]")
        partition = _read_table(other, (0, 1, 2), header=None).iloc[:, 0]
        if len(lone := partition.index.symmetric_difference(attributes.index)):
            raise ValueError(
                f"Only one of {path} and {other} lists {lone[0]}. Download them again."
            )
        attributes = attributes[partition[attributes.index] == number]
    attributes = (attributes.iloc[:limit] > 0).astype(np.uint8)
    if attributes.empty:
        raise ValueError(f"{folder} lists no face of the split {split!r}. Try split='all'.")
    pictures = _find(folder, f"img_align_celeba/{attributes.index[0]}").parent
    images = np.empty((len(attributes), size, size, 3), np.uint8)
    for row, name in enumerate(attributes.index):
        try:
            with Image.open(pictures / name) as picture:
                square = ImageOps.fit(
                    picture.convert("RGB"), (size, size), Image.Resampling.LANCZOS
                )
            images[row] = np.asarray(square)
        except OSError as error:
            raise ValueError(
                f"{pictures / name} is missing or damaged ({error}). Unpack it again."
            ) from error
    return images, attributes


def _read_table(path: Path, allowed: tuple[int, ...], header: int | None) -> pd.DataFrame:
    """Read numbers by file name. `header` is the line of the names in an official table."""
    official = {"sep": r"\s+", "header": header}
    options = official if path.suffix == ".txt" else {"sep": None, "engine": "python"}
    try:
        table = pd.read_csv(path, encoding="utf-8-sig", skipinitialspace=True, **options)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or is not UTF-8 text ({error}).") from error
    table = (
        table.dropna(how="all")
        .dropna(axis=1, how="all")
        .rename(columns=lambda name: str(name).strip())
    )
    # The official header has no name for the files, so pandas has made them the index.
    texts = table.select_dtypes(exclude="number").columns
    if len(texts) and pd.api.types.is_numeric_dtype(table.index):
        table = table.set_index(texts[0])
    table.index = pd.Index([str(name).strip() for name in table.index], name="image_id")
    wrong = ~table.apply(pd.to_numeric, errors="coerce").isin(allowed).all(axis=1)
    if table.empty or (wrong := wrong | table.index.duplicated()).any():
        where = "It is empty." if table.empty else f"Look at the row of {wrong.idxmax()}."
        raise ValueError(f"{path} is damaged: each file needs one row of {allowed}. {where}")
    if (
        path.suffix == ".txt"
        and header
        and (count := path.read_bytes().split(maxsplit=1)[0].decode("utf-8-sig")) != str(len(table))
    ):
        raise ValueError(f"{path} is damaged: it announces {count} rows, but holds {len(table)}.")
    return table


def _find(folder: str | PathLike[str], pattern: str) -> Path:
    """Return the file that matches a pattern, in a folder or up to two levels below it."""
    root = Path(folder).expanduser()
    for depth in range(3):
        found = [path for path in sorted(root.glob("*/" * depth + pattern)) if path.is_file()]
        if len({path.parent for path in found}) > 1:
            raise ValueError(
                f"Both {found[0]} and {found[-1]} could be meant. Give a nearer folder."
            )
        if found:
            return found[0]
    raise FileNotFoundError(
        f"There is no file like {pattern} in {root}. Unpack the data set there."
    )


def _one_of(split: str, splits: dict) -> str:
    if split not in splits:
        raise ValueError(f"split is {split!r}. Use one of {list(splits)}.")
    return split
