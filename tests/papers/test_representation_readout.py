import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from paperclaims.fixtures.testbeds import representation_readout as testbed
from paperclaims.impl.errors import InputError
from paperclaims.impl.learning import representation_readout as rr


def blobs(count=40, seed=0):
    labels = torch.arange(count) % 3
    noise = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
    return noise + 2 * torch.eye(6)[labels], labels


def network():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))


def separable_share(signed, dimension, rng, trials):
    def feasible(rows):
        fit = optimize.linprog(np.zeros(dimension), -rows, -np.ones(len(rows)), bounds=(None, None))
        return fit.status == 0

    shape = signed.shape[1], dimension
    return np.mean([feasible(signed @ rng.standard_normal(shape)) for _ in range(trials)])


def test_a_cone_of_dimension_eight_and_a_half_turns_separable_between_eight_and_nine():
    rng, signed = np.random.default_rng(0), np.eye(17, 40)
    found = rr.statistical_dimension(signed, rng.standard_normal((4000, 40)))
    assert found == pytest.approx(8.5, abs=0.2)
    shares = [separable_share(signed, dimension, rng, 300) for dimension in (8, 9)]
    assert shares[0] < 0.5 < shares[1]
    assert shares == pytest.approx([0.40, 0.55], abs=0.08)
    assert shares == pytest.approx(stats.binom.cdf([7, 8], 16, 0.5), abs=0.08)  # Cover's count


def test_the_critical_dimension_reuses_its_draws_and_holds_the_points_fixed():
    features, labels = np.random.default_rng(2).standard_normal((400, 100)), np.arange(400) % 4
    found = rr.critical_dimension(features, labels)
    assert rr.critical_dimension(5 * features, labels) == pytest.approx(found)
    assert found == pytest.approx(15, abs=2)
    assert rr.critical_dimension(features, labels, points=5) == pytest.approx(5, abs=1.5)
    assert rr.critical_dimension(0 * features, labels) > found


def test_the_geometry_of_two_crosses():
    cross = np.array([[0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
    features = np.concatenate([cross + np.array([side, 0, 0]) for side in (2, -2)])
    assert rr.manifold_geometry(features, np.arange(8) // 4) == pytest.approx((0.5, 2, 1))


def test_the_probe_never_learns_from_test_labels():
    model, (inputs, labels) = nn.Linear(6, 3), blobs(90, seed=1)
    assert rr.decompose(model, model, blobs(), (inputs, labels)).probe_accuracy > 0.7
    assert rr.decompose(model, model, blobs(), (inputs, (labels + 1) % 3)).probe_accuracy < 0.2


def test_alignment_compares_splits_of_one_size():
    model, labels = nn.Linear(50, 2), torch.arange(600) % 2
    noise = torch.randn(600, 50, generator=torch.Generator().manual_seed(0))
    found = rr.decompose(model, model, (noise[:20], labels[:20]), (noise[20:], labels[20:]))
    assert abs(found.alignment_gap) < 0.08 < found.test_alignment


class Restless(nn.Module):
    """Draws random numbers and changes a buffer in evaluation mode too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, inputs):
        self.calls += 1
        return inputs + torch.rand(()) + random.random() + np.random.rand()


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_a_tracked_loop_trains_exactly_as_an_untracked_one(mixed_precision):
    def run(tracked):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        model, (inputs, labels) = nn.Sequential(Restless(), nn.Dropout().eval(), network()), blobs()
        optimiser, head = torch.optim.SGD(model.parameters(), 0.1), model[-1][-1]
        data = TensorDataset(inputs, labels), blobs(seed=1)
        step = rr.Tracker(model, head, *data, every=1).step if tracked else lambda: None
        for _ in range(2):
            optimiser.zero_grad()
            with torch.autocast("cpu", enabled=mixed_precision):
                step()
                loss = nn.functional.cross_entropy(model(inputs), labels)
            step()
            loss.backward()
            step()
            optimiser.step()
        assert not head._forward_hooks
        modes = [module.training for module in model.modules()]
        gradients = [parameter.grad for parameter in model.parameters()]
        return model.state_dict(), gradients, modes, torch.get_rng_state()

    torch.testing.assert_close(run(True), run(False), rtol=0, atol=0)


def test_a_sequence_model_is_read_at_the_chosen_token():
    inputs, labels = blobs()
    head, sequences = nn.Linear(6, 3), torch.stack([0 * inputs, inputs], 1)
    model, data = nn.Sequential(head), ({"input": sequences}, labels)
    with pytest.raises(InputError, match="position="):
        rr.decompose(model, head, data, data)
    found = rr.decompose(model, head, data, data, position=-1, batch=7)
    assert found.test_accuracy == (head(inputs).argmax(1) == labels).double().mean()


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (DataLoader(TensorDataset(*blobs())), {}, "loader.dataset"),
        (StackDataset([torch.ones(6), torch.ones(5)], [0, 1]), {}, "one shape"),
        (blobs(0), {}, "no examples"),
        (blobs(1), {}, "two or more classes"),
        ((blobs()[0], blobs()[1][:5]), {}, "5 labels for 40"),
        ((blobs()[0], blobs()[1] + 1), {}, "from 0 to 2"),
        ((blobs()[0] * torch.nan, blobs()[1]), {}, "NaN"),
        (blobs(), {"every": 0}, "every must be a whole number"),
        (blobs(), {"every": 2.5}, "every must be a whole number"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_training(train, options, message):
    model = network()
    with pytest.raises(InputError, match=message):
        rr.Tracker(model, model[-1], train, blobs(), **options)
    assert all(module.training for module in model.modules())


def test_a_saved_history_is_continued(tmp_path):
    model = network()
    arguments = model, model[-1], blobs(), blobs(seed=1)
    first = rr.Tracker(*arguments, every={1})
    assert first.step() is first.history[1]
    first.history.save(tmp_path / "run")
    second = rr.Tracker(*arguments, every=2, history=rr.History.load(tmp_path / "run"))
    assert second.step().step == 2
    assert list(second.history)[:2] == list(first.history)


def planted(**curves):
    blank = rr.Checkpoint(0, 31, *[0.0] * 12)
    rows = enumerate(zip(*curves.values(), strict=True))
    return rr.History(
        replace(blank, step=step, **dict(zip(curves, row, strict=True))) for step, row in rows
    )


@pytest.mark.parametrize(("first_probe", "spurious"), [(0.0, False), (0.9, True)])
def test_planted_grokking_is_dated_and_explained(first_probe, spurious):
    found = rr.diagnose(
        planted(
            train_accuracy=[0, 1, 1, 1],
            test_accuracy=[0.03, 0.0, 0.08, 0.98],
            probe_accuracy=[first_probe, 0.5, 0.73, 1],
            test_critical_dimension=[14, 13, 11, 10.1],
        )
    )
    assert found.landmarks == rr.Landmarks(1, True, 2, None)
    assert (found.pre_onset_share, found.gap_shrinkage) == pytest.approx((3 / 3.9, 0.63))
    assert found.findings[0].startswith("spurious") == spurious


@pytest.mark.parametrize("test", [[0.03, 0.9, 0.95], [0.03, 0.0, 0.05], [0.03, 0.9, 0.7]])
def test_nothing_is_explained_where_nothing_happened(test):
    found = rr.diagnose(planted(train_accuracy=[0, 1, 1], test_accuracy=test))
    assert (found.findings, found.probe_rise, found.bump_gap_rise) == ([], None, None)


def test_a_planted_double_descent_is_explained_and_its_control_is_not():
    bumped = planted(
        test_accuracy=[0.1, 0.9, 0.7, 0.8],
        probe_accuracy=[0.8, 0.9, 0.85, 0.85],
        test_critical_dimension=[9, 4, 6, 5],
    )
    found = rr.diagnose(bumped)
    assert (found.bump_dimension_rise, found.bump_gap_rise) == pytest.approx((2, 0.15))
    assert found.findings == ["double descent, with degraded features and a misaligned readout"]
    smooth = planted(test_critical_dimension=[9, 4, 3, 3])
    assert rr.diagnose(smooth, timed_by=bumped).bump_dimension_rise == -1


@pytest.mark.parametrize("transformer", [False, True])
def test_a_frozen_encoder_changes_only_the_readout(transformer):
    for task in (testbed.addition(5), testbed.composition(3), testbed.parity(4)):
        recipe = testbed.Recipe((8,), 0.01, 1, 1, transformer, frozen=True)
        start, end = testbed.train(task, recipe, 0)
        assert start.test_critical_dimension == end.test_critical_dimension
        assert start.train_loss > end.train_loss


class Tokenwise(nn.Module):
    def __init__(self, calls=1):
        super().__init__()
        self.head, self.calls = nn.Linear(6, 3), calls

    def forward(self, states, attention_mask):
        return [self.head(input=states) for _ in range(self.calls)]


def test_padding_is_not_read_as_features_and_a_head_runs_once():
    (inputs, labels), mask = blobs(), torch.ones(40, 2)
    mask[3, 1] = 0
    data = {"states": torch.stack([inputs, inputs], 1), "attention_mask": mask}, labels
    model = Tokenwise()
    assert rr.decompose(model, model.head, data, data, position=0).probe_accuracy > 0.7
    for calls, position, message in [(1, -1, "padding"), (1, 2, "no position"), (2, 0, "once")]:
        model = Tokenwise(calls)
        with pytest.raises(InputError, match=message):
            rr.decompose(model, model.head, data, data, position=position)


def test_a_shuffled_frame_needs_its_labels_shuffled_too():
    features, labels = pd.DataFrame(blobs()[0].numpy()), pd.Series(blobs()[1].numpy())
    expected = rr.alignment(features, labels)
    assert rr.alignment(features[::-1], labels[::-1]) == pytest.approx(expected)
    with pytest.raises(InputError, match="indexes differ"):
        rr.alignment(features[::-1], labels)


def test_a_foreign_head_does_not_freeze_the_whole_model():
    with pytest.raises(InputError, match="inside"), rr.frozen_encoder(network(), nn.Linear(8, 3)):
        pass


def test_degraded_features_are_reported_without_a_large_gap():
    history = planted(
        train_accuracy=[0, 1, 1], test_accuracy=[0.1, 0.2, 0.8], probe_accuracy=[0.7, 0.3, 0.8]
    )
    assert not rr.diagnose(history).spurious_signature
    assert "degraded features" in rr.diagnose(history).findings[0]
