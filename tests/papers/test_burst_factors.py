import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from paperclaims.fixtures.datasets.burst_factors import POPULATION
from paperclaims.fixtures.scales import Scale
from paperclaims.fixtures.testbeds import burst_factors as testbed
from paperclaims.impl.errors import InputError
from paperclaims.impl.interpretability import burst_factors as mfa
from paperclaims.impl.interpretability.burst_factors import counts, inference, marginal
from paperclaims.impl.models.cache import Cache
from paperclaims.reports.evidence import Evidence
from paperclaims.reports.verdicts import decide
from paperclaims.suites.interpretability import test_burst_factors as suite

CODED = testbed.rate_driven(np.random.default_rng(100), 0.4, neurons=20, bins=400)
COUNTS = CODED.events, CODED.bursts


@pytest.fixture(scope="module")
def fitted():
    return mfa.MFA.fit(*COUNTS, recipe=mfa.FAST)


def test_a_run_is_one_event_in_the_bin_of_its_first_spike():
    train = [0.26, 0.24, 0.25, 0.1, 0.115, 0.4, 0.5]
    events, bursts = mfa.count_events([train, []], [0, 0.25, 0.5])
    assert events.tolist() == [[3, 0], [1, 0]] and bursts.tolist() == [[1, 0], [0, 0]]
    assert np.array_equal(mfa.count_events(*CODED.spike_times()), COUNTS)


@pytest.mark.parametrize("start", [0, 100.3])
def test_a_tables_clock_may_restart_or_run_on(start):
    time = [0, 0.3, 0.305, 0.5, start + 0.26, start]
    events, bursts, trials = mfa.count_table(list("abbaab"), time, [1, 1, 1, 1, 2, 2])
    assert events.tolist() == [[1, 0], [0, 1], [0, 1]] and bursts.sum() == bursts[1, 1] == 1
    assert trials.tolist() == [1, 1, 2]


def test_factor_analysis_matches_scikit_learn():
    from sklearn.decomposition import FactorAnalysis

    roots, ours = np.sqrt(CODED.events), mfa.TwoStep.fit(*COUNTS).event
    theirs = FactorAnalysis(1, tol=1e-6, svd_method="lapack").fit(roots)
    assert ours.log_density(roots) == pytest.approx(theirs.score_samples(roots), abs=0.01)
    assert abs(ours.latents(roots)) == pytest.approx(abs(theirs.transform(roots)), abs=0.01)


@pytest.mark.parametrize("with_bursts", [False, True])
def test_gradients_match_finite_differences(with_bursts):
    rng, (e, b) = np.random.default_rng(0), (count[:4, :3] for count in COUNTS)
    shapes = {"event": (3, 3), "burst": (3, 3), "coupling": (1, 3), "centre": (1, 2)}
    parts = ["event", "burst"][: 1 + with_bursts]
    shapes |= {f"{part}_{kind}": (4, 2) for part in parts for kind in ("mean", "spread")}
    state = {name: rng.normal(0, 0.4, shape) for name, shape in shapes.items()}
    noise = {part: rng.normal(size=(4, 2)) for part in parts}

    def elbo(s):
        z = {p: s[f"{p}_mean"] + np.exp(s[f"{p}_spread"] / 2) * noise[p] for p in parts}
        total = stats.poisson.logpmf(e, np.exp(s["event"][0] + z["event"] @ s["event"][1:])).sum()
        if with_bursts:
            driven = s["coupling"] * ((z["event"] - s["centre"]) @ s["event"][1:])
            odds = s["burst"][0] + driven + z["burst"] @ s["burst"][1:]
            total += stats.binom.logpmf(b, e, special.expit(odds)).sum()
        pairs = [(s[f"{p}_mean"], s[f"{p}_spread"]) for p in parts]
        return total - sum((m**2 + np.exp(v) - v).sum() for m, v in pairs) / 2

    shifts = {p: np.exp(state[f"{p}_spread"] / 2) * noise[p] for p in parts}
    found = inference.gradients(state, e, b if with_bursts else None, shifts, frozen_events=False)
    for name in sorted(found.keys() - ({"event"} if with_bursts else set())):
        step = 1e-6 * rng.normal(size=shapes[name])
        rise = elbo(state | {name: state[name] + step}) - elbo(state | {name: state[name] - step})
        assert 2 * (found[name] * step).sum() == pytest.approx(rise, rel=1e-4)


def test_grid_and_sampled_evidence_match_quadrature(fitted, monkeypatch):
    (e, b), axis, d = (count[:3] for count in COUNTS), np.linspace(-6, 6, 81), fitted.decoder
    z_e, z_b = axis[:, None, None, None], axis[None, :, None, None]
    odds = d["burst"][0] + d["coupling"] * (z_e - d["centre"]) * d["event"][1] + z_b * d["burst"][1]
    joint = stats.poisson.pmf(e, np.exp(d["event"][0] + z_e * d["event"][1]))
    joint = (joint * stats.binom.pmf(b, e, special.expit(odds))).prod(-1)
    joint *= (stats.norm.pdf(z_e) * stats.norm.pdf(z_b))[..., 0]
    exact = np.log(integrate.trapezoid(integrate.trapezoid(joint, axis, axis=0), axis, axis=0))
    assert fitted.log_evidence(e, b) == pytest.approx(exact, abs=1e-3)
    monkeypatch.setattr(marginal, "_SHARPEST", 0)
    assert fitted.log_evidence(e, b) == pytest.approx(exact, abs=0.1)


def test_the_variational_fit_finds_the_truth_and_both_fits_are_saved(fitted, tmp_path):
    assert mfa.subspace_error(CODED.event_loadings, fitted.event_loadings) < 0.05
    assert mfa.subspace_error(CODED.burst_loadings, fitted.burst_loadings) < 0.1
    assert np.median(fitted.coupling) == pytest.approx(0.8, abs=0.25)
    for model in (fitted, mfa.TwoStep.fit(*COUNTS)):
        model.save(tmp_path / "model")
        latents = type(model).load(tmp_path / "model").latents(*COUNTS)
        assert np.allclose(latents, model.latents(*COUNTS), atol=1e-4)
        assert mfa.explained(CODED.burst_latent, np.hstack(latents)) > 0.6


@pytest.mark.parametrize("estimator", ["two_step", "variational"])
def test_two_event_factors_are_found(estimator):
    rng = np.random.default_rng(101)
    events = rng.poisson(np.exp(2 + rng.normal(size=(200, 2)) @ rng.normal(0, 0.3, (2, 20))))
    options = {"most": 3, "folds": 2, "recipe": mfa.Recipe(120, 0.1, 0.05, 50)}
    bursts, trials = rng.binomial(events, 0.4), np.arange(200) // 10
    dims = mfa.choose_dimensions(events, bursts, trials, estimator=estimator, **options)
    assert dims == (2, 0 if estimator == "variational" else 1)


def test_only_the_rate_dependent_null_is_fair_to_fast_firing():
    plain = testbed.rate_driven(np.random.default_rng(102), 0, neurons=20, bins=400)
    batch = np.stack([COUNTS, (plain.events, plain.bursts)], axis=1)
    for null, expected in (("null", [True, False]), ("independent", [True, True])):
        result = mfa.detect_burst_coding(
            *batch, np.arange(400) // 5, dims=(1, 1), null=null, recipe=mfa.FAST
        )
        assert result.detected.tolist() == expected
    oracle = stats.ttest_1samp(result.gain, 0, axis=1, alternative="greater")
    assert result.p == pytest.approx(oracle.pvalue)


def test_scores_ignore_rotation_and_folds_keep_trials_whole():
    plane = np.eye(3)[:2]
    assert mfa.subspace_error(plane, np.array([[1, 2], [-3, 1]]) @ plane) == pytest.approx(0)
    assert mfa.subspace_error(plane[:1], np.array([[1.0, 1, 0]])) == pytest.approx(0.5)
    masks = counts.fold_masks(counts.trial_numbers([9, 9, 10, 2, 2, 5], 6), 2)
    assert masks[0].tolist() == [True] * 3 + [False] * 3


def test_a_neuron_gains_from_doublets_and_not_from_its_rate():
    rng, labels = np.random.default_rng(103), ["a", "b"] * 15
    trains = [rng.uniform(0, 2, 20 if label == "a" else 40) for label in labels]
    doubled = [np.r_[t, t + 0.003] if len(t) == 20 else t for t in trains]
    assert mfa.condition_gain(trains, labels, np.arange(9) / 4).mean() < 0.02
    assert mfa.condition_gain(doubled, labels, np.arange(9) / 4).mean() > 0.1


@pytest.mark.parametrize(("burst_sd", "control"), [(1, False), (1, True), (0, False)])
def test_the_recording_claim_on_planted_tables(burst_sd, control, tmp_path):
    planted = testbed.rate_driven(np.random.default_rng(104), burst_sd, neurons=6, bins=240)
    events = planted.events.clip(0, 10)
    bursts = np.minimum(planted.bursts, events)
    trains, _ = testbed.Population(events, bursts, None, None, None).spike_times()
    rows = [f"{n},{t:.3f},{int(t)}" for n, train in enumerate(trains) for t in train]
    (tmp_path / "spikes.csv").write_text("\n".join(["neuron,time,trial", *rows]))
    table, evidence = POPULATION.read(tmp_path / "spikes.csv"), Evidence()
    suite.test_burst_factors_predict_a_recording(
        table, Scale("smoke"), 100, Cache(None), evidence, control
    )
    supported = decide(list(evidence.metrics.values()))[0] == "supported"
    assert supported == (burst_sd > 0 and not control)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mfa.count_events([[0.1, np.nan]], [0, 1]), "finite"),
        (lambda: mfa.count_events([[0.1, 0.1]], [0, 1]), "two spikes at one time"),
        (lambda: mfa.count_events([0.1, 0.2], [0, 1]), "for each neuron"),
        (lambda: mfa.count_table([1, 1], [0, 1e12], [1, 1]), "in seconds"),
        (lambda: mfa.count_table([1, None], [0, 1], [1, 1]), "no neuron"),
        (lambda: mfa.count_table(["a", np.nan], [0, 1], [1, 1]), "no neuron"),
        (lambda: mfa.count_table([1, 1], [0, 1], pd.array(["a", None], "string")), "no trial"),
        (lambda: mfa.detect_burst_coding(*COUNTS, [None, *range(399)]), "no trial"),
        (lambda: mfa.MFA.fit(*COUNTS, 2), "two whole numbers"),
        (lambda: mfa.MFA.fit(*COUNTS[::-1]), "more bursts than events"),
        (lambda: mfa.MFA.fit(CODED.events, 0 * CODED.bursts), "in seconds"),
        (lambda: mfa.TwoStep.fit(*COUNTS, (20, 1)), "cannot fit 20"),
        (lambda: mfa.detect_burst_coding(*COUNTS, np.arange(400) // 100), "under 5"),
        (lambda: mfa.detect_burst_coding([[2]], [[1]], [0]), "single neuron"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_neurons_may_be_named_by_numbers_and_text():
    events, _, _ = mfa.count_table(pd.Series(["a", 1, "a"]), [0, 0.3, 0.5], [1, 1, 1])
    assert events.tolist() == [[0, 1], [1, 0]]


def test_the_gain_is_that_of_the_true_parameters():
    truth = testbed.rate_driven(np.random.default_rng(105), 0.4, bins=1200)
    result = mfa.detect_burst_coding(
        truth.events, truth.bursts, np.arange(1200), dims=(1, 1), recipe=mfa.FAST
    )
    e, b = truth.events[result.trials], truth.bursts[result.trials]
    z_e, z_b = (z.reshape(-1, 1) for z in np.meshgrid(*[np.linspace(-5, 5, 61)] * 2))
    drive, evidence = z_e * truth.event_loadings, []
    shared = e @ drive.T - np.exp(1.5 + drive).sum(1) - (z_e**2 + z_b**2).T / 2
    for code in (z_b * truth.burst_loadings, 0):
        odds = -0.5 + 0.8 * drive + code
        joint = shared + b @ odds.T - e @ np.logaddexp(0, odds).T
        evidence.append(special.logsumexp(joint, axis=1).mean())
    assert result.gain.mean() == pytest.approx(evidence[0] - evidence[1], abs=0.1)
