import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from paperclaims import load_model
from paperclaims.fixtures.datasets.steer_to_detect import PARAPHRASED
from paperclaims.fixtures.testbeds.steer_to_detect import Pairs, unseen
from paperclaims.impl.detection import steer_to_detect as s2d
from paperclaims.impl.detection.steer_to_detect import S2D, Readout, training
from paperclaims.impl.errors import InputError, UnavailableError
from paperclaims.impl.models.engine.anatomy import states_of, with_states

SUITE = Path(__file__).parents[2] / "suites/detection/test_steer_to_detect.py"


def written(words, count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words.split(), rng.integers(8, 12))) for _ in range(count)]


CATS, CAPITALS = "cat sat on mat dog ran in park", "capital of France is Paris and Italy Rome"
HUMAN, MACHINE = written(CATS, 16, 0), written(CAPITALS, 16, 1)


@pytest.fixture(scope="module")
def observer():
    return tiny.model("gpt2")


@pytest.fixture
def detector(observer):
    return S2D(observer).fit_centroids(HUMAN, MACHINE, np.linspace(-1, 1, 32))


def plain_representation(model, text, vector):
    """Steer block 0 and read the last two, with hooks on an ordinary forward pass."""
    blocks, seen = model.runner.anatomy.blocks, []
    ids = torch.tensor([model.tokenizer.encode(text)])
    hooks = [
        blocks[0].register_forward_hook(lambda _, __, y: with_states(y, states_of(y) + 2 * vector)),
        *(b.register_forward_hook(lambda _, __, y: seen.append(states_of(y))) for b in blocks[-2:]),
    ]
    model.network(input_ids=ids)
    for hook in hooks:
        hook.remove()
    mean = torch.cat(seen)[:, -math.ceil(ids.shape[1] / 4) :].mean((0, 1))
    return mean / mean.norm()


@pytest.mark.parametrize(
    ("architecture", "room"), [("gpt2", 2**30), ("llama", 0), ("bloom", 2**30)]
)
def test_both_passes_and_the_gradient_match_plain_hooks(architecture, room, monkeypatch):
    monkeypatch.setattr(training, "_LOWER_STATE_BYTES", room)
    model, readout, texts = tiny.model(architecture), Readout(0, 2), ["The cat", *HUMAN[:2]]
    vector = torch.linspace(-0.3, 0.3, 32).requires_grad_()
    expected = torch.stack([plain_representation(model, text, vector) for text in texts])
    trained = training.SteeredPass(model, readout, texts)([0, 1, 2], vector)

    torch.testing.assert_close(trained, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(r[:, 0].sum(), vector)[0] for r in (trained, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
    for given in (vector, torch.zeros(32)):  # The unsteered arm pools in the same way.
        fitted = S2D(model, readout).fit_centroids(HUMAN[:1], MACHINE[:1], given.detach().numpy())
        expected = torch.stack([plain_representation(model, text, given) for text in texts])
        np.testing.assert_allclose(fitted.represent(texts), expected.detach(), atol=1e-4)


def test_the_score_is_a_von_mises_fisher_likelihood_ratio(detector):
    human, machine = (
        stats.vonmises_fisher(c / np.linalg.norm(c), 1 / 0.4)
        for c in detector.fitted.centroids.astype(float)
    )
    seen = detector.represent(HUMAN).astype(float)
    seen /= np.linalg.norm(seen, axis=1, keepdims=True)
    expected = machine.logpdf(seen) - human.logpdf(seen)
    np.testing.assert_allclose(detector.score(HUMAN), expected, atol=1e-5)


def test_training_lowers_the_loss_repeatably_and_leaves_the_observer_alone(observer):
    before = observer.fingerprint
    first, second = (S2D(observer).fit(HUMAN, MACHINE, epochs=4).fitted for _ in range(2))
    assert first.loss < S2D(observer).fit_centroids(HUMAN, MACHINE).fitted.loss
    np.testing.assert_array_equal(first.vector, second.vector)
    assert observer.fingerprint == before
    assert all(weight.grad is None for weight in observer.network.parameters())


def test_layers_follow_the_depth_and_steering_must_precede_the_readout(observer):
    assert [Readout.for_depth(n) for n in (6, 32)] == [Readout(1, 2), Readout(11, 8)]
    with pytest.raises(ValueError, match="steer below"):
        S2D(observer, Readout(2, 1))


@pytest.mark.parametrize("n", [59, 60, 93, 200])
def test_the_rank_is_the_smallest_with_the_guarantee(n):
    def tail(k):
        return Fraction(sum(math.comb(n, j) * 19**j for j in range(k, n + 1)), 20**n)

    k = s2d.threshold_rank(n)
    assert tail(k) <= Fraction(1, 20) < tail(k - 1)


def test_the_miss_bound_on_uniform_laws():
    bound = s2d.miss_bound(2000, lambda p: p, lambda x: x / 2)
    assert bound == pytest.approx((s2d.threshold_rank(2000) / 2000 + 0.030368) / 2, abs=1e-6)


def test_calibration_needs_enough_fresh_texts_and_does_not_transfer(detector):
    fresh = written(CATS, 59, 2)
    with pytest.raises(ValueError, match="calibrate"):
        detector.predict(fresh)
    with pytest.raises(ValueError, match="need 59 human texts"):
        detector.calibrate(fresh[:58])
    for stale in (HUMAN[0], fresh[0]):
        with pytest.raises(ValueError, match="must differ"):
            detector.calibrate([*fresh, stale])
    # The highest of these scores is the threshold, and a tie is not flagged.
    flagged = detector.calibrate(fresh).predict(fresh)
    assert not flagged.any()
    assert detector.predict(written(CAPITALS, 20, 3)).mean() > 0.05
    assert detector.fit_centroids(HUMAN, MACHINE).threshold is None


def test_a_saved_detector_loads_on_its_own_observer_only(detector, observer, tmp_path):
    path = tmp_path / "new" / "detector.safetensors"
    detector.calibrate(written(CATS, 59, 2)).save(path)
    loaded = S2D.load(path, tiny.model("gpt2"))
    np.testing.assert_allclose(loaded.score(MACHINE), detector.score(MACHINE), atol=1e-5)
    assert loaded.threshold == detector.threshold
    with pytest.raises(InputError, match="another observer"):
        S2D.load(path, tiny.model("gpt2", seed=1))
    path.write_text("not a detector")
    with pytest.raises(InputError, match="not a saved steer_to_detect"):
        S2D.load(path, observer)


def test_bad_input_is_named(detector, observer, server):
    with pytest.raises(TypeError, match="not one string"):
        detector.score("The cat")
    with pytest.raises(ValueError, match=r"machine\[1\] is blank"):
        detector.fit(HUMAN, ["The cat", " "])
    with pytest.raises(ValueError, match="call fit"):
        S2D(observer).score(HUMAN)
    with pytest.raises(UnavailableError, match="weights"):
        S2D(load_model(server.spec))
    assert detector.score([]).shape == (0,)


def test_a_text_longer_than_the_window_is_judged_by_its_start(detector):
    first, second = detector.score([" ".join(HUMAN * 5 + ending) for ending in (HUMAN, MACHINE)])
    assert first == pytest.approx(second, abs=1e-5)


def test_pairs_lose_their_shared_opening_spacing_and_length(observer):
    texts = s2d.matched(observer, f"The cat {CATS}", "The  cat\nis\n\nof  Rome", 100)
    assert texts[1] == "is of Rome"
    assert CATS.startswith(texts[0])
    assert len({len(observer.tokenizer.encode(text)) for text in texts}) == 1
    assert s2d.matched(observer, "The cat", "The cat sat", 100) is None


def test_a_training_article_is_dropped_from_another_generators_file(observer, tmp_path):
    def items(*humans):
        path = tmp_path / "pairs.csv"
        path.write_text("\n".join(["human,machine", *(f"{h},{CAPITALS}" for h in humans)]))
        return PARAPHRASED.read(path)

    article = " ".join(HUMAN[:4])
    kept = unseen(items(article[:110], *HUMAN[5:7]), items(article))
    assert {item.human for item in kept} == set(HUMAN[5:7])
    assert len(Pairs.of(kept, observer, 6).ids) == 2


def test_swaps_keep_the_letters_of_each_word():
    text = " ".join(["abcdefghij"] * 400)
    words = s2d.swap_characters(text, np.random.default_rng(0)).split()
    assert all(sorted(word) == list("abcdefghij") for word in words)
    assert np.mean([word == "abcdefghij" for word in words]) == pytest.approx(0.95**9, abs=0.08)


def test_measures_of_separation():
    human, machine = np.array([0.0, 1, 2, 2, 5]), np.array([2.0, 3, 6])
    assert s2d.auroc(human, machine) == pytest.approx(
        roc_auc_score([0] * 5 + [1] * 3, [*human, *machine])
    )
    t = stats.ttest_ind(machine, human).statistic
    assert s2d.d_prime(human, machine) == pytest.approx(t * math.sqrt(1 / 5 + 1 / 3))


@pytest.mark.parametrize(("words", "verdict"), [(CAPITALS, "supported"), (CATS, "refuted")])
def test_the_paraphrase_claim_on_a_users_pairs(project, checkpoint, words, verdict):
    for name, sides in [("fit", (CATS, CAPITALS)), ("test", (CATS, words))]:
        texts = [written(side, 48, [len(name), n]) for n, side in enumerate(sides)]
        rows = ["human,machine", *map(",".join, zip(*texts, strict=True))]
        (project.path / f"{name}.csv").write_text("\n".join(rows))
    project.write(SUITE.read_text())
    project.run(
        *("-k", "paraphrase", "--claims-scale=standard", "--claims-seed=100"),
        *("--claims-data=s2d_pairs=fit.csv", "--claims-data=s2d_paraphrased=test.csv"),
        f"--claims-role=observer={checkpoint}",
    )
    assert list(project.verdicts().values()) == [verdict]
