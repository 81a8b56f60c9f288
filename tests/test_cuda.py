"""Every interface on a GPU, against the CPU's answers."""

import numpy as np
import pytest
import torch
from sbi.utils import BoxUniform
from scipy import stats

from ace_sbi import ACE, Engine, ImageModel, Optimizer, Settings, fit, load, minimize
from ace_sbi.simulators import OUP, GaussianToy
from ace_sbi.tasks import gaussian_process_task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")


def trained(simulator, prior=None, device="cuda", **options):
    torch.manual_seed(0)
    theta = simulator.prior.sample((3000,))
    inference = ACE(
        prior or simulator.prior, device=device, seed=0, show_progress_bars=False, **options
    )
    inference.append_simulations(theta.cuda(), simulator(theta, seed=0).cuda())
    inference.train(max_num_epochs=40)
    return inference


@pytest.fixture(scope="module")
def oup():
    simulator = OUP()
    posterior = trained(simulator).build_posterior()
    theta = simulator.prior.sample((200,))
    return simulator, posterior, theta, simulator(theta, seed=1)


def test_the_posterior_is_near_the_exact_one(oup):
    simulator, posterior, theta, x = oup
    exact = [simulator.exact_posterior(b).log_prob(a) for a, b in zip(theta, x, strict=True)]
    scores = posterior.log_prob_batched(theta.cuda(), x.cuda())
    assert scores.is_cuda
    assert torch.cat(exact).mean() - scores.mean().cpu() < 0.2
    assert not posterior.sample(9, x[0], seed=0).equal(posterior.sample(9, x[0], seed=1))
    assert posterior.sample(9, x[0], seed=0).equal(posterior.sample(9, x[0], seed=0))


def test_a_posterior_moves_between_devices_with_the_same_answers(oup, tmp_path):
    _, posterior, theta, x = oup
    posterior.save(tmp_path / "file")
    gaps = x[0].where(torch.arange(25) % 3 > 0, torch.nan)
    prior = {0: stats.norm(float(theta[0, 0].clamp(0.5, 1.5)), 0.15)}

    def answers(one):
        yield one.log_prob(theta, gaps)
        yield one.log_likelihood(x[0], theta[:1])
        yield one.map(x[0])
        yield one.sample_batched(20_000, x[:3], seed=0).mean(0)
        yield one.with_prior(prior).sample(4000, gaps, seed=0).mean(0)
        yield one.given({0: theta[0, 0]}).sample(4000, gaps, seed=0).mean(0)
        yield one.predict(4000, gaps, seed=0).mean(0)
        yield one.simulate(theta[:1].expand(4000, -1), seed=0).mean(0)
        yield torch.tensor(one.check(x[0]).p_value)
        yield one.diagnose(seed=0).coverage(0.9)

    expected = list(answers(load(tmp_path / "file")))
    there = load(tmp_path / "file").to("cuda")
    for one in (posterior, there, load(tmp_path / "file").to("cuda").to("cpu")):
        for answer, truth in zip(answers(one), expected, strict=True):
            torch.testing.assert_close(answer.cpu(), truth, atol=0.08, rtol=0.01)
    assert there.set_default_x(x[0]).sample(3).is_cuda


def test_a_prior_on_the_cpu_follows_the_network(oup):
    _, posterior, theta, x = oup
    theta = theta.cuda()
    assert posterior.prior.sample((3,)).is_cuda
    assert posterior.prior.log_prob(theta).is_cuda
    potential = posterior.potential_fn.bind(x[:1].cuda())
    torch.testing.assert_close(potential(theta), posterior.log_prob(theta, x[0]))


def test_trials_rounds_and_a_prior_on_the_device():
    simulator = GaussianToy(num_points=30)
    ends = simulator.prior.base_dist
    inference = trained(
        simulator, BoxUniform(ends.low, ends.high, device="cuda"), exchangeable=True
    )
    x = simulator(simulator.prior.mean, seed=3)
    proposal = inference.build_posterior().set_default_x(x)
    theta = proposal.sample(2000, seed=0)
    inference.append_simulations(theta, simulator(theta, seed=4), proposal).train(max_num_epochs=9)
    draws, exact = inference.build_posterior().sample(4000, x).cpu(), simulator.exact_posterior(x)
    assert ((draws.mean(0) - exact.mean).abs() < 0.5 * exact.stddev).all()


def test_recorded_steps_train_as_the_cpu_does(tmp_path):
    task, settings = gaussian_process_task(), Settings(steps=30, batch_size=16, check_every=10)
    runs = [fit(task, settings, device=d, seed=0, progress=False) for d in ("cpu", "cuda")]
    np.testing.assert_allclose(*(run.history.training_loss for run in runs), rtol=0.01)
    x, places = torch.randn(2, 3, 12)
    x[:, 8:] = torch.nan
    engine = Engine(runs[1].network)
    there = engine.condition(x, places).log_predictive(torch.zeros_like(x))
    here = engine.to("cpu").condition(x, places).log_predictive(torch.zeros_like(x))
    torch.testing.assert_close(there, here, atol=1e-3, rtol=1e-3, equal_nan=True)


def test_a_checkpoint_resumes_on_the_device(tmp_path, monkeypatch):
    task, settings = gaussian_process_task(), Settings(steps=30, batch_size=16, check_every=10)
    options = {"device": "cuda", "seed": 0, "progress": False}
    unbroken, batch, calls = fit(task, settings, **options), task.batch, iter(range(25))
    monkeypatch.setattr(task, "batch", lambda *arguments: (next(calls), batch(*arguments))[1])
    with pytest.raises(StopIteration):
        fit(task, settings, checkpoint=tmp_path / "run", **options)
    monkeypatch.undo()
    resumed = fit(task, settings, checkpoint=tmp_path / "run", **options)
    np.testing.assert_allclose(*(r.history.validation_loss for r in (unbroken, resumed)), rtol=1e-3)


@pytest.mark.parametrize("shape", [(8, 8), (24, 24, 3)])
def test_images(shape):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=400)
    noise = generator.integers(40, size=(400, *shape))
    images = (noise + 150 * labels.reshape(-1, *[1] * len(shape))).astype(np.uint8)
    model = ImageModel.fit(images, labels, steps=200, device="cuda", seed=0, progress=False)
    observed = generator.random((400, *shape[:2])) < 0.3
    assert (model.classify(images, observed)["label"].argmax(1).numpy() == labels).all()
    assert model.generate([1, 1], seed=0).float().mean() > 130
    there, here = model.complete(images, observed), model.to("cpu").complete(images, observed)
    torch.testing.assert_close(there, here, atol=0.5, rtol=0)


@pytest.mark.parametrize("acquisition", ["ei", "ts", "mes"])
def test_optimisation(acquisition):
    options = {"acquisition": acquisition, "prior": {0: stats.norm(0, 0.3)}, "device": "cuda"}
    result = minimize(lambda x: (x**2).sum(), [(-1, 2), (-2, 1)], budget=30, seed=0, **options)
    assert result.fun < 0.05
    optimizer = Optimizer([(-1, 2)], device="cuda")
    optimizer.tell([[-1], [0.3], [1], [2]], [1, 0.1, 1, 4])
    there, here = optimizer.predict([[0.5]]), optimizer.to("cpu").predict([[0.5]])
    torch.testing.assert_close(there, here, atol=1e-2, rtol=0)
