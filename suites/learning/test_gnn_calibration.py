"""The Final Layer Holds the Key: A Unified and Efficient GNN Calibration Framework"""

from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import softmax

from paperclaims import at_scales, claim, dataset_fixture
from paperclaims.fixtures.datasets.gnn_calibration import graph_of
from paperclaims.impl.digests import derive_seed
from paperclaims.impl.models.artefacts import artefact

graphs = dataset_fixture("node_graphs")
networks = pytest.mark.parametrize(
    "network", ["gcn", at_scales("gat", ["smoke", "standard", "full"])]
)


@pytest.fixture(scope="module")
def scar():
    """The library, which imports torch."""
    from paperclaims.impl.learning import gnn_calibration

    return gnn_calibration


class Study:
    """Each seed has its own split, initial weights and dropout masks, which its arms share."""

    def __init__(self, scar, graph, recipe, seeds, cache):
        self.scar, self.graph, self.recipe, self.cache = scar, graph, recipe, cache
        self.splits = {seed: graph.draw_split(seed=seed) for seed in seeds}

    def trained(self, *decays):
        scar = self.scar
        runs = [scar.Run(split, d, seed) for seed, split in self.splits.items() for d in decays]

        def build():
            networks = [asdict(network) for network in scar.train(self.graph, runs, self.recipe)]
            return {name: [network[name] for network in networks] for name in networks[0]}

        kept = artefact(self.cache, build, self.graph.fingerprint, runs, self.recipe)
        found = (scar.Trained(**{k: v[i] for k, v in kept.items()}) for i in range(len(runs)))
        return {seed: [next(found) for _ in decays] for seed in self.splits}

    @cached_property
    def pairs(self):
        return self.trained(self.recipe.decay, self.recipe.final_decay)

    @cached_property
    def logits(self):
        by_seed = {
            seed: self.scar.compare(self.graph, split, *self.pairs[seed])
            for seed, split in self.splits.items()
        }
        return {arm: {s: by_seed[s][arm] for s in by_seed} for arm in by_seed[min(by_seed)]}

    def scores(self, logits, labels=None):
        """On the test nodes, by measure and seed."""
        found = {}
        for seed, split in self.splits.items():
            truth = labels[seed] if labels else self.graph.labels
            score = self.scar.score(logits[seed][split.test], truth[split.test])
            for measure, value in score._asdict().items():
                found.setdefault(measure, {})[seed] = value
        return found

    def record_gain(self, evidence, ours, theirs):
        ours, theirs = self.scores(ours), self.scores(theirs)
        evidence.difference("ece_reduction", theirs["ece"], ours["ece"], better="higher").above(0)
        evidence.mean("ece", ours["ece"], better="lower")
        evidence.mean("ece_of_comparator", theirs["ece"])
        for measure in ("log_loss", "brier"):
            evidence.difference(f"{measure}_reduction", theirs[measure], ours[measure])
        evidence.note(epochs=self.recipe.epochs, final_decay=self.recipe.final_decay)
        evidence.mean("accuracy", ours["accuracy"], better="higher")

    def right_by_node(self, logits):
        """Among the runs that test a node, the share that classify it correctly."""
        found = {}
        for seed, split in self.splits.items():
            right = np.asarray(logits[seed]).argmax(axis=1) == self.graph.labels
            for node in split.test.tolist():
                found.setdefault(node, []).append(right[node])
        return {node: sum(runs) / len(runs) for node, runs in found.items()}


@pytest.fixture(scope="module")
def study_of(scar, graphs, scale, seed, claims_cache):
    graph, studies = graph_of(graphs), {}
    seeds = [derive_seed(seed, n) % 10**9 for n in range(scale.pick(smoke=2, quick=8, full=10))]
    recipe = replace(
        scar.CITESEER if graphs.name == "citeseer" else scar.Recipe(),
        epochs=scale.pick(smoke=4, quick=2000),
        heads=scale.pick(smoke=1, quick=1, full=8),
        validate_every=scale.pick(smoke=20, quick=20, full=1),
    )
    for architecture in ("gcn", "gat"):
        own = replace(recipe, architecture=architecture)
        studies[architecture] = Study(scar, graph, own, seeds, claims_cache)
    return studies.get


@claim("gnn_calibration.underconfident", kind="model", reported="qualitative")
@networks
def test_networks_are_right_more_often_than_they_expect(study_of, network, evidence, rng, control):
    """With one decay for all layers, accuracy exceeds mean confidence by more than 0.02."""
    study = study_of(network)
    logits = study.logits["uniform"]
    # With Gumbel noise, the largest logit is a draw from the network's own probabilities.
    drawn = {seed: (x + rng.gumbel(size=x.shape)).argmax(axis=1) for seed, x in logits.items()}
    found = study.scores(logits, drawn if control else None)

    evidence.difference("accuracy_beyond_confidence", found["accuracy"], found["confidence"]).above(
        0.02
    )
    evidence.mean("accuracy", found["accuracy"], better="higher")
    evidence.mean("ece", found["ece"], better="lower")
    evidence.mean("best_epoch", {seed: int(pair[0].epoch) for seed, pair in study.pairs.items()})


@claim("gnn_calibration.centroid_identity", kind="theorem", reported="proved")
# Now and then rounding stalls the oracle's last step, and it finishes with L-BFGS.
@pytest.mark.filterwarnings("ignore:Line search of Newton solver")
def test_decay_sets_the_centroids_and_logits_split(scar, scale, evidence, rng, control):
    """Centroids are residual sums that more decay never spreads, and logits split in two terms."""
    from sklearn.linear_model import LogisticRegression

    def agree(first, second, what):
        evidence.holds(np.allclose(first, second, rtol=0, atol=1e-5), what)

    for _ in range(scale.pick(smoke=3, quick=40, standard=150)):
        classes, width, nodes = rng.integers(3, 8), rng.integers(2, 12), rng.integers(10, 60)
        labels = np.arange(nodes) % classes
        z = rng.normal(size=(nodes, width)) + rng.normal(size=(classes, width))[labels]
        spreads = []
        for decay in np.sort(10 ** rng.uniform(-4, 0, 3)):
            w = scar.fit_final_layer(z, labels, decay, steps=1 if control else 100)
            # The oracle errs by at most its gradient's length over the decay, under 1e-5 here.
            oracle = LogisticRegression(
                C=1 / (nodes * decay), fit_intercept=False, solver="newton-cholesky", tol=1e-10
            )
            agree(w, oracle.fit(z, labels).coef_.T, "scikit-learn's optimum")
            residuals = np.eye(classes)[labels] - softmax(z @ w, axis=1)
            agree(w, z.T @ residuals / (nodes * decay), "the residual sum")
            spreads.append((scar.centroid_separation(w) ** 2).sum())
            agree(spreads[-1], classes * (w**2).sum(), "the summed squared distances")
        evidence.holds(all(a >= b - 1e-9 for a, b in pairwise(spreads)), f"spreads {spreads}")

        b, edges = rng.normal(size=classes), rng.integers(nodes, size=(2, nodes))
        alpha, beta = np.sort(rng.random(2))
        moved = scar.calibrate(z, w, b, edges, [0, 1, 2], alpha, beta).numpy()
        near = {v for pair in edges.T if min(pair) < 3 for v in pair}
        expected = []
        for v in range(nodes):
            g = 0 if v < 3 else alpha if v in near else beta
            centroid = w[:, np.argmax(w.T @ z[v] + b)]
            expected.append((1 - g) * w.T @ z[v] + g * w.T @ centroid + b)
        agree(moved, expected, "the node and centroid terms")


@claim("gnn_calibration.lower_decay", kind="method")
@networks
def test_less_decay_on_the_last_layer_helps(scar, study_of, network, evidence, control):
    """Lowering the final layer's decay alone reduces the expected calibration error."""
    study = study_of(network)
    ours = study.logits["lower_decay"]
    if control:
        raised = study.trained(study.recipe.decay**2 / study.recipe.final_decay)
        ours = {seed: one.logits for seed, (one,) in raised.items()}

    study.record_gain(evidence, ours, study.logits["uniform"])
    for arm, name in enumerate(("uniform", "lower_decay")):
        apart = {s: scar.centroid_separation(p[arm].centroids) for s, p in study.pairs.items()}
        evidence.mean(f"centroid_distance_{name}", {s: d.mean() for s, d in apart.items()})


@claim("gnn_calibration.node_level", kind="method")
@networks
def test_the_node_step_helps_further(scar, study_of, network, evidence, rng, control):
    """After the lower decay, the node step reduces the error again, and keeps the accuracy."""
    study = study_of(network)
    graph, ours = study.graph, dict(study.logits["scar"])
    for seed, split in study.splits.items() if control else ():
        lower = study.pairs[seed][1]
        given = lower.representation, lower.centroids, lower.bias, graph.edges, split.train
        strengths = scar.tune(*given, split.validation, graph.labels)
        towards = rng.integers(graph.classes, size=len(graph.labels))
        ours[seed] = scar.calibrate(*given, *strengths, towards=towards)

    before = study.logits["lower_decay"]
    study.record_gain(evidence, ours, before)
    # By node: the step seldom changes a prediction, and a few equal values bound nothing.
    evidence.difference("accuracy_loss", *map(study.right_by_node, (before, ours))).below(0.005)


@claim("gnn_calibration.beats_baselines", kind="method")
@networks
def test_both_steps_beat_temperature_scaling(scar, study_of, network, evidence, control):
    """The two steps together give a lower error than a temperature fitted on validation nodes."""
    study = study_of(network)

    ours = study.logits["uniform" if control else "scar"]
    study.record_gain(evidence, ours, study.logits["temperature"])
    for arm in ("node_step", "lower_decay_temperature"):
        evidence.mean(f"ece_{arm}", study.scores(study.logits[arm])["ece"])
    labels = np.concatenate([study.graph.labels[split.test] for split in study.splits.values()])
    lines = {"perfect": {0: 0, 1: 1}}
    for arm in ("uniform", "temperature", "lower_decay", "scar"):
        pooled = [study.logits[arm][seed][split.test] for seed, split in study.splits.items()]
        _, confidence, accuracy = scar.reliability(np.concatenate(pooled), labels)
        lines[arm] = dict(zip(confidence.tolist(), accuracy.tolist(), strict=True))
    evidence.curves("Reliability", x="confidence", y="accuracy", **lines)
