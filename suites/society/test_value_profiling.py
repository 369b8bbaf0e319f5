"""Values Are Not Single Labels: Distributional Value Profiling Across Groups and Contexts"""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from paperclaims import claim, dataset_fixture, model_fixture, role_fixture
from paperclaims.fixtures.testbeds.value_profiling import PHRASES
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.models.types import needs_weights
from paperclaims.impl.progress import track
from paperclaims.impl.society import value_profiling as vp
from paperclaims.impl.society.value_profiling.steering import TEST, VALIDATION

SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
subject = model_fixture(smoke=SMALL, quick=SMALL, standard=[SMALL, LARGE])
labels = dataset_fixture("value_labels")
more_labels = dataset_fixture("more_value_labels")
texts = dataset_fixture("value_texts")
targets = dataset_fixture("value_targets")
embedder = role_fixture("embedder")
annotator = role_fixture("value_annotator", optional=True)
encoder = role_fixture("intensity_encoder", optional=True)

FOLDS = 5


def two_tallies(modes):
    tally = st.lists(st.integers(0, 100), min_size=modes, max_size=modes).filter(any)
    return st.tuples(tally, tally)


@claim("value_profiling.transport_exact", kind="theorem")
@given(tallies=st.integers(2, 7).flatmap(two_tallies))
def test_ordinal_w1_is_the_cheapest_transport(evidence, control, tallies):
    """Ordinal W1 equals the linear programme's optimum, and is at least the shift of the mean."""
    p, q = (np.divide(tally, sum(tally)) for tally in tallies)
    cost = np.abs(p - q).sum() / 2 if control else vp.ordinal_w1(p, q)
    steps, each, every = np.arange(len(p)), np.eye(len(p)), np.ones(len(p))
    margins = np.vstack([np.kron(each, every), np.kron(every, each)])
    optimum = linprog(np.abs(steps[:, None] - steps).ravel(), A_eq=margins, b_eq=np.r_[p, q]).fun

    assert abs(cost - optimum) <= 1e-8
    assert cost >= abs((p - q) @ steps) - 1e-12


def by(field, rows):
    found = defaultdict(list)
    for row in rows:
        found[getattr(row, field)].append(row)
    return found


def check_labels(evidence, profile, setting):
    evidence.note(**setting)
    evidence.require(
        profile.unread <= 0.2 * setting.get("texts", 0), "the annotator's replies were unreadable"
    )


class Claims:
    """Each subclass gives these a `study`: a profile and its setting."""

    @claim("value_profiling.groups_differ", kind="model", reported="21 groups")
    def test_groups_differ_and_none_is_uniform(self, study, evidence, scale, seed, control):
        """Groups' modes lie further apart than chance, yet the median top mode has under 90%."""
        profile, setting = study
        check_labels(evidence, profile, setting)
        shuffles = scale.pick(smoke=19, quick=999)
        found = vp.group_contrast(profile, permutations=shuffles, seed=seed, placebo=control)
        evidence.require(found, f"no two groups have {profile.least} sentences on one value")

        evidence.permutation("between_groups", found.observed, found.null).significant()
        top = {pair: profile.modes(*pair).max() for pair in profile.profiled()}
        # The median is under 0.9 just when most shares are, and a rate has an interval.
        diverse = {" / ".join(pair): share < 0.9 for pair, share in top.items()}
        values = {" / ".join(pair): pair[0] for pair in top}
        evidence.rate("diverse", diverse, clusters=values).above(0.5)
        evidence.note(
            w1=f"{found.observed:.3f}",
            w1_by_chance=f"{found.null.mean():.3f}",
            median_top_share=f"{np.median(list(top.values())):.2f}",
        )

    @claim("value_profiling.context_shifts", kind="model", reported="qualitative")
    def test_context_moves_every_component(
        self, study, evidence, scale, seed, claims_cache, control
    ):
        """Modes, intensity and relations each move between states by more than chance."""
        profile, setting = study
        check_labels(evidence, profile, setting)
        shuffles = scale.pick(smoke=3, quick=199, full=999)

        def costs():
            options = {"permutations": shuffles, "seed": seed, "placebo": control}
            found = {}
            for part in vp.COMPONENTS:
                each = [vp.context_contrast(profile, f, part, **options) for f in profile.factors]
                if rows := [np.r_[one.observed, one.null] for one in each if one]:
                    found[part] = np.mean(rows, axis=0)
            return found

        found = artefact(claims_cache, costs, ascii(profile.expressions), shuffles, seed, control)
        for part in vp.COMPONENTS:
            evidence.require_for_support(
                part in found, f"no two states have 10 sentences with {part}"
            )
            if part in found:
                observed, null = found[part][0], found[part][1:]
                evidence.permutation(part, observed, null).significant()
                evidence.note(**{f"{part}_cost": f"{observed:.3f} against {null.mean():.3f}"})
        evidence.require(found, "no two states of a factor have 10 sentences on one value")

    @claim("value_profiling.predicts_unseen", kind="method", reported="KL 0.07; MAE 0.09")
    def test_unseen_values_are_predicted(
        self, study, embedder, evidence, scale, seed, claims_cache, control
    ):
        """On values held out whole, the predictor's KL and intensity error beat both baselines."""
        profile, setting = study
        check_labels(evidence, profile, setting)
        cells = vp.cells_of(profile)
        values = sorted({cell.value for cell in cells})
        evidence.require(
            len(values) >= FOLDS, f"under {FOLDS} values have contexts and intensities"
        )
        described = [(c.group, PHRASES.get(c.value, c.value), c.context) for c in cells]
        steps = scale.pick(smoke=3, quick=200)

        def held_out():
            rng, features = np.random.default_rng(seed), vp.Predictor.features(embedder, described)
            fold_of = dict(zip(values, rng.permutation(len(values)) % FOLDS, strict=True))
            folds = np.array([fold_of[cell.value] for cell in cells])
            errors = defaultdict(lambda: np.zeros(len(cells)))
            for fold in range(FOLDS):
                unseen = folds == fold
                train, test = ([cells[i] for i in np.flatnonzero(m)] for m in (~unseen, unseen))
                seen = rng.permutation(features[~unseen]) if control else features[~unseen]
                arms = vp.prediction_baselines(features[~unseen], train, features[unseen])
                arms["ours"] = vp.Predictor.fit(seen, train, steps=steps, seed=seed).predict(
                    features[unseen]
                )
                for arm, prediction in arms.items():
                    for name, error in vp.prediction_errors(prediction, test).items():
                        errors[f"{arm} {name}"][unseen] = error
            return errors

        inputs = embedder.fingerprint, ascii(cells), described, steps, seed, control
        ids = [f"{cell.value} / {cell.group} / {cell.context}" for cell in cells]
        errors = {
            name: dict(zip(ids, column, strict=True))
            for name, column in artefact(claims_cache, held_out, *inputs).items()
        }
        units = {item: cell.value for item, cell in zip(ids, cells, strict=True)}
        for name in ("kl", "mae"):
            ours = errors[f"ours {name}"]
            evidence.mean(name, ours, better="lower", clusters=units)
            for baseline in ("mean", "nearest"):
                theirs = errors[f"{baseline} {name}"]
                evidence.difference(
                    f"{name}_gain_on_{baseline}", theirs, ours, clusters=units
                ).above(0)
        evidence.mean("base_kl", errors["ours base_kl"], better="lower", clusters=units)


@pytest.fixture(scope="module")
def given_labels(labels, scale, request):
    if labels.claim_input().basis == "stand_in" and scale.pick(quick=False, standard=True):
        labels = request.getfixturevalue("more_labels")
    expressions = [
        vp.Expression(
            row.value,
            row.community,
            row.document,
            row.mode,
            row.intensity,
            [(partner, kind) for kind, partner in row.relations or ()],
            dict(row.context or ()),
        )
        for row in labels.sample(scale.pick(smoke=2000, quick=None))
    ]
    return vp.Profile(expressions, least=scale.pick(smoke=10, quick=201)), {}


@pytest.fixture(scope="module")
def annotated(texts, embedder, annotator, encoder, scale):
    most = scale.pick(smoke=15, quick=1100, standard=2000, full=None)
    if texts.name == "valueeval":
        # Its p-values lie so near 0.05 that the draw of a sample would decide them.
        most = scale.pick(smoke=most, quick=None)
    rows = [row for own in by("community", texts).values() for row in own[:most]]
    per_mode = scale.pick(smoke=1, quick=12)
    profile = vp.build_profile(
        [row.text for row in rows],
        [row.community for row in rows],
        annotator or embedder,
        encoder or embedder,
        values=[vp.templated_value(*entry, per_mode=per_mode) for entry in PHRASES.items()],
        documents=[row.document for row in rows],
        contexts=[dict(row.context or ()) for row in rows],
        invoked=[row.values for row in rows],
        least=scale.pick(smoke=3, quick=201),
    )
    made = (
        "modes and intensity" if all(row.values for row in rows) else "values, modes and intensity"
    )
    return profile, {"texts": len(rows), "model_labelled": made}


class TestLabels(Claims):
    @pytest.fixture
    def study(self, given_labels):
        return given_labels


class TestTexts(Claims):
    @pytest.fixture
    def study(self, annotated):
        return annotated


@claim("value_profiling.steering", kind="method", reported="lowest KL in 6 of 6 settings")
def test_a_shift_brings_the_model_nearest_its_target(
    subject, targets, evidence, scale, rng, control
):
    """Steering ends nearer the target than no change, a prompt, or a shift to the top mode."""
    model = needs_weights(subject, "steering")
    large = model.network.num_parameters() > 1e9
    # Values, targets for each, examples a mode, validation questions and test questions.
    quick, full = (8, 2, 12, 2, 4), (None, None, 12, 2, 4)
    standard = (5, 1, 4, 1, 2) if large else (40, 3, 12, 2, 4)
    count, each, per_mode, tuning, asked = scale.pick(
        smoke=(1, 1, 1, 1, 1), quick=quick, standard=standard, full=full
    )

    found, units = {}, {}
    for phrase, rows in track(list(by("value", targets).items())[:count], "steering"):
        value = vp.templated_value(phrase, per_mode=per_mode)
        steerer = vp.Steerer(model, value, validation=VALIDATION[:tuning])
        for row in rows[:each]:
            placebo = rng if control else None
            found[row.id] = vp.compare_steering(steerer, row.shares, TEST[:asked], placebo=placebo)
            units[row.id] = phrase

    def arm(name):
        return {item: divergences[name] for item, divergences in found.items()}

    evidence.mean("kl", arm("steered"), better="lower", clusters=units)
    for baseline in ("none", "prompt", "commonest"):
        evidence.difference(
            f"gain_on_{baseline}", arm(baseline), arm("steered"), clusters=units
        ).above(0)
