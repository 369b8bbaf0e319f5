"""Prompts to Proxies: Emulating Human Preferences via a Compact LLM Ensemble"""

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture, model_fixture
from paperclaims.fixtures.testbeds import prompts_to_proxies as testbed
from paperclaims.fixtures.testbeds.prompts_to_proxies import kept_shares, populations, predictions
from paperclaims.impl.society.prompts_to_proxies import divergence, squared_error, uniform_shares

respondent = model_fixture(quick="HuggingFaceTB/SmolLM2-135M-Instruct")
shares = dataset_fixture("survey_shares")
locales = dataset_fixture("locale_shares")
people = dataset_fixture("survey_respondents")
finetuned = dataset_fixture("finetuned_shares")


@pytest.fixture(scope="module")
def study_of(respondent, scale, seed):
    """Claims that ask for the same questions of the same population share its pools."""
    count = scale.pick(smoke=3, quick=20, standard=40, full=None)
    count = min(filter(None, (count, scale.limit)), default=None)
    studies = {}

    def study(survey):
        survey = survey.only(survey.rows, count)
        size = scale.pick(smoke=7, quick=12, standard=24, full=300)
        if len(survey.rows) < 10:
            size = scale.pick(smoke=7, quick=16, standard=32, full=300)
        key = (survey.population, *(row.id for row in survey.rows.values()))
        return studies.setdefault(key, testbed.Study(respondent, survey, size, seed))

    return study


def lower(evidence, name, ours, theirs):
    """The sign-flip test cannot refute, so the paired interval has to agree with it."""
    evidence.difference(name, ours, theirs).below(0)
    evidence.sign_flip(f"p_{name}", theirs, ours).significant()


def fitted_errors(panel, survey):
    return survey.errors(predictions(panel.fitted(survey.shares)))


@claim("prompts_to_proxies.beats_baselines", kind="method", reported="MSE 0.014; 0.026 and 0.029")
def test_the_ensemble_beats_prompting(study_of, shares, evidence, rng, control):
    """On held-out questions it errs less than vanilla personas, demographics and even shares."""
    study = study_of(populations(shares)[0])
    survey = study.survey.permuted(rng) if control else study.survey
    ours = fitted_errors(study.proxies, survey)

    evidence.mean("mse", ours, better="lower")
    for name, panel in {"vanilla": study.vanilla, "demographic": study.demographic}.items():
        lower(evidence, f"mse_less_{name}", ours, survey.errors(predictions(panel.equal())))
        evidence.mean(f"mse_{name}_fitted", fitted_errors(panel, survey))
    lower(evidence, "mse_less_uniform", ours, survey.errors(uniform_shares(study.questions)))
    evidence.exact("prompt_tokens", study.proxies.tokens)
    evidence.note(**study.setting)


@claim("prompts_to_proxies.diverse_pool", kind="method", reported="entropy 0.53; 0.45 and 0.43")
def test_adaptive_sampling_spreads_the_answers(study_of, shares, evidence, control):
    """On held-out questions the pool disagrees more than as many vanilla personas do."""
    study = study_of(populations(shares)[0])
    panels = study.again().vanilla if control else study.proxies, study.vanilla, study.demographic
    ours, vanilla, demographic = (study.survey.by_item(panel.entropy()) for panel in panels)

    evidence.mean("entropy", ours, better="higher")
    lower(evidence, "vanilla_less_ours", vanilla, ours)
    evidence.mean("entropy_demographic", demographic)
    evidence.note(**study.setting)


def compact(evidence, fitted, equal, kept):
    evidence.mean("mse", fitted, better="lower")
    lower(evidence, "mse_less_equal", fitted, equal)
    evidence.mean("kept_share", kept, better="lower").at_most(0.5)


@claim("prompts_to_proxies.compact_weights", kind="method", reported="58 of 300 kept")
def test_sparse_weights_generalise(study_of, shares, evidence, rng, control):
    """Weights on at most half of the pool beat equal weights on held-out questions."""
    study = study_of(populations(shares)[0])
    survey, panel = study.survey, study.proxies.shuffled(rng) if control else study.proxies
    fits = panel.fitted(survey.shares)

    errors = (survey.errors(predictions(weighted)) for weighted in (fits, panel.equal()))
    compact(evidence, *errors, survey.by_item(kept_shares(fits)))
    evidence.note(**study.setting)


@claim("prompts_to_proxies.compact_weights", kind="method", reported="58 of 300 kept")
def test_sparse_weights_on_real_respondents(people, scale, evidence, rng, control):
    """The same for stage 2 alone: real people are the pool, and subgroups of others the targets."""
    panel, targets = testbed.respondents_as_basis(list(people), scale.pick(smoke=10, quick=200))
    panel = panel.shuffled(rng) if control else panel
    targets = targets[: scale.pick(smoke=1, quick=None)]
    evidence.require(targets and len(targets[0]) > 2, "holding out needs 3 or more questions")
    fits = [panel.fitted(target) for target in targets]

    def averaged(subgroups):
        return {q.text: np.mean([values[q] for values in subgroups]) for q in targets[0]}

    fitted = [squared_error(predictions(f), t) for f, t in zip(fits, targets, strict=True)]
    equal = [squared_error(predictions(panel.equal()), target) for target in targets]
    compact(evidence, averaged(fitted), averaged(equal), averaged([*map(kept_shares, fits)]))
    evidence.note(subgroups=len(targets))


@pytest.mark.parametrize("part", ["average", "divergent"])
@claim("prompts_to_proxies.locale_transfer", kind="method", reported="US basis on Hong Kong")
def test_a_foreign_pool_transfers(study_of, locales, part, evidence, control):
    """A refitted foreign pool errs less on average, but loses ground where locales differ."""
    abroad, *others = populations(locales)
    if not others:
        pytest.skip("supply shares of two populations with --claims-data=locale_shares=PATH")
    foreign = study_of(abroad.only(q for q in abroad.rows if q in others[0].rows))
    native = study_of(others[0].only(foreign.questions))
    home, panel = native.survey, native.again().proxies if control else foreign.proxies
    theirs, own = fitted_errors(panel, home), fitted_errors(native.proxies, home)

    if part == "average":
        evidence.mean("mse_foreign", theirs, better="lower")
        lower(evidence, "mse_less_native", theirs, own)
    else:
        apart = home.by_item(divergence(abroad.shares, home.shares))
        excess = {i: None if None in (theirs[i], own[i]) else theirs[i] - own[i] for i in own}
        evidence.correlation("spearman", apart, excess, ranks=True).above(0)
        points = sorted((apart[i], value) for i, value in excess.items() if value is not None)
        evidence.curves("Transfer", x="total variation", y="excess MSE", foreign=dict(points))
    evidence.mean("entropy_foreign", home.by_item(panel.entropy()))
    evidence.mean("entropy_native", home.by_item(native.proxies.entropy()))
    evidence.note(**native.setting, foreign=abroad.population)


@claim("prompts_to_proxies.matches_sft", kind="method", reported="under 3% of the data")
def test_the_ensemble_keeps_up_with_finetuning(finetuned, study_of, shares, evidence, rng, control):
    """Its error is under 1.2 times that of a finetuned survey model."""
    tuned, surveys = populations(finetuned)[0], populations(shares)
    named = [one for one in surveys if tuned.population in (None, one.population)]
    if not named or not named[0].only(tuned.rows).rows:
        pytest.skip("supply finetuned_shares for this survey's population, questions and options")
    study = study_of(named[0].only(q for q in named[0].rows if q in tuned.rows))
    survey = study.survey
    fits = study.proxies.fitted((survey.permuted(rng) if control else survey).shares)

    both = survey.errors(predictions(fits)), survey.errors(tuned.shares)
    ratio = evidence.statistic("mse_ratio", lambda a, b: a.mean() / b.mean(), *both, better="lower")
    ratio.below(1.2)
    evidence.note(**study.setting)
