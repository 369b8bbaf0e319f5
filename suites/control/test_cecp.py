"""Unifying Partner and Environment Diversity to Improve Human-AI Coordination"""

from itertools import product

import numpy as np
import pytest

from paperclaims import claim, dataset_fixture, role_fixture

COSTLY = ["smoke", "standard", "full"]


def load_game(spec, cache, **options):
    from paperclaims.fixtures.testbeds import cecp as testbed

    return testbed.load_game(spec)


game = role_fixture("game", load_game, optional=True)
kitchens = dataset_fixture("overcooked_kitchens")
human_games = dataset_fixture("coplay_human_games")


@pytest.fixture(scope="module")
def studies():
    return {}


@pytest.fixture
def study_of(studies, scale, seed, claims_cache):
    from paperclaims.fixtures.testbeds import cecp as testbed
    from paperclaims.impl.control.cecp import Study

    def study(evidence, game=None, kitchens=None):
        """Foraging, unless given another game. Nothing is learnt from partners who cannot play."""
        name = "overcooked" if kitchens else game.name if game else "foraging"
        if name not in studies:
            repeats = scale.pick(smoke=2, quick=10, standard=32, full=5)
            if kitchens:
                grids = sorted(kitchen.grid for kitchen in kitchens)
                experiment, key = testbed.overcooked(scale, grids), [grids, scale.name]
                repeats = min(repeats, 5)
            elif game:
                # A user's code can change unseen, so its results are never cached.
                experiment, key = game.experiment, None
            else:
                experiment, key = testbed.foraging(scale), scale.name
            studies[name] = Study(
                experiment, repeats=repeats, seed=seed, cache=claims_cache, key=key
            )
        found = studies[name]
        setup = found.experiment
        evidence.basis = "real" if game or scale.name == "full" else "stand_in"
        evidence.note(game=name, steps=setup.recipe.steps, pred_weight=setup.pred_weight)
        success = evidence.mean("self_play_success", by_seed(found.conventions()["success"]))
        able = success.value >= 0.8
        reason = f"final self-play agents score in {success.value:.0%} of episodes, under 80%"
        # Smoke scale goes on regardless, so that it covers the code below.
        (evidence.require_for_support if scale.name == "smoke" else evidence.require)(able, reason)
        return found

    return study


def by_seed(values):
    return {f"seed {i}": float(value) for i, value in enumerate(values)}


def beats_every_baseline(study, evidence, control):
    from paperclaims.impl.control.cecp import BASELINES

    ours = by_seed(study.returns("untrained" if control else "cecp"))
    evidence.mean("return", ours, better="higher")
    for rival in BASELINES:
        evidence.difference(f"beyond_{rival}", ours, by_seed(study.returns(rival))).above(0)
    for partners, layouts in list(product(["seen", "unseen"], repeat=2))[:-1]:
        returns = by_seed(study.returns("cecp", partners, layouts))
        evidence.mean(f"return_{partners}_partners_{layouts}_layouts", returns)
    play = study.conventions()
    gap = evidence.difference("convention_gap", *map(by_seed, (play["alone"], play["with_others"])))
    setup = study.experiment
    evidence.note(population_steps=(setup.members - setup.held_out) * setup.recipe.steps)
    lines = {
        name: dict(enumerate(study.population(one_layout=single).curves.mean(0)))
        for name, single in {"all_layouts": False, "one_layout": True}.items()
    }
    evidence.curves("Stage 1", x="update", y="self-play return", **lines)
    evidence.require(gap.low > 0, "the partners may share one convention, so diversity cannot help")


def beats_no_prediction(study, evidence, control):
    arms = "shuffled_targets" if control else "cecp", "no_prediction"
    ours, without = (by_seed(study.returns(arm)) for arm in arms)
    evidence.difference("return_gain", ours, without, better="higher").above(0)
    evidence.mean("return_without", without)


@claim("cecp.joint_diversity", kind="method", basis="stand_in", reported="best compared")
def test_both_diversities_win(study_of, game, evidence, control):
    """With new partners on new layouts, CECP earns more than each baseline."""
    beats_every_baseline(study_of(evidence, game), evidence, control)


@claim(
    "cecp.joint_diversity", kind="method", basis="stand_in", reported="best compared", scales=COSTLY
)
def test_both_diversities_win_in_overcooked(study_of, kitchens, evidence, control):
    """With new partners on new layouts, CECP earns more than each baseline."""
    beats_every_baseline(study_of(evidence, kitchens=kitchens), evidence, control)


@claim("cecp.prediction_helps", kind="method", basis="stand_in")
def test_prediction_raises_return(study_of, game, evidence, control):
    """A cooperator that also predicts its next observation earns more than one that does not."""
    beats_no_prediction(study_of(evidence, game), evidence, control)


@claim("cecp.prediction_helps", kind="method", basis="stand_in", scales=COSTLY)
def test_prediction_raises_return_in_overcooked(study_of, kitchens, evidence, control):
    """A cooperator that also predicts its next observation earns more than one that does not."""
    beats_no_prediction(study_of(evidence, kitchens=kitchens), evidence, control)


@claim("cecp.skill_decodable", kind="model", basis="stand_in")
def test_latents_reveal_skill(study_of, game, evidence, rng, control):
    """Half-way through a game, a linear probe tells how long a new partner was trained."""
    from paperclaims.impl.control.cecp import balanced_accuracy, permuted_accuracies

    study = study_of(evidence, game)
    confusions = study.confusions("cecp", 0 if control else None)

    accuracy = by_seed(balanced_accuracy(confusions))
    mean = evidence.mean("balanced_accuracy", accuracy, better="higher")
    mean.above(1 / study.experiment.checkpoints)
    null = permuted_accuracies(confusions, rng, 999)
    evidence.permutation("permutation_p", mean.value, null).significant()


@claim("cecp.prediction_sharpens", kind="method", basis="stand_in")
def test_prediction_makes_skill_clearer(study_of, game, evidence, control):
    """The probe is more accurate on a cooperator that was trained to predict."""
    from paperclaims.impl.control.cecp import balanced_accuracy

    study, arms = study_of(evidence, game), ("cecp", "no_prediction")
    ours, without = (balanced_accuracy(study.confusions(arm, shuffled=control)) for arm in arms)

    evidence.difference("accuracy_gain", by_seed(ours), by_seed(without), better="higher").above(0)
    lines = {arm: study.accuracy_curve(arm) for arm in arms}
    evidence.curves("Skill probe", x="time step", y="balanced accuracy", **lines)


@claim("cecp.human_play", kind="method", basis="real", reported="state of the art")
def test_people_do_best_with_cecp(human_games, evidence, rng, control):
    """People score more with CECP than with each other agent, on the same layouts."""
    from paperclaims.impl.control.cecp import paired_returns

    games = [(g.participant, g.agent.casefold(), g.layout, g.score) for g in human_games]
    agents = sorted({agent for _, agent, _, _ in games})
    evidence.require("cecp" in agents and len(agents) > 1, "the logs need cecp and another agent")
    if control:
        people = sorted({person for person, *_ in games})
        label = {p: dict(zip(agents, rng.permutation(agents), strict=True)) for p in people}
        games = [(person, label[person][agent], *rest) for person, agent, *rest in games]

    for rival in (agent for agent in agents if agent != "cecp"):
        pair = paired_returns(games, "cecp", rival)
        evidence.difference(f"beyond_{rival}", *pair, better="higher").above(0)


@claim("cecp.solves_known_game", kind="theorem", reported="not a claim of the paper")
def test_both_stages_solve_a_known_game(evidence, rng, control):
    """Our own check: in a game of cues, both stages learn to play, and the second to predict."""
    import torch

    from paperclaims.fixtures.testbeds.cecp import Cues
    from paperclaims.impl.control import cecp
    from paperclaims.impl.threads import one_thread

    game, layouts, seeds = Cues(), cecp.among(range(3)), rng.integers(2**32, size=4).tolist()
    recipe = cecp.Recipe(6400, entropy=0.1, discount=0.5, reward_scale=1)
    with one_thread():
        population = cecp.train_population(game, layouts, recipe, seeds=seeds[:2], checkpoints=2)
        ours = cecp.train_cooperator(
            game,
            population.pool,
            layouts,
            recipe,
            pred_weight=20,
            seeds=seeds[2:],
            shuffle_targets=control,
        )
    for name, agents in {"members": population.final, "cooperators": ours}.items():
        played = cecp.cross_play(game, agents, population.final, layouts, episodes=100)
        for share in played.returns.mean(2).ravel() / game.horizon:
            evidence.holds(share > 0.9, f"{name} earn {share:.2f} of the most")

    actions = rng.integers(3, size=(game.horizon, 100, 2))
    seen = [game.reset(layouts(rng, 100)), *(game.step(both).observations for both in actions)]
    seen, actions = (torch.tensor(np.stack([x] * 2)[:, :, :, 0]) for x in (seen, actions))
    guesses = ours.predict(ours.latents(seen[:, :-1])[0], actions)
    # The best constant guess errs by 2/9.
    for error in (guesses - seen[:, 1:]).square().mean((1, 2, 3)).tolist():
        evidence.holds(error < 0.05, f"the next observation's squared error is {error:.3f}")
