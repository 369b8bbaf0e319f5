import copy

import numpy as np
import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from scipy.linalg import fractional_matrix_power, polar
from torch import nn

from paperclaims.fixtures.testbeds.spectral_flow import planted
from paperclaims.impl.errors import InputError
from paperclaims.impl.learning import spectral_flow as flow
from paperclaims.impl.learning.spectral_flow import SpectralDescent, factorise

(TARGET,), VALUES = planted(1, 101)


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def stepped(optimiser, parameter, seeds):
    for seed in seeds:
        parameter.grad = normal(*parameter.shape, seed=seed).to(parameter)
        optimiser.step()
    return parameter


def test_orthogonalising_matches_the_inverse_root_and_tends_to_the_polar_factor():
    g = normal(7, 3)
    smooth = g.numpy() @ fractional_matrix_power((g.T @ g).numpy() + 0.5 * np.eye(3), -0.5)
    np.testing.assert_allclose(flow.orthogonalise(g, 0.5), smooth)
    np.testing.assert_allclose(flow.orthogonalise(g, 1e-20), polar(g.numpy())[0])
    assert not flow.orthogonalise(torch.zeros(3, 2, dtype=torch.bfloat16), 1e-200).any()


def test_roots_grow_linearly_and_small_targets_come_first():
    run = factorise(TARGET, 5, beta=1e-8, lr=0.002, steps=1400)
    np.testing.assert_allclose(run.growth_rates(0.2 * 0.7**0.5, 0.8 * 0.7**0.5), 1, atol=1e-4)
    hits = run.hitting_times(VALUES)[0]
    np.testing.assert_allclose(hits, [2.682, 2.120, 1.642, 1.162, 0.794], atol=0.003)
    np.testing.assert_allclose(run.spectra[0, 300] / run.spectra[0, 150], 4, rtol=0.02)


def test_gradient_flow_reaches_large_targets_first():
    run = factorise(TARGET, 5, method="gradient", lr=0.01, steps=800, every=5)
    np.testing.assert_allclose(run.hitting_times(VALUES)[0], [1.1, 1.7, 2.9, 6, np.inf], rtol=0.2)


@pytest.mark.parametrize("l2", [0, 1])
def test_the_loss_falls_to_its_minimum(l2):
    run = factorise(TARGET, 5, l2=l2, every=50, tolerance=1e-14)
    best = np.maximum(VALUES - l2, 0)
    least = np.square(VALUES - best).sum() / 2 + l2 * best.sum()
    assert run.losses[0, -1] == pytest.approx(least, abs=1e-13)
    np.testing.assert_allclose(run.spectra[0, -1], best, atol=1e-13)
    assert np.diff(run.losses).max() < 1e-12


def test_a_tiny_beta_chatters_and_a_zero_start_stays():
    assert factorise(TARGET, 5, beta=1e-8, steps=900, every=100).losses[0, -1] > 1e-6
    assert not factorise(TARGET, 5, gamma=0).spectra.any()


def test_each_factor_is_orthogonalised_alone_and_at_once():
    before, after = (factorise(TARGET, 5, steps=n, gamma=0.3, beta=1e-20) for n in (3, 4))
    a, b = before.left[0], before.right[0]
    np.testing.assert_allclose(after.left[0], a - 0.005 * polar((a @ b - TARGET) @ b.T)[0])
    np.testing.assert_allclose(after.right[0], b - 0.005 * polar(a.T @ (a @ b - TARGET))[0])


def test_muon_follows_its_recipe_and_momentum_points_the_same_way():
    muon, ours = torch.zeros(4, 12), torch.zeros(4, 12)
    stepped(flow.OPTIMISERS["muon"]([muon], lr=1), muon, range(3))
    stepped(SpectralDescent([ours], lr=1, momentum=0.95), ours, range(3))
    velocity = iterated = exact = 0
    for g in (normal(4, 12, seed=seed).numpy() for seed in range(3)):
        velocity = 0.95 * velocity + g
        x = (g + 0.95 * velocity) / np.linalg.norm(g + 0.95 * velocity)
        exact = exact - polar(x)[0]
        for _ in range(5):
            x = 3.4445 * x - 4.7750 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
        iterated = iterated - x
    np.testing.assert_allclose(muon, iterated, atol=0.06)  # torch iterates in bfloat16
    np.testing.assert_allclose(ours, exact, atol=1e-5)


def test_training_resumes_from_a_state_dict():
    whole = normal(4, 3)
    first = SpectralDescent([whole], 0.1, momentum=0.9, l2=0.1)
    resumed = stepped(first, whole, [1, 2]).clone()
    second = SpectralDescent([resumed])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(stepped(first, whole, [3]), stepped(second, resumed, [3]))


def test_groups_schedulers_closures_and_other_shapes():
    matrix, kernel, bias, unused = (
        torch.zeros(shape, requires_grad=True) for shape in [(3, 2), (2, 3, 2), (4,), (2, 2)]
    )
    others = {"params": [kernel, bias], "lr": 0.4, "reshape": "flatten"}
    optimiser = SpectralDescent([{"params": [matrix, unused]}, others], lr=0.2)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)

    def closure():
        optimiser.zero_grad()
        loss = 7 + sum((p * normal(*p.shape)).sum() for p in (matrix, kernel, bias))
        loss.backward()
        return loss

    assert optimiser.step(closure) == 7
    schedule.step()
    optimiser.step(closure)
    for moved, size in ((matrix, 0.3), (kernel.flatten(1), 0.6), (bias[None], 0.6)):
        np.testing.assert_allclose(np.linalg.svdvals(moved.detach()), size, rtol=1e-5)
    assert not unused.any()


def test_a_bad_gradient_changes_nothing():
    good, bad = torch.zeros(2, 2), torch.zeros(2, 2)
    good.grad, bad.grad = torch.eye(2), torch.full((2, 2), torch.nan)
    optimiser = SpectralDescent([good, bad], momentum=0.9)
    with pytest.raises(InputError, match="not finite"):
        optimiser.step()
    assert not good.any()
    assert not any(optimiser.state.values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpectralDescent([torch.zeros(3)]), "not a matrix"),
        (lambda: SpectralDescent([torch.zeros(3)], reshape="stack"), "not a matrix"),
        (lambda: SpectralDescent([torch.eye(2)], beta=0), "beta"),
        (lambda: SpectralDescent([{"params": [torch.eye(2)], "lr": np.nan}]), "lr"),
        (lambda: SpectralDescent([{"params": [torch.eye(2)], "weight_decay": 1}]), "use l2"),
        (lambda: factorise([[np.nan]], 1), "finite"),
        (lambda: factorise(TARGET, 16), "rank"),
        (lambda: flow.track_spectrum(nn.Linear(2, 2)), "no LoRA"),
        (lambda: flow.effective_rank([]), "spectrum"),
        (lambda: flow.tune_lora(None, ["a", " "]), "blank"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_effective_rank():
    ranks = flow.effective_rank([[3, 3, 3], [5, 0, 0], [2, 1, 1], [0, 0, 0]])
    np.testing.assert_allclose(ranks, [1, 1 / 3, 2**1.5 / 3, np.nan])


def test_spectra_are_those_of_the_update_that_peft_merges():
    layers = nn.Sequential(nn.Linear(7, 2), nn.Embedding(9, 5), nn.Conv2d(2, 6, 3))
    config = LoraConfig(r=3, lora_alpha=5, target_modules=["0", "1", "2"], init_lora_weights=False)
    model = get_peft_model(layers, config)
    spectra = flow.lora_spectra(model)
    assert len(spectra) == 3
    for name, values in spectra.items():
        update = model.get_submodule(name).get_delta_weight("default").detach().flatten(1)
        np.testing.assert_allclose(values, np.linalg.svdvals(update)[:3], atol=1e-5)


def test_a_language_model_is_tuned_tracked_and_saved(tmp_path):
    texts = ["the cat sat on the mat"]
    run = flow.tune_lora(tiny.model(), texts, held_out=texts, top=1, rank=2, steps=4, every=2)
    assert run.held_out_loss < run.losses[0]
    run.tuner.optimizer.step()
    run.history.save(tmp_path / "spectra")
    history = flow.SpectrumHistory.load(tmp_path / "spectra")
    assert history.steps == run.history.steps == [2, 4]
    np.testing.assert_array_equal(history.effective_ranks(), run.history.effective_ranks())


def test_a_factorisation_is_saved(tmp_path):
    run = factorise(TARGET, 2, steps=3)
    run.save(tmp_path / "run")
    np.testing.assert_equal(vars(flow.Factorisation.load(tmp_path / "run")), vars(run))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layers_weight_can_be_the_target(dtype):
    weight = nn.Parameter(torch.diag(torch.tensor([2, 1], dtype=dtype)))
    assert factorise(weight, 1, steps=1).losses[0, 0] == 2.5


@pytest.mark.parametrize("change", [{"target": [[1, 2], [3]]}, {"rank": 2.0}, {"steps": 1e3}])
def test_ragged_targets_and_float_counts_are_refused(change):
    with pytest.raises(InputError):
        factorise(**{"target": TARGET, "rank": 2} | change)


def test_the_last_step_of_a_tuning_is_recorded():
    assert flow.tune_lora(tiny.model(), ["The cat"], "adamw", steps=2).history.steps == [2]
