"""Uncovering the latent structure of interwoven population and temporal codes"""

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture
from paperclaims.fixtures.testbeds import burst_factors as testbed
from paperclaims.impl.interpretability import burst_factors as mfa
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.progress import track

population = dataset_fixture("population_spikes")
single_neuron = dataset_fixture("single_neuron_trials")
ANGLES, BATCH, WIDTH = (0, 45, 90), 5, 0.25


def by_id(values):
    return dict(enumerate(values.tolist()))


def recipe_at(scale):
    return scale.pick(smoke=mfa.Recipe(60, 0.1, 0.1, 50), quick=mfa.FAST, full=mfa.PAPER)


@pytest.fixture
def recovery(scale, seed, claims_cache):
    """The two-step estimator's scores on each replicate at one angle."""
    count = scale.count(smoke=5, quick=40, standard=150)
    neurons = scale.pick(smoke=40, quick=200)

    def scores(angle, burst_rms=0.2, shuffle=False, choose=False):
        def one(replicate):
            rng = np.random.default_rng([seed, angle, replicate])
            truth = testbed.at_angle(rng, angle, burst_rms=burst_rms, neurons=neurons)
            counts = truth.shuffled(rng) if shuffle else (truth.events, truth.bursts)
            if choose:
                blocks = np.arange(len(truth.events)) // 100
                dims = mfa.choose_dimensions(*counts, blocks, estimator="two_step", most=3)
                return {"true_dimensions": dims == (1, 1)}
            fit = mfa.TwoStep.fit(*counts)
            return {
                "mfa": mfa.explained(truth.burst_latent, np.hstack(fit.latents(*counts))),
                "rates": mfa.explained(truth.burst_latent, mfa.rate_factors(truth.spikes, 2)),
                "event": mfa.subspace_error(truth.event_loadings, fit.event.loadings),
                "burst": mfa.subspace_error(truth.burst_loadings, fit.burst.loadings),
            }

        def build():
            rows = [one(replicate) for replicate in track(range(count), "replicates")]
            return {name: [row[name] for row in rows] for name in rows[0]}

        inputs = (seed, count, neurons, angle, burst_rms, shuffle, choose)
        return {k: by_id(v) for k, v in artefact(claims_cache, build, *inputs).items()}

    return scores


@pytest.fixture
def coding(scale, seed, claims_cache):
    """The variational test on generated spike trains, fitted a batch of datasets at a time."""
    recipe = recipe_at(scale)

    def outcomes(count, burst_sd, null="null"):
        def batch(start):
            def build():
                rng = np.random.default_rng([seed, start, burst_sd > 0])
                trains = [testbed.rate_driven(rng, burst_sd).spike_times() for _ in range(BATCH)]
                events, bursts = np.stack([mfa.count_events(*one) for one in trains], axis=1)
                trials = np.arange(events.shape[1]) // 5
                options = {"null": null, "held_out": 0.25, "recipe": recipe}
                result = mfa.detect_burst_coding(
                    events, bursts, trials, dims=(1, 1), seed=seed + start, **options
                )
                return {"detected": result.detected, "gain": result.gain.mean(-1)}

            return artefact(claims_cache, build, seed, start, burst_sd, null, repr(recipe))

        parts = [batch(start) for start in track(range(0, count, BATCH), "datasets")]
        return [by_id(np.hstack([p[k] for p in parts])[:count]) for k in ("detected", "gain")]

    return outcomes


@claim("burst_factors.rates_obscure", kind="method", basis="stand_in", reported="qualitative")
def test_spike_counts_alone_lose_the_burst_factor(recovery, evidence, control):
    """Where event and burst loadings overlap, MFA explains more of the burst latent than rates."""
    lines = {"mfa": {}, "rates": {}}
    for angle in ANGLES:
        scores = recovery(angle, burst_rms=0.0 if control else 0.2)
        gain = evidence.difference(
            f"r2_gain_{angle}", scores["mfa"], scores["rates"], better="higher"
        )
        if angle < 90:
            gain.above(0.1)
        for method, line in lines.items():
            line[angle] = evidence.mean(f"r2_{method}_{angle}", scores[method]).value
    evidence.curves("The burst latent", x="degrees between loadings", y="R squared", **lines)


@claim("burst_factors.recovers_structure", kind="method", basis="stand_in", reported="qualitative")
def test_subspaces_and_dimensions_are_recovered(recovery, evidence, control):
    """Both sets of loadings are found, and cross-validation picks one factor for each."""
    for angle in ANGLES:
        scores = recovery(angle, shuffle=control)
        for part in ("event", "burst"):
            evidence.mean(f"{part}_error_{angle}", scores[part], better="lower").below(0.2)
    right = recovery(0, shuffle=control, choose=True)["true_dimensions"]
    evidence.rate("true_dimensions", right, better="higher").at_least(0.8)


@claim("burst_factors.detects_coding", kind="method", basis="stand_in", reported="qualitative")
def test_a_burst_code_is_detected(coding, scale, evidence, control):
    """With a planted burst factor, the hybrid model beats the null on held-out trials."""
    detected, gain = coding(scale.count(smoke=5, quick=30, standard=150), 0.0 if control else 0.4)
    evidence.rate("detected", detected, better="higher").above(0.7)
    evidence.mean("nats_per_bin", gain, better="higher")


@claim("burst_factors.test_calibrated", kind="method", basis="stand_in", reported="qualitative")
def test_rate_driven_bursts_raise_no_alarm(coding, scale, evidence, control):
    """Bursts that only follow the event rate are seldom taken for a code."""
    count = scale.count(smoke=5, quick=60, standard=250)
    detected, gain = coding(count, 0.0, "independent" if control else "null")
    evidence.rate("false_alarms", detected, better="lower").below(0.1)
    evidence.mean("nats_per_bin", gain)


@claim("burst_factors.real_recordings", kind="method", reported="hybrid beats null")
def test_burst_factors_predict_a_recording(
    population, scale, seed, claims_cache, evidence, control
):
    """In a recorded population, the hybrid model beats the null on held-out trials."""
    options = {"recipe": recipe_at(scale), "seed": seed}

    def compare(null_dims=None):
        def build():
            # Padded, so that numbered trials sort in the order of the recording.
            rows = ((spike.neuron, spike.time, spike.trial.zfill(12)) for spike in population)
            events, bursts, trials = mfa.count_table(*zip(*rows, strict=True), width=WIDTH)
            if null_dims:
                null = mfa.MFA.fit(events, bursts, null_dims, model="null", **options)
                bursts = null.resample_bursts(events, seed=seed)
            result = mfa.detect_burst_coding(events, bursts, trials, dims=null_dims, **options)
            held = np.unique(trials).searchsorted(result.trials)
            return {"trials": held, "gain": result.gain, "dims": result.dims}

        return artefact(claims_cache, build, population.digest, repr(options), null_dims)

    result = compare(tuple(compare()["dims"].tolist())) if control else compare()
    gain = dict(zip(result["trials"].tolist(), result["gain"].tolist(), strict=True))
    evidence.mean("nats_per_bin", gain, better="higher").above(0)
    evidence.note(event_factors=result["dims"][0], burst_factors=result["dims"][1])


@claim("burst_factors.single_neuron", kind="method", reported="the paper's premise")
def test_one_neurons_bursts_add_to_its_rate(single_neuron, evidence, rng, control):
    """A recorded neuron's events and bursts tell conditions apart better than its spike count."""
    trials = sorted(single_neuron, key=lambda trial: trial.id)
    trains = [np.array(trial.times) for trial in trials]
    if control:
        trains = [testbed.scattered(train, WIDTH, rng) for train in trains]
    edges = WIDTH * np.arange(min(trial.duration for trial in trials) // WIDTH + 1)
    gain = mfa.condition_gain(trains, [trial.condition for trial in trials], edges)
    by_trial = {trial.id: nats for trial, nats in zip(trials, gain.tolist(), strict=True)}
    evidence.mean("nats_per_bin", by_trial, better="higher").above(0)
    evidence.note(scope="one neuron, no population factors")
