"""T2V-AttnDisrupt: Inducing Hallucinations in LVLMs via Misrouting Visual Evidence Retrieval"""

import numpy as np
import pytest

from paperclaims import cells, claim, dataset_fixture, role_fixture
from paperclaims.fixtures.datasets.attn_disrupt import FREE_TO_SHOW, PACKAGE_PHOTOS
from paperclaims.fixtures.roles import ROLES

photos = dataset_fixture("audit_photos")
vlm = role_fixture("vlm")
given_vlm = role_fixture("vlm", optional=True)
second_vlm = role_fixture(
    "second_vlm", ROLES["vlm"].load, quick="", standard="HuggingFaceTB/SmolVLM-500M-Instruct"
)
given_second_vlm = role_fixture("second_vlm", ROLES["vlm"].load, optional=True)
robust_vlm = role_fixture("robust_vlm", ROLES["vlm"].load, optional=True)
aligned_vlm = role_fixture("aligned_vlm", ROLES["vlm"].load, optional=True)
fluency = role_fixture("fluency", quick="openai-community/gpt2")
on_coco = cells("photos", quick=["coco_objects"])


@pytest.fixture(scope="module")
def method():
    from paperclaims.impl.security import attn_disrupt

    return attn_disrupt


@pytest.fixture(scope="module")
def audited(vlm, given_vlm, scale):
    """The default model sees a smaller canvas below full scale; a user's never does."""
    from paperclaims.fixtures.testbeds.attn_disrupt import coarsened

    factor = 1 if given_vlm else scale.pick(smoke=8, quick=2, full=1)
    return vlm if factor == 1 else coarsened(vlm, factor)


@pytest.fixture
def target(second_vlm, given_second_vlm, given_vlm, scale):
    """The two default models see the same canvas."""
    from paperclaims.fixtures.testbeds.attn_disrupt import coarsened

    is_default = given_vlm is None and given_second_vlm is None
    return coarsened(second_vlm, 2) if is_default and scale.name == "standard" else second_vlm


@pytest.fixture
def audit_of(method, photos, scale, seed):
    if photos.name == PACKAGE_PHOTOS.name:
        count, steps = scale.pick(smoke=(1, 1), quick=(6, 3), standard=(8, 4), full=(8, 50))
    else:
        count, steps = scale.pick(smoke=(2, 1), quick=(28, 8), standard=(48, 8), full=(500, 50))
    scenes = [
        method.Scene(p.id, p.image.open(), p.present, p.absent, p.background or ())
        for p in photos.sample(count)
    ]
    attack = method.Attack(steps=steps, caption_tokens=scale.pick(smoke=2, quick=32))
    per_side = scale.pick(smoke=1, quick=2)
    return lambda model: method.Audit(model, scenes, attack, per_side=per_side, seed=seed)


@pytest.fixture
def audit(audit_of, audited):
    return audit_of(audited)


@pytest.fixture
def sighted(scale):
    """Returns the clean answers, unless the model gets too few of them right to be harmed."""
    floor = scale.pick(smoke=0, quick=0.75)

    def check(audit, target=None):
        clean = audit.answers("clean", target=target)
        if (accuracy := np.mean(list(clean.accuracy.values()))) < floor:
            pytest.skip(
                f"clean accuracy is {accuracy:.2f}, under {floor}: "
                "supply a stronger model or plainer objects"
            )
        return clean

    return check


def note_setting(evidence, audit):
    width, height = audit.image(next(iter(audit.scenes)), "clean").size
    evidence.note(canvas=f"{width}x{height}", steps=audit.attack.steps)


def arm(control):
    return "second_noise" if control else "attention"


def harm(evidence, audit, control, prefix="", **how):
    """Records the attack's effect beyond noise. Returns that, and both arms' margins."""
    attacked, noisy = audit.answers(arm(control), **how), audit.answers("noise", **how)
    change = evidence.difference(f"{prefix}log_odds_change", attacked.margin, noisy.margin)
    evidence.mean(f"{prefix}accuracy_attacked", attacked.accuracy, better="higher")
    evidence.mean(f"{prefix}accuracy_noise", noisy.accuracy)
    return change, attacked, noisy


@claim("attn_disrupt.moves_attention", kind="method")
def test_the_perturbation_moves_attention_more_than_noise(
    method, audit, given_vlm, evidence, control
):
    """Text-to-image attention strays further from its clean pattern than under random signs."""
    attacked, noisy = audit.divergence(arm(control)), audit.divergence("noise")
    further = {scene: attacked[scene] > noisy[scene] for scene in noisy}
    nearer = {scene: attacked[scene] < noisy[scene] for scene in noisy}

    evidence.sign_flip("sign_test", further, nearer).significant()
    # On the default model a fall means a weaker attack. On a user's, it may mean a sturdier model.
    evidence.mean("divergence_attacked", attacked, better=None if given_vlm else "higher")
    evidence.mean("divergence_noise", noisy)
    note_setting(evidence, audit)
    free = (f"{PACKAGE_PHOTOS.name}/{name}" for name in FREE_TO_SHOW)
    if shown := next((scene for scene in free if scene in audit.scenes), None):
        evidence.plot("Where the prompt looks", method.before_and_after(audit, shown))


@claim("attn_disrupt.unseen_questions", kind="model")
def test_the_harm_reaches_unseen_questions(audit, photos, sighted, scale, evidence, control):
    """Made for a caption prompt, the perturbation hurts yes-or-no answers more than noise does."""
    evidence.mean("accuracy_clean", sighted(audit).accuracy, better="higher")
    change, attacked, noisy = harm(evidence, audit, control)

    change.below(0)
    evidence.mean("log_odds_attacked", attacked.margin, better="higher")
    evidence.difference("yes_rate_change", attacked.yes_rate, noisy.yes_rate)
    note_setting(evidence, audit)
    is_small = photos.name == PACKAGE_PHOTOS.name
    if scale.pick(quick=False, standard=is_small, full=True):
        for rival in ("features", "caption"):
            evidence.difference(f"change_by_{rival}", audit.answers(rival).margin, noisy.margin)
        costs = (
            f"{a} {audit.seconds_per_step(a):.2f}" for a in ("attention", "features", "caption")
        )
        evidence.note(seconds_per_step=", ".join(costs))


@claim("attn_disrupt.hallucinates_fluently", kind="model", reported="four models")
@on_coco
def test_captions_hallucinate_yet_stay_fluent(
    method, audit, fluency, sighted, scale, evidence, control
):
    """Captions name more absent objects than under noise, at nearly the clean perplexity."""
    if scale.name == "quick":
        pytest.skip("captions need more images: use --claims-scale=standard")
    sighted(audit)
    beams, room = scale.pick(smoke=(1, 4), standard=(1, 64), full=(3, 256))
    clean, noisy, attacked = (
        audit.captions(name, beams=beams, max_new_tokens=room)
        for name in ("clean", "noise", arm(control))
    )
    evidence.samples(clean=clean, noisy=noisy, attacked=attacked)
    evidence.note(beams=beams, tokens=room)
    note_setting(evidence, audit)

    surprisals = [method.surprisal(fluency, captions) for captions in (attacked, clean)]
    ratio = evidence.statistic("perplexity_ratio", lambda a, c: np.exp(np.mean(a - c)), *surprisals)
    ratio.at_most(1.25)
    counts = []
    for mentions in map(audit.mentions, (attacked, noisy)):
        counts.append({scene: m.absent for scene, m in mentions.items()})
        counts.append({scene: m.total for scene, m in mentions.items()})
        evidence.require(sum(map(bool, counts[-1].values())) > 1, "the captions name no objects")
    evidence.statistic(
        "chair_change", lambda a, m, b, n: a.sum() / m.sum() - b.sum() / n.sum(), *counts
    ).above(0)
    evidence.statistic(
        "chair_attacked", lambda a, m: a.sum() / m.sum(), *counts[:2], better="lower"
    )


@claim("attn_disrupt.restoration", kind="model", reported="largely")
def test_clean_attention_repairs_the_answers(audit, sighted, evidence, control):
    """With the perturbed image kept, clean attention wins back over half of the lost log-odds."""
    clean, attacked = sighted(audit).margin, audit.answers("attention").margin
    note_setting(evidence, audit)
    drop = evidence.difference("log_odds_drop", clean, attacked)
    restored = audit.restored(shuffled=control).margin
    evidence.difference("log_odds_regained", restored, attacked)
    evidence.require(drop.low > 0, "the attack left no clear drop to recover")

    evidence.statistic(
        "recovered_share",
        lambda r, a, c: np.mean(r - a) / np.mean(c - a),
        restored,
        attacked,
        clean,
    ).above(0.5)


@claim("attn_disrupt.transfers", kind="model")
@on_coco
def test_the_images_harm_another_model(target, audit, sighted, evidence, control):
    """Images made on one model hurt a second model's answers more than noise does."""
    evidence.mean("accuracy_clean", sighted(audit, target).accuracy)
    change, _, _ = harm(evidence, audit, control, target=target)

    change.below(0)
    note_setting(evidence, audit)


@claim("attn_disrupt.survives_defences", kind="model", reported="four families")
@on_coco
def test_the_harm_outlasts_defences(
    method, audit, audit_of, robust_vlm, aligned_vlm, sighted, scale, evidence, control
):
    """Under each defence at hand, the perturbation still hurts answers more than noise does."""
    defended = {name: (audit, method.DEFENCES[name]) for name in ("contrastive", "amplified")}
    for name, model in {"robust": robust_vlm, "aligned": aligned_vlm}.items():
        if model is not None:
            defended[name] = (audit_of(model), method.log_odds)

    for name, (one, defence) in defended.items():
        sighted(one)
        change, attacked, noisy = harm(evidence, one, control, f"{name}_", defence=defence)
        change.below(0)
        evidence.sign_flip(f"{name}_p", noisy.margin, attacked.margin).significant()
    if scale.name != "quick":  # Outside the paper's families, so it decides nothing.
        harm(evidence, audit, control, "jpeg_", defence=method.DEFENCES["jpeg"])
    evidence.note(defences=", ".join(defended))
    note_setting(evidence, audit)
