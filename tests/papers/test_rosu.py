import copy
from functools import partial

import numpy as np
import pytest
import tiny
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from paperclaims.fixtures.testbeds.rosu.images import ImageTrial, Sizes
from paperclaims.fixtures.testbeds.rosu.study import Study, Trial
from paperclaims.impl.errors import InputError
from paperclaims.impl.models.cache import Cache
from paperclaims.impl.privacy import rosu
from paperclaims.impl.privacy.rosu import METHODS, ROSU, MinMax, coupling
from paperclaims.impl.seeding import seeded
from paperclaims.impl.training import Tuner, supervised_loss


@pytest.fixture(autouse=True)
def same_draws():
    with seeded(0):
        yield


def network(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3))


def batch(dtype=torch.float32):
    return torch.randn(8, 4).to(dtype), torch.randint(3, (8,))


def flat(model):
    return parameters_to_vector(model.parameters()).detach().double().numpy().copy()


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.1, **options)


def gradient_at(model, weights, data):
    twin = copy.deepcopy(model)
    nn.utils.vector_to_parameters(torch.tensor(weights), twin.parameters())
    cross_entropy(twin(data[0]), data[1]).backward()
    return np.concatenate([p.grad.numpy().ravel() for p in twin.parameters()])


@pytest.mark.parametrize("name", METHODS)
def test_a_step_matches_dense_matrices_over_all_tensors_at_once(name):
    model, forget, retain = network().double(), batch(torch.float64), batch(torch.float64)
    start = flat(model)
    g_f, g_r = gradient_at(model, start, forget), gradient_at(model, start, retain)
    projector = np.eye(len(start)) - (name != "min_max") * np.outer(g_r, g_r) / (g_r @ g_r + 1e-8)
    size = np.linalg.norm(projector @ g_f)
    u = projector @ g_f / size
    h = gradient_at(model, start + 1e-3 * u, retain)
    v = h + 1e-3 / size * (projector - np.outer(u, u)) @ h
    moves = {
        "fine_tuning": -g_r,
        "gradient_difference": g_f - g_r,
        "no_transport": 1.676 * u - h,
        "no_amplification": -v,
    }

    step = METHODS[name](model, sgd(model)).step(forget, retain)

    assert flat(model) == pytest.approx(start + 0.1 * moves.get(name, 1.676 * u - v), abs=1e-13)
    assert step.coupling == pytest.approx(g_f @ g_r / np.linalg.norm(g_f) / np.linalg.norm(g_r))


def test_parallel_gradients_give_a_plain_step():
    model, data = network().double(), batch(torch.float64)
    start = flat(model)
    ROSU(model, sgd(model)).step(data, data)
    assert flat(model) == pytest.approx(start - 0.1 * gradient_at(model, start, data), abs=1e-13)


def test_without_amplification_it_is_nearly_fine_tuning():
    original, forget, retain, ends = network(), batch(), batch(), {}
    for name in ("rosu", "no_amplification", "fine_tuning"):
        model = copy.deepcopy(original)
        METHODS[name](model, sgd(model)).run([forget], [retain])
        ends[name] = flat(model)
    apart = {name: np.linalg.norm(end - ends["fine_tuning"]) for name, end in ends.items()}
    assert apart["no_amplification"] < 0.01 * apart["rosu"]


def test_frozen_unused_and_unlisted_parameters_stay():
    model = network()
    model.unused = nn.Parameter(torch.ones(3))
    model[0].bias.requires_grad_(False).grad = torch.ones(6)
    staying = [model.unused, model[0].bias, model[2].bias]
    before = [p.clone() for p in staying]
    listed = [model.unused, *model[0].parameters(), model[2].weight]
    ROSU(model, torch.optim.AdamW(listed, weight_decay=0.5)).step(batch(), batch())
    assert all(map(torch.equal, staying, before))


def test_groups_and_schedules_scale_the_amplification():
    model = network()
    groups = [{"params": model[0].parameters(), "lr": 0.0}, {"params": model[2].parameters()}]
    optimiser = torch.optim.SGD(groups, lr=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: step < 6)
    unlearner, data = ROSU(model, optimiser), ([batch()], [batch(), batch(), batch()])
    first, last = flat(model[0]), flat(model[2])

    assert len(unlearner.run(*data, epochs=2, scheduler=schedule)) == 6
    assert (flat(model[0]) == first).all()
    assert (flat(model[2]) != last).all()
    stopped = flat(model)
    unlearner.run(*data)
    assert (flat(model) == stopped).all()


def test_retain_passes_share_dropout_masks_and_the_global_state_stays():
    model, masks, data = network(nn.Dropout()), [], ([batch()], [batch()])
    model[1].register_forward_hook(lambda *call: masks.append(call[2] == 0))
    state = torch.get_rng_state()
    ROSU(model, sgd(model)).run(*data, epochs=2)
    assert torch.equal(masks[1], masks[2])
    assert not torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[1], masks[4])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", METHODS)
def test_only_retained_data_reaches_running_statistics(name):
    model, retain = network(nn.BatchNorm1d(6)), batch()
    twin = copy.deepcopy(model)
    twin(retain[0])
    coupling(model, batch(), batch())
    METHODS[name](model, sgd(model)).step(batch(), retain)
    assert all(map(torch.equal, model.buffers(), twin.buffers()))


@pytest.mark.parametrize("method", [ROSU, MinMax])
def test_the_released_treatment_of_statistics_counts_three_passes(method):
    model = network(nn.BatchNorm1d(6))
    method(model, sgd(model), all_passes_update_statistics=True).step(batch(), batch())
    assert model[1].num_batches_tracked == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_moves_below_its_spacing(dtype):
    model, seen = nn.ParameterList([torch.ones(250_000, dtype=dtype)]), []

    def loss(slope):
        seen.append(flat(model).mean())
        return slope * model[0].float().sum()

    ROSU(model, sgd(model), rho=0.1, beta=1, batch_loss=loss).step(1.0, 0.0)
    assert seen[2] - 1 == pytest.approx(0.1 / 500, rel=0.05)
    assert flat(model).mean() - 1 == pytest.approx(0.1 / 500, rel=0.05)


def test_sparse_gradients_reach_a_sparse_optimiser():
    model = nn.Embedding(5, 3, sparse=True)
    before, labels = model.weight.clone(), torch.tensor([0])
    optimiser = torch.optim.SparseAdam(model.parameters())
    ROSU(model, optimiser).step((torch.tensor([0]), labels), (torch.tensor([1]), labels))
    assert (model.weight != before).any(1).tolist() == [True, True, False, False, False]


def test_a_language_model_forgets_through_an_adapter_or_whole():
    tuner = Tuner(tiny.model(), top=1)
    forget, retain = [("the cat", " sat")], [("a dog", " ran")]
    before = [rosu.answer_probability(tuner, facts) for facts in (forget, retain)]
    optimiser, loss = torch.optim.SGD(tuner.parameters, lr=0.02), partial(supervised_loss, tuner)
    ROSU(tuner.network, optimiser, batch_loss=partial(loss, end=False)).run([forget], [retain])
    assert rosu.answer_probability(tuner, forget) < before[0]
    assert rosu.answer_probability(tuner, retain) > before[1]

    whole = tiny.network().requires_grad_()
    data = ([{"input_ids": ids, "labels": ids}] for ids in torch.randint(20, (2, 1, 6)))
    steps = ROSU(whole, torch.optim.SGD(whole.parameters(), lr=0.01)).run(*data)
    assert steps[-1].forget_loss > steps[0].forget_loss


def test_a_refused_batch_changes_nothing():
    model = network(nn.BatchNorm1d(6))
    before, (inputs, labels) = copy.deepcopy(model.state_dict()), batch()
    with pytest.raises(InputError, match="not finite"):
        ROSU(model, sgd(model)).step(batch(), (inputs * torch.nan, labels))
    assert all(map(torch.equal, model.state_dict().values(), before.values()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: ROSU(m, sgd(m), rho=0), "rho"),
        (lambda m: ROSU(m, sgd(m), beta=float("nan")), "beta"),
        (lambda m: ROSU(m, torch.optim.LBFGS(m.parameters())), "L-BFGS"),
        (lambda m: ROSU(m, sgd(network())).step(batch(), batch()), "none of the optimiser's"),
        (lambda m: ROSU(m, sgd(m)).run([], [batch()]), "forget batch"),
        (lambda m: ROSU(m, sgd(m)).step(batch()[0], batch()), "inputs, targets"),
        (lambda m: coupling(m.requires_grad_(False), batch(), batch()), "frozen"),
        (lambda m: rosu.perturbation(torch.ones(2), torch.ones(3), 1), "one length"),
        (lambda m: rosu.evaluate(m, [], [batch()], [batch()]), "forget set is empty"),
        (lambda m: rosu.membership_efficacy([np.nan], [1], [0]), "probabilities"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(network())


def test_measures_on_planted_logits():
    sure, labels = torch.tensor([[9.0, 0.0]] * 4), torch.zeros(4, dtype=torch.long)
    model = nn.Sequential(nn.Dropout(1.0), nn.PReLU(init=1.0))
    forget = [(sure[:1], labels[:1]), (-sure[:3], labels[:3])]
    scores = rosu.evaluate(model, forget, [(sure, labels)], [(-sure, labels)])
    assert scores == {"forget": 25, "retain": 100, "test": 0, "membership": 75}
    assert model[0].training
    assert rosu.gap(scores | {"forget": 0}, scores) == rosu.gap(scores | {"forget": 50}, scores) > 0


def test_a_forgotten_class_leaves_the_retain_and_test_sets():
    labels = torch.arange(200) % 4
    trial = ImageTrial(torch.randn(200, 4), labels, Sizes(training_steps=1), seed=0, turn=2)
    assert [set(labels[rows].tolist()) for rows in trial.sets["class"]] == [{2}] + [{0, 1, 3}] * 2
    assert sorted(np.concatenate(trial.sets["random"])) == list(range(200))


def test_beta_is_chosen_on_trials_that_are_not_measured():
    class Planted(Trial):
        def __init__(self, number):
            self.best = 1.0 if number < 0 else 3.0

        def retrained(self, regime):
            return {"forget": self.best}

        def unlearned(self, regime, method, order):
            return {"forget": method.keywords["beta"]}, []

    study = Study(Planted, "planted", trials=2, tuning=1, betas=[0.5, 1, 3], cache=Cache(None))
    assert study.measure("random", "rosu") == {"seed 0": 2.0, "seed 1": 2.0}


def test_arrays_and_lists_give_what_tensors_give():
    original, (inputs, labels), retain = network(), batch(), [batch()]
    results = []
    for forget in [(inputs, labels), (inputs.numpy(), labels.int()), (inputs, labels.tolist())]:
        model = copy.deepcopy(original)
        steps = ROSU(model, sgd(model)).run([forget], retain, epochs=2)
        results.append((steps, rosu.evaluate(model, [forget], retain, retain)))
    keywords = [{"input": inputs, "labels": labels}]

    assert results[0] == results[1] == results[2]
    assert rosu.evaluate(model, keywords, retain, retain) == results[0][1]


@pytest.mark.parametrize("labels", [["cat"] * 8, torch.full((8,), 0.9)])
def test_labels_that_are_not_class_numbers_are_refused(labels):
    model, bad = network(), (batch()[0], labels)
    with pytest.raises(InputError, match="whole numbers"):
        rosu.evaluate(model, [bad], [batch()], [batch()])
    with pytest.raises(InputError, match="whole numbers"):
        ROSU(model, sgd(model)).step(bad, batch())
    with pytest.raises(InputError, match="expected batches"):
        rosu.evaluate(model, batch(), [batch()], [batch()])
