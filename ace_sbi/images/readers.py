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

from .._warnings import warn
from .pixels import LARGEST_SIDE

MNIST_SPLITS = {"train": "train", "test": "t10k"}
CELEBA_SPLITS = {"train": 0, "validation": 1, "test": 2, "all": None}


def read_idx(path: str | PathLike[str]) -> np.ndarray:
    """Read one file in the IDX format, in which MNIST comes.

    Args:
        path: The file, which is gzipped if its name ends in .gz.

    Returns:
        Its array in uint8, of the shape that the file declares.
    """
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
    """Read MNIST, or a data set in its layout, such as Fashion-MNIST.

    Args:
        folder: Holds the four IDX files, gzipped or not, up to two levels below it.
        split: "train" or "test".

    Returns:
        The images (N, 28, 28) and the labels (N,), both in uint8.

    Example:
        >>> model = ImageModel.fit(*read_mnist("~/data/mnist"))
    """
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
    """Read the faces of CelebA, and their attributes.

    Args:
        folder: The official download or the Kaggle one, unpacked.
        split: "train", "validation", "test" or "all".
        size: The side to which the central square of each picture is reduced.
        limit: Read only this many faces.

    Returns:
        The faces (N, size, size, 3) in uint8, and a DataFrame of their attributes as 0 or 1,
        indexed by file name.

    Example:
        >>> faces, attributes = read_celeba("~/data/celeba", limit=20_000)
        >>> model = ImageModel.fit(faces, attributes[["Bald", "Eyeglasses"]])
    """
    number = CELEBA_SPLITS[_one_of(split, CELEBA_SPLITS)]
    if not 1 <= size <= LARGEST_SIDE:
        raise ValueError(f"size must be from 1 to {LARGEST_SIDE}, not {size}.")
    path = _find(folder, "list_attr_celeba.[tc][xs][tv]")
    attributes = _read_table(path, (-1, 0, 1), header=1)
    if number is not None:
        other = _find(folder, "list_eval_partition.[tc][xs][tv]")
        splits = _read_table(other, (0, 1, 2), header=None)
        partition = splits.get("partition", splits.iloc[:, 0])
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
    table = _numbers_by_file(table.dropna(how="all"), allowed, path)
    if (
        path.suffix == ".txt"
        and header
        and (count := path.read_bytes().split(maxsplit=1)[0].decode("utf-8-sig")) != str(len(table))
    ):
        raise ValueError(f"{path} is damaged: it announces {count} rows, but holds {len(table)}.")
    return table


def _numbers_by_file(table: pd.DataFrame, allowed: tuple[int, ...], path: Path) -> pd.DataFrame:
    """Index a table by its column of file names, and keep the columns that hold `allowed` codes."""
    # The official header has no name for the files, so pandas has made them the index.
    table = table if pd.api.types.is_numeric_dtype(table.index) else table.reset_index()
    table = table.rename(columns=lambda name: str(name).strip())
    texts = {
        name: cells.map(str).str.strip()
        for name, cells in table.select_dtypes(exclude="number").items()
    }
    pictures = {name: cells.str.fullmatch(r"(?i).+\.(jpe?g|png)") for name, cells in texts.items()}
    files = max(pictures, key=lambda name: pictures[name].sum(), default=None)
    if files is None or not pictures[files].any():
        raise ValueError(
            f"{path} is damaged, or has lines above its header: no column holds the names of "
            "pictures, such as 000001.jpg."
        )
    index = pd.Index(texts[files], name="image_id")
    if not pictures[files].all() or index.has_duplicates:
        name = index[~pictures[files].to_numpy(bool) | index.duplicated()][0]
        raise ValueError(
            f"{path} has a row for {name!r}, which is no picture, or comes twice. Keep only the "
            "header, and one row for each picture."
        )
    columns = {}
    for name, cells in table.drop(columns=files).set_axis(index).items():
        numbers = pd.to_numeric(cells, errors="coerce")
        valid = numbers.isin(allowed)
        if name.startswith("Unnamed: "):  # Row numbers, or a separator at the end of each line.
            continue
        if valid.all():
            columns[name] = numbers
        elif cells.isna().all():
            raise ValueError(f"The column {name!r} of {path} is empty. Fill it in, or remove it.")
        elif valid.mean() > 0.5 or (valid.any() and cells.nunique() <= len(allowed)):
            raise ValueError(
                f"{path} is damaged: the column {name!r} has {str(cells[~valid].iloc[0])!r} for "
                f"{valid.idxmin()}, where one of {allowed} is needed."
            )
        else:
            warn(f"The column {name!r} of {path} is left out, since it does not hold {allowed}.")
    if not columns:
        raise ValueError(f"{path} is damaged: no column holds only {allowed}.")
    return pd.DataFrame(columns)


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
