import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from ace_sbi._arrays import as_array, column_names, float_type, is_masked
from ace_sbi._tables import pair_rows

ROWS = np.array([[1.0, 2.0], [3.0, 4.0]])
NAN = float("nan")


def same(result, expected):
    expected = torch.from_numpy(np.array(expected, float))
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
        ([1, 1j], "x_o holds complex"),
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


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv()))


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_rows_or_columns_changes_the_values(seed):
    rng, names = np.random.default_rng(seed), ["a", "b", "c"]
    index = [range(9), rng.permutation(50)[:9], list("qwertyuio")][seed % 3]
    table = pd.DataFrame(rng.integers(99, size=(9, 3)) / 4, index, names)
    mixed = table.iloc[rng.permutation(9), rng.permutation(3)]
    for other in mixed, dict(mixed.items()), xr.DataArray(mixed):
        same(as_array(pair_rows(other, "x", table, "theta"), "x", names), table.to_numpy())
    saved = pair_rows(through_csv(through_csv(mixed)), "x", through_csv(table), "theta")
    same(as_array(saved, "x", names), table.to_numpy())
    for other in mixed.to_records(index=False), mixed.to_dict("records"), through_csv(mixed):
        assert column_names(other) == tuple(mixed.columns)
        same(as_array(other, "x", names), mixed[names].to_numpy())
    same(as_array({"a": table.a, "b": mixed.b, "c": table.c}, "x"), table.to_numpy())
    same(as_array([table, mixed.loc[table.index]], "x")[1], table.to_numpy())


def test_rows_that_cannot_be_paired_by_label():
    table = pd.DataFrame({"a": [1.0, 2, 3]})
    later = table.set_axis([2, 3, 4])
    assert pair_rows(table, "x", later, "theta") is table
    for x, theta, message in [
        (later, table.set_axis([1, 2, 3]), "only some"),
        (table.set_axis([0, 1, 0]), table.set_axis([0, 0, 1]), "repeat"),
        (through_csv(table[::-1]), table, "Unnamed: 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            pair_rows(x, "x", theta, "theta")
    with pytest.warns(UserWarning, match="by label"):
        same(as_array(pair_rows(table, "x", table[::-1], "theta"), "x"), [[3], [2], [1]])


def test_columns_without_a_name():
    saved = through_csv(pd.DataFrame(ROWS))
    assert column_names(saved) is None
    same(as_array(saved.assign(**{"Unnamed: 3": NAN}), "x", ("a", "b")), ROWS)
    same(as_array(saved.iloc[1], "x"), ROWS[1])
    same(as_array(saved, "x", ("Unnamed: 0", "0", "1"))[:, 0], [0, 1])
    with pytest.raises(ValueError, match="'Unnamed: 0', which had no name"):
        as_array(through_csv(pd.DataFrame(ROWS, [0.5, 1.5])), "x")


def test_ragged_and_complex_values():
    padded = [ROWS, [[1, 2], [NAN, NAN]], [[NAN, NAN]] * 2]
    same(as_array([ROWS, ROWS[:1], []], "x", ragged=True), np.array(padded))
    with pytest.raises(ValueError, match="Pad"):
        as_array([ROWS, ROWS[:, :1]], "x", ragged=True)
    for value in (
        [1, 2j],
        np.array([1, 2j], "c8"),
        pd.Series([1, 2j]),
        torch.tensor([1, -2j]).conj(),
    ):
        assert as_array(value, "x", allow_complex=True).tolist() == [1, 2j]


def test_masked_entries_are_told_from_other_nan():
    row = np.ma.array([1, NAN, 3], mask=[False, False, True])
    values = as_array([row, [1, NAN, np.ma.masked]], "x")
    for copy in values, values.float(), as_array(values.tolist(), "x"):
        assert is_masked(copy).tolist() == [[False, False, True]] * 2
