"""An estimator as JSON and tensors, for the files of a posterior and of a trainer."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from .. import _files, engine
from .._warnings import warn
from ..engine import NewPrior
from ..engine.storage import with_prefix
from ..priors import Prior
from ..variables import Data
from .correction import Correction
from .data import DataFormat
from .estimator import ACEEstimator
from .record import Record
from .report import Report
from .unfamiliar import Familiar

FACTS = "double", "most_points", "had_rounds", "count", "narrowed"


def pack(estimator: ACEEstimator) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return what `unpack` needs to rebuild an estimator."""
    record = estimator.record
    changed = estimator.prior is not record.prior
    if estimator.exact is not None:
        raise ValueError(
            "This posterior has a likelihood of your own, whose code a file cannot hold. Save the "
            "posterior from before `with_likelihood`, which keeps the network, the learned "
            "likelihood, the prior and the given values, and apply it again after loading."
        )
    if estimator.factors:
        raise ValueError(
            f"This posterior has a factor of your own, {type(estimator.factors[0]).__name__}, "
            "whose code a file cannot hold. Save the posterior from before you added it, and add "
            "it again after loading."
        )
    if changed and not (record.prior.storable or estimator.prior.storable):
        raise ValueError(
            "The training prior and the new prior are both custom objects, which a file cannot "
            "hold. Save the posterior from before `with_prior`, and apply it again after loading."
        )
    description, tensors = engine.pack(estimator.net)
    description |= {
        "training_prior": record.prior.to_json(),
        "new_prior": estimator.prior.to_json() if changed else None,
        "new_prior_is_custom": changed and not estimator.prior.storable,
        "given": list(estimator.fixed.items()),
        "weighted": estimator.weighted,
        "corrected": estimator.corrected,
        "format": asdict(record.format),
        "report": record.report and record.report.to_json(),
        "training": {name: getattr(record, name) for name in FACTS},
    }
    if record.correction is not None:
        description["likelihood"], weights = record.correction.pack()
        tensors |= weights
    tensors |= {} if record.neighbours is None else {"neighbours": record.neighbours}
    tensors |= record.familiar.pack() if record.familiar else {}
    return description, tensors | pack_data("held_out", record.held_out)


def unpack(
    description: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    prior: Any,
    embedding_net: nn.Module | None,
) -> ACEEstimator:
    """Undo `pack`. `prior` and `embedding_net` are what the file could not hold, if anything."""
    for_training, for_new = (None, prior) if description["new_prior_is_custom"] else (prior, None)
    trained = Prior.from_json(description["training_prior"], for_training)
    network, learned = (
        engine.unpack(description, tensors, embedding_net),
        description.get("likelihood"),
    )
    record = Record(
        prior=trained,
        correction=learned and Correction.unpack(network.schema, trained, learned, tensors),
        report=(report := description.get("report")) and Report.from_json(report),
        neighbours=tensors.get("neighbours"),
        format=DataFormat.from_json(description["format"]),
        held_out=Data(**with_prefix(tensors, "held_out.")),
        familiar=Familiar.unpack(tensors),
        **description["training"],
    )
    new = description["new_prior"] and Prior.from_json(description["new_prior"], for_new)
    ratio, fixed = NewPrior(network.schema, record.prior, new), dict(description["given"])
    return ACEEstimator(
        network,
        record,
        ratio,
        fixed,
        **{key: description[key] for key in ("weighted", "corrected")},
    )


def pack_state(estimator: ACEEstimator) -> Tensor:
    """Return all of an estimator but its network's weights, as bytes for a `state_dict`."""
    description, tensors = pack(estimator.under(factors=(), exact=None))
    rest = {name: tensor for name, tensor in tensors.items() if not name.startswith("network.")}
    return torch.frombuffer(bytearray(_files.encode("state", description, rest)), dtype=torch.uint8)


def unpack_state(like: ACEEstimator, state: Tensor, weights: Mapping[str, Tensor]) -> ACEEstimator:
    """Undo `pack_state`. `like` gives the device, and the user's objects that bytes cannot hold."""
    _, description, tensors = _files.decode(state.cpu().numpy().tobytes(), "The state dict")
    tensors |= {f"network.{name}": weight for name, weight in weights.items()}
    custom = next((p for p in (like.record.prior, like.prior) if not p.storable), None)
    saved = unpack(description, tensors, custom, getattr(like.net.embedding, "module", None))
    return saved.under(factors=like.factors, exact=like.exact).to(like.net.device)


def pack_data(name: str, data: Data) -> dict[str, Tensor]:
    """Return the tensors of some data, with `name` and a dot before their own names."""
    return {f"{name}.{key}": tensor for key, tensor in data.tensors.items()}


def warn_if_custom(*priors: Prior | None) -> None:
    """Say how to load a file that could not hold one of these priors."""
    if not all(prior is None or prior.storable for prior in priors):
        warn(
            "The prior is a custom object, which a file cannot hold. Keep it, and open this file "
            "with `load(path, prior=...)`."
        )
