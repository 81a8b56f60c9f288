"""`Journal`: the folder from which `infer` goes on after a kill, or with a larger budget."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import joblib

from ... import _files
from ..._arrays import as_array, column_names
from ..._random import seed_or_draw
from ...priors import Prior
from .plan import Plan

KIND = "plan of a round"


class Journal:
    """The plans of the rounds so far. Each has a folder, which also holds its finished shards.

    Args:
        folder: Where to keep them, or None for nowhere.
        prior, arrays: What the plans rest on: the prior, and other arguments by their names.
        seed: The user's. By default it is the folder's.
        budget: The most simulations in all.
    """

    def __init__(
        self,
        folder: str | PathLike[str] | None,
        prior: Prior,
        arrays: dict[str, Any],
        seed: int | None,
        budget: int,
    ) -> None:
        facts = {name: _digest(value) for name, value in arrays.items()}
        facts["prior"] = joblib.hash(json.dumps(prior.to_json()))
        self.folder, self.plans = Path(folder).expanduser() if folder else None, list[Plan]()
        if self.folder and self.folder.is_file():
            raise ValueError(f"checkpoint must be a folder, but {folder} is a file.")
        while (own := self.folder_of(len(self.plans))) and (own / "plan.safetensors").exists():
            _, description, tensors = _files.read(own / "plan.safetensors")
            stored = description["facts"]
            seed = stored["seed"] if seed is None else seed
            if changed := [k for k, v in (facts | {"seed": seed}).items() if stored[k] != v]:
                raise ValueError(
                    f"The checkpoint {folder} is from a call with another `{changed[0]}`. Pass "
                    "the same one, or use another folder."
                )
            self.plans.append(Plan.unpack(description, tensors))
        if (planned := sum(len(plan.theta) for plan in self.plans)) > budget:
            raise ValueError(
                f"The checkpoint {folder} has rounds of {planned} simulations in all. Pass at "
                "least that as `num_simulations`, or use another folder."
            )
        self.seed = seed_or_draw(seed)
        self.facts = facts | {"seed": self.seed}

    def folder_of(self, number: int) -> Path | None:
        """Return the folder of a round, counted from 0."""
        return self.folder / f"round-{number + 1:02}" if self.folder else None

    def add(self, plan: Plan) -> None:
        """Keep the plan of the next round."""
        if folder := self.folder_of(len(self.plans)):
            folder.mkdir(parents=True, exist_ok=True)
            description, tensors = plan.pack()
            _files.write(
                folder / "plan.safetensors", KIND, description | {"facts": self.facts}, tensors
            )
        self.plans.append(plan)


def _digest(value: Any) -> str | None:
    """Return a hash that is the same in any type of array, and any order of labelled columns."""
    if value is None:
        return None
    names = column_names(value)
    values = as_array(value, "The array", names and sorted(names), ragged=True, allow_complex=True)
    return joblib.hash(values.numpy().astype("complex64").tobytes())
