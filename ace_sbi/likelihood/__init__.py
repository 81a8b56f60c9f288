"""A small learned likelihood p(x | theta), which is cheap for each theta."""

from .model import LearnedLikelihood, learn_likelihood
from .task import LikelihoodTask

__all__ = ["LearnedLikelihood", "LikelihoodTask", "learn_likelihood"]
