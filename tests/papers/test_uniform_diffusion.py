"""Uniform diffusion against enumeration, with exact posteriors in the network's place."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from paperclaims.fixtures.testbeds.uniform_diffusion import (
    JointLaw,
    absorbing_paths,
    elbo_minimiser,
)
from paperclaims.impl.errors import InputError
from paperclaims.impl.learning import uniform_diffusion as ud
from paperclaims.impl.models.types import Score

OUTPUTS = ["loo", "denoiser", "absorbing", "masked"]
LAW = JointLaw(3, 2, seed=101, concentration=0.5)
ROWS = torch.tensor(LAW.states)


class Exact(torch.nn.Module):
    """What a perfect network outputs, by Bayes' rule over every clean sequence."""

    def __init__(self, output):
        super().__init__()
        self.output, self.calls = output, 0

    def forward(self, x, t, absorbers=None):
        self.calls += 1
        a, same = (1 - 0.999 * t)[:, None, None], x[:, None] == ROWS
        if self.output in ("loo", "denoiser"):
            likelihood = a * same + (1 - a) / 3
        else:
            likelihood = (
                a * same + (1 - a) * (x == (3 if absorbers is None else absorbers))[:, None]
            )
        seen = (
            likelihood.prod(-1, keepdim=True) if self.output == "denoiser" else likelihood.flip(-1)
        )
        weights = (torch.tensor(LAW.p)[:, None] * seen)[..., None] * torch.eye(3)[ROWS]
        return weights.sum(1).log()


def exact(output):
    return ud.Diffusion(Exact(output), 3, output)


def draws(p, count):
    return ROWS[np.random.default_rng(101).choice(len(p), count, p=p)]


def distance(rows, p):
    return np.abs(np.bincount(LAW.index(rows.numpy()), minlength=9) / len(rows) - p).sum() / 2


def small(output="loo", alphabet=None):
    return ud.Diffusion(ud.Transformer(3, 8, 1), 3, output, alphabet)


@pytest.mark.parametrize("length", [2, 3])
def test_identities_hold_to_rounding_and_their_placebos_miss_by_far(length):
    law, a, b = JointLaw(3, length, seed=101), 0.4, 0.7
    x, d, r = map(torch.tensor, (law.states, law.denoiser(a), law.loo(a)))
    for found, expected in [
        (ud.bridge(r, x, a, b), law.reverse(a, b)),
        (ud.marginalized_bridge(d, x, a, b), law.reverse(a, b)),
        (ud.to_loo(d.log(), x, a).softmax(-1), r),
        (ud.from_score(torch.tensor(law.score(a)), a), r),
    ]:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-15)
    assert np.abs(ud.bridge(d, x, a, b).numpy() - law.reverse(a, b)).max() == pytest.approx(
        0.16, abs=0.04
    )
    np.testing.assert_allclose(elbo_minimiser(d[1, 0].numpy(), 0, a), r[1, 0], rtol=0, atol=4e-8)


def test_kept_absorbers_give_the_right_marginals_and_the_wrong_paths():
    law, alphas = JointLaw(3, 2, seed=101), [0, 0.25, 0.5, 0.75, 1]
    np.testing.assert_allclose(absorbing_paths(law, alphas), law.paths(alphas), rtol=0, atol=5e-16)
    kept = absorbing_paths(law, alphas, resample=False)
    for axis, alpha in enumerate(alphas):
        np.testing.assert_allclose(np.einsum(kept, range(5), [axis]), law.marginal(alpha))
    assert np.abs(kept - law.paths(alphas)).sum() / 2 == pytest.approx(0.65, abs=0.1)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_perfect_network_has_the_entropy_as_its_bound_and_samples_the_law(output):
    bound = ud.negative_elbo(exact(output), draws(LAW.p, 20000), batch=5000).mean()
    assert bound == pytest.approx(stats.entropy(LAW.p) / 2, abs=0.06)
    assert distance(ud.sample(exact(output), 16, length=2, count=3000), LAW.p) < 0.04


def test_one_step_draws_positions_independently():
    table = LAW.p.reshape(3, 3)
    drawn = ud.sample(exact("absorbing"), 1, length=2, count=8000)
    assert distance(drawn, np.outer(table.sum(1), table.sum(0)).ravel()) < 0.02
    assert distance(drawn, LAW.p) > 0.05


def test_a_denoiser_read_as_loo_has_a_worse_bound():
    right, rows = exact("denoiser"), draws(LAW.p, 4000)
    wrong = replace(right, output="loo")
    assert ud.negative_elbo(wrong, rows).mean() > ud.negative_elbo(right, rows).mean() + 0.1


def test_the_corrector_reaches_the_noisy_law_and_counts_its_calls():
    start, generator = torch.zeros(4000, 2, dtype=torch.long), torch.Generator().manual_seed(101)
    drawn = ud.correct(exact("denoiser"), start, 0.3, ud.Corrector(20, 1, "random"), generator)
    assert distance(drawn, LAW.marginal(1 - 0.999 * 0.3)) < 0.03
    model, corrector = exact("loo"), ud.Corrector(2, 1)
    ud.sample(model, 4, length=2, corrector=corrector)
    assert model.network.calls == corrector.calls(4) == 10


def test_the_margin_corrector_agrees_with_diffusers():
    module = pytest.importorskip("diffusers.schedulers.scheduling_discrete_ddim")
    x, t = ROWS[[1] * 20000], 0.5 / 0.999
    theirs = module.DiscreteDDIMScheduler(2, 1, 1).step_correct(
        torch.tensor(LAW.denoiser(0.5))[[1] * len(x)].log(),
        0,
        x,
        generator=torch.Generator().manual_seed(1),
    )
    ours = ud.correct(exact("loo"), x, t, ud.Corrector(1, 1), torch.Generator().manual_seed(2))
    assert (
        distance(ours, np.bincount(LAW.index(theirs.prev_sample.numpy()), minlength=9) / len(x))
        < 0.02
    )


def test_shifted_cross_entropy_pairs_the_readings_and_leaves_the_caller_alone():
    state, losses = torch.get_rng_state(), []
    for output in ("loo", "denoiser"):
        model = exact(output)
        model.network.unused = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))
        model.network.register_forward_hook(lambda net, _, logits: logits + 0 * net.unused)
        model.network.eval()
        losses.append(ud.train(model, ROWS, ud.Recipe(3, 8)))
        assert not model.network.training
    assert losses[0] == pytest.approx(losses[1])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("loss", ["cross_entropy", "elbo"])
def test_each_output_learns_under_each_loss(output, loss):
    model, rows = small(output), [[2] * 4] * 64
    before = ud.negative_elbo(model, rows).mean()
    ud.train(model, rows, ud.Recipe(12, 16, 0.05, loss))
    assert ud.negative_elbo(model, rows).mean() < before / 2


def test_a_study_starts_both_arms_of_a_users_network_from_the_same_weights():
    starts = []

    def build():
        network = ud.Transformer(3, 8, 1)
        starts.append(torch.nn.init.normal_(network.tokens.weight).tolist())
        return network

    study = ud.Study(ROWS, ROWS, 3, ud.Recipe(1, 4), build)
    study.run("loo"), study.run("denoiser"), study.run("denoiser", reseed=True)
    assert starts[0] == starts[1] != starts[2]


def test_a_saved_model_draws_the_same_text(tmp_path):
    model = small("masked", ud.Alphabet.of(["é猫"]))
    ud.train(model, model.alphabet.windows(["é猫é?"], 2), ud.Recipe(2, 4))
    model.save(tmp_path / "model")
    again = ud.Diffusion.load(tmp_path / "model")
    first, second = (m.alphabet.decode(ud.sample(m, 2, length=40)) for m in (model, again))
    assert first == second
    with pytest.raises(InputError, match="do not fit"):
        ud.Diffusion.load(tmp_path / "model", ud.Transformer(3, 16, 1))


def test_entropy_exposes_samples_that_cheat_on_perplexity():
    scorer = ud.trigram_scorer([[0] * 8, [0, 1] * 4], 2)
    stuck, varied = (ud.quality([row], scorer, 2) for row in ([0] * 4, [0, 1, 1, 0]))
    assert stuck.perplexity < varied.perplexity
    assert (stuck.entropy, varied.entropy) == pytest.approx((0, np.log(2)))
    assert np.exp(
        2 * np.array(scorer(torch.tensor(JointLaw(2, 2, 0).states)))
    ).sum() == pytest.approx(1)
    model = SimpleNamespace(score=lambda pairs: [Score(-2 * np.log(5), 2) for _ in pairs])
    scorer = ud.language_model_scorer(model, ud.Alphabet("a").decode)
    assert ud.quality([[0, 0]], scorer, 2).perplexity == pytest.approx(5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ud.to_loo(torch.zeros(9, 2, 3), ROWS, 1.0), "alpha must lie"),
        (lambda: ud.to_loo(torch.zeros(9, 2, 3), ROWS, torch.zeros(2)), "one per row"),
        (lambda: ud.to_loo(torch.full((9, 2, 3), torch.nan), ROWS, 0.5), "NaN"),
        (lambda: ud.to_loo(torch.zeros(9, 3), ROWS, 0.5), "row of floats"),
        (lambda: ud.bridge(torch.ones(9, 2, 3) / 3, ROWS, 0.5, 0.4), "must exceed"),
        (lambda: ud.train(small(), []), "non-empty"),
        (lambda: ud.train(small(), [[0, 1], [0]]), "one length"),
        (lambda: ud.train(small(), [[0, 3]]), "0..2"),
        (lambda: ud.Recipe(lr=float("nan")), "lr"),
        (lambda: ud.sample(replace(small(), vocabulary=2), 1, length=2), "logits of shape"),
        (lambda: ud.sample(small("masked"), 2, length=20, corrector=ud.Corrector()), "uniform"),
        (lambda: ud.sample(small(), 2, length=4, corrector=ud.Corrector()), "12 of 4"),
        (lambda: ud.Alphabet.of("one string"), "list of strings"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_tables_column_names_are_not_taken_for_its_text():
    table = pd.DataFrame({"text": ["ab", "cd"]})[::-1]
    assert ud.Alphabet.of(table["text"]) == ud.Alphabet.of(iter(["ab", "cd"]))
    for whole in (table, table.to_dict("list")):
        with pytest.raises(InputError, match="one column"):
            ud.Alphabet.of(whole)


def test_rows_keep_their_order_in_any_container():
    rows, alphabet = LAW.states, ud.Alphabet("abc")
    for given in (rows, list(ROWS), pd.DataFrame(rows), pd.Series(rows.tolist())):
        assert alphabet.decode(given[::-1]) == alphabet.decode(ROWS)[::-1]


def test_a_study_takes_arrays_and_no_ready_network():
    bounds = [ud.Study(x, x, 3, ud.Recipe(1, 2)).run("loo")["bound"] for x in (ROWS, LAW.states)]
    assert bounds[0] == bounds[1]
    with pytest.raises(InputError, match="function that builds"):
        ud.Study(ROWS, ROWS, 3, network=ud.Transformer(3))
    with pytest.raises(InputError, match="torch tensors"):
        ud.to_loo(np.zeros((2, 3)), np.arange(2), 0.5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_transformer_runs_in_half_precision(dtype):
    full, half = (ud.Diffusion(ud.Transformer(3).to(d), 3, "loo") for d in (torch.float32, dtype))
    times = torch.full((len(ROWS),), 0.5)
    torch.testing.assert_close(half.loo(ROWS, times), full.loo(ROWS, times), atol=0.02, rtol=0)
