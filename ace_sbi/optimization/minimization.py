"""`minimize`: a whole search in one call."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult
from tqdm.auto import tqdm

from .. import _files
from .._arrays import as_count
from .._fingerprint import fingerprint
from .._tables import pair_rows, quoted
from .._warnings import warn
from .constraints import Function, as_constraints
from .frame import MOST_DIMENSIONS
from .optimizer import Optimizer
from .space import Space


class Result(OptimizeResult):
    """SciPy's result, which can also give the history as a table."""

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each evaluation, as `Optimizer.to_dataframe` does."""
        return self.optimizer.to_dataframe()[: self.nfev]


def minimize(
    f: Callable[..., Any],
    bounds: Any,
    budget: int = 60,
    *,
    args: Any = (),
    constraints: Any = None,
    x0: Any = None,
    y0: Any = None,
    callback: Callable[[OptimizeResult], Any] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    allow_changed: bool = False,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Search a box for the minimum of an expensive function.

    Ctrl-C ends the search, and returns what it has found. If `f` or `callback` raises, the
    exception carries the result so far as its attribute `result`.

    Args:
        f: Takes a NumPy vector (D,), or else one argument for each name of the bounds, and returns
            a number. NaN, inf or None is a failed evaluation.
        bounds: A pair (low, high) for each of up to 50 dimensions, as a list or a dict by name.
        budget: The number of evaluations, with those of `x0` and of a checkpoint.
        args: A tuple of further arguments, which `f` gets after the point.
        constraints: A function of the point whose values are all at most 0 where it is allowed.
            Or, with SciPy's signs, a `NonlinearConstraint`, a `LinearConstraint` or a dict with
            "type" and "fun". Or a list of these. Each is called once for each point.
        x0: Points (n, D) to start with, which are evaluated unless `y0` (n,) holds their values.
        callback: Gets the result so far after each evaluation. It ends the search by returning
            True or raising `StopIteration`.
        checkpoint: A file that is rewritten after each evaluation. The same call goes on from it.
        allow_changed: Go on from a checkpoint although `f`, `args` or a constraint has changed.
        progress: Whether to show a progress bar.
        options: The keywords of `Optimizer`, such as `integer`, `log`, `prior` and `seed`.

    Returns:
        SciPy's result, with the best feasible point `x` (D,) and its value `fun`; the history
        `x_iters` (nfev, D) and `func_vals` (nfev,); `nfev`, `success` and `message`; and the
        `optimizer`, to go on with. If no point was feasible, `success` is False, `x` is the least
        infeasible one, and `maxcv` is its largest violation. `to_dataframe()` gives the history
        as a table.

    Example:
        >>> result = minimize(
        ...     lambda x: x[0] + x[1], [(-2, 2), (-2, 2)], 40,
        ...     constraints=lambda x: x @ x - 2, seed=0, progress=False,
        ... )
        >>> result.x.round(2).tolist()
        [-1.0, -1.0]
    """
    budget, args = as_count(budget, "budget"), args if isinstance(args, tuple) else (args,)
    optimizer = Optimizer(bounds, **options)
    objective = _of_vector(f, optimizer.space, args)
    limits = as_constraints(constraints, partial(_of_vector, space=optimizer.space))
    if checkpoint is not None:
        optimizer.fingerprint = fingerprint((f, args, constraints))
        optimizer = _resumed(optimizer, checkpoint, options, allow_changed)
    if x0 is None and y0 is not None:
        raise ValueError("y0 holds the values of the points x0. Give those too.")
    first: Any = [] if x0 is None else optimizer.space.read(x0).numpy()
    if len(first) + (y0 is not None) > budget:
        raise ValueError(
            f"The budget counts all evaluations, and x0 alone has {len(first)} points. For "
            f"{budget} further ones, pass budget={len(first) + budget}."
        )
    if y0 is not None and not len(optimizer.y):
        known = limits and [limits(x) for x in first]
        optimizer.tell(first, pair_rows(y0, "y0", x0, "x0"), known)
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
            optimizer.tell(x, objective(x.copy()), limits and limits(x))
            if checkpoint is not None:
                optimizer.save(checkpoint)
            feasible = optimizer.y[optimizer.history.feasible.numpy()]
            bar.set_postfix_str(f"lowest {feasible.min(initial=np.inf):.6g}", refresh=False)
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


def _of_vector(f: Callable[..., Any], space: Space, args: tuple[Any, ...] = ()) -> Function:
    """Return `f` as a function of one vector, whether it takes that or the bounds' names."""
    try:
        signature = inspect.signature(f)
    except ValueError:  # Compiled functions may have none.
        return lambda x: f(x, *args)
    with suppress(TypeError):
        signature.bind(None, *args)
        return lambda x: f(x, *args)

    others = [name for name in signature.parameters if name not in space.names]
    extra = dict(zip(others, args, strict=False))
    with suppress(TypeError):
        signature.bind(**dict.fromkeys(space.names), **extra)
        if len(extra) == len(args):
            kinds = [int if whole else float for whole in space.integer]
            columns = list(enumerate(zip(space.names, kinds, strict=True)))
            return lambda x: f(**{name: kind(x[i]) for i, (name, kind) in columns}, **extra)
    raise ValueError(
        f"The function takes {signature}, but it receives one NumPy vector of {len(space)} numbers"
        f"{f', and then the {len(args)} of `args`' * bool(args)}. Write `def f(x)`, or name its "
        f"arguments as in the dict of bounds: {quoted(space.names)}. Only `f` gets `args`."
    )


def _next(optimizer: Optimizer, last: bool) -> np.ndarray:
    """Ask for a point. A last, repeated one settles whether the function is noisy or rugged."""
    history = optimizer.history
    in_doubt = last and optimizer.noisy is None and history.repeats_differ() is None
    large = len(optimizer.y) > len(optimizer.space.free) > MOST_DIMENSIONS
    if in_doubt and history.feasible.any() and (large or optimizer.is_noisy()):
        return optimizer.x[history.evidence.best]
    return optimizer.ask()


def _ends(callback: Callable[[OptimizeResult], Any], result: OptimizeResult) -> bool:
    try:
        answer = callback(result)
    except StopIteration:
        return True
    return answer is True or answer is np.True_


def _result(optimizer: Optimizer, message: str, success: bool = True) -> Result:
    history, count = optimizer.history, len(optimizer.y)
    x, value, violation, fault = np.full(len(optimizer.space), np.nan), np.nan, 0.0, None
    if history.feasible.any():
        x, value = optimizer.best()
    elif (history.constraints > 0).any() or history.values.isfinite().any():
        row, fault = history.evidence.best, "No feasible point was found."
        x, value, violation = optimizer.x[row], optimizer.y[row], optimizer.constraints[row].max()
    else:
        fault = "No evaluation gave a finite value."
    if fault and success:
        success, message = False, fault
    facts = {"x_iters": optimizer.x, "func_vals": optimizer.y, "nfev": count, "nit": count}
    facts |= {"maxcv": violation} if history.constraints.numel() else {}
    return Result(x=x, fun=value, success=success, message=message, optimizer=optimizer, **facts)


def _resumed(
    fresh: Optimizer, checkpoint: str | PathLike[str], options: dict[str, Any], allow_changed: bool
) -> Optimizer:
    """Return the search in a checkpoint, or `fresh` if there is no such file yet."""
    if not _files.exists(checkpoint):
        return fresh
    kind, description, tensors = _files.read(checkpoint)
    same = kind == Optimizer.KIND and options.get("seed") in (None, description["seed"])
    if not same or not (saved := Optimizer.restore(description, tensors)).is_like(fresh):
        raise ValueError(
            f"{checkpoint} is not a checkpoint of this search: the bounds, the options or the seed "
            "differ. Pass another path, or delete the file."
        )
    if saved.fingerprint not in (None, fresh.fingerprint) and not allow_changed:
        raise ValueError(
            "The function, its `args`, a constraint, or a value or helper that they read, has "
            f"changed since {checkpoint} was written. Pass another path, or pass "
            "`allow_changed=True` to keep the old evaluations and go on all the same."
        )
    saved.fingerprint = fresh.fingerprint
    return saved.to(options.get("device"))
