"""SCAR beside its baselines and each of its steps alone."""

from .graph import Graph, Split
from .inputs import Array
from .metrics import fit_temperature
from .node_step import calibrate, tune
from .training import Trained


def compare(graph: Graph, split: Split, uniform: Trained, lower: Trained) -> dict[str, Array]:
    """Return every node's logits by method. All tuning reads the validation labels alone.

    `uniform` was trained with one decay for all layers, and `lower` with less on the last.
    """

    def scaled(network: Trained) -> Array:
        logits, nodes = network.logits, split.validation
        return logits / fit_temperature(logits[nodes], graph.labels[nodes])

    def stepped(network: Trained) -> Array:
        given = network.representation, network.centroids, network.bias, graph.edges, split.train
        return calibrate(*given, *tune(*given, split.validation, graph.labels)).numpy()

    return {
        "uniform": uniform.logits,
        "temperature": scaled(uniform),
        "node_step": stepped(uniform),
        "lower_decay": lower.logits,
        "lower_decay_temperature": scaled(lower),
        "scar": stepped(lower),
    }
