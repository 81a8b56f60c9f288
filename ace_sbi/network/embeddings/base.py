"""`Embedding`: the protocol by which data become tokens."""

from typing import ClassVar

from torch import Tensor

from ...variables import Batch, Data
from ..architecture import Part
from ..heads import DataHead
from ..tokens import Tokens


class Embedding(Part):
    """Turns the context of a batch into tokens. Subclass it, and write `forward`.

    The network builds it as `cls(schema, architecture, **options)`. Options must be plain
    numbers, text or lists, since files hold them.

    Attributes:
        data_head: The head that predicts data from its tokens, or None if they cannot.
        reads_gaps: Whether it takes data with hidden values. If not, training hides none.

    Example:
        >>> class MeanEmbedding(Embedding):
        ...     def __init__(self, schema, architecture):
        ...         super().__init__(schema, architecture)
        ...         self.read = torch.nn.Linear(schema.layout.channels, self.width)
        ...
        ...     def forward(self, batch):
        ...         mean = self.values(batch).nanmean(1, keepdim=True).nan_to_num()
        ...         return Tokens(self.read(mean))
        >>> inference = ACE(prior, architecture=Architecture(embedding=MeanEmbedding))
    """

    data_head: ClassVar[type[DataHead] | None] = None
    reads_gaps: ClassVar[bool] = True

    def forward(self, batch: Batch) -> Tokens:
        """Return the tokens of a batch. They must not depend on values outside `batch.context`."""
        raise NotImplementedError

    def values(self, batch: Batch) -> Tensor:
        """Return the context as z-scores in the shape of x, (B, ..., C), with NaN elsewhere."""
        z = batch.features[..., :1].where(batch.context[..., None], float("nan"))
        return self.schema.layout.join(z)[..., 0]

    def check(self, data: Data) -> None:
        """Raise a `ValueError` that says why, if the embedding cannot read these data."""
        if not self.reads_gaps and data.x.isnan().any():
            raise ValueError(f"x has NaN, but {type(self).__name__} cannot read hidden entries.")

    def cost(self, data: Data) -> int:
        """Return about how many tokens' worth of memory a pass takes for one data set."""
        return data.x[:1].numel() // self.schema.layout.token_size
