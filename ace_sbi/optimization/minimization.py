"""A whole search in one call."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from tqdm.auto import tqdm

from .. import _files
from .._arrays import as_count
from .._warnings import warn
from .optimizer import Optimizer


def minimize(
    f: Callable[[np.ndarray], Any],
    bounds: Any,
    budget: int = 60,
    *,
    x0: Any = None,
    y0: Any = None,
    callback: Callable[[OptimizeResult], Any] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> OptimizeResult:
    """Search a box for the minimum of an expensive function.

    Ctrl-C ends the search, and returns what it has found. If `f` or `callback` raises, the
    exception carries the result so far as its attribute `result`.

    Args:
        f: Takes a NumPy vector, and returns a number. NaN, inf or None is a failed evaluation.
        bounds: A pair (low, high) for each of up to 10 dimensions.
        budget: The number of evaluations, with those of `x0` and of a checkpoint.
        x0: Points to start with, which are evaluated unless `y0` holds their values.
        callback: Gets the result so far after each evaluation. It ends the search by returning
            True or raising `StopIteration`.
        checkpoint: A file that is rewritten after each evaluation. The same call goes on from it.
        progress: Whether to show a progress bar.
        options: The keywords of `Optimizer`, such as `acquisition`, `prior` and `seed`.

    Returns:
        The best point `x` and its value `fun`; the history `x_iters` (nfev, D) and `func_vals`
        (nfev,); `nfev`, `success` and `message`; and the `optimizer`, to go on with.
    """
    budget = as_count(budget, "budget")
    optimizer = _resumed(bounds, options, checkpoint)
    if x0 is None and y0 is not None:
        raise ValueError("y0 holds the values of the points x0. Give those too.")
    first: Any = [] if x0 is None else optimizer.space.read(x0).numpy()
    if y0 is not None and not len(optimizer.y):
        optimizer.tell(first, y0)
    if not np.array_equal(optimizer.x[: len(first)].ravel(), np.ravel(first[: len(optimizer.y)])):
        raise ValueError(f"The search in {checkpoint} did not begin with x0. Pass another path.")
    if checkpoint is not None:
        optimizer.save(checkpoint)  # A bad path must not cost an evaluation.

    message, bar = (
        "The budget is spent.",
        tqdm(total=budget, initial=len(optimizer.y), disable=not progress),
    )
    try:
        while (done := len(optimizer.y)) < budget:
            if optimizer.history.is_exhausted and not optimizer.noisy:
                message = "Every point in the box has been evaluated."
                break
            x = first[done] if done < len(first) else _next(optimizer, done == budget - 1)
            optimizer.tell(x, f(x.copy()))
            if checkpoint is not None:
                optimizer.save(checkpoint)
            bar.set_postfix_str(
                f"lowest {np.fmin.reduce(optimizer.history.values.numpy()):.6g}", refresh=False
            )
            bar.update()
            if callback is not None and _ends(callback, _result(optimizer, "Running.")):
                message = "The callback ended the search."
                break
    except BaseException as error:
        optimizer.cancel(optimizer.pending)
        result = _result(optimizer, f"Stopped by {error!r}.", success=False)
        if isinstance(error, KeyboardInterrupt):
            warn(f"Interrupted after {result.nfev} evaluations.")
            return result
        vars(error)["result"] = result
        error.add_note(
            f"The {result.nfev} evaluations so far are in this exception's attribute `result` "
            "(`sys.last_value.result` at a prompt). To go on, pass its `x_iters` and `func_vals` "
            "as x0 and y0."
        )
        raise
    finally:
        bar.close()
    return _result(optimizer, message)


def _next(optimizer: Optimizer, last: bool) -> np.ndarray:
    """Ask for a point. A rugged function can look noisy, which a last, repeated point settles."""
    history = optimizer.history
    in_doubt = last and optimizer.noisy is None and history.repeats_differ() is None
    if in_doubt and optimizer.is_noisy():
        return optimizer.x[np.nanargmin(history.values.numpy())]
    return optimizer.ask()


def _ends(callback: Callable[[OptimizeResult], Any], result: OptimizeResult) -> bool:
    try:
        answer = callback(result)
    except StopIteration:
        return True
    return answer is True or answer is np.True_


def _result(optimizer: Optimizer, message: str, success: bool = True) -> OptimizeResult:
    x, value = np.full(len(optimizer.space), np.nan), np.nan
    if np.isfinite(optimizer.y).any():
        x, value = optimizer.best()
    elif success:
        success, message = False, "No evaluation gave a finite value."
    count = len(optimizer.y)
    history = {"x_iters": optimizer.x, "func_vals": optimizer.y, "nfev": count, "nit": count}
    return OptimizeResult(
        x=x, fun=value, success=success, message=message, optimizer=optimizer, **history
    )


def _resumed(
    bounds: Any, options: dict[str, Any], checkpoint: str | PathLike[str] | None
) -> Optimizer:
    fresh = Optimizer(bounds, **options)
    if checkpoint is None or not _files.exists(checkpoint):
        return fresh
    kind, description, tensors = _files.read(checkpoint)
    if kind == Optimizer.KIND and options.get("seed") in (None, description["seed"]):
        saved = Optimizer.restore(description, tensors)
        if saved.is_like(fresh):
            return saved.to(options.get("device", "cpu"))
    raise ValueError(
        f"{checkpoint} is not a checkpoint of this search: the bounds, the options or the seed "
        "differ. Pass another path, or delete the file."
    )
