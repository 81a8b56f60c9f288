"""How good a trained method's answers are."""

from collections.abc import Iterator

import torch
from sbi.utils.metrics import c2st
from torch import Tensor

from .methods import Diffusion, Flow
from .tasks import PAPER, Task

C2ST_DRAWS, C2ST_OBSERVATIONS = 2000, 5

Score = tuple[str, int, float]  # The metric, the number of cases, and the mean over them.


def scores(task: Task, method: Flow) -> Iterator[Score]:
    """Yield all the figures that the task and the method allow."""
    if method.scores_fresh_pairs:
        theta, x = task.fresh()
        yield "log-probability", len(x), float(method.log_prob(theta, x).mean())
    if task.name in PAPER:
        yield from _paper_scores(task.published, method)
    else:
        yield "C2ST", C2ST_OBSERVATIONS, _mean_c2st(task.published, method)


def exact_scores(task: Task) -> Iterator[Score]:
    """Yield the exact posterior's log-probabilities."""
    theta, x = task.fresh()
    yield "log-probability", len(x), float(task.exact(theta, x).mean())
    if task.name in PAPER:
        values = task.exact(task.published["theta"], task.published["x"])
        yield from _means("log-probability", values)


def squared_mmd(draws: Tensor, truth: Tensor) -> Tensor:
    """Return the unbiased MMD² between draws and one point, with the kernel exp(-d² / 2)."""
    among = (-torch.pdist(draws).square() / 2).exp().mean()
    return among - 2 * (-(draws - truth).square().sum(1) / 2).exp().mean() + 1


def _paper_scores(published: dict[str, Tensor], method: Flow) -> Iterator[Score]:
    theta, x, whole = (published[key][: method.cases] for key in ("theta", "x", "completion_x"))
    yield from _means("log-probability", method.log_prob(theta, x))
    yield from _means("RMSE", (method.sample(method.draws, x) - theta).square().mean((0, 2)).sqrt())
    seen = published["completion_observed"][0]  # All cases share it.
    if (draws := method.complete(method.completions, whole, seen)) is not None:
        distances = map(squared_mmd, draws.unbind(1), whole[:, ~seen])
        yield from _means("MMD²", torch.stack(list(distances)))


def _means(metric: str, values: Tensor) -> Iterator[Score]:
    """Average over all cases, and over the first few, which are all that Simformer has."""
    for count in sorted({Diffusion.cases, len(values)}):
        yield metric, count, float(values[:count].mean())


def _mean_c2st(published: dict[str, Tensor], method: Flow) -> float:
    draws = method.sample(C2ST_DRAWS, published["observation"][:C2ST_OBSERVATIONS])
    references = published["reference_samples"][:C2ST_OBSERVATIONS, :C2ST_DRAWS]
    pairs = zip(references, draws.unbind(1), strict=True)
    return float(torch.stack([c2st(*pair, classifier="mlp") for pair in pairs]).mean())
