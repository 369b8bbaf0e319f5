"""TriBet: Relative E-values for Online Machine-generated Text Detection"""

import zlib

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.testbeds.tribet import Peeking, every_path, scored, settings_of
from paperclaims.impl.detection import tribet
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.progress import track

ALPHA = 0.05
BASELINES = tribet.METHODS[1:]
FEWEST_SETTINGS = 5

scores = dataset_fixture("tribet_scores")
texts = dataset_fixture("tribet_texts")
observer = role_fixture("observer", quick="distilbert/distilgpt2")
given_observer = role_fixture("observer", optional=True)
second_observer = role_fixture("second_observer", quick="openai-community/gpt2")


@pytest.fixture
def published(scores):
    return settings_of(scores)


@pytest.fixture
def live(texts, observer, given_observer, scale, request):
    # All of the default texts: the intervals do not cover a choice of texts, and with a weak
    # detector that choice decides on which side of the midpoint a domain's people fall.
    count = max(10, scale.count(smoke=10, quick=500, full=5000))
    tokens = scale.pick(smoke=12, quick=56, standard=96, full=512)
    rows = scored(texts, observer, count, tokens)
    if given_observer is None and scale.pick(quick=False, standard=True):
        second = request.getfixturevalue("second_observer")
        rows += scored(texts, second, count, tokens, f"{second.name.rpartition('/')[2]}.")
    return settings_of(rows)


@pytest.fixture
def run(claims_cache, scale, seed):
    """Gives the outcome of each setting, by name, for streams with some share of machine text."""

    def one(setting, share, placebo):
        draws = scale.pick(smoke=3, quick=100 if setting.similar else 20, standard=100, full=400)
        options = {"draws": draws, "references": scale.pick(quick=200, standard=500)}
        options |= {"placebo": placebo, "seed": zlib.crc32(f"{seed} {setting.name}".encode())}
        corpora = (setting.reference, setting.source)

        def build():
            return vars(tribet.simulate(*corpora, share, alpha=ALPHA, **options))

        read = [side.tolist() for corpus in corpora for side in vars(corpus).values()]
        return tribet.Outcome(**artefact(claims_cache, build, read, share, ALPHA, options))

    return lambda settings, share, placebo=None: {
        setting.name: one(setting, share, placebo) for setting in track(settings, "betting")
    }


@claim("tribet.level", kind="theorem", reported="level alpha")
def test_the_chance_of_a_false_alarm_is_at_most_alpha(scale, evidence, rng, control):
    """While payoffs have no positive mean, the chance of ever alarming is at most alpha."""
    from scipy.stats import binomtest

    bettors = [Peeking] if control else tribet.BETTORS.values()
    for low, high, chance in [(-1, 1, 0.5), (-0.25, 1, 0.2), (-0.9, 0.6, 0.6), (-1, 1, 0.4)]:
        paths, chances = every_path(low, high, chance, scale.pick(smoke=12, quick=16))
        for bettor in bettors:
            richest = tribet.log_wealth(paths, bettor).max(axis=1)
            for alpha in (ALPHA, 0.2, 0.5):
                alarming = chances[richest >= -np.log(alpha)].sum()
                evidence.holds(alarming <= alpha, (bettor.__name__, low, high, chance, alpha))

    boundary = rng.choice([-1.0, 1.0], (scale.pick(smoke=200, quick=2000), 500))
    for bettor in bettors:
        alarms = int(np.isfinite(tribet.alarm_times(boundary, ALPHA, bettor)).sum())
        p = binomtest(alarms, len(boundary), ALPHA, alternative="greater").pvalue
        evidence.holds(p > 0.001, f"{bettor.__name__} alarmed on {alarms} streams")


@claim("tribet.power_and_delay", kind="theorem", reported="power one")
def test_a_positive_mean_is_found_within_the_bound(scale, evidence, rng, control):
    """With a positive mean payoff 99% of streams stop, and the mean delay is within its bound."""
    values, delays, bounds = [-0.9, 0.9], {}, {}
    for mean in (0.2, 0.4, 0.6):
        rise = 0.5 + (0 if control else mean) / 1.8
        payoffs = np.where(
            rng.random((scale.pick(smoke=50, quick=500), 5000)) < rise, *values[::-1]
        )
        times = {name: tribet.alarm_times(payoffs, ALPHA, b) for name, b in tribet.BETTORS.items()}
        for name, stops in times.items():
            evidence.holds(np.isfinite(stops).mean() >= 0.99, f"{name} at a mean of {mean}")
        delays[mean] = times["mixture"].mean()
        bounds[mean] = tribet.delay_bound(values, [1 - rise, rise], ALPHA)
        evidence.holds(delays[mean] <= bounds[mean], (mean, delays[mean], bounds[mean]))
    evidence.curves("Delay", x="mean payoff", y="mean delay", mixture=delays, bound=bounds)


def plot_wealth(evidence, title, outcomes):
    wealth = np.median([outcome.wealth for outcome in outcomes.values()], axis=0)
    lines = {m: dict(enumerate(row, 1)) for m, row in zip(tribet.METHODS, wealth, strict=True)}
    alarm = dict.fromkeys((1, wealth.shape[1]), -np.log(ALPHA))
    evidence.curves(title, x="texts seen", y="median log-wealth", **lines, alarm=alarm)


def by_unit(outcomes, measure, method):
    """A mean per setting or, with too few settings for an interval, per draw of references."""
    values = {name: measure(outcome, method) for name, outcome in outcomes.items()}
    if len(values) >= FEWEST_SETTINGS:
        return {name: draws.mean() for name, draws in values.items()}
    return dict(enumerate(np.mean(list(values.values()), axis=0)))


def false_alarms(settings, run, evidence, control):
    settings = [setting for setting in settings if setting.similar or not control]
    human, machine = run(settings, 0.0, "swapped" if control else None), run(settings, 1.0)
    for setting in settings:
        name, outcome = setting.name, human[setting.name]
        alarmed = np.ndenumerate(np.isfinite(outcome.times[0]))
        alarms = {f"{draw}.{stream}": bool(alarm) for (draw, stream), alarm in alarmed}
        draws = {item: item.partition(".")[0] for item in alarms}
        if setting.similar:
            evidence.rate(f"fpr[{name}]", alarms, clusters=draws, better="lower").at_most(0.075)
        else:
            evidence.rate(f"stress_fpr[{name}]", alarms, clusters=draws)
        power, online = machine[name].alarms("tribet").mean(), outcome.alarms("online").mean()
        evidence.samples(power={name: f"{power:.2f}"}, online_fpr={name: f"{online:.2f}"})

    for prefix, similar in [("", True), ("stress_", False)]:
        if names := [setting.name for setting in settings if setting.similar == similar]:
            for measure, outcomes in [("fpr", human), ("power", machine)]:
                chosen = {name: outcomes[name] for name in names}
                for method in tribet.METHODS:
                    rates = by_unit(chosen, tribet.Outcome.alarms, method)
                    evidence.mean(f"{prefix}{measure}_{method}", rates)
    plot_wealth(evidence, "Human streams", {s.name: human[s.name] for s in settings if s.similar})


def lead_over_baselines(evidence, outcomes, suffix="", *, decides=True):
    delay, power = (
        {method: by_unit(outcomes, measure, method) for method in tribet.METHODS}
        for measure in (tribet.Outcome.delays, tribet.Outcome.alarms)
    )
    for rival in BASELINES:
        lead = evidence.difference(f"sooner_than_{rival}{suffix}", delay[rival], delay["tribet"])
        gain = evidence.difference(f"power_over_{rival}{suffix}", power["tribet"], power[rival])
        if decides:
            lead.above(0)
            # Powers that are all 1 tie, and no interval around a tie lies wholly above 0.
            evidence.require_for_support(gain.value >= 0, f"power may be below {rival}'s")
            if gain.high < 0:
                gain.at_least(0)
    evidence.mean(f"delay{suffix}", delay["tribet"], better="lower" if decides else None)
    evidence.mean(f"power{suffix}", power["tribet"], better="higher" if decides else None)


def detection(settings, share, run, evidence, control):
    similar = [setting for setting in settings if setting.similar]
    outcomes = run(similar, share, "shuffled" if control else None)
    lead_over_baselines(evidence, outcomes)
    outdated = {setting.name: outcomes[setting.name] for setting in similar if setting.outdated}
    if 0 < len(outdated) < len(outcomes):
        lead_over_baselines(evidence, outdated, "_outdated", decides=share == 1)
    if share < 1 and not control:
        for less in (0.25, 0.5):
            lead_over_baselines(evidence, run(similar, less), f"_at_{less}", decides=False)
    evidence.mean("fpr", by_unit(run(similar, 0.0), tribet.Outcome.alarms, "tribet"))
    evidence.note(settings=len(similar))
    plot_wealth(evidence, f"Streams of {share:.0%} machine text", outcomes)


FPR = claim("tribet.cross_domain_fpr", kind="method", reported="strictly controlled")
FASTER = claim("tribet.faster", kind="method", reported="15 sources, 8 proxies")
MIXED = claim("tribet.mixed_streams", kind="method", reported="qualitative")


@FPR
def test_false_alarms_on_published_scores(published, run, evidence, control):
    """Human streams from a similar domain alarm at most 7.5% of the time, in every setting."""
    false_alarms(published, run, evidence, control)


@FPR
def test_false_alarms_on_live_text(live, run, evidence, control):
    """Human streams from a similar domain alarm at most 7.5% of the time, in every setting."""
    false_alarms(live, run, evidence, control)


@FASTER
def test_speed_on_published_scores(published, run, evidence, control):
    """Machine streams are caught sooner than by two-sample betting, and no less often."""
    detection(published, 1.0, run, evidence, control)


@FASTER
def test_speed_on_live_text(live, run, evidence, control):
    """Machine streams are caught sooner than by two-sample betting, and no less often."""
    detection(live, 1.0, run, evidence, control)


@MIXED
def test_mixed_streams_of_published_scores(published, run, evidence, control):
    """The lead over two-sample betting remains when a quarter of the stream is human."""
    detection(published, 0.75, run, evidence, control)


@MIXED
def test_mixed_streams_of_live_text(live, run, evidence, control):
    """The lead over two-sample betting remains when a quarter of the stream is human."""
    detection(live, 0.75, run, evidence, control)
