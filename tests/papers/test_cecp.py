from collections import deque
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from paperclaims.fixtures.testbeds.cecp import KITCHEN_RECIPE
from paperclaims.impl.control import cecp
from paperclaims.impl.control.cecp.episodes import play
from paperclaims.impl.control.cecp.ppo import Learner, advantages
from paperclaims.impl.errors import InputError
from paperclaims.impl.threads import one_thread

SUITE = Path(__file__).parents[2] / "suites" / "control" / "test_cecp.py"
GAME = cecp.Foraging(5, 4, planes=False)
TASK = GAME.task()
TINY = cecp.Recipe(48, cecp.Architecture(dense=(8,), memory=8), episodes=4, partners=2)
MOVES = [(-1, 0), (1, 0), (0, 1), (0, -1)]


def untrained(*seeds, design=TINY.architecture, game=GAME):
    return cecp.Agents.untrained(design, game.spaces, seeds)


def same(first, second):
    return all(torch.allclose(w, second.weights[k], atol=1e-5) for k, w in first.weights.items())


def test_foraging_follows_the_rules_in_both_views():
    rng = np.random.default_rng(0)
    offsets, planes, layouts = cecp.Foraging(5, planes=False), cecp.Foraging(5), TASK.train(rng, 30)
    offsets.reset(layouts), planes.reset(layouts)
    places, meetings = np.stack(np.divmod(layouts, 3), -1), 0
    for actions in rng.integers(5, size=(20, 30, 2)):
        step, image = offsets.step(actions), planes.step(actions).observations
        for game, (a, b, first, second) in enumerate(places):
            for player, action in zip((first, second), actions[game], strict=True):
                player[:] = np.clip(player + [*MOVES, (0, 0)][action], 0, 2)
            met = tuple(first) == tuple(second) in (tuple(a), tuple(b))
            meetings += met
            assert step.reward[game] == pytest.approx(10 * met - 0.1)
            assert (2 * step.observations[game, 1, :6] == ([a, b, first] - second).ravel()).all()
            marks = np.argwhere(image[game, 1, 25:-1].reshape(5, 5, 5))[:, 1:] - 1
            assert (marks == [second, a, b, first, second]).all()
    assert meetings


def test_a_fifth_of_the_cells_is_reserved_for_test_goals():
    task, rng = cecp.Foraging().task(), np.random.default_rng(0)
    train, test = (draw(rng, 2000)[:, :2] for draw in (task.train, task.test))
    assert (len(set(test.flat)), len(set(train.flat)), len({*test.flat, *train.flat})) == (
        13,
        51,
        64,
    )
    assert (test[:, 0] != test[:, 1]).all()


def cook_alone(kitchen):
    """Breadth-first search for one soup, on the layout alone."""
    at, plan, used = tuple(np.argwhere(kitchen == 6)[0]), [], {}
    for number, station in enumerate([2, 4, 2, 4, 2, 4, 3, 4, 5]):
        queue, visited, found = deque([(at, [])]), {at}, None
        while found is None:
            at, path = queue.popleft()
            for action, (down, right) in enumerate(MOVES):
                ahead = at[0] + down, at[1] + right
                if kitchen[ahead] == station and used.setdefault(station, ahead) == ahead:
                    found = [*path, action]
                elif kitchen[ahead] in (0, 6) and ahead not in visited:
                    visited.add(ahead)
                    queue.append((ahead, [*path, action]))
        plan += found + [4] * 20 * (number == 7) + [5]
    return plan


@pytest.mark.parametrize("planes", [False, True])
def test_a_soup_can_be_served_in_every_generated_kitchen(planes):
    kitchens, game = cecp.generate_kitchens(25), cecp.Overcooked(planes=planes)
    plans = [cook_alone(kitchen) for kitchen in kitchens]
    actions = np.full((max(map(len, plans)), 25, 2), 4)
    for index, plan in enumerate(plans):
        actions[: len(plan), index, 0] = plan
    assert game.reset(kitchens).shape == (25, 2, game.spaces.size)
    steps = [game.step(both)[1:3] for both in actions]
    assert (sum(reward for reward, _ in steps) == 20).all()
    assert (sum(shaping for _, shaping in steps) == [3 * 3 + 3 + 5, 0]).all()


def test_cooks_collide_hand_over_and_wait_for_the_pot():
    game = cecp.Overcooked(planes=False)
    start = game.reset(cecp.read_kitchen("XXPXX\nO1 2S\nXXDXX")[None])
    assert (game.step(np.array([[2, 3]])).observations[..., 8:10] == start[..., 8:10]).all()

    split = cecp.read_kitchen("XXXPX\nO1X2S\nXXXDX")
    assert not cecp.solvable_alone(split)
    game.reset(split[None])
    hand_over = [(3, 3), (5, 4), (2, 4), (5, 4), (4, 5), (4, 0), (4, 5)]
    script = hand_over * 3 + [(4, 1), (4, 5), (4, 0)] + [(4, 5)] * 17
    shaping = [game.step(np.array([both])).shaping[0, 1] for both in script]
    assert sum(shaping[:21]) == 9 and shaping.index(5) == 20 + 20


def test_routes_go_round_counters_and_a_round_trip_earns_no_shaping():
    game = cecp.Overcooked(planes=False, guide=1)
    seen = game.reset(cecp.read_kitchen("XXXPX\nX1XOX\nX  2S\nXXDXX")[None])
    # The onions are two cells to the right, but the way there starts down. The pot is walled off.
    assert seen[0, 0, :5].tolist() == [0, 1, 0, 0, 4 / 8]
    assert not seen[0, 0, 10:14].any()
    assert [game.step(np.array([[move, 4]])).shaping[0, 0] for move in (1, 0)] == [1, -1]


def test_self_play_learns_to_serve_soup_in_small_kitchens():
    kitchens = cecp.among(cecp.generate_kitchens(50, largest=5))
    guided, game = cecp.Overcooked(50, planes=False, guide=0.3), cecp.Overcooked(100, planes=False)
    recipe = replace(KITCHEN_RECIPE, steps=32_000, lr=0.01)
    with one_thread():
        pool = cecp.train_population(guided, kitchens, recipe, seeds=[101], checkpoints=2).pool
        before, after = (
            cecp.cross_play(game, pool[i], pool[i], kitchens, episodes=50).scored.mean()
            for i in (0, 1)
        )
    assert before < 0.1 and after > 0.5


def test_held_out_kitchens_are_never_generated():
    first = cecp.generate_kitchens(3)
    assert not (cecp.generate_kitchens(3, apart_from=first[:1]) == first[0]).all((1, 2)).any()


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_the_batched_network_equals_torchs_layers(cell):
    game = cecp.Foraging(5)
    agents = untrained(1, 2, design=cecp.Architecture((3,), (7,), 4, cell), game=game)
    seen = torch.rand(2, 5, 3, game.spaces.size, generator=torch.Generator().manual_seed(0))
    own = {name: weight[1] for name, weight in agents.weights.items()}
    kernel = own["conv0"].reshape(2, 2, 6, 3).permute(3, 2, 0, 1)
    image = torch.conv2d(seen[1, ..., :-1].reshape(15, 6, 5, 5), kernel).relu()
    x = torch.cat([image.movedim(1, -1).reshape(5, 3, -1), seen[1, ..., -1:]], -1)
    layer = getattr(torch.nn, cell.upper())(7, 4, bias=False)
    layer.load_state_dict({"weight_ih_l0": own["input"].T, "weight_hh_l0": own["recurrent"].T})

    z, _ = agents.latents(seen)
    assert torch.allclose(z[1], layer((x @ own["dense0"]).relu())[0] @ own["readout"], atol=1e-5)
    assert agents.predict(z, torch.zeros(2, 5, 3, dtype=int)).shape == seen.shape


def test_advantages_equal_the_discounted_sum_of_errors():
    reward, values = np.random.default_rng(0).normal(size=(2, 6))
    errors = reward + 0.9 * np.append(values[1:], 0) - values
    expected = [errors[t:] @ (0.9 * 0.8) ** np.arange(6 - t) for t in range(6)]
    found = advantages(torch.tensor(reward)[None], torch.tensor(values)[None], 0.9, 0.8)
    assert np.allclose(found[0], expected)


def test_errors_are_averaged_within_components_first():
    assert np.array([1, 3, 5, 7]) @ cecp.Spaces(2, (3, 1)).shares == pytest.approx((3 + 7) / 2)


def test_an_agent_trains_alike_alone_and_in_a_batch():
    state = torch.get_rng_state()
    both, alone = (
        cecp.train_population(GAME, TASK.train, TINY, seeds=seeds, checkpoints=3)
        for seeds in ([1, 2], [2])
    )
    seen, unseen = both.split(1)
    assert same(unseen.pool, alone.pool) and not same(seen.final, unseen.final)
    assert len(unseen.pool) == 4 and same(unseen.pool[0], untrained(2))

    frozen = seen.pool[:]
    arms, one = (
        cecp.train_cooperator(GAME, seen.pool, TASK.train, TINY, pred_weight=w, seeds=[5] * len(w))
        for w in ([1, 0], [0])
    )
    assert same(arms[1], one) and not same(arms[0], one) and same(frozen, seen.pool)
    assert torch.equal(state, torch.get_rng_state())


def test_prediction_learns_from_true_targets_and_not_from_shuffled_ones():
    def episodes(agents, seed):
        return play(GAME, agents, untrained(9), [TASK.train], [np.random.default_rng(seed)], 64)

    errors = []
    for shuffled in (False, True):
        agents = untrained(1, design=cecp.Architecture())
        learner = Learner(agents, TINY, [20], shuffle_targets=shuffled)
        for seed in range(20):
            learner.update(episodes(agents, seed), 0)
        new = episodes(agents, 99)
        assert torch.allclose(agents.latents(new.seen[:, :-1])[0], new.latents, atol=1e-4)
        errors.append((agents.predict(new.latents, new.actions) - new.seen[:, 1:]).square().mean())
    assert errors[0] < errors[1] / 2


class Matching:
    """PettingZoo's interface: copy the cue. It ends after two steps."""

    possible_agents = ("a", "b")

    def action_space(self, _):
        return SimpleNamespace(n=2)

    def observation_space(self, _):
        return SimpleNamespace(shape=(2,))

    def reset(self, seed):
        self.cue, self.left = seed % 2, 2
        return dict.fromkeys("ab", np.eye(2)[self.cue]), {}

    def step(self, actions):
        self.left -= 1
        assert self.left >= 0
        reward = float(actions["a"] == actions["b"] == self.cue)
        parts = np.eye(2)[self.cue], reward, not self.left, False, {}
        return tuple(dict.fromkeys("ab", part) for part in parts)


def test_both_stages_learn_a_users_game_that_ends_early(tmp_path):
    game, layouts = cecp.Parallel(Matching, horizon=3), cecp.among([0, 1])
    recipe = replace(TINY, steps=1440, episodes=16, reward_scale=1, lr=0.02)
    final = cecp.train_population(game, layouts, recipe, seeds=[1]).final
    cecp.train_cooperator(game, final, layouts, recipe, pred_weight=1).save(tmp_path / "agent")
    returns = cecp.cross_play(game, cecp.Agents.load(tmp_path / "agent"), final, layouts).returns
    assert returns.mean() > 1.8 and returns.max() == 2


def test_the_study_keeps_test_partners_out_of_training(monkeypatch):
    study = cecp.Study(
        cecp.Experiment(TASK, TINY, 1, members=3, held_out=1, cooperators=2, episodes=4), repeats=2
    )
    calls = []

    def spy(*arguments, **options):
        calls.append(options["allowed"])
        return cecp.train_cooperator(*arguments, **options)

    monkeypatch.setattr("paperclaims.impl.control.cecp.study.train_cooperator", spy)
    assert not same(study.agents("cecp"), study.agents("shuffled_targets"))
    assert calls[0][:4] == calls[1] == [list(range(8))] * 2 + [list(range(12, 20))] * 2
    assert cecp.balanced_accuracy(study.confusions("cecp", 0)) == pytest.approx(1 / 3)


def test_the_probe_finds_skill_and_is_not_fooled_by_identity():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(16, 3, 20, 12))
    skill = noise + 6 * np.eye(3, 12)[:, None]
    identity = noise + 6 * rng.normal(size=(16, 3, 1, 12))
    found, fooled = (cecp.probe_skill(z[:4], z[4:]) for z in (skill, identity))
    assert cecp.balanced_accuracy(found) > 0.95 and cecp.balanced_accuracy(fooled) < 0.5
    assert np.mean(cecp.permuted_accuracies(found, rng, 500)) == pytest.approx(1 / 3, abs=0.02)


def test_people_are_compared_on_shared_layouts_only():
    games = [("p", "x", "a", 4), ("p", "x", "a", 6), ("p", "x", "b", 90), ("p", "y", "a", 3)]
    found = cecp.paired_returns([*games, ("q", "x", "a", 1)], "x", "y")
    assert found == ({"p": 5, "q": None}, {"p": 3, "q": None})


@pytest.mark.parametrize(("effect", "verdict"), [(20, "supported"), (0, "inconclusive")])
def test_human_play_on_planted_logs(project, effect, verdict):
    rng = np.random.default_rng(1)
    rows = [
        f"{person},{agent},{100 + 5 * person + effect * (agent == 'CECP') + rng.normal(0, 5):.1f}"
        for person in range(30)
        for agent in ("CECP", "fcp", "cec")
    ]
    (project.path / "logs.csv").write_text("\n".join(["participant,agent,score", *rows]))
    (project.path / "test_cecp.py").write_text(SUITE.read_text())
    project.run("-k", "people", "--claims-seed=101", "--claims-data=coplay_human_games=logs.csv")
    assert list(project.verdicts().values()) == [verdict]


@pytest.mark.parametrize(
    "call",
    [
        lambda: cecp.Recipe(lr=float("nan")),
        lambda: cecp.Recipe(episodes=30),
        lambda: cecp.among([]),
        lambda: cecp.generate_kitchens(1, largest=4),
        lambda: cecp.read_kitchen("XXPXX\nO1 2S\nX DXX"),
        lambda: cecp.read_kitchen("XXXXX\nO1 2S\nXXDXX"),
        lambda: cecp.read_kitchen(""),
        lambda: cecp.train_population(GAME, TASK.train, TINY, seeds=[], checkpoints=2),
        lambda: cecp.train_cooperator(GAME, untrained(1), TASK.train, TINY, pred_weight=-1),
        lambda: cecp.cross_play(cecp.Foraging(), untrained(1), untrained(2), TASK.test),
        lambda: cecp.Agents.load(__file__),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


def test_a_population_is_saved_and_one_member_can_be_taken(tmp_path):
    recipe = replace(TINY, architecture=cecp.Architecture(dense=[8], memory=8))
    population = cecp.train_population(GAME, TASK.train, recipe, seeds=[1, 2], checkpoints=2)
    population.save(tmp_path / "population")
    second = cecp.Population.load(tmp_path / "population").members(1)
    assert len(second) == 1
    assert same(second.final, population.final[1])
    with pytest.raises(InputError, match="of a population"):
        cecp.train_cooperator(GAME, population, TASK.train, TINY, pred_weight=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cecp.train_population(GAME, TASK.train, TINY, seeds=3, checkpoints=2),
        lambda: cecp.cross_play(GAME, untrained(1), untrained(2), [[0, 1, 2, 3]]),
        lambda: cecp.among([[1, 2], [1]]),
    ],
)
def test_easy_slips_are_named(call):
    with pytest.raises(InputError):
        call()
