"""Steer-to-Detect: Probing Hidden Representations for Detection of LLM-Generated Texts"""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.testbeds.steer_to_detect import HUMAN_LAWS, LAW_PAIRS, Pairs, unseen
from paperclaims.impl.detection import steer_to_detect as s2d

ALPHA = DELTA = 0.05
CALIBRATIONS = RESAMPLES = 2000

observer = role_fixture("observer", quick="distilbert/distilgpt2")
performer = role_fixture("performer", quick="openai-community/gpt2")
pairs = dataset_fixture("s2d_pairs")
new_domain = dataset_fixture("s2d_new_domain")
new_generator = dataset_fixture("s2d_new_generator")
paraphrased = dataset_fixture("s2d_paraphrased")


@pytest.fixture
def parts(pairs, scale):
    """Training and held-out pairs, divided by article."""
    return pairs.sample(scale.pick(smoke=12, quick=150, full=1600)).split(48, 102)


@pytest.fixture
def prepare(observer, scale):
    most = s2d.S2D(observer).readout.max_tokens
    tokens = min(most, scale.pick(smoke=12, quick=40, standard=112, full=2048))
    return partial(Pairs.of, observer=observer, tokens=tokens)


@pytest.fixture
def training(parts, prepare):
    return prepare(parts[0])


@pytest.fixture
def held_out(parts, prepare):
    return prepare(parts[1])


@pytest.fixture
def detector(observer, training, scale, seed):
    epochs = scale.pick(smoke=1, quick=5, standard=10)
    return s2d.S2D(observer).fit(training.human, training.machine, epochs=epochs, seed=seed)


@pytest.fixture
def shifted(parts, prepare, scale):
    count = scale.pick(smoke=6, quick=60, standard=102, full=1000)
    return lambda items, **how: prepare(unseen(items, parts[0]).sample(count), **how)


def gain_in(measure):
    return lambda human, machine, *rival: measure(human, machine) - measure(*rival)


def rarely_violated(violations):
    return stats.binomtest(violations.sum(), len(violations), DELTA, "greater").pvalue > 0.001


@claim("steer_to_detect.separability", kind="method")
def test_steering_separates_the_classes(detector, training, held_out, evidence, rng, control):
    """Held-out d-prime is higher with the learnt vector than with the same readout unsteered."""
    observer, fitted, texts = detector.observer, detector.fitted, (training.human, training.machine)
    plain, norm = s2d.S2D(observer).fit_centroids(*texts), np.linalg.norm(fitted.vector)
    if control:
        vector = rng.standard_normal(observer.width)
        detector = s2d.S2D(observer).fit_centroids(*texts, vector * norm / np.linalg.norm(vector))
    steered, unsteered = held_out.scores(detector.score), held_out.scores(plain.score)
    probed = held_out.scores(s2d.logistic_probe(plain, *texts))

    columns = held_out.by_pair(*steered, *unsteered)
    evidence.statistic("d_prime_gain", gain_in(s2d.d_prime), *columns).above(0)
    evidence.statistic("d_prime", s2d.d_prime, *columns[:2], better="higher")
    for name, part in {"training": training, "held_out": held_out}.items():
        human, machine = part.scores(detector.score)
        loss = np.logaddexp(0, [human, -machine]).mean(axis=0)
        evidence.mean(f"{name}_loss", *part.by_pair(loss), better="lower")
    arms = {"steered": steered, "unsteered": unsteered, "probe": probed}
    for name, scores in arms.items():
        evidence.auroc(f"auroc_{name}", **held_out.by_text(scores))
    curves = {name: s2d.roc_curve(*scores) for name, scores in arms.items()}
    evidence.curves("Held-out ROC", x="false alarms", y="detected", **curves)
    losses = f"{plain.fitted.loss:.4f} to {fitted.loss:.4f}"
    evidence.note(layer=detector.readout.layer, lr=f"{fitted.lr:.2g}", training_loss=losses)
    evidence.require(fitted.loss < plain.fitted.loss, "the vector did not lower the training loss")


@claim("steer_to_detect.type_one", kind="theorem", reported="a finite-sample bound")
def test_false_alarms_are_bounded(evidence, rng, control):
    """With probability 1 - delta over calibration sets, at most alpha of human text is flagged."""
    threshold = partial(
        s2d.empirical_threshold if control else s2d.guaranteed_threshold, alpha=ALPHA
    )
    for n in range(59, 2001):
        # The share of a continuous law above the k-th of n draws is Beta(n + 1 - k, k).
        k = np.ceil(threshold(np.arange(1, n + 1)))
        risk = stats.beta.sf(ALPHA, n + 1 - k, k)
        evidence.holds(risk <= DELTA, f"{n} scores exceed alpha with probability {risk:.3f}")
    for name, law in HUMAN_LAWS.items():
        for n in (59, 500):
            drawn = law.rvs((CALIBRATIONS, n), random_state=rng)
            violations = law.sf([threshold(scores) for scores in drawn]) > ALPHA
            evidence.holds(rarely_violated(violations), f"{name}, n = {n}: {violations.mean()}")


@claim("steer_to_detect.type_two", kind="theorem", reported="a finite-sample bound")
def test_misses_are_bounded(evidence, rng, control):
    """With probability 1 - delta, the miss rate is at most F1(F0^-1(k/n + e))."""
    n = 2000
    for name, (human, machine) in LAW_PAIRS.items():
        bound = s2d.miss_bound(n, human.ppf, machine.cdf, slack=0 if control else None)
        drawn = human.rvs((CALIBRATIONS, n), random_state=rng)
        misses = machine.cdf([s2d.guaranteed_threshold(scores) for scores in drawn])
        violations = misses > bound
        evidence.holds(bound < 1 and rarely_violated(violations), f"{name}: {violations.mean()}")
        evidence.note(**{name: f"bound {bound:.3f}, mean miss rate {misses.mean():.3f}"})


@claim("steer_to_detect.beats_baselines", kind="method", reported="AUROC 98.9 vs 87.7, second-hand")
def test_it_beats_zero_shot_detectors(detector, performer, held_out, evidence, rng, control):
    """Its AUROC is above that of each zero-shot detector on the same observer."""
    from paperclaims.impl.machine_text import binoculars, zero_shot_scores

    observer, texts = detector.observer, [*held_out.human, *held_out.machine]
    if observer.tokenizer.get_vocab() != performer.tokenizer.get_vocab():
        pytest.skip("supply --claims-role=performer=SPEC, with the observer's tokenizer")
    arms = {"s2d": detector.score(texts), **zero_shot_scores(observer, texts)}
    arms["binoculars"] = binoculars(observer, performer, texts)
    scores = np.reshape(list(arms.values()), (len(arms), 2, -1))
    arms = dict(zip(arms, held_out.relabelled(scores, rng) if control else scores, strict=True))
    curves = {name: s2d.roc_curve(*scores) for name, scores in arms.items()}
    evidence.curves("Held-out ROC", x="false alarms", y="detected", **curves)

    ours, gain, resamples = arms.pop("s2d"), gain_in(s2d.auroc), held_out.resamples(rng, RESAMPLES)
    evidence.auroc("auroc", **held_out.by_text(ours), better="higher")
    for name, theirs in arms.items():
        both = np.concatenate([ours, theirs])
        evidence.statistic(f"gain_over_{name}", gain, *held_out.by_pair(*both)).above(0)
        null = np.array([gain(*both[:, rows]) for rows in resamples]) - gain(*both)
        evidence.permutation(f"p_{name}", gain(*both), null).significant()
        evidence.auroc(f"auroc_{name}", **held_out.by_text(theirs))


def survives(detector, conditions, evidence, rng, control):
    for name, tested in conditions.items():
        scores = tested.scores(detector.score)
        scores = tested.relabelled(scores, rng) if control else scores
        evidence.auroc(f"auroc_{name}", **tested.by_text(scores), better="higher").above(0.75)


@claim("steer_to_detect.robust", kind="method")
def test_it_survives_shifts(
    detector, parts, held_out, shifted, new_domain, new_generator, evidence, rng, control
):
    """Frozen, it keeps an AUROC above 0.75 on a new domain, a new generator and swapped letters."""
    conditions = {
        "new_domain": shifted(new_domain),
        "new_generator": shifted(new_generator),
        "swapped_letters": shifted(parts[1], edit=partial(s2d.swap_characters, rng=rng)),
    }
    survives(detector, conditions, evidence, rng, control)

    calibration = dict(zip(held_out.groups, held_out.human, strict=True))
    if len(calibration) >= s2d.fewest_humans(ALPHA, DELTA):
        # The guarantee is for human text like the calibration set's, so it may fail here.
        detector.calibrate(list(calibration.values()), ALPHA, DELTA)
        tested = conditions["new_domain"]
        false_alarms, detected = tested.by_pair(*tested.scores(detector.predict))
        evidence.rate("false_alarms_new_domain", false_alarms)
        evidence.rate("detected_new_domain", detected)


@claim("steer_to_detect.robust", kind="method", scales=["standard", "full"])
def test_it_survives_paraphrase(detector, shifted, paraphrased, evidence, rng, control):
    """Frozen, it keeps an AUROC above 0.75 on paraphrased machine text."""
    survives(detector, {"paraphrased": shifted(paraphrased)}, evidence, rng, control)
