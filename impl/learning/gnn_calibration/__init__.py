"""SCAR: calibrating a graph network through its final layer.

The two steps follow the authors' published code; we have not read the paper's proofs.

>>> import numpy as np
>>> labels = np.arange(60) % 2
>>> features = np.eye(2)[labels] + np.random.default_rng(0).random((60, 2))
>>> graph = Graph.build(features, [np.arange(58), np.arange(2, 60)], labels)
>>> split = graph.draw_split(per_class=5)
>>> (network,) = train(graph, [Run(split, final_decay=1e-4)], Recipe(epochs=60))
>>> layer = network.representation, network.centroids, network.bias
>>> alpha, beta = tune(*layer, graph.edges, split.train, split.validation, labels)
>>> logits = calibrate(*layer, graph.edges, split.train, alpha, beta)
>>> before, after = (score(x[split.test], labels[split.test]) for x in (network.logits, logits))
>>> after.ece < before.ece
True
"""

from .centroids import centroid_separation, fit_final_layer, param_groups
from .comparison import compare
from .graph import Graph, Split
from .metrics import Score, fit_temperature, reliability, score
from .node_step import calibrate, tune
from .training import CITESEER, Recipe, Run, Trained, train

__all__ = [
    "CITESEER",
    "Graph",
    "Recipe",
    "Run",
    "Score",
    "Split",
    "Trained",
    "calibrate",
    "centroid_separation",
    "compare",
    "fit_final_layer",
    "fit_temperature",
    "param_groups",
    "reliability",
    "score",
    "train",
    "tune",
]
