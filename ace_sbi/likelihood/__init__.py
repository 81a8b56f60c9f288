"""A small learned likelihood p(x | theta), which is cheap for each theta."""

from .events import informative_gaps
from .model import LearnedLikelihood, has_likelihood, learn_likelihood
from .task import LikelihoodTask

__all__ = [
    "LearnedLikelihood",
    "LikelihoodTask",
    "has_likelihood",
    "informative_gaps",
    "learn_likelihood",
]
