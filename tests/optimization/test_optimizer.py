"""Asking, telling, saving, and going on after a break."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.optimize import Bounds
from scipy.spatial.distance import pdist

from ace_sbi import Histogram, Optimizer, load, minimize
from ace_sbi.plots import plot_regret

BOX = [(-5, 10), (0, 15)]


def bowl(x):
    return ((x - [1, 4]) ** 2).sum(-1)


def told(count=12, **options):
    optimizer = Optimizer(BOX, seed=0, **options)
    points = optimizer.ask(count)
    optimizer.tell(points, bowl(points))
    return optimizer


@pytest.mark.parametrize("acquisition", ["ei", "ts", "mes"])
@pytest.mark.parametrize("informed", [False, True])
def test_points_differ_and_lie_inside(acquisition, informed):
    optimizer = told(acquisition=acquisition) if informed else Optimizer(BOX, acquisition)
    single = optimizer.ask()
    points = np.vstack([single, optimizer.ask(), optimizer.ask(8), optimizer.ask(1)])
    assert (single.shape, single.dtype, points.shape) == ((2,), np.float64, (11, 2))
    assert pdist(points).min() > 1e-4
    assert ((points >= [-5, 0]) & (points <= [10, 15])).all()
    assert (optimizer.pending == points).all()
    optimizer.tell(points[::-1][:5].astype(np.float32), np.ones(5))
    optimizer.cancel(points[0])
    assert (optimizer.pending == points[1:6]).all()


def test_inputs_of_every_type_give_the_same_search():
    points = np.random.default_rng(0).integers(0, 10, (8, 2))
    frame = pd.DataFrame({"B ": points[:, 1], "a": points[:, 0]})
    cases = [
        (BOX, points, bowl(points)),
        (np.array(BOX), points.tolist(), bowl(points).tolist()),
        (
            Bounds(*zip(*BOX, strict=True)),
            torch.tensor(points),
            torch.tensor(bowl(points))[:, None],
        ),
        (dict(zip("ab", BOX, strict=True)), frame, pd.Series(bowl(points))),
    ]
    asked = []
    for bounds, x, y in cases:
        optimizer = Optimizer(bounds, seed=0)
        optimizer.tell(x, y)
        asked.append(optimizer.ask())
    assert (np.array(asked) == asked[0]).all()


def test_seeds_govern_and_leave_torch_alone():
    state = torch.get_rng_state()
    assert (told().ask(2) == told().ask(2)).all()
    assert torch.equal(state, torch.get_rng_state())
    firsts = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        firsts.append(Optimizer(BOX).ask().tolist())
    assert firsts[0] == firsts[1] != firsts[2]


@pytest.mark.parametrize("acquisition", ["ei", "mes"])
def test_float64_as_torchs_default(acquisition):
    expected = told(acquisition=acquisition).ask()
    torch.set_default_dtype(torch.float64)
    try:
        optimizer = told(acquisition=acquisition)
        assert optimizer.ask() == pytest.approx(expected)
        assert optimizer.predict([1, 4]).shape == (3, 1)
        assert not optimizer.is_noisy()
    finally:
        torch.set_default_dtype(torch.float32)


def test_belief_about_the_optimum():
    optimizer = told(30)
    places, values = optimizer.sample_optimum(5000, seed=0)
    assert (places.shape, values.shape) == ((5000, 2), (5000,))
    assert np.median(places, 0) == pytest.approx([1, 4], abs=0.3)
    assert values.max() <= optimizer.y.min()
    assert np.median(values) == pytest.approx(0, abs=0.5)
    low, middle, high = optimizer.predict([[1, 4], [3, 8]])
    assert (low < high).all()
    assert middle.tolist() == pytest.approx([0, 20], abs=1)
    assert list(arviz.summary(optimizer.to_inference_data(seed=0)).index) == ["x0", "x1", "value"]


def test_a_prior_acts_by_bayes_rule():
    prior = {0: stats.norm(0, 1), 1: Histogram([2, 5, 6], [1, 1])}
    plain, guided = told(4), Optimizer(BOX, prior=prior)
    guided.tell(plain.x, plain.y)
    draws = plain.sample_optimum(60_000, seed=0)[0].numpy()
    density = prior[0].pdf(draws[:, 0]) * prior[1].log_prob(draws[:, 1]).exp().numpy()
    weights = 0.9 * density + 0.1 / 15**2
    ours = guided.sample_optimum(20_000, seed=1)[0].numpy()
    for power in 1, 2:
        expected = np.average(draws**power, 0, weights)
        assert (ours**power).mean(0) == pytest.approx(expected, rel=0.08, abs=0.08)


def test_a_discrete_prior_on_an_integer_column():
    optimizer = Optimizer([(0, 30), (0, 1)], prior={0: stats.poisson(3)}, integer=[0], seed=0)
    assert optimizer.ask(3)[:, 0].max() < 9


def test_a_narrow_prior_keeps_its_shape():
    optimizer = Optimizer(BOX, prior={0: stats.norm(1, 1e-4)})
    optimizer.tell(told().x, told().y)
    draws = optimizer.sample_optimum(4000, seed=0)[0][:, 0] - 1
    assert draws[draws.abs() < 1e-3].std() == pytest.approx(1e-4, rel=0.1)


def test_threads_share_an_optimizer():
    optimizer = told()

    def step(_):
        optimizer.tell(x := optimizer.ask(), bowl(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(20)))
    assert len(np.unique(optimizer.x, axis=0)) == 32
    assert (bowl(optimizer.x) == optimizer.y).all()


def test_points_told_in_float32_are_not_asked_for_again():
    optimizer = Optimizer([(100.1, 100.2)], seed=0)
    for _ in range(12):
        optimizer.tell(x := optimizer.ask().astype(np.float32), x)
    assert len(np.unique(optimizer.x)) == 12


def test_copies_go_on_alike(tmp_path):
    optimizer = told(prior={1: stats.norm(4, 2)}, integer=[0], acquisition="ts")
    optimizer.tell([0, 0], np.nan)
    optimizer.ask()
    optimizer.save(tmp_path / "search")
    copies = (
        load(tmp_path / "search"),
        copy.deepcopy(optimizer),
        pickle.loads(pickle.dumps(optimizer)),
    )
    expected = optimizer.ask(3)
    assert all((other.ask(3) == expected).all() for other in copies)


def breaking(error, calls):
    def f(x):
        calls.append(x)
        if len(calls) == 8:
            raise error
        return bowl(x)

    return f


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, SystemExit])
def test_an_error_carries_the_evaluations(error):
    with pytest.raises(error) as caught:
        minimize(breaking(error(), []), BOX, progress=False)
    result, calls = caught.value.result, []
    assert (result.nfev, result.success) == (7, False)
    more = minimize(breaking(None, calls), BOX, 10, x0=result.x_iters, y0=result.func_vals)
    assert (len(calls), more.nfev) == (3, 10)


def test_ctrl_c_returns_the_evaluations_and_a_checkpoint_goes_on(tmp_path):
    options, calls = {"seed": 0, "checkpoint": tmp_path / "search", "progress": False}, []
    f = breaking(KeyboardInterrupt(), calls)
    with pytest.warns(UserWarning, match="Interrupted after 7"):
        assert minimize(f, BOX, 12, **options).func_vals.shape == (7,)
    resumed = minimize(f, BOX, 12, **options)
    assert len(calls) == 13
    assert (resumed.x_iters == minimize(bowl, BOX, 12, seed=0).x_iters).all()
    with pytest.raises(ValueError, match="not a checkpoint of this search"):
        minimize(f, [(0, 1)], **options)
    with pytest.raises(ValueError, match="did not begin with x0"):
        minimize(f, BOX, x0=[1, 4], y0=0, **options)


def test_callback_and_progress_bar(capsys):
    result = minimize(bowl, BOX, x0=[1, 5], callback=lambda so_far: so_far.nfev == 5)
    assert (result.nfev, result.func_vals[0]) == (5, 1)
    assert "5/60" in capsys.readouterr().err


def test_only_failures():
    result = minimize(lambda x: np.nan, BOX, 6, progress=False)
    assert (result.success, result.nfev) == (False, 6)
    assert np.isnan(result.fun)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Optimizer([(0, 1)] * 51), "51 dimensions.*at most 50"),
        (lambda: Optimizer([(0, 1), (2, 1)]), r"x1, \(2, 1\).*low below high"),
        (lambda: Optimizer([(0, 1), [False, True]]), "choice among n values"),
        (lambda: Optimizer([False, True]), "choice among n values"),
        (lambda: Optimizer({"kind": ["a", "b"]}), "suggest_categorical"),
        (lambda: Optimizer([(0, 1), [16, 32, 64]]), r"\[16, 32, 64\].*choice among n values"),
        (lambda: Optimizer([(1, 100, "log-uniform")]), r"Write \(1, 100\).*`log=`"),
        (lambda: minimize(bowl, BOX, 20, x0=np.ones((60, 2)), y0=np.ones(60)), "counts all.*=80"),
        (lambda: minimize(lambda a, n: a, BOX), "receives one NumPy vector of 2"),
        (lambda: Optimizer([(0, np.inf)]), "finite"),
        (lambda: Optimizer([(0, None)]), "finite"),
        (lambda: Optimizer([(0.3, 0.1 + 0.2)]), "too close"),
        (lambda: Optimizer(BOX, integer=[0]).tell([0.5, 1], 0), "whole numbers"),
        (lambda: Optimizer([(1.7e9, 1.7e9 + 600)]).tell(1.7e9 - 900, 0), "outside"),
        (lambda: Optimizer([0, 1, 2]), "one pair"),
        (lambda: Optimizer(BOX, log=[0]), "positive"),
        (lambda: Optimizer([(0.2, 0.8)], integer=[0]), "no whole number"),
        (lambda: Optimizer(BOX, integer=[2]), "column 2"),
        (lambda: Optimizer(BOX, integer=[True, False]), "column True"),
        (lambda: Optimizer(BOX, "ucb"), "'ei', 'ts', 'mes'"),
        (lambda: Optimizer(BOX, prior={0: stats.norm(100, 1)}), "outside its bounds"),
        (lambda: Optimizer(BOX, prior={0: stats.poisson(3)}), "`integer`"),
        (lambda: Optimizer(BOX).tell([1, 2, 3], 0), r"shape \(3,\)"),
        (lambda: Optimizer(BOX).tell([1, 20], 0), "x1 = 20, outside"),
        (lambda: Optimizer(BOX).tell([1, np.nan], 0), "x1 = nan"),
        (lambda: Optimizer(BOX).tell([1, 2], [0, 1]), "one number for each"),
        (lambda: Optimizer(BOX).ask(0), "whole number"),
        (lambda: Optimizer([(0, 3)], integer=[0]).ask(5), "holds 4 points"),
        (lambda: Optimizer(BOX).sample_optimum(5), "two different values"),
        (lambda: told().sample_optimum(5, value=1e3), "least so far"),
        (lambda: told().plot(), "one dimension"),
        (lambda: minimize(bowl, BOX, 0), "budget"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_plots():
    result = minimize(lambda x: np.log(x[0]) ** 2, {"$rate": (0.01, 9)}, 6, log=[0], seed=0)
    figure = result.optimizer.plot()
    figure.canvas.draw()
    assert figure.axes[0].lines[1].get_ydata().tolist() == result.func_vals.tolist()
    line = plot_regret({"a": [[3, np.nan, 4, 1]], "b": [[5, 2], [3]], "c": [5]}, 1).axes[0].lines[0]
    assert line.get_ydata().tolist() == [2, 2, 2, 1e-3]


def test_equal_bounds_fix_a_value(tmp_path):
    bounds, prior = [(7, 7), BOX[0], (0.1, 0.1), BOX[1]], {3: stats.norm(4, 2)}
    fixed = minimize(lambda x: bowl(x[1::2]), bounds, 12, prior=prior, log=[2], seed=0)
    plain = minimize(bowl, BOX, 12, prior={1: prior[3]}, seed=0)
    assert (fixed.x_iters[:, ::2] == [7, 0.1]).all()
    assert (fixed.x_iters[:, 1::2] == plain.x_iters).all()
    fixed.optimizer.save(tmp_path / "search")
    assert (load(tmp_path / "search").sample_optimum(5)[0][:, 0] == 7).all()
    assert minimize(np.sum, [(1, 1), (2, 2)]).func_vals.tolist() == [3]


@pytest.mark.parametrize("grid", [0.1, 5])
def test_rounded_points_do_not_stay_pending(grid):
    optimizer = Optimizer(BOX, seed=0)
    for count in 4, 1, 1, 3, 1:
        x = (optimizer.ask(count) / grid).round() * grid
        optimizer.tell(x, bowl(x))
        assert not len(optimizer.pending)
    asked = optimizer.ask()
    optimizer.tell([10 if asked[0] < 2.5 else -5, 0], 1.0)
    assert (optimizer.pending == [asked]).all()


def test_a_function_gets_args_and_may_take_the_bounds_by_name():
    def by_name(n, a, shift):
        assert isinstance(n, int)
        return bowl(np.array([a, n])) + shift

    bounds, options = dict(zip("an", BOX, strict=True)), {"integer": ["n"], "args": 3, "seed": 0}
    named = minimize(by_name, bounds, 6, **options)
    plain = minimize(lambda x, shift: bowl(x) + shift, bounds, 6, **options)
    assert (named.func_vals == plain.func_vals).all()
    assert (named.func_vals == bowl(named.x_iters) + 3).all()


def test_the_history_is_a_table_and_rows_are_paired_by_label():
    optimizer = Optimizer({"value": (0, 1), "n": (0, 9)}, integer=["n"])
    x = pd.DataFrame({"n": [1, 2], "value": [0.5, 0.25]}, index=["p", "q"])
    optimizer.tell(x, pd.Series({"q": 20.0, "p": 10.0}), pd.Series({"q": 1.0, "p": -1.0}))
    table = optimizer.to_dataframe()
    assert table.to_dict("list") == {
        "value": [0.5, 0.25],
        "n": [1, 2],
        "value_": [10, 20],
        "constraint 0": [-1, 1],
        "feasible": [True, False],
    }
    assert table["n"].dtype.kind == "i"
    assert list(minimize(bowl, BOX, 2).to_dataframe()) == ["x0", "x1", "value"]


@pytest.mark.parametrize("change", [{"args": 2}, {"f": lambda x, k: k * bowl(x) + 1}])
def test_a_checkpoint_notices_a_changed_function(tmp_path, change):
    call = {"f": lambda x, k: k * bowl(x), "bounds": BOX, "args": 1, "checkpoint": tmp_path / "run"}
    first = minimize(**call, budget=2)
    with pytest.raises(ValueError, match=r"has changed.*allow_changed=True"):
        minimize(**call | change, budget=3)
    minimize(**call | change, budget=3, allow_changed=True)
    assert (minimize(**call | change, budget=4).func_vals[:2] == first.func_vals).all()


def test_a_checkpoint_without_a_fingerprint_goes_on(tmp_path):
    told(4).save(tmp_path / "run")
    assert (minimize(bowl, BOX, 5, checkpoint=tmp_path / "run").x_iters[:4] == told(4).x).all()
