from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch

from ace_sbi._arrays import as_array, column_names, float_type

ROWS = np.array([[1.0, 2.0], [3.0, 4.0]])
NAN = float("nan")


def same(result, expected):
    expected = torch.tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "value",
    [
        torch.tensor(ROWS, dtype=torch.bfloat16),
        torch.tensor(ROWS).long(),
        np.broadcast_to(ROWS, (2, 2)),
        ROWS[::-1].copy()[::-1],
        ROWS.astype(">f4"),
        ROWS.astype(object),
        ROWS.tolist(),
        [torch.tensor([1.0, 2.0]), np.array([3, 4])],
        [(True, Decimal(2)), range(3, 5)],
        pd.DataFrame(ROWS),
        pd.DataFrame({"a": [1, 3], "b": [2.0, 4.0]}).convert_dtypes(),
        pd.DataFrame({"a": pd.Categorical([1, 3]), "b": [2, 4]}),
        pd.Series([np.array([1, 2]), np.array([3, 4])]),
        {"a": [1, 3], "b": [2, 4]},
    ],
)
def test_every_container_gives_the_same_tensor(value):
    same(as_array(value, "x"), ROWS)


@pytest.mark.parametrize(
    "value",
    [
        [1, None],
        [1, pd.NA],
        [1, np.ma.masked],
        np.ma.array([1, 7], mask=[False, True]),
        pd.Series([1, pd.NA], dtype="Int64"),
        pd.Series([True, pd.NA], dtype="boolean"),
        pd.Series([1, pd.NA], dtype=object),
    ],
)
def test_missing_entries_become_nan(value):
    same(as_array(value, "x"), [1, NAN])


def test_digits_and_gradients_survive():
    assert as_array([1e9 + 0.3], "x").item() == 1e9 + 0.3
    leaf = torch.ones(2, requires_grad=True)
    parts = (as_array(value, "x", gradients=True) for value in (leaf, [leaf, leaf]))
    sum(part.sum() for part in parts).backward()
    assert leaf.grad.tolist() == [3, 3]
    assert not as_array(leaf, "x").requires_grad


def test_labels_are_matched_by_name():
    columns = ("a", "b")
    same(as_array(pd.DataFrame({"b": [2, 4], "a": [1, 3]}), "x", columns), ROWS)
    same(as_array(pd.Series({" B": 2, "A ": 1}), "x", columns), [1, 2])
    same(as_array([{"b": 2, "a": 1}, pd.Series({"a": 3, "b": 4})], "x", columns), ROWS)
    same(as_array({"r": 2, "R": 1}, "x", ("R", "r")), [1, 2])
    same(as_array(pd.Series({1.5: 2, 0.5: 1}), "x", ("0.5", "1.5")), [1, 2])
    same(as_array(pd.Series([1, 2], index=[7, 3]), "x", columns), [1, 2])
    same(as_array(pd.DataFrame(ROWS), "x", columns), ROWS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": 1, "c": 2}, "x_o lacks 'b' and has the unknown 'c'"),
        ({"a": 1, "B": 2, " b": 3}, "lacks 'b'"),
        (pd.Series([1, 2], index=["a", "a"]), "repeats the label 'a'"),
        ([[1, 2], [3, "n/a"]], r"x_o\[1\]\[1\] is the text 'n/a'"),
        (np.array(["1"]), r"x_o\[0\] is the text '1'"),
        (pd.DataFrame({"a": [1], "b": ["high"]}), r"x_o\['b'\]\[0\] is the text 'high'"),
        ([[1, 2], [3]], r"x_o\[1\] has shape \(1,\).*Pad"),
        (torch.tensor([1j]), "imaginary"),
        ([1, 1j], r"x_o\[1\] holds complex"),
        (pd.Series(pd.date_range("2020", periods=2)), "days since"),
        (object(), "not a real number"),
    ],
)
def test_errors_name_the_entry(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_array(value, "x_o", ("a", "b"))


def test_column_names():
    assert column_names(ROWS) is None
    assert column_names(pd.DataFrame(ROWS)) is None
    assert column_names(pd.DataFrame(ROWS, columns=["a", 0.5])) == ("a", "0.5")
    with pytest.raises(ValueError, match="repeats"):
        column_names(pd.DataFrame(ROWS, columns=["a", "a"]))


def test_float_type():
    for value in ROWS, torch.tensor(ROWS), pd.Series([0.5], dtype="Float64"), [1e9 + 0.3]:
        assert float_type(value) == torch.float64
    for value in ROWS.astype("f4"), torch.ones(2).half(), pd.DataFrame([[1]]), [0.3, None]:
        assert float_type(value) == torch.float32
