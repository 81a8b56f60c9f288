"""The eight schools, the standard example of a hierarchy."""

from importlib.resources import files

import pandas as pd


def eight_schools() -> pd.DataFrame:
    """Return the estimated effects of coaching on test scores in eight schools.

    The index is `school`, and the columns are `effect` and its `standard_error`.

    The numbers are from Rubin, Journal of Educational Statistics 6:377 (1981), as packaged in
    posteriordb, whose BSD licence is in `eight_schools.NOTICE`.
    """
    with (files(__package__) / "eight_schools.csv").open() as table:
        return pd.read_csv(table, index_col="school", dtype={1: float, 2: float})
