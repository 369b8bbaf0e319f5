"""Understanding Private Evolution as Learning-Augmented Clustering"""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from scipy.spatial.distance import cdist

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.testbeds import private_evolution as testbed
from paperclaims.impl.digests import derive_seed
from paperclaims.impl.models.artefacts import artefact
from paperclaims.impl.privacy import private_evolution as pe
from paperclaims.impl.privacy.private_evolution.vectors import as_vectors
from paperclaims.impl.progress import track

vectors = dataset_fixture("private_vectors")
texts = dataset_fixture("private_texts")
writer = role_fixture("writer", smoke="HuggingFaceTB/SmolLM2-135M-Instruct")
embedder = role_fixture("embedder")

BASELINES = ["ranking", "subsampling"]
POINTS = st.lists(st.tuples(*[st.floats(-5, 5)] * 2), min_size=2, max_size=12).map(np.array)
RECALLS = "Reddit recall 0.281 vs 0.273, 0.168; PubMed 0.015 vs 0.016, 0.008"


@pytest.fixture
def repeated(seed, claims_cache):
    """`run(seed)` for that many seeds, which arms share unless they are on different streams."""

    def results(run, count, *inputs, stream=None):
        seeds = [derive_seed(seed, stream, number) for number in range(count)]

        def build():
            return {"results": [run(each) for each in track(seeds, "runs")]}

        return dict(enumerate(artefact(claims_cache, build, seeds, inputs)["results"].tolist()))

    return results


def integrated_delta(eps, mu):
    """The definition of delta, integrated over a privacy loss that is N(mu^2 / 2, mu^2)."""
    start = eps / mu - mu / 2
    z = np.linspace(start, max(start, 0) + 10, 4001)
    return integrate.simpson(-np.expm1(mu * (start - z)) * stats.norm.pdf(z), x=z)


@claim("private_evolution.dp", kind="theorem", reported="eps < 1", basis="exact")
@settings(max_examples=200, deadline=None)
@given(POINTS, POINTS, st.floats(0.01, 20), st.floats(1e-10, 1e-2), st.integers(1, 100))
def test_the_noise_is_private(evidence, control, records, candidates, eps, delta, rounds):
    """A replaced record moves the votes by at most sqrt(2), and the noise covers that move."""
    moved = pe.votes(records[1:], candidates) - pe.votes(records[:-1], candidates)
    assert moved @ moved <= 2

    for formula in [pe.calibrate, pe.paper_sigma] if eps < 1 else [pe.calibrate]:
        sigma = formula(eps, delta, rounds) / (4 if control else 1)
        assert integrated_delta(eps, np.sqrt(2 * rounds) / sigma) <= delta


@claim("private_evolution.released_counts", kind="theorem", basis="exact")
def test_the_released_counts_carry_that_noise(evidence, rng, control):
    """Ours: `evolve` releases true votes plus fresh Gaussian noise of the size that eps needs."""
    private, points, draws = rng.normal(size=(100, 2)), pe.GaussianPoints(np.eye(2)), 20_000

    def check(eps, delta, rounds, seed):
        ballots = []
        made = pe.evolve(
            private, points.random, lambda *_: rng.normal(size=(draws // rounds, 2)), None,
            1.1 * eps if control else eps, delta, lambda ballot: ballots.append(ballot) or [0],
            size=1, rounds=rounds, separation=1, seed=seed,
        )  # fmt: skip
        mu = optimize.brentq(lambda mu: integrated_delta(eps, mu) - delta, 1e-3, 20)
        sigma = np.sqrt(2 * len(ballots)) / mu
        noise = np.array([ballot.counts for ballot in ballots])
        for row, ballot in zip(noise, ballots, strict=True):
            np.subtract.at(row, cdist(private, ballot.candidates).argmin(axis=1), 1)
        z = noise.ravel() / sigma
        chances = {
            "size": 2 * min(stats.chi2.cdf(z @ z, z.size), stats.chi2.sf(z @ z, z.size)),
            "shape": stats.kstest(z, "norm", method="asymp").pvalue,
            "independence of candidates": stats.pearsonr(z[1:], z[:-1]).pvalue,
            "independence of rounds": stats.pearsonr(noise[1:].ravel(), noise[:-1].ravel()).pvalue,
        }
        case = f"at eps {eps}, which needs a sigma of {sigma:.4g}, and has {noise.std():.4g}"
        for name, chance in chances.items():
            evidence.holds(chance > 1e-9, f"the noise's {name} {case}")
        evidence.holds(np.isclose(made.ledger.sigma, sigma, rtol=1e-4), f"the ledger {case}")

    for budget in [(0.5, 1e-6, 3), (4, 1e-5, 10), (32, 1e-5, 2)]:
        # With no seed the noise comes from the system, as it does in a release.
        for seed in (int(rng.integers(2**32)), None):
            check(*budget, seed)


@claim(
    "private_evolution.intrinsic_dimension",
    kind="method",
    basis="stand_in",
    reported="W1 ~ n^(-1/k), up to logarithms",
)
def test_error_ignores_the_ambient_dimension(repeated, scale, evidence, control):
    """With a generator in the data's plane, W1 is alike in 8 and 128 dimensions, and falls in n."""
    many = scale.count(smoke=2, quick=80, standard=160, full=500)
    dimensions, sizes = (8, 32, 128), (500, 2000, 8000)

    def errors(d, n):
        # Showing two errors alike takes more runs than showing a fall.
        count = min(many, 20) if d == 32 else many

        def run(seed):
            return testbed.error_on_a_square(d, n, seed, matched=not control)

        # On shared seeds, a matched generator would repeat one run in every dimension.
        return repeated(run, count, "square", d, n, control, stream=d)

    by_d, by_n = {d: errors(d, 2000) for d in dimensions}, {n: errors(32, n) for n in sizes}
    ratio = evidence.statistic("w1_ratio", lambda a, b: a.mean() / b.mean(), by_d[128], by_d[8])
    ratio.within(0.85, 1.15)
    for fewer, more in pairwise(sizes):
        evidence.difference(f"w1_change_to_{more}", by_n[more], by_n[fewer]).below(0)
    means = {d: evidence.mean(f"w1_d{d}", by_d[d], better="lower").value for d in dimensions}
    evidence.curves("Error by dimension, n = 2000", x="dimension", y="W1", matched=means)
    means = {n: np.mean(list(by_n[n].values())) for n in sizes}
    evidence.curves("Error by records, d = 32", x="records", y="W1", matched=means)
    evidence.note(eps=1)


@claim("private_evolution.standard_fails", kind="method", basis="stand_in", reported="Example 4.1")
def test_the_baselines_lose_a_small_cluster(repeated, scale, evidence, control):
    """Ranking and subsampling usually lose a cluster of 10%, and GAPE keeps it more often."""
    count = scale.count(smoke=5, quick=50, standard=200)

    def kept(select):
        def run(seed):
            return testbed.keeps_the_small_cluster(select, seed, alone=control)

        return repeated(run, count, "two clusters", select, control)

    ours = kept("gape")
    evidence.rate("kept_by_gape", ours, better="higher")
    for baseline in BASELINES:
        theirs = kept(baseline)
        evidence.rate(f"kept_by_{baseline}", theirs).below(0.5)
        evidence.sign_flip(f"p_against_{baseline}", ours, theirs).significant()
    evidence.note(eps=4)


@claim("private_evolution.covers_clusters", kind="theorem", reported="Lemma F.1", basis="exact")
def test_selection_stays_near_every_cluster(repeated, scale, evidence, control):
    """Under the lemma's conditions, some selected point is within R / 8 of each cluster."""

    def widest_gap(seed):
        clusters, ballot = testbed.clustered_instance(seed)
        chosen = ballot.candidates[(pe.ranking if control else pe.gape)(ballot)]
        return max(cdist(cluster, chosen).min() for cluster in clusters) / ballot.separation

    count = scale.pick(smoke=20, quick=200, full=2000)
    for number, gap in repeated(widest_gap, count, "lemma", control).items():
        evidence.holds(gap <= 1 / 8, f"instance {number} has a cluster {gap:.3f} R away")


def compare_recalls(evidence, recalls, ours, baseline):
    first, second = recalls(ours), recalls(baseline)
    evidence.difference("recall_gain", first, second).above(0)
    # Half the level for each of two baselines is Holm's strictest step.
    evidence.sign_flip("p", first, second).significant(0.05 / len(BASELINES))
    evidence.mean("recall", first, better="higher")
    evidence.mean("baseline_recall", second)
    evidence.mean("generator_recall", recalls("generator"))


@pytest.fixture(scope="module")
def records(vectors, scale):
    return vectors.sample(scale.pick(smoke=500, quick=5000, full=None))


@pytest.fixture(scope="module")
def split(records):
    """By seed: the private records, a generator and a separation from the others, and recall."""
    rows = cache(lambda: as_vectors([item.vector for item in records], "the vectors"))

    @cache
    def drawn(seed):
        public, private = testbed.public_and_private(rows(), seed)
        return private, pe.LocalPoints(public), pe.separation_of(public), pe.Recall(private)

    return drawn


@claim("private_evolution.gains", kind="method", basis="real", reported=RECALLS, version=2)
@pytest.mark.parametrize("baseline", BASELINES)
def test_gape_recalls_more_vectors(baseline, records, split, repeated, scale, evidence, control):
    """Geometry-aware selection reaches more private records than the baseline does."""
    evidence.require(len(records) >= 100, "it takes 100 records, of which a fifth are made public")
    count = scale.count(smoke=2, quick=40, full=200)
    # The gain depends on the split, which is therefore the unit. Few records make a run noisy.
    runs = scale.pick(smoke=1, quick=20 if len(records) < 2500 else 3)

    def recalls(arm):
        def run(private, points, separation, recall, seed):
            if arm == "generator":
                return recall(points.random(20, np.random.default_rng(seed)))
            select = testbed.permuted if arm == "permuted" else arm
            apis, options = (points.random, points.vary), {"separation": separation, "seed": seed}
            return recall(pe.evolve(private, *apis, None, 4, 1e-5, select, **options).samples)

        def mean(seed):
            return np.mean([run(*split(seed), derive_seed(seed, n)) for n in range(runs)])

        return repeated(mean, count, "splits", records.digest, records.ids, runs, arm)

    compare_recalls(evidence, recalls, "permuted" if control else "medoids", baseline)
    evidence.note(select="medoids", eps=4, records=len(records), runs_per_split=runs)


@claim(
    "private_evolution.gains",
    kind="method",
    basis="real",
    reported=RECALLS,
    scales=["smoke", "standard", "full"],
)
@pytest.mark.parametrize("baseline", BASELINES)
def test_gape_recalls_more_texts(
    baseline, texts, writer, embedder, repeated, scale, evidence, control
):
    """Geometry-aware selection reaches more private records than the baseline does."""
    items = texts.sample(scale.pick(smoke=40, standard=2000, full=None))
    evidence.require(len(items) > 3, "recall needs more than three records")
    words, tokens = scale.pick(smoke=(4, 4), standard=(12, 16), full=(None, 256))
    size, rounds, variations = scale.pick(smoke=(2, 1, 1), standard=(6, 3, 2), full=(2000, 10, 7))
    eps, count = scale.pick(smoke=4, full=1), scale.count(smoke=1, standard=10)
    private = [" ".join(item.text.split()[:words]) for item in items]
    prompt = "Write the opening of a news article, a story or an encyclopedia entry."
    text = pe.TextGenerator(writer, prompt, variations=variations, max_new_tokens=tokens)
    recall = cache(lambda: pe.Recall(embedder.embed(private)))

    def recalls(arm):
        def run(seed):
            if arm == "generator":
                return recall()(embedder.embed(text.random(size, np.random.default_rng(seed))))
            made = pe.evolve(
                private, text.random, text.vary, embedder.embed, eps, 1e-5,
                testbed.permuted if arm == "permuted" else arm, size=size, rounds=rounds, seed=seed,
            )  # fmt: skip
            return recall()(embedder.embed(made.samples))

        models = writer.fingerprint, embedder.fingerprint
        return repeated(run, count, "texts", private, models, scale.name, arm)

    compare_recalls(evidence, recalls, "permuted" if control else "medoids", baseline)
    evidence.note(select="medoids", eps=eps, records=len(items), writer=writer.name, samples=size)
