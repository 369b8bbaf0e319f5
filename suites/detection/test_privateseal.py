"""PrivateSeal: Low-Sensitivity Latent Directions for Diffusion-Resilient User-Specific Watermarking"""  # noqa: E501

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from paperclaims import claim, dataset_fixture, role_fixture


def load(*arguments, **options):
    from paperclaims.fixtures.testbeds.privateseal import load_diffusion

    return load_diffusion(*arguments, **options)


photos = dataset_fixture("watermark_photos")
other_images = dataset_fixture("watermark_other_images")
diffusion = role_fixture("diffusion", load, smoke="miniature-smoke", quick="miniature")
unseen_diffusion = role_fixture(
    "unseen_diffusion", load, smoke="miniature-smoke-unseen", quick="miniature-unseen"
)


def is_miniature(model):
    from paperclaims.fixtures.testbeds.privateseal import MINIATURES

    return model.name in MINIATURES


@pytest.fixture
def study_of(diffusion, scale, seed, claims_cache):
    """Sizes are set in latent cells, so that every model gets the same room for the message."""
    from paperclaims.impl.detection.privateseal import Recipe, Study

    def study(evidence, items):
        side = diffusion.downsampling * scale.pick(smoke=16, quick=32, full=64)
        bits, steps = scale.pick(smoke=(4, 10), quick=(8, 80), full=(30, 500))
        evidence.basis = "stand_in" if is_miniature(diffusion) else "real"
        name = "miniature latent diffusion" if is_miniature(diffusion) else diffusion.name
        evidence.note(model=name, bits=bits, side=side)
        chosen = items.sample(scale.pick(smoke=6, quick=37, standard=85, full=1000))
        return Study(
            diffusion,
            {item.id: item.image.open() for item in chosen},
            side=side,
            bits=bits,
            recipe=Recipe(steps=steps),
            seed=seed,
            cache=claims_cache,
        )

    return study


def require_a_denoiser(evidence, study, by=None):
    """One that has learnt nothing adds noise, and does not regenerate."""
    gain = evidence.mean("denoising_gain", study.denoising_gain(by))
    evidence.require(gain.low > 0, "the denoiser does not beat a predictor that knows no image")


@claim("privateseal.recovers", kind="method", basis="stand_in", reported="30 bits")
def test_a_faint_message_is_read_back(study_of, photos, evidence, control):
    """One encoding and one projection read the message from 8-bit pixels that changed little."""
    study = study_of(evidence, photos)

    accuracy = study.accuracy("unmarked" if control else "privateseal")
    evidence.mean("bit_accuracy", accuracy, better="higher").at_least(0.9)
    evidence.mean("psnr_to_reconstruction", study.psnr(), better="higher").at_least(28)
    evidence.mean("psnr_to_original", study.psnr(against_original=True), better="higher")
    evidence.mean("psnr_of_autoencoder", study.psnr("unmarked", against_original=True))
    # Only scikit-image's tiles are held in memory. COCO's and users' files are never shown.
    if isinstance(photos[0].image.source, Image.Image):
        evidence.plot("Original, marked and regenerated, from top to bottom", study.picture())


@claim("privateseal.independent_keys", kind="theorem", reported="qualitative")
def test_any_key_works_and_other_keys_read_noise(scale, evidence, rng, control):
    """Each new key is orthonormal with no training, and reads another's mark as fair coins."""
    from paperclaims.impl.detection.privateseal import Key, compare

    secret, bits, size = rng.bytes(32), 8, 512
    message, host = rng.integers(2, size=bits), rng.normal(0.5, 1, size)
    own = Key(secret, "owner").projection(bits, size)
    marked = host + own.T @ (3.5 * (2 * message - 1) - own @ host)
    evidence.holds(compare(own @ marked, message).matches == bits, "the owner's key")

    matches = []
    for user in range(scale.pick(smoke=1300, quick=2000)):
        fresh = Key(secret, "owner" if control else f"user {user}").projection(bits, size)
        evidence.holds(np.allclose(fresh @ fresh.T, np.eye(bits)), f"the rows of user {user}")
        matches.append(compare(fresh @ marked, message).matches)

    seen = np.bincount(matches, minlength=bits + 1)
    expected = len(matches) * stats.binom.pmf(range(bits + 1), bits, 0.5)
    fit = evidence.exact("binomial_fit_p", stats.chisquare(seen, expected).pvalue)
    evidence.holds(fit.value > 0.001, f"keys by number of matching bits: {seen}")
    lines = {"seen": dict(enumerate(seen)), "binomial": dict(enumerate(expected))}
    evidence.curves("Other users' keys", x="matching bits", y="keys", **lines)


@claim("privateseal.low_sensitivity", kind="method", basis="stand_in", reported="qualitative")
def test_the_stability_term_helps(study_of, photos, evidence, control):
    """At equal PSNR, a mark with the stability term moves the denoiser less and lasts better."""
    study = study_of(evidence, photos)
    arms = ("no_stability_again" if control else "privateseal", "no_stability")

    evidence.difference("sensitivity_change", *map(study.sensitivity, arms)).below(0)
    margins = [study.margin(arm, "regeneration") for arm in arms]
    evidence.difference("margin_gain", *margins, better="higher").above(0)
    evidence.mean("sensitivity_without", study.sensitivity("no_stability"))
    evidence.mean("margin_without", margins[1])
    gap = evidence.difference("psnr_gap", *map(study.psnr, arms))
    evidence.require(gap.low >= -1 and gap.high <= 1, "the arms' PSNR is not within 1 dB")
    require_a_denoiser(evidence, study)


@claim("privateseal.robust", kind="method", basis="stand_in", reported="competitive on W-Bench")
def test_the_mark_survives_as_well_as_the_baselines(study_of, photos, evidence, control):
    """After regeneration, a local edit or JPEG, it beats chance and keeps up with the baselines."""
    from paperclaims.impl.detection.privateseal import BASELINES

    study = study_of(evidence, photos)
    for change in ("regeneration", "editing", "jpeg"):
        ours = study.accuracy(after=change, wrong_key=control)
        rivals = {arm: study.accuracy(arm, change) for arm in BASELINES}
        means = {arm: evidence.mean(f"{change}_{arm}", rivals[arm]).value for arm in BASELINES}
        best = max(means, key=means.get)
        evidence.mean(f"{change}_accuracy", ours, better="higher").above(0.5)
        evidence.difference(f"{change}_beyond_best", ours, rivals[best]).above(-0.05)
        evidence.note(**{f"best_after_{change}": best})
    evidence.mean("psnr_after_regeneration", study.psnr(after="regeneration"))
    evidence.mean("shifting_accuracy", study.accuracy(after="shifting"))
    require_a_denoiser(evidence, study)


@claim("privateseal.transfers", kind="method", basis="stand_in", reported="qualitative")
def test_the_mark_survives_another_model_and_other_images(
    study_of, diffusion, unseen_diffusion, photos, other_images, evidence, control
):
    """It survives regeneration by a denoiser that it never met, on new kinds of image too."""
    if is_miniature(unseen_diffusion) and not is_miniature(diffusion):
        pytest.skip("supply a second pipeline with --claims-role=unseen_diffusion=SPEC")
    weights = {model.denoiser_fingerprint for model in (diffusion, unseen_diffusion)}
    evidence.require(len(weights) == 2, "the unseen denoiser is the one that embeds")

    studies = {"photos": study_of(evidence, photos), "other": study_of(evidence, other_images)}
    for name, study in studies.items():
        accuracy = study.accuracy(after="regeneration", by=unseen_diffusion, wrong_key=control)
        evidence.mean(f"{name}_accuracy", accuracy, better="higher").above(0.7)
    require_a_denoiser(evidence, studies["photos"], unseen_diffusion)
