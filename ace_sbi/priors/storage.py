"""A prior's blocks as plain data, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays import as_array
from .blackbox import BlackBox
from .convert import Block
from .empirical import Empirical
from .families import from_recipe
from .joint import Custom, Dirichlet, Gaussian
from .marginals import Marginal, marginal_from_json


def block_to_json(block: Block) -> dict[str, Any]:
    """Describe a block by its marginals, and by whatever else its kind needs."""
    marginals = [marginal.to_json() for marginal in block.marginals]
    if isinstance(block, Marginal):
        return {"kind": "Single", "marginals": marginals}
    return {"kind": type(block).__name__, "marginals": marginals} | block.arguments()


def blocks_from_json(
    specs: Sequence[Mapping[str, Any]], names: Sequence[str], given: Sequence[Block] | None
) -> list[Block]:
    """Rebuild the blocks. `given` ones must match, and supply those that could not be stored."""
    if given is None:
        return [_block(spec, None) for spec in specs]
    sizes = [len(block.marginals) for block in given]
    if sum(sizes) != len(names):
        raise _mismatch(f"it has {sum(sizes)} parameters, not {len(names)}")
    if any(spec["kind"] == "Empirical" for spec in specs):
        raise _mismatch("the model was trained with no prior")
    if sizes != [len(spec["marginals"]) for spec in specs]:
        raise _mismatch("other parameters depend on one another")

    blocks = list(map(_block, specs, given))
    stored, offered = ([m for block in side for m in block.marginals] for side in (blocks, given))
    for name, one, other in zip(names, stored, offered, strict=True):
        values = one.from_normal(torch.linspace(-2, 2, 9, dtype=torch.float64))
        # Loose enough for two fits to different draws.
        if not (one.cdf(values) - other.cdf(values)).abs().max() < 0.05:
            raise _mismatch(f"{name!r} has another distribution")
    return blocks


def _block(spec: Mapping[str, Any], given: Block | None) -> Block:
    # Fitted marginals are never fitted again, since the network learnt in their coordinates.
    marginals = [marginal_from_json(marginal) for marginal in spec["marginals"]]
    match spec["kind"]:
        case "Single":
            return marginals[0]
        case "Dirichlet":
            return Dirichlet(spec["concentration"])
        case "Empirical":
            return Empirical.from_json(spec, marginals)
        case "Gaussian":
            gaussian = Gaussian(spec["loc"], spec["scale_tril"])
            rows = gaussian.draw(32, torch.Generator().manual_seed(0))
            _compare(given, rows, gaussian.log_prob(rows))
            return gaussian

    _compare(given, as_array(spec["rows"], "rows"), as_array(spec["log_prob"], "log_prob"))
    if spec["recipe"] is not None:
        return Custom(BlackBox(from_recipe(spec["recipe"])), marginals, spec["fills_box"])
    if given is None:
        raise ValueError(
            "This model's prior is a custom object, which a file cannot hold. Call "
            "`load(path, prior=...)` with the prior that it was trained with."
        )
    if not isinstance(given, Custom):
        raise _mismatch("that one was a custom object")
    return Custom(given.box, marginals, spec["fills_box"])


def _compare(given: Block | None, rows: Tensor, log_prob: Tensor) -> None:
    # Up to a constant, which a restricted prior estimates afresh.
    if given is not None and not (given.log_prob(rows) - log_prob).std() < 1e-2:
        raise _mismatch("its density differs")


def _mismatch(reason: str) -> ValueError:
    return ValueError(
        f"This is not the prior that the model was trained with: {reason}. Load the model with its "
        "own prior, and then call `with_prior` to use another."
    )
