"""`load`: opens any saved model as the class that saved it."""

from os import PathLike
from typing import Any

from torch import nn

from . import _files
from .engine import Engine
from .images import ImageModel
from .optimization import Optimizer

MODELS: dict[str, Any] = {model.KIND: model for model in (Engine, ImageModel, Optimizer)}


def load(
    path: str | PathLike[str], prior: Any = None, *, embedding_net: nn.Module | None = None
) -> Any:
    """Open a file that a `save` method wrote. Nothing in the file is run.

    Args:
        path: The file.
        prior: The custom prior of a posterior or a trainer, if `save` said that it could not be
            stored.
        embedding_net: The module that it was trained with, if any, built again. A copy of it gets
            the weights in the file.

    Returns:
        An `ACEPosterior`, `ACE`, `Optimizer`, `ImageModel` or `Engine`, on the CPU.

    Example:
        >>> posterior.save("posterior.safetensors")
        >>> draws = load("posterior.safetensors").sample((1000,), x=x_o)
    """
    kind, description, tensors = _files.read(path)
    if kind in ("posterior", "trainer"):
        from .inference import ACE, ACEPosterior  # They import sbi, which takes a second.

        restore = ACE.restore if kind == ACE.KIND else ACEPosterior.restore
        return restore(description, tensors, prior, embedding_net)
    if kind not in MODELS:
        raise ValueError(
            f"{path} holds a {kind}, and no model. To go on from a checkpoint, repeat the call to "
            "`train` or `fit` that wrote it."
        )
    if prior is not None or embedding_net is not None:
        raise ValueError(f"{path} holds an {kind}, which needs no prior or module. Leave them out.")
    return MODELS[kind].restore(description, tensors)
