"""`Checkpoint`: the state of a training run on disk."""

import hashlib
from dataclasses import asdict
from os import PathLike

from torch import nn

from .. import _files
from ..variables import Rows
from .learner import Learner
from .schedule import History, Settings
from .source import Source

KIND = "checkpoint"


class Checkpoint:
    """A file that belongs to one run. Without a path, it holds nothing and writes nothing."""

    def __init__(
        self,
        path: str | PathLike[str] | None,
        task: Source,
        settings: Settings,
        validation: Rows,
        start: nn.Module | None,
        seed: int | None,
    ) -> None:
        self.path, self.seed, self.description = path, seed, None
        if path is None:
            return
        digest = hashlib.sha256(
            repr((getattr(task, "architecture", None), settings, seed)).encode()
        )
        weights = start.parameters() if start else ()
        for tensor in (*validation.tensors.values(), *weights, *task.stored):
            digest.update(tensor.detach().cpu().numpy().tobytes())
        self.run = digest.hexdigest()
        if _files.exists(path):
            kind, self.description, self.tensors = _files.read(path)
            if kind != KIND or self.description["run"] != self.run:
                raise ValueError(
                    f"{path} is not a checkpoint of this training: the data, the settings, "
                    "the seed or the first weights differ. Pass another path, or delete the file."
                )
            self.seed = self.description["history"]["seed"]

    def restore(self, learner: Learner) -> History | None:
        """Put the learner where the run stopped, and return its history, if it had begun."""
        if self.description is None:
            return None
        learner.restore(self.tensors)
        return History(**self.description["history"])

    def write(self, learner: Learner, history: History) -> None:
        """Replace the file."""
        if self.path is not None:
            description = {"run": self.run, "history": asdict(history)}
            _files.write(self.path, KIND, description, learner.state())
