"""Uniform Spectral Growth and Convergence of Muon in LoRA-Style Matrix Factorization"""

from contextlib import nullcontext

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture
from paperclaims.fixtures.testbeds.spectral_flow import digit_means, planted
from paperclaims.impl.models.artefacts import artefact

texts = dataset_fixture("sotu_paragraphs")

GROWTH = {"beta": 1e-8, "lr": 0.002, "steps": 1800}
GRADIENT_FLOW = {"method": "gradient", "lr": 0.01, "steps": 2400, "every": 4}
# Runs stop once the gradient vanishes, which takes longer when a target lies close to L2.
SETTLING = {"beta": 1e-2, "lr": 0.005, "steps": 20_000, "every": 20, "gamma": 1e-3}
L2 = 1.0


@pytest.fixture(scope="module")
def flow():
    """The library, which imports torch."""
    from paperclaims.impl.learning import spectral_flow

    return spectral_flow


@pytest.fixture(scope="module", params=["planted", "digit_means"])
def descend(request, flow, claims_cache, scale, seed):
    """Runs the optimiser from each start. Gives the run, the target and its singular values."""
    starts = scale.count(smoke=2, quick=20, standard=50, full=500)
    target, values = planted(starts, seed) if request.param == "planted" else digit_means()

    def run(settings, **changes):
        settings = settings | changes | {"rank": len(values), "starts": starts, "seed": seed}
        arrays = artefact(
            claims_cache,
            lambda: vars(flow.factorise(target, **settings)),
            target.tolist(),
            settings,
        )
        return flow.Factorisation(**arrays), target, values

    return run


def by_value(steps, spectra):
    return {f"value_{i}": dict(zip(steps, v, strict=True)) for i, v in enumerate(spectra.T, 1)}


@claim("spectral_flow.equal_rate", kind="theorem", reported="small deviations")
def test_square_roots_grow_at_one_rate(descend, evidence, control):
    """Until the first target is near, each singular value's root has a slope within 5% of 1."""
    run, _, values = descend(GRADIENT_FLOW if control else GROWTH)
    rates = run.growth_rates(*np.sqrt(values[-1]) * np.array([0.2, 0.8]))

    for start, slopes in enumerate(rates):
        evidence.holds(abs(slopes - 1).max() < 0.05, f"start {start}: slopes {slopes}")
    evidence.exact("largest_slope_error", abs(rates - 1).max())
    roots = by_value(run.times[::20], np.sqrt(run.spectra[0, ::20]))
    evidence.curves("Spectral descent", x="time", y="root of singular value", **roots)


@claim("spectral_flow.small_first", kind="theorem", reported="reversed order")
def test_smaller_targets_are_reached_first(descend, evidence, control):
    """From every start, the times to reach 90% of each target rank exactly as the targets do."""
    from scipy.stats import kendalltau

    run, _, values = descend(GRADIENT_FLOW if control else GROWTH)
    times = run.hitting_times(values)

    for start, hits in enumerate(times):
        in_order = np.isclose(kendalltau(values, hits).statistic, 1)
        evidence.holds(in_order and np.isfinite(hits).all(), f"start {start}: times {hits}")
    evidence.exact("largest_time_error", abs(times - np.sqrt(0.9 * values)).max())
    plain, _, _ = descend(GRADIENT_FLOW)
    evidence.curves(
        "Which target is reached first",
        x="target",
        y="time to 90%",
        spectral=dict(zip(values, times[0], strict=True)),
        predicted=dict(zip(values, np.sqrt(0.9 * values), strict=True)),
        gradient_flow=dict(zip(values, plain.hitting_times(values)[0], strict=True)),
    )


@claim("spectral_flow.converges", kind="theorem", reported="almost all starts")
def test_bounded_trajectories_reach_a_global_minimum(descend, evidence, control):
    """From each random start the loss ends within 1e-8 of its least value."""
    run, target, _ = descend(SETTLING, gamma=0.0) if control else descend(SETTLING)
    # The target has the factors' rank, so the least loss is zero.
    excess = np.square(run.left @ run.right - target).sum((1, 2)) / 2

    for start, gap in enumerate(excess):
        evidence.holds(gap < 1e-8, f"start {start}: excess loss {gap:.3g}")
    evidence.exact("largest_excess_loss", excess.max())
    evidence.exact("largest_factor_norm", run.norms.max())
    worst = dict(zip(run.times, np.log10(run.losses.max(0).clip(1e-30)), strict=True))
    evidence.curves("Convergence", x="time", y="log10 of excess loss", worst_start=worst)
    norms = dict(zip(run.times, run.norms.max(0), strict=True))
    evidence.curves("The factors' size", x="time", y="Frobenius norm", largest=norms)


@claim("spectral_flow.regularized", kind="theorem", reported="global")
def test_l2_leads_to_the_soft_thresholded_target(descend, evidence, control):
    """With l2, the product's singular values end within 1e-6 of max(target - l2, 0)."""
    run, _, values = descend(SETTLING) if control else descend(SETTLING, l2=L2)
    reached = np.linalg.svdvals(run.left @ run.right)[:, : len(values)]
    errors = abs(reached - np.maximum(values - L2, 0)).max(1)

    for start, error in enumerate(errors):
        evidence.holds(error < 1e-6, f"start {start}: spectrum {reached[start]}")
    evidence.exact("largest_spectral_error", errors.max())
    evidence.curves("With l2", x="time", y="singular value", **by_value(run.times, run.spectra[0]))


@pytest.fixture(scope="module")
def tune(flow, trainee, texts, scale, seed):
    """Tunes one adapter per seed. Optimisers share each seed's start and batches."""
    from paperclaims.impl.threads import one_thread

    training, held_out = ([item.text for item in part] for part in texts.sample(3000).split(9, 1))
    settings = scale.pick(
        smoke={"steps": 2, "max_tokens": 8, "every": 1},
        quick={"steps": 20, "max_tokens": 32, "every": 4},
        standard={"steps": 30, "max_tokens": 64, "every": 5},
        full={"steps": 500, "max_tokens": 256, "every": 25, "batch": 4},
    ) | {
        "top": None if scale.name == "full" else min(2, trainee.layers),
        "held_out": held_out[: scale.pick(smoke=1, quick=2, standard=4, full=200)],
    }

    def run(optimiser, number):
        given = settings | {"seed": 1000 * seed + number}

        def build():
            with nullcontext() if scale.name == "full" else one_thread():
                tuning = flow.tune_lora(trainee, training, optimiser, **given)
            return {
                "steps": tuning.history.steps,
                "ranks": tuning.history.effective_ranks(),
                "spectra": next(iter(tuning.history.spectra.values())),
                "loss": [] if tuning.held_out_loss is None else [tuning.held_out_loss],
            }

        return artefact(trainee.cache, build, trainee.fingerprint, training, optimiser, given)

    seeds = range(scale.pick(smoke=2, quick=6, full=10))
    return lambda optimiser: {number: run(optimiser, number) for number in seeds}


@claim("spectral_flow.lora_uniform", kind="model", reported="qualitative")
def test_muon_grows_lora_products_evenly(trainee, texts, tune, evidence, control):
    """Under Muon, LoRA products' normalised effective rank is above 0.9, and above AdamW's."""
    runs = {"muon": tune("momentum" if control else "muon"), "adamw": tune("adamw")}
    ranks = [{n: run["ranks"].mean() for n, run in arm.items()} for arm in runs.values()]

    evidence.mean("effective_rank", ranks[0], better="higher").above(0.9)
    evidence.difference("gain_over_adamw", *ranks).above(0)
    evidence.mean("effective_rank_adamw", ranks[1])
    if runs["muon"][0]["loss"].size:
        # No threshold: an even spectrum promises nothing about the loss.
        losses = [{n: run["loss"][0] for n, run in arm.items()} for arm in runs.values()]
        evidence.difference("held_out_loss_over_adamw", *losses)

    steps, means = runs["muon"][0]["steps"], {}
    for name, arm in runs.items():
        mean = np.mean([run["ranks"] for run in arm.values()], axis=0)
        means[name] = dict(zip(steps, mean, strict=True))
        spectra = by_value(steps, arm[0]["spectra"])
        evidence.curves(f"First adapted layer, {name}", x="step", y="singular value", **spectra)
    evidence.curves("Evenness of growth", x="step", y="normalised effective rank", **means)
    evidence.note(steps=steps[-1], seeds=len(ranks[0]))
