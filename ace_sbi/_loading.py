"""Open a saved model as the class that saved it."""

from os import PathLike
from typing import Any

from . import _files
from .engine import Engine
from .images import ImageModel
from .optimization import Optimizer

MODELS: dict[str, Any] = {model.KIND: model for model in (Engine, ImageModel, Optimizer)}


def load(path: str | PathLike[str], prior: Any = None) -> Any:
    """Open a file that a `save` method wrote. Nothing in the file is run.

    Args:
        path: The file.
        prior: A posterior's custom prior, if `save` said that it could not be stored.
    """
    kind, description, tensors = _files.read(path)
    if kind == "posterior":
        from .inference import ACEPosterior

        return ACEPosterior.restore(description, tensors, prior)
    if kind not in MODELS:
        raise ValueError(
            f"{path} holds a {kind}, and no model. To go on from a checkpoint, repeat the call to "
            "`train` or `fit` that wrote it."
        )
    if prior is not None:
        raise ValueError(f"{path} holds an {kind}, which needs no prior. Leave `prior` out.")
    return MODELS[kind].restore(description, tensors)
