"""`pack` and `unpack`: a network and its schema as JSON and tensors."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import repeat
from typing import Any

from torch import Tensor, nn

from .._random import seeded
from ..network import Architecture, Network
from ..network.embeddings import ModuleEmbedding
from ..priors import marginal_from_json
from ..variables import Grid, Latent, Points, Region, Scale, Schema

LAYOUTS = {"Grid": Grid, "Points": Points}


def pack(network: Network) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the description and the tensors from which `unpack` rebuilds the network."""
    schema = network.schema
    description = {
        "latents": [[latent.name, latent.prior.to_json()] for latent in schema.latents],
        "layout": [type(schema.layout).__name__, asdict(schema.layout)],
        "gap_columns": schema.gap_columns,
        "architecture": network.architecture.to_json(),
    }
    scale = {f"scale.{f.name}": getattr(schema.scale, f.name) for f in fields(Scale)}
    if schema.region is not None:
        description["zoom"] = [[latent.center, latent.scale] for latent in schema.latents]
        description["region"], region = schema.region.pack()
        scale |= region
    return description, scale | network.state_dict(prefix="network.")


def unpack(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor], module: nn.Module | None = None
) -> Network:
    """Undo `pack`. `module` is the user's embedding network, if it was trained with one."""
    layout, arguments = description["layout"]
    latents = zip(description["latents"], description.get("zoom") or repeat(()), strict=False)
    region = description.get("region")
    schema = Schema(
        latents=tuple(Latent(name, marginal_from_json(p), *zoom) for (name, p), zoom in latents),
        layout=LAYOUTS[layout](**arguments),
        scale=Scale(**{field.name: tensors[f"scale.{field.name}"] for field in fields(Scale)}),
        gap_columns=tuple(description.get("gap_columns", ())),
        region=region and Region.unpack(region, tensors),
    )
    architecture = Architecture.from_json(description["architecture"])
    if module is not None:
        if getattr(architecture.embedding, "func", None) is not ModuleEmbedding:
            raise ValueError("This model was trained without an `embedding_net`. Leave it out.")
        assert architecture.embedding is not None
        architecture = replace(
            architecture, embedding=partial(architecture.embedding, module=module)
        )
    with seeded(0):
        network = Network(schema, architecture)
    try:
        network.load_state_dict(with_prefix(tensors, "network."))
    except RuntimeError as error:
        raise ValueError(
            f"The saved weights do not fit the embedding. Build it as it was in training. {error}"
        ) from None
    return network.requires_grad_(False).eval()


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with a prefix, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
