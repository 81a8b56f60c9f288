"""MNIST's and CelebA's files, whole and damaged."""

import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ace_sbi.images import read_celeba, read_idx, read_mnist

DATA = os.environ.get("ACE_SBI_DATA")
needs_data = pytest.mark.skipif(not DATA, reason="ACE_SBI_DATA is not set")
IDX = struct.pack(">4I", 2051, 2, 3, 4) + bytes(range(24))


def write_celeba(folder, layout, faces, attributes):
    """Write square faces as the central part of CelebA's tall pictures."""
    kaggle, nested = layout == "kaggle", layout == "official"
    pictures = folder / ("img_align_celeba" if kaggle else "Img" * nested) / "img_align_celeba"
    names = [f"{i + 1:06}.jpg" for i in range(len(faces))]
    pictures.mkdir(parents=True)
    for name, face in zip(names, faces, strict=True):
        tall = np.pad(Image.fromarray(face).resize((178, 178)), [(20, 20), (0, 0), (0, 0)], "edge")
        Image.fromarray(tall).save(pictures / name, quality=95)
    signs = (2 * attributes.astype(int) - 1).set_axis(pd.Index(names, name="image_id"))
    partition = pd.Series(np.arange(len(names)) % 3, signs.index, name="partition")
    if kaggle:
        signs.to_csv(folder / "list_attr_celeba.csv")
        partition.to_csv(folder / "list_eval_partition.csv")
        return
    rows = [name + "".join(f" {sign:2}" for sign in row) for name, row in signs.iterrows()]
    texts = {
        folder / ("Anno" * nested) / "list_attr_celeba.txt": [
            str(len(names)),
            " ".join(signs) + " ",
            *rows,
        ],
        folder / ("Eval" * nested) / "list_eval_partition.txt": [
            f"{k} {v}" for k, v in partition.items()
        ],
    }
    for path, lines in texts.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text("\r\n".join([*lines, ""]))


@pytest.fixture
def plain():
    faces = np.arange(0, 240, 40, dtype=np.uint8)[:, None, None, None] * np.ones(
        (8, 8, 3), np.uint8
    )
    return faces, pd.DataFrame({"5_o_Clock_Shadow": [1, 0, 0, 1, 1, 0], "Bald": [0, 0, 1, 1, 0, 1]})


@pytest.mark.parametrize("layout", ["official", "flat", "kaggle"])
def test_celeba_layouts_and_splits(tmp_path, plain, layout):
    write_celeba(tmp_path, layout, *plain)
    images, attributes = read_celeba(tmp_path, "test", size=8)
    assert np.abs(images.astype(int) - plain[0][2::3]).mean() < 3
    assert attributes.to_dict("list") == plain[1][2::3].to_dict("list")
    assert list(attributes.index) == ["000003.jpg", "000006.jpg"]
    assert read_celeba(tmp_path, "all", limit=5)[0].shape == (5, 32, 32, 3)


@needs_data
@pytest.mark.parametrize("layout", ["official", "kaggle"])
def test_cartoon_faces_come_back(tmp_path, layout):
    data = np.load(Path(DATA, "faces/cartoon_faces.npz"))
    labels = pd.DataFrame(data["attributes"][:30], columns=data["attribute_names"])
    write_celeba(tmp_path, layout, data["images_64"][:30], labels)
    images, attributes = read_celeba(tmp_path, "all")
    assert np.abs(images.astype(int) - data["images_32"][:30]).mean() < 4
    assert attributes.to_dict("list") == labels.to_dict("list")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";") + ";" * text.split()[0].count(",") + "\n\n",
        lambda text: text.replace(",", ", "),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    ],
)
def test_celeba_tables_as_spreadsheets_save_them(tmp_path, plain, resave):
    write_celeba(tmp_path, "kaggle", *plain)
    expected = read_celeba(tmp_path)[1]
    for path in tmp_path.glob("*.csv"):
        path.write_text(resave(path.read_text()), encoding="utf-8", newline="")
    pd.testing.assert_frame_equal(read_celeba(tmp_path)[1], expected, check_like=True)


def test_celeba_with_one_more_column_or_an_empty_one(tmp_path, plain):
    write_celeba(tmp_path, "kaggle", *plain)
    expected, path = read_celeba(tmp_path)[1], tmp_path / "list_attr_celeba.csv"
    table = pd.read_csv(path)
    table.assign(note="checked", age=range(20, 26)).iloc[:, ::-1].to_csv(path)
    with pytest.warns(UserWarning, match="'note'|'age'"):
        pd.testing.assert_frame_equal(read_celeba(tmp_path)[1], expected, check_like=True)
    for bald, message in (
        (None, "'Bald'.*is empty"),
        ([1, *["−1"] * 5], "'Bald' has '−1' for 000002"),
    ):
        table.assign(Bald=bald).to_csv(path, index=False)
        with pytest.raises(ValueError, match=message):
            read_celeba(tmp_path)


@pytest.mark.parametrize(
    ("name", "keep", "message"),
    [
        ("img_align_celeba/000004.jpg", 700, "000004.jpg is missing or damaged"),
        ("list_attr_celeba.txt", -4, "list_attr_celeba.txt is damaged.*000006.jpg"),
        ("list_attr_celeba.txt", -18, "announces 6 rows, but holds 5"),
        ("list_attr_celeba.txt", 0, "list_attr_celeba.txt is damaged"),
        ("list_eval_partition.txt", -14, "list_eval_partition.txt.*000006.jpg"),
    ],
)
def test_damaged_celeba(tmp_path, plain, name, keep, message):
    write_celeba(tmp_path, "flat", *plain)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:keep])
    with pytest.raises(ValueError, match=message):
        read_celeba(tmp_path)


def test_mnist_plain_and_gzipped(tmp_path):
    with pytest.raises(FileNotFoundError, match="t10k-images"):
        read_mnist(tmp_path, "test")
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(IDX)
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">2I2B", 2049, 2, 7, 2))
    )
    images, labels = read_mnist(tmp_path, "test")
    assert (images == np.arange(24).reshape(2, 3, 4)).all()
    assert labels.tolist() == [7, 2]


def test_two_data_sets_in_one_folder_are_not_guessed_between(tmp_path):
    for name in "MNIST", "FashionMNIST":
        (tmp_path / name).mkdir()
        (tmp_path / name / "train-images-idx3-ubyte").write_bytes(IDX)
    with pytest.raises(ValueError, match="Both"):
        read_mnist(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a", IDX[:-1]),
        ("a", IDX[:9]),
        ("a", b""),
        ("a", b"<html>"),
        ("a.gz", gzip.compress(IDX, mtime=0)[:-9]),
    ],
)
def test_damaged_idx(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        read_idx(tmp_path / name)


@needs_data
def test_the_real_mnist():
    images, labels = read_mnist(Path(DATA, "mnist"), "test")
    assert images.shape == (10_000, 28, 28)
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]
