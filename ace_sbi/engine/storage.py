"""A network and its schema as JSON and tensors."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from torch import Tensor

from .._random import seeded
from ..network import Architecture, Network
from ..priors import marginal_from_json
from ..variables import Grid, Latent, Points, Scale, Schema

LAYOUTS = {"Grid": Grid, "Points": Points}


def pack(network: Network) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the description and the tensors from which `unpack` rebuilds the network."""
    schema = network.schema
    description = {
        "latents": [[latent.name, latent.prior.to_json()] for latent in schema.latents],
        "layout": [type(schema.layout).__name__, asdict(schema.layout)],
        "architecture": asdict(network.architecture),
    }
    scale = {f"scale.{f.name}": getattr(schema.scale, f.name) for f in fields(Scale)}
    return description, scale | network.state_dict(prefix="network.")


def unpack(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Network:
    """Undo `pack`."""
    layout, arguments = description["layout"]
    schema = Schema(
        latents=tuple(Latent(name, marginal_from_json(p)) for name, p in description["latents"]),
        layout=LAYOUTS[layout](**arguments),
        scale=Scale(**{field.name: tensors[f"scale.{field.name}"] for field in fields(Scale)}),
    )
    with seeded(0):
        network = Network(schema, Architecture(**description["architecture"]))
    network.load_state_dict({name: tensors[f"network.{name}"] for name in network.state_dict()})
    return network.requires_grad_(False)
