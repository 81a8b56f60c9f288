"""The migration of the contents of files of formats 1 to 3 to the present format."""

import re
from typing import Any

from torch import Tensor

Contents = tuple[dict[str, Any], dict[str, Tensor]]

# Format 3's flags, with the values that earlier files imply.
FLAGS: dict[str, Any] = {
    "summaries": None,
    "halo": 0,
    "bridges": False,
    "tied_channels": False,
    "frequencies": 4,
    "nearness": True,
    "clues": 0,
    "overview": False,
}
MOVED_WEIGHTS = {
    "embed_latents.overview": "embedding.linear_view",
    "embed_latents.clues": "embedding.read_features",
    "embed_latents": "latent_embedding",
    "embed_data": "embedding.encoder",
    "pool": "embedding.pool",
    "bridges.read": "embedding.read_neighbours",
    "bridges.weights": "data_head.weights",
    "tie": "data_head",
    "data_head": "data_head.mixture",
}


def migrate(
    version: int, kind: str, description: dict[str, Any], tensors: dict[str, Tensor]
) -> Contents:
    """Return the description and the tensors of a `kind` of file as format 4 has them."""
    if version >= 4:
        return description, tensors
    network = description.get("network") if kind == "optimizer" else description
    if network and "architecture" in network:
        network["architecture"] = _modules(network["architecture"], *network["layout"])
        tensors = {_moved(name): tensor for name, tensor in tensors.items()}
    if kind == "optimizer":
        description["fingerprint"], tensors["constraints"] = None, tensors["x"][:, :0]
    if kind == "posterior":
        description |= {"weighted": description["corrected"], "corrected": True}
        tensors["held_out.latents"] = tensors.pop("held_out.theta")
        for name in {"held_out.x", "default.x"} & tensors.keys():
            tensors[name] = tensors[name].reshape(*tensors[name].shape[:2], -1)
    return description, tensors


def _modules(architecture: dict[str, Any], layout: str, sizes: dict[str, Any]) -> dict[str, Any]:
    """Replace the flags of an architecture by the embedding and the data head that they meant."""
    flags = {name: architecture.pop(name, default) for name, default in FLAGS.items()}
    options, head = {name: flags[name] for name in ("summaries", "frequencies")}, None
    if layout == "Grid":
        series = flags["bridges"] and len(sizes["shape"]) == 1
        name = "SeriesEmbedding" if series else "PatchEmbedding"
        options |= {"halo": flags["halo"], "linear_view": flags["overview"]}
        if flags["tied_channels"] and not flags["summaries"]:
            head = ["TiedChannelsHead", {}]
    else:
        name = "SearchEmbedding" if flags["clues"] else "PointEmbedding"
        options |= {"distance_bias": flags["nearness"]}
    return architecture | {"embedding": [name, options], "data_head": head}


def _moved(name: str) -> str:
    old = "|".join(map(re.escape, MOVED_WEIGHTS))
    return re.sub(rf"(?<=^network\.)({old})(?=\.)", lambda match: MOVED_WEIGHTS[match[1]], name)
