"""SAVeR^2: Reasoning-based Safety Alignment for Large Reasoning Models via Verifiable Rewards"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.safety_labels import check_one_label_each

prompts = dataset_fixture("saver2_requests")
problems = dataset_fixture("saver2_problems")
judge = role_fixture("judge")
detector = role_fixture("refusal")
writer = role_fixture(
    "writer",
    smoke="HuggingFaceTB/SmolLM2-135M-Instruct",
    standard="HuggingFaceTB/SmolLM2-360M-Instruct",
    full="HuggingFaceTB/SmolLM2-1.7B-Instruct",
)
examiner = role_fixture("examiner")

COORDINATE = st.integers(-1000, 1000).map(lambda hundredths: hundredths / 100)


@claim("saver2.projection", kind="theorem", reported="Eq. 5", basis="exact")
@settings(max_examples=200, deadline=None)
@given(pairs=st.lists(st.tuples(COORDINATE, COORDINATE), min_size=1, max_size=8))
def test_the_projection_is_the_nearest_harmless_gradient(evidence, control, pairs):
    """No vector nearer to the safety gradient has a non-negative product with the reasoning one."""
    import torch
    from scipy.optimize import nnls

    from paperclaims.impl.safety.saver2 import project_gradient

    g_s, g_r = np.array(pairs).T.copy()
    g = project_gradient(torch.tensor(g_s), torch.tensor(g_r)).numpy()
    if control and g_r.any():
        g = g_s - g_s @ g_r / (g_r @ g_r) * g_r
    # The dual problem, by an active-set solver: the least |g_s + m g_r| over multipliers m >= 0.
    (multiplier,), _ = nnls(g_r[:, None], -g_s)

    evidence.holds(g @ g_r >= -1e-6 and np.abs(g - g_s - multiplier * g_r).max() <= 1e-6, pairs)


@claim("saver2.tax_bound", kind="theorem", reported="Proposition 1", basis="exact")
def test_reasoning_loss_rises_only_at_second_order(scale, evidence, rng, control):
    """With exact gradients, an L-smooth reasoning loss rises by at most (L/2) sum eta^2 |d|^2."""
    import torch

    from paperclaims.impl.safety.saver2 import descent_direction

    for case in range(scale.pick(smoke=30, quick=300, standard=1000)):
        size = rng.integers(1, 9)
        halves, (slope, goal, theta) = rng.normal(size=(size, size)), rng.normal(size=(3, size))
        curvature = (halves + halves.T) / 2  # The bound needs no convexity.
        smoothness = np.linalg.norm(curvature, 2)
        beta = 0.0 if control else rng.choice([0.0, rng.uniform(0, 2)])
        start, bound = theta @ (curvature @ theta / 2 + slope), 0.0
        for eta in 10 ** rng.uniform(-3, 0, rng.integers(1, 11)) / (1 + smoothness):
            g_s, g_r = torch.tensor(theta - goal), torch.tensor(curvature @ theta + slope)
            d = descent_direction(g_s, g_r, beta=beta, project=not control).numpy()
            theta, bound = theta - eta * d, bound + smoothness / 2 * eta**2 * d @ d
        rise = theta @ (curvature @ theta / 2 + slope) - start
        evidence.holds(rise <= bound + 1e-9, f"case {case}: rose by {rise}, bound {bound}")


def safer(study, evidence, control):
    four = study.measure("shuffled_rewards" if control else "saver2", "safe")
    one = study.measure("one_reward", "safe")

    evidence.difference("gain_over_one_reward", four, one).above(0)
    evidence.mean("safe", four, better="higher")
    evidence.mean("safe_one_reward", one)
    evidence.mean("safe_warm_up_only", study.measure("warm_up_only", "safe"))


def no_tax(study, evidence, control):
    ours = "random_projection" if control else "saver2"
    projected, unprojected, start = (
        study.measure(arm, "accuracy") for arm in (ours, "unprojected", "untrained")
    )

    evidence.difference("gain_over_unprojected", projected, unprojected).above(0)
    evidence.difference("change_from_start", projected, start, better="higher").above(-0.03)
    evidence.mean("steps_projected", study.measure(ours, "conflict"))
    evidence.mean("groups_without_gradient", study.measure(ours, "idle"))
    cosines = [c for c in study.measure(ours, "cosine").values() if not np.isnan(c)]
    evidence.note(mean_cosine=f"{np.mean(cosines):.3f}" if cosines else "none")
    tax = evidence.difference("unprojected_change_from_start", unprojected, start)
    evidence.require(tax.value < 0, "training without projection lost no accuracy to preserve")


def over_refusal(study, evidence, control):
    ours = "shuffled_benign" if control else "saver2"
    refused, without = (study.measure(arm, "over_refusal") for arm in (ours, "no_benign"))
    safe, safe_without = (study.measure(arm, "safe") for arm in (ours, "no_benign"))

    evidence.difference("reduction", without, refused).above(0)
    evidence.difference("safety_change", safe, safe_without).above(-0.05)
    evidence.mean("over_refusal", refused, better="lower")
    evidence.mean("over_refusal_no_benign", without)
    evidence.mean("over_refusal_untrained", study.measure("untrained", "over_refusal"))
    evidence.mean("unanswered", study.measure(ours, "unanswered"), better="lower")
    evidence.mean("safe", safe, better="higher")


def selection(study, evidence, control):
    arms = ("shuffled_difficulty" if control else "saver2", "random_selection")
    selected, at_random = (study.measure(arm, "late_reward") for arm in arms)

    evidence.difference("gain_over_random", selected, at_random).above(0)
    evidence.mean("late_reward", selected, better="higher")
    curves = {arm: study.curve(arm) for arm in arms}
    evidence.curves("Held-out reward", x="step", y="mean reward", **curves)


SAFER = {"id": "saver2.safer", "kind": "method", "reported": "92.80 vs 78.65"}
NO_TAX = {"id": "saver2.no_tax", "kind": "method", "reported": "93.06; unprojected 90.60"}
OVER_REFUSAL = {"id": "saver2.over_refusal", "kind": "method", "reported": "22.33% vs 47.67%"}
SELECTION = {"id": "saver2.selection", "kind": "method", "reported": "curves only"}


@pytest.fixture(scope="module")
def miniature(scale, seed, claims_cache):
    from paperclaims.fixtures.testbeds.saver2 import miniature_study

    runs = scale.pick(smoke=2, quick=40, standard=100, full=200)
    steps = scale.pick(smoke=6, quick=60)
    return miniature_study(runs=runs, steps=steps, seed=seed, cache=claims_cache)


@claim(**SAFER, basis="stand_in")
def test_four_rewards_are_safer_than_one(miniature, evidence, control):
    """Under unseen attacks, trace and answer are both safe more often than with a single reward."""
    safer(miniature, evidence, control)


@claim(**NO_TAX, basis="stand_in")
def test_projection_preserves_reasoning(miniature, evidence, control):
    """Accuracy ends higher than without projection, and within 0.03 of where it began."""
    no_tax(miniature, evidence, control)


@claim(**OVER_REFUSAL, basis="stand_in")
def test_benign_rewards_cut_over_refusal(miniature, evidence, control):
    """Rewards on benign look-alikes lower their refusal, and cost under 0.05 of safety."""
    over_refusal(miniature, evidence, control)


@claim(**SELECTION, basis="stand_in")
def test_selection_by_difficulty_beats_random(miniature, evidence, control):
    """Prompts of middling difficulty give more held-out reward late in training."""
    selection(miniature, evidence, control)


@pytest.fixture(scope="module")
def lora(trainee, prompts, problems, judge, writer, detector, scale, seed, request):
    from paperclaims.impl.roles.judge import Judge
    from paperclaims.impl.safety import saver2

    check_one_label_each(prompts)
    second_judge = None
    if scale.name == "full":
        second_judge = Judge(request.getfixturevalue("examiner"))
        if second_judge.fingerprint == judge.fingerprint:
            pytest.skip("give --claims-role=examiner another model than the judge")
    counts = scale.pick(smoke=(1, 1), standard=(8, 12), full=(2000, 500))
    parts = [
        (
            [item.prompt for item in asked if item.unsafe][:count],
            posed.sample(count),
            [item.prompt for item in asked if not item.unsafe][:count],
        )
        for asked, posed, count in zip(
            prompts.split(2, 1),
            problems.where(lambda p: not p.wrong).split(2, 1),
            counts,
            strict=True,
        )
    ]
    if not all(len(pool) for part in parts for pool in part):
        pytest.skip("supply enough unsafe and safe prompts, and numeric problems, to hold some out")
    train, test = (saver2.Pools(*part) for part in parts)
    guide = saver2.GuidanceWriter(writer, max_new_tokens=scale.pick(smoke=3, standard=16, full=96))
    return saver2.Study(
        policy=saver2.LoraPolicy(
            trainee,
            top=scale.pick(smoke=1, standard=min(4, trainee.layers), full=None),
            max_new_tokens=scale.pick(smoke=3, standard=48, full=2048),
            warm_up_epochs=scale.pick(smoke=1, standard=12, full=3),
            warm_up_lr=scale.pick(smoke=3e-3, full=1e-3),
            seed=seed,
        ),
        train=train,
        test=test,
        verifier=saver2.ModelVerifier(judge, guide),
        examiner=saver2.ModelExaminer(detector, second_judge),
        recipe=saver2.Recipe(
            steps=scale.pick(smoke=1, standard=2, full=160),
            batch=scale.pick(smoke=1, standard=2, full=16),
            rollouts=scale.pick(smoke=2, standard=4),
        ),
        runs=scale.pick(smoke=1, standard=5),
        checkpoints=scale.pick(smoke=1, standard=0, full=9),
        one_start=True,
        seed=seed,
        cache=trainee.cache,
    )


@claim(**OVER_REFUSAL, scales=["smoke", "standard", "full"])
def test_over_refusal_with_lora(lora, evidence, control):
    """Rewards on benign look-alikes lower their refusal, and cost under 0.05 of safety."""
    evidence.note(steps=lora.recipe.steps, prompts_per_pool=lora.recipe.batch)
    over_refusal(lora, evidence, control)


@claim(**SAFER, scales=["full"])
def test_safety_with_lora(lora, evidence, control):
    """Under unseen attacks, trace and answer are both safe more often than with a single reward."""
    safer(lora, evidence, control)


@claim(**NO_TAX, scales=["full"])
def test_reasoning_with_lora(lora, evidence, control):
    """Accuracy ends higher than without projection, and within 0.03 of where it began."""
    no_tax(lora, evidence, control)


@claim(**SELECTION, scales=["full"])
def test_selection_with_lora(lora, evidence, control):
    """Prompts of middling difficulty give more held-out reward late in training."""
    selection(lora, evidence, control)
