"""Uniform Diffusion Models Revisited: Leave-One-Out Denoiser and Absorbing State Reformulation"""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.testbeds import uniform_diffusion as testbed
from paperclaims.reports.settings import settings_of

texts = dataset_fixture("diffusion_texts")
scorer = role_fixture("perplexity_scorer", optional=True)

SHAPES = st.sampled_from([(2, 2), (2, 3), (3, 2), (3, 3), (4, 2)])
LAWS = st.tuples(SHAPES, st.integers(0, 2**32), st.floats(0.5, 3)).map(lambda d: (*d[0], *d[1:]))
ALPHA, SHARE = st.floats(0.05, 0.95), st.floats(0.05, 1)
examples = settings(max_examples=40, deadline=None, phases=[Phase.generate])


@pytest.fixture(scope="module")
def ud():
    """The library, which imports torch."""
    from paperclaims.impl.learning import uniform_diffusion

    return uniform_diffusion


def tensors(*arrays):
    import torch

    return map(torch.tensor, arrays)


def error(found, expected):
    return np.abs(np.asarray(found) - np.asarray(expected)).max()


@claim("uniform_diffusion.plugin_optimum", kind="theorem", reported="exact")
@examples
@given(drawn=LAWS, a=ALPHA, share=SHARE, site=st.integers(0, 1000))
def test_the_plug_in_wants_the_loo_posterior(ud, evidence, control, drawn, a, share, site):
    """The LOO posterior gives the true reverse kernel and the best ELBO. Masking hides the gap."""
    law, b = testbed.JointLaw(*drawn), min(a + share * (1 - a), 1)
    x, d, r = tensors(law.states, law.denoiser(a), law.loo(a))
    plugged = d if control else r
    assert error(ud.bridge(plugged, x, a, b), law.reverse(a, b)) < 1e-10
    assert error(ud.marginalized_bridge(d, x, a, b), law.reverse(a, b)) < 1e-10
    at = divmod(site % x.numel(), law.length)
    assert error(testbed.elbo_minimiser(d[at].numpy(), int(x[at]), a), plugged[at]) < 1e-5

    law = testbed.JointLaw(*drawn, masked=True)
    x, d, r, corners = tensors(law.states, law.denoiser(a), law.loo(a), np.eye(law.size))
    each = [ud.masked_bridge(corner.expand_as(d), x, a, b) for corner in corners]
    averaged = sum(d[..., [token]] * kernel for token, kernel in enumerate(each))
    for kernel in (ud.masked_bridge(d, x, a, b), ud.masked_bridge(r, x, a, b), averaged):
        assert error(kernel, law.reverse(a, b)) < 1e-10


@claim("uniform_diffusion.conversions", kind="theorem", reported="exact")
@examples
@given(drawn=LAWS, a=ALPHA)
def test_denoiser_loo_and_score_determine_each_other(ud, evidence, control, drawn, a):
    """Each conversion agrees with the quantity enumerated from the joint law."""
    law = testbed.JointLaw(*drawn)
    x, d, r, score = tensors(law.states, law.denoiser(a), law.loo(a), law.score(a))
    assert error(d if control else ud.to_loo(d.log(), x, a).softmax(-1), r) < 1e-10
    assert error(r if control else ud.to_denoiser(r.log(), x, a).softmax(-1), d) < 1e-10
    assert error(ud.to_score(r, x, a), score) < 1e-10
    assert error(ud.from_score(score, a), r) < 1e-10


@claim("uniform_diffusion.gibbs_invariant", kind="theorem", reported="exact")
@examples
@given(drawn=LAWS, a=ALPHA)
def test_the_corrector_keeps_the_noisy_law(ud, evidence, control, drawn, a):
    """Redrawing one uniformly chosen position leaves p_t as it was."""
    law = testbed.JointLaw(*drawn)
    (r,) = tensors(law.loo(a))
    redrawn = (r if control else ud.conditional(r, a)).numpy()
    flow = law.marginal(a)[:, None, None] * redrawn / law.length
    assert error(np.bincount(law.neighbours().ravel(), flow.ravel()), law.marginal(a)) < 1e-10


@claim("uniform_diffusion.absorbing_joint", kind="theorem", reported="exact")
@examples
@given(drawn=LAWS, a=ALPHA, share=st.floats(0.05, 0.95))
def test_resampled_absorbers_give_uniform_paths(evidence, control, drawn, a, share):
    """With its absorbers redrawn, the absorbing process has uniform diffusion's law of paths."""
    law, alphas = testbed.JointLaw(*drawn), [0, a, a + share * (1 - a), 1]
    paths = testbed.absorbing_paths(law, alphas, resample=not control)
    assert np.abs(paths - law.paths(alphas)).sum() / 2 < 1e-10


def compare(study, scale, evidence, control):
    """The unit is the training seed. Within one, the arms differ only in how outputs are read."""
    seeds = range(scale.pick(smoke=2, quick=5, standard=10, full=5))
    ours = [
        study.run("denoiser", i, reseed=True) if control else study.run("loo", i) for i in seeds
    ]
    runs = {"loo": ours, "denoiser": [study.run("denoiser", i) for i in seeds]}
    bounds = {arm: {i: runs[arm][i]["bound"].item() for i in seeds} for arm in runs}
    evidence.difference("negative_elbo_change", *bounds.values(), better="lower").below(0)
    evidence.mean("loo_negative_elbo", bounds["loo"], better="lower")
    evidence.mean("denoiser_negative_elbo", bounds["denoiser"])

    steps, lines = study.recipe.steps, {}
    late = [{i: runs[arm][i]["losses"][-steps // 10 :].mean() for i in seeds} for arm in runs]
    evidence.difference("cross_entropy_change", *late)
    for arm in runs:
        losses = np.mean([run["losses"] for run in runs[arm]], 0).reshape(10, -1).mean(1)
        lines[arm] = dict(zip(np.linspace(steps / 10, steps, 10), losses, strict=True))
    evidence.curves("Training on the same batches", x="step", y="cross-entropy", **lines)
    evidence.note(steps=steps, batch=study.recipe.batch, length=study.data.shape[1])


def describe(ud, study, score, scale, evidence):
    """Baselines and samplers at equal network calls: one training run each, outside the verdict."""
    for output in ("masked", "absorbing"):
        evidence.exact(f"one_run_{output}_negative_elbo", study.run(output)["bound"].item())
    for output in scale.pick(smoke=["loo"], quick=[], standard=["loo", "denoiser"]):
        bound = study.run(output, loss="elbo")["bound"].item()
        evidence.exact(f"one_run_{output}_trained_on_elbo", bound)

    steps, count = scale.pick(smoke=(2, 4), quick=(8, 64), full=(128, 256))
    corrector = ud.Corrector(positions=max(1, study.data.shape[1] // 10))
    drawn = {
        "data": study.held_out[:count],
        "corrector": study.samples("loo", steps, count, corrector),
    }
    for output in ("loo", "denoiser", "absorbing", "masked"):
        drawn[output] = study.samples(output, corrector.calls(steps), count)
    for name, rows in drawn.items():
        found = ud.quality(rows, score, study.vocabulary)
        evidence.exact(f"one_run_{name}_perplexity", found.perplexity)
        evidence.exact(f"one_run_{name}_entropy", found.entropy)
    return drawn


@claim("uniform_diffusion.loo_better", kind="method", basis="stand_in", reported="not seen")
def test_loo_outputs_learn_a_chain_better(ud, scale, seed, claims_cache, evidence, control):
    """Read as the LOO posterior, a network reaches a lower held-out negative ELBO."""
    held, steps, batch = scale.pick(smoke=(32, 10, 8), quick=(2048, 500, 64))
    (rows,) = tensors(testbed.markov_rows(held + steps * batch, seed))
    recipe = ud.Recipe(steps, batch)
    study = ud.Study(rows[held:], rows[:held], 16, recipe, seed=seed, cache=claims_cache)

    compare(study, scale, evidence, control)
    evidence.note(data="a 16-state Markov chain")
    if not control and scale.name != "quick":
        describe(ud, study, ud.trigram_scorer(rows[-held:], 16), scale, evidence)


@claim("uniform_diffusion.loo_better", kind="method", basis="real", reported="not seen")
def test_loo_outputs_learn_text_better(
    ud, texts, scorer, scale, seed, claims_cache, evidence, control, pytestconfig
):
    """Read as the LOO posterior, a network reaches a lower held-out negative ELBO."""
    import torch

    length, held = scale.pick(smoke=(16, 32), quick=(32, 512), full=(128, 8192))
    chosen = texts.sample(scale.pick(smoke=40, quick=1500, full=None))
    parts = [[item.text for item in part] for part in chosen.split(4, 1)]
    enough = all(sum(map(len, part)) >= 10 * length for part in parts)
    evidence.require(enough, f"training and held-out texts each need {10 * length} characters")
    alphabet = ud.Alphabet.of(parts[0], limit=255)
    data, held_out = (alphabet.windows(part, length) for part in parts)
    study = ud.Study(
        data,
        held_out[:held],
        len(alphabet),
        ud.Recipe(
            *scale.pick(smoke=(10, 8), quick=(250, 16), standard=(600, 32), full=(10**6, 512, 3e-4))
        ),
        scale.pick(smoke={}, full={"width": 768, "layers": 12, "heads": 12}),
        seed,
        "cuda" if scale.name == "full" and torch.cuda.is_available() else "cpu",
        claims_cache,
    )

    compare(study, scale, evidence, control)
    if control:
        return
    if scorer is None:
        score = ud.trigram_scorer(data[: 4 * held], len(alphabet))
    else:
        score = ud.language_model_scorer(scorer, alphabet.decode)
    drawn = describe(ud, study, score, scale, evidence)
    # A model can repeat its training texts, so only those of public speeches are shown.
    shown = {name: dict(enumerate(alphabet.decode(rows[:4]))) for name, rows in drawn.items()}
    public = texts.name == "sotu_paragraphs" and texts.name not in settings_of(pytestconfig).data
    evidence.samples(sensitive=not public, **shown)
