"""Saved posteriors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scipy import stats

from ace_sbi import ACEPosterior, Histogram, load
from ace_sbi._files import FORMAT_VERSION

FORMATS = Path(__file__).parent / "formats"

IN_A_NEW_PROCESS = """
import json, sys
import ace_sbi
assert "sbi" not in sys.modules
posteriors = [ace_sbi.load(path) for path in sys.argv[1:]]
draws = [posterior.sample(20, seed=1) for posterior in posteriors]
print(json.dumps([[d.tolist(), p.log_prob(d).tolist()] for d, p in zip(draws, posteriors)]))
"""


def test_a_new_process_draws_and_scores_identically(posterior, shift, tmp_path):
    posterior.set_default_x(shift.x)
    changed = posterior.with_prior({"a": Histogram([0, 0.3, 0.5], [1, 2])}).given({"b": -0.4})
    joint = posterior.with_prior(
        stats.multivariate_normal([0.3, -0.4], [[0.02, 0.01], [0.01, 0.02]])
    )
    expected = []
    for number, each in enumerate((posterior, changed, joint)):
        each.save(tmp_path / str(number))
        draws = each.sample(20, seed=1)
        expected.append([draws.tolist(), each.log_prob(draws).tolist()])
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, *sorted(tmp_path.iterdir())]
    assert json.loads(subprocess.check_output(command)) == expected


def test_a_loaded_posterior_is_whole(posterior, shift, tmp_path):
    posterior.save(tmp_path / "file")
    loaded = ACEPosterior.load(tmp_path / "file")
    assert loaded.parameter_names == ["a", "b"]
    assert loaded.check(shift.x).p_value == posterior.check(shift.x).p_value
    assert torch.equal(loaded.simulate(shift.x, seed=0), posterior.simulate(shift.x, seed=0))
    assert torch.equal(loaded.diagnose(seed=0).ranks, posterior.diagnose(seed=0).ranks)


def test_custom_prior_must_be_supplied_again(train, shift, tmp_path):
    class Tilted:
        def sample(self, shape=()):
            return torch.randn(*shape, 2).cumsum(-1)

        def log_prob(self, theta):
            return -(theta[..., 0] ** 2 + (theta[..., 1] - theta[..., 0]) ** 2) / 2

    theta = Tilted().sample((300,))
    posterior = train(Tilted(), theta, shift.simulate(theta), epochs=1)
    with pytest.warns(UserWarning, match=r"load\(path, prior=...\)"):
        posterior.save(tmp_path / "file")
    with pytest.raises(ValueError, match=r"load\(path, prior=...\)"):
        load(tmp_path / "file")
    loaded = load(tmp_path / "file", prior=Tilted())
    assert torch.equal(loaded.log_prob(theta, shift.x), posterior.log_prob(theta, shift.x))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_still_give_their_answers(version):
    expected = json.loads((FORMATS / f"{version}.json").read_text())
    posterior = load(FORMATS / f"{version}.safetensors")
    assert posterior.parameter_names == expected["names"]
    # A correction's normaliser is a Monte Carlo estimate, whose draws a later release may change.
    assert posterior.log_prob(expected["theta"]).tolist() == pytest.approx(
        expected["log_prob"], abs=0.03 if posterior.posterior_estimator.correction else 1e-3
    )
    likelihood = posterior.log_likelihood(posterior.default_x, expected["theta"])
    assert likelihood.tolist() == pytest.approx(expected["log_likelihood"], abs=1e-3)


@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_a_trainer_of_every_format_goes_on(version):
    expected = json.loads((FORMATS / f"{version}.json").read_text())
    inference = load(FORMATS / f"trainer-{version}.safetensors")
    theta, x, _ = inference.get_simulations()
    scores = inference.build_posterior().log_prob(expected["theta"], x[0])
    assert scores.tolist() == pytest.approx(expected["log_prob"], abs=0.03)
    inference.append_simulations(theta[:50], x[:50]).train(max_num_epochs=1)
    assert len(inference.summary["epochs_trained"]) == 2
