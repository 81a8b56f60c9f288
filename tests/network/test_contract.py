"""One contract over every shape of task: series, trials, points at locations, image patches."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from scipy import stats

from ace_sbi import Architecture, Engine, Grid, Kind, Points, Settings, Task, fit, load
from ace_sbi.network.embeddings import PatchEmbedding, PointEmbedding, SeriesEmbedding
from ace_sbi.training import LogLoss
from ace_sbi.training.learner import Learner
from ace_sbi.training.processes import ProcessGroup
from ace_sbi.variables import Data

LATENTS = {"label": stats.randint(0, 3), "level": stats.uniform(-1, 2), "other": stats.norm()}
GREY = Kind.lattice(0, 255)
SHAPES = {
    "series": (Grid((7,), (2,)), (7,), SeriesEmbedding),
    "long series": (Grid((40,), (2,), channels=2), (40, 2), partial(SeriesEmbedding, summaries=4)),
    "trials": (Points(independent=True), (9,), partial(PointEmbedding, summaries=4)),
    "points": (Points(((0, 1), (0, 1), (0, 1))), (9,), PointEmbedding),
    "image": (Grid((6, 5), (2, 2), channels=3), (6, 5, 3), partial(PatchEmbedding, halo=1)),
}


@pytest.fixture(scope="module", params=SHAPES)
def fitted(request):
    layout, shape, embedding = SHAPES[request.param]

    def generate(latents):
        level = (latents["label"] + latents["level"] / 4).view(-1, *[1] * len(shape))
        x = level + 0.3 * torch.randn(len(level), *shape)
        x = (60 + 60 * x).round().clamp(0, 255) if request.param == "image" else x
        return (x, torch.rand(len(x), 9, 3)) if request.param == "points" else (x, None)

    task = Task(
        LATENTS,
        generate,
        layout,
        kind=GREY if request.param == "image" else None,
        architecture=Architecture(width=16, layers=2, heads=2, embedding=embedding),
    )
    network = fit(
        task, Settings(steps=200, batch_size=32, learning_rate=0.01), seed=0, progress=False
    ).network
    torch.manual_seed(0)
    latents = {latent.name: latent.prior.draw(60) for latent in task.latents}
    return task, Engine(network), torch.stack(list(latents.values()), 1), *generate(latents)


def test_the_label_is_learnt_from_masked_data(fitted):
    _, engine, latents, x, locations = fitted
    x = x.masked_fill(torch.rand(x.shape) < 0.3, torch.nan)
    draws = engine.condition(x, locations).sample(50, seed=0)
    assert (draws[..., 0] == latents[:, 0]).double().mean() > 0.8


def test_hidden_data_are_drawn_near_the_truth_and_the_rest_kept(fitted):
    task, engine, _, x, locations = fitted
    hidden = torch.rand(x.shape) < 0.4
    draws = engine.condition(x.masked_fill(hidden, torch.nan), locations).predict(4, seed=0)
    assert (draws[:, ~hidden] == x[~hidden]).all()
    assert (draws.mean(0) - x)[hidden].std() < 0.7 * x.std()
    assert (draws % 1 == 0).all() == bool(task.schema.scale.step.any())


def test_training_and_inference_score_one_distribution(fitted):
    task, engine, latents, x, locations = fitted
    schema = task.schema
    batch = Data(*schema.layout.arrange(x, locations), latents).encode_examples(schema)
    z = schema.encode_latents(latents)
    slopes = sum(v.log_jacobian(latents[:, i], z[:, i]) for i, v in enumerate(schema.latents))
    scores = engine.condition(x, locations).log_prob(latents[None])[0]
    torch.testing.assert_close(
        scores, slopes - LogLoss()(engine.network, batch), rtol=1e-4, atol=1e-4
    )


def test_hidden_values_never_reach_the_network(fitted):
    task, engine, *_ = fitted
    batch = task.batch(32, torch.Generator().manual_seed(0))
    spoiled = replace(
        batch,
        features=batch.features.where(batch.context[..., None], 5.0),
        latents=batch.latents.where(batch.latent_context, 1.0),
    )
    one, other = engine.network(batch), engine.network(spoiled)
    assert torch.equal(one.latents, other.latents)
    assert torch.equal(one.data.parameters, other.data.parameters)


def test_a_problem_does_not_depend_on_its_batch(fitted):
    _, engine, _, x, locations = fitted
    context = x.masked_fill(torch.rand(x.shape) < 0.5, torch.nan)
    together = engine.condition(context, locations).log_predictive(x)[:1]
    alone = engine.condition(context[:1], None if locations is None else locations[:1])
    torch.testing.assert_close(
        alone.log_predictive(x[:1]), together, rtol=1e-4, atol=1e-4, equal_nan=True
    )


def test_saved_engine_is_the_same(fitted, tmp_path):
    _, engine, latents, x, locations = fitted
    engine.save(tmp_path / "file")
    expected = engine.log_likelihood(latents, x, locations)
    assert torch.equal(load(tmp_path / "file").log_likelihood(latents, x, locations), expected)


def test_wrong_shape_is_named(fitted):
    _, engine, _, x, locations = fitted
    with pytest.raises(ValueError, match=r"x has shape .* was expected"):
        engine.condition(x[..., None, None], locations)


def test_the_fixed_shapes_of_a_gpu_give_the_same_loss(fitted, monkeypatch):
    task, engine, *_ = fitted
    batch = task.batch(32, torch.Generator().manual_seed(0))
    expected = LogLoss()(engine.network, batch)
    monkeypatch.setattr("ace_sbi.network.masks._may_look", lambda mask: False)
    torch.testing.assert_close(LogLoss()(engine.network, batch), expected, rtol=1e-4, atol=1e-4)


def test_a_training_step_never_reads_a_value(fitted, monkeypatch):
    """A CUDA graph cannot wait for one. Tensors on the meta device have none to read."""
    task, engine, *_ = fitted
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())
    batch = task.batch(8, torch.Generator().manual_seed(0))
    learner = Learner(
        task, deepcopy(engine.network).requires_grad_(), Settings(), ProcessGroup(False, "meta")
    )
    learner.optimizers[1].step = lambda: None  # torch has no fused AdamW there.
    learner.descend(batch, 0.01, 0.01, 0)
    assert learner.total.is_meta


def test_a_belief_keeps_its_own_copy_of_the_data(fitted):
    _, engine, latents, x, locations = fitted
    mine = x.double().clone()
    belief = engine.condition(mine, locations)
    mine.zero_()
    assert belief.log_prob(latents[None]).equal(
        engine.condition(x, locations).log_prob(latents[None])
    )
