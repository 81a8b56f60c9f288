"""The lynx and hare counts, the standard example of predators and their prey."""

from importlib.resources import files

import pandas as pd


def lynx_hare() -> pd.DataFrame:
    """Return the pelts, in thousands, that the Hudson's Bay Company took from 1900 to 1920.

    The index is `year`, and the columns are `hare` and `lynx`.

    The numbers are from Hewitt (1921) through Howard (2009), as packaged in posteriordb, whose BSD
    licence is in `lynx_hare.NOTICE`.
    """
    with (files(__package__) / "lynx_hare.csv").open() as table:
        return pd.read_csv(table, index_col="year")
