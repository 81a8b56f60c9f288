"""`Architecture`: the size of a network and the parts that it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from torch import nn

from .._arrays import as_count
from ..variables import Schema

PARTS = "embedding", "data_head", "skip"


@dataclass(frozen=True)
class Architecture:
    """The size of a network, and the embedding and the data head that it is given.

    Args:
        width: The size of a token. It must be a multiple of `heads`.
        layers: The number of transformer blocks.
        heads: The number of attention heads.
        components: The number of normal distributions in the mixture of each latent.
        data_components: The same for each value of the data.
        embedding: A subclass of `Embedding`, or a `functools.partial` of one with its options.
            By default it is chosen from the data.
        data_head: The same for `DataHead`. By default it is the embedding's own.
        skip: A path from the data to the latent head, beside the transformer, such as
            `LinearPath`. `ACE` adds that one where it suits the data.

    Example:
        >>> from ace_sbi.network.embeddings import SeriesEmbedding
        >>> larger = Architecture(width=64, layers=4)
        >>> pooled = Architecture(embedding=partial(SeriesEmbedding, summaries=8))
    """

    width: int = 32
    layers: int = 3
    heads: int = 2
    components: int = 10
    data_components: int = 3
    embedding: Callable[..., Any] | None = None
    data_head: Callable[..., Any] | None = None
    skip: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name in ("width", "layers", "heads", "components", "data_components"):
            vars(self)[name] = as_count(getattr(self, name), name)
        if self.width % self.heads:
            raise ValueError(
                f"width is {self.width}, but must be a multiple of {self.heads} heads."
            )
        for name in PARTS:
            kind = getattr(part := getattr(self, name), "func", part)
            if part is not None and not (isinstance(kind, type) and issubclass(kind, Part)):
                raise TypeError(
                    f"{name} must be a subclass of `Embedding` or `DataHead`, or a partial of one. "
                    "For any other torch module, use `ACE(embedding_net=...)`."
                )

    def to_json(self) -> dict[str, Any]:
        """Return plain data for `from_json`. A part is its class's name and its plain options."""
        return vars(self) | {name: _describe(getattr(self, name)) for name in PARTS}

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> "Architecture":
        """Undo `to_json`. The data only pick among the parts that have been imported."""
        return cls(**{**description, **{name: _find(description.get(name)) for name in PARTS}})


class Part(nn.Module):
    """The base of embeddings and data heads. A saved network finds a subclass by its name.

    Args:
        schema: The variables of the task.
        architecture: The size of the network.
    """

    subclasses: ClassVar[dict[str, type["Part"]]] = {}

    def __init_subclass__(cls) -> None:
        other = Part.subclasses.get(cls.__name__, cls)
        if other.__module__ != cls.__module__ and other.__module__.startswith("ace_sbi."):
            raise TypeError(f"ace-sbi has a part named {cls.__name__}. Give yours another name.")
        Part.subclasses[cls.__name__] = cls

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        self.schema, self.width = schema, architecture.width

    def hidden_layers(self) -> list[nn.Module]:
        """Return the layers from hidden features to hidden features, which Muon trains."""
        return []


def _describe(part: Callable[..., Any] | None) -> list[Any] | None:
    if part is None:
        return None
    part = partial(part)
    options = {k: v for k, v in part.keywords.items() if not isinstance(v, nn.Module)}
    return [part.func.__name__, options]


def _find(description: list[Any] | None) -> Callable[..., Any] | None:
    if description is None:
        return None
    name, options = description
    if name not in Part.subclasses:
        raise ValueError(
            f"This network has a part of the class {name!r}, whose code a file does not hold. "
            "Import or define that class, and load the file again."
        )
    return partial(Part.subclasses[name], **options)
