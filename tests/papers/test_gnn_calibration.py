import json
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional

from paperclaims.fixtures.datasets.gnn_calibration import CORA, NODE_GRAPHS, graph_of
from paperclaims.impl.errors import InputError
from paperclaims.impl.learning import gnn_calibration as scar
from paperclaims.impl.learning.gnn_calibration.networks import Neighbourhoods, Networks
from paperclaims.impl.threads import one_thread


@pytest.fixture(scope="module")
def graph():
    rng, labels = np.random.default_rng(1), np.arange(90) % 3
    features = np.eye(3, 8)[labels] + (rng.random((90, 8)) < 0.3)
    return scar.Graph.build(features, rng.integers(90, size=(2, 70)), labels)


@pytest.fixture(scope="module")
def cora():
    mirror = Path(os.environ.get("PAPERCLAIMS_DATA_MIRROR", ""))
    if not (mirror / "citation_graphs/cora.npz").exists():
        pytest.skip("needs Cora in PAPERCLAIMS_DATA_MIRROR")
    return graph_of(CORA.items(mirror.joinpath))


def dense_logits(graph, w):
    """The textbook networks, on the whole graph."""
    links = torch.eye(len(graph.labels))
    links[graph.edges[0], graph.edges[1]] = links[graph.edges[1], graph.edges[0]] = 1

    def aggregate(states, attention):
        if attention is None:
            return links / (links.sum(0)[:, None] * links.sum(0)).sqrt() @ states
        heads = []
        for part, a in zip(states.chunk(len(attention), 1), attention, strict=True):
            scores = functional.leaky_relu((part @ a[:, 0])[:, None] + part @ a[:, 1], 0.2)
            heads.append(scores.masked_fill(links == 0, -torch.inf).softmax(1) @ part)
        return torch.cat(heads, 1)

    x = torch.from_numpy(graph.features.toarray()).float()
    hidden = aggregate(x @ w["first"], w.get("first_attention")) + w["first_bias"]
    hidden = functional.elu(hidden) if "first_attention" in w else hidden.relu()
    return aggregate(hidden, w.get("second_attention")) @ w["centroids"] + w["bias"]


@pytest.mark.parametrize(("architecture", "heads"), [("gcn", 1), ("gat", 1), ("gat", 2)])
def test_batched_neighbourhoods_train_as_whole_graphs_do_with_coupled_decay(
    graph, architecture, heads
):
    recipe = scar.Recipe(architecture, epochs=8, width=6, heads=heads, dropout=0)
    runs = [scar.Run(graph.draw_split(seed=s, per_class=3), d, s) for s, d in ((1, 0.1), (2, 1e-4))]
    for run, found in zip(runs, scar.train(graph, runs, recipe), strict=True):
        start = Networks(graph, [run.seed], 6, heads, attention=architecture == "gat").weights
        w = {name: tensor[0].detach().requires_grad_() for name, tensor in start.items()}
        final = {"lr": recipe.final_lr, "weight_decay": run.final_decay}
        groups = [{"params": [w[n]], **(final if n in ("centroids", "bias") else {})} for n in w]
        adam = torch.optim.Adam(groups, recipe.lr, weight_decay=recipe.decay)
        nodes, labels = run.split.train, torch.from_numpy(graph.labels)
        for _ in range(8):
            adam.zero_grad()
            functional.cross_entropy(dense_logits(graph, w)[nodes], labels[nodes]).backward()
            adam.step()
        np.testing.assert_allclose(found.logits, dense_logits(graph, w).detach(), atol=1e-4)


def test_dropout_keeps_the_mean_of_a_linear_network(graph):
    networks = Networks(graph, range(100), 4, 1, attention=False)
    networks.weights["first"] = torch.ones_like(networks.weights["first"])
    view = Neighbourhoods(graph, [np.arange(9)] * 100, 1)
    with torch.no_grad():
        plain, dropped = networks(view)[0], networks(view, 0.6)[0]
    assert dropped.mean().item() == pytest.approx(plain.mean().item(), rel=0.05)
    assert dropped.std() > 2 * plain.std()


def test_test_labels_are_never_read_and_global_state_is_kept(graph, tmp_path):
    split, state = graph.draw_split(per_class=3), torch.get_rng_state()
    hidden = replace(graph, labels=np.where(np.isin(range(90), split.test), -1, graph.labels))
    found = []
    for one in (graph, hidden):
        pair = scar.train(one, [scar.Run(split, 5e-4), scar.Run(split)], scar.Recipe(epochs=5))
        pair[0].save(tmp_path / "network")
        found.append(scar.compare(one, split, scar.Trained.load(tmp_path / "network"), pair[1]))
    np.testing.assert_equal(*found)
    np.testing.assert_equal(found[1]["uniform"], pair[0].logits)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.tensor(1e-30) * 1e-10 > 0


def test_the_centroid_identities_hold_on_cora_features(cora):
    nodes = cora.draw_split(seed=100).train
    z, labels = (cora.adjacency @ cora.features)[nodes].toarray().astype(float), cora.labels[nodes]
    spreads = []
    for decay in (1e-4, 5e-4):
        w = scar.fit_final_layer(z, labels, decay)
        residuals = np.eye(7)[labels] - softmax(z @ w, axis=1)
        assert abs(w - z.T @ residuals / (140 * decay)).max() < 2e-7
        spreads.append((scar.centroid_separation(w) ** 2).sum())
        assert spreads[-1] == pytest.approx(7 * (w**2).sum())
    assert spreads[0] > spreads[1]


def test_a_pilot_on_coras_public_split_is_met_on_a_drawn_one(cora):
    """The tolerances allow for the other split. The pilot's best epochs were near 1,000."""
    split = cora.draw_split(seed=100)
    runs = [scar.Run(split, 5e-4, 100), scar.Run(split, 1e-4, 100)]
    with one_thread():
        pair = scar.train(cora, runs, scar.Recipe(epochs=1200))
        arms = scar.compare(cora, split, *pair)
    found = {arm: scar.score(x[split.test], cora.labels[split.test]) for arm, x in arms.items()}
    pilot = {"uniform": 0.142, "lower_decay": 0.078, "scar": 0.020, "temperature": 0.038}
    assert {arm: found[arm].ece for arm in pilot} == pytest.approx(pilot, abs=0.03)
    assert found["uniform"][1:3] == pytest.approx((0.824, 0.682), abs=0.03)
    assert found["scar"].accuracy == pytest.approx(found["lower_decay"].accuracy, abs=0.002)
    distances = [scar.centroid_separation(network.centroids).mean() for network in pair]
    assert distances == pytest.approx([15.5, 25.0], rel=0.1)
    assert min(network.epoch for network in pair) > 300


def test_a_margin_grows_only_under_its_condition():
    rng = np.random.default_rng(2)
    z, w = rng.normal(size=(200, 4)), rng.normal(size=(4, 3))
    before = z @ w
    after = scar.calibrate(z, w, None, np.zeros((2, 0)), [0], 0.01, 0.1).numpy()
    grew, expected = [], []
    for v, c in list(enumerate(before.argmax(axis=1)))[1:]:
        k = (c + 1) % 3
        grew.append(after[v, c] - after[v, k] > before[v, c] - before[v, k])
        expected.append((w[:, c] - z[v]) @ (w[:, c] - w[:, k]) > 0)
    assert grew == expected
    assert 0 < sum(grew) < 199


def test_the_step_harms_an_overconfident_network_and_tuning_declines_it():
    z, labels = np.tile([0.3, 0], (40, 1)), np.arange(40) % 2
    given = z, 10 * np.eye(2), None, [[0], [1]], [0]
    before, after = (scar.score(scar.calibrate(*given, g, g), labels) for g in (0, 0.01))
    assert after.log_loss > before.log_loss
    assert after.brier > before.brier
    assert scar.tune(*given, np.arange(1, 40), labels) == (0, 0)


def test_scores_and_temperature():
    p, labels = np.array([[0.92, 0.08], [0.93, 0.07], [0.38, 0.62]]), [0, 1, 1]
    found = scar.score(np.log(p), labels)
    assert found.ece == pytest.approx((2 * 0.425 + 0.38) / 3)
    assert found.log_loss == pytest.approx(log_loss(labels, p))
    assert found.brier == pytest.approx(2 * (0.08**2 + 0.93**2 + 0.38**2) / 3)
    assert scar.fit_temperature([[2, 0]] * 4, [0, 0, 0, 1]) == pytest.approx(2 / np.log(3), 1e-3)


def test_a_users_network_and_data(graph):
    split = graph.draw_split(per_class=3)
    masks = [torch.from_numpy(np.isin(range(90), nodes)) for nodes in vars(split).values()]
    x = torch.from_numpy(graph.features.toarray()).float()
    data = SimpleNamespace(x=x.to_sparse(), edge_index=torch.tensor(graph.edges), y=graph.labels)
    data.train_mask, data.val_mask, data.test_mask = masks
    np.testing.assert_allclose(scar.Graph.of(data).features.toarray(), x, atol=1e-6)
    np.testing.assert_equal(vars(scar.Split.of(data)), vars(split))

    model = nn.Sequential(nn.Linear(8, 5), nn.ReLU(), last := nn.Linear(5, 3), nn.LogSoftmax(1))
    earlier, final = torch.optim.Adam(scar.param_groups(model, 1e-4)).param_groups
    assert [id(p) for p in final["params"]] == [id(last.weight), id(last.bias)]
    assert (len(earlier["params"]), earlier["weight_decay"], final["weight_decay"]) == (
        2,
        5e-4,
        1e-4,
    )
    z = model[:2](x)
    logits = scar.calibrate(z, last.weight.T, last.bias, data, data.train_mask, 0, 0)
    torch.testing.assert_close(logits, last(z))


def test_a_users_table(tmp_path):
    rows = [
        {"node": "b", "label": "x", "neighbours": ["a"], "features": [1, 3]},
        {"node": "a", "label": "y", "features": [2], "feature_indices": [1]},
        {"node": "c", "features": [0, 0]},
    ]
    (path := tmp_path / "graph.json").write_text(json.dumps(rows))
    found = graph_of(NODE_GRAPHS.as_dataset.read(path))
    assert found.features.toarray().tolist() == [[0, 1], [0.25, 0.75], [0, 0]]
    assert (found.labels.tolist(), found.edges.tolist()) == ([1, 0, -1], [[1], [0]])
    path.write_text(json.dumps(rows[::2]))
    with pytest.raises(InputError, match="'a' has no row"):
        graph_of(NODE_GRAPHS.as_dataset.read(path))


@pytest.mark.parametrize(
    "call",
    [
        lambda _: scar.Graph.build([[np.nan], [1]], [[0], [1]], [0, 1]),
        lambda _: scar.Graph.build([[1], [1]], [[0], [2]], [0, 1]),
        lambda _: scar.Recipe(dropout=1),
        lambda _: scar.score(np.zeros((0, 2)), []),
        lambda _: scar.calibrate(np.eye(3), np.ones((2, 3)), None, [[0], [1]], [0], 0, 0.1),
        lambda _: scar.calibrate(np.eye(3), np.eye(3), None, [[0], [1]], [0], 0.2, 0.1),
        lambda _: scar.calibrate(np.eye(3), np.eye(3), None, [[0], [1]], [1, 0, 0], 0, 0.1),
        lambda graph: graph.draw_split(per_class=30),
        lambda graph: scar.train(graph, [scar.Run(scar.Split([0, 1], [1, 2], [3]))]),
    ],
)
def test_bad_input_is_refused(graph, call):
    with pytest.raises(InputError):
        call(graph)


def test_a_reordered_frame_is_not_taken_for_another_graph(graph):
    x, y = pd.DataFrame(graph.features.toarray()), pd.Series(graph.labels)
    mask, layer = pd.Series(np.arange(90) < 9), (np.eye(8, 3), None, graph.edges)
    assert scar.Graph.build(x, graph.edges, y).classes == 3
    for call in (
        lambda: scar.Graph.build(x[::-1], graph.edges, y[::-1]),
        lambda: scar.calibrate(x[::-1], *layer, mask, 0, 0.1),
        lambda: scar.calibrate(x, *layer, mask[::-1], 0, 0.1),
        lambda: scar.tune(x, *layer, mask, ~mask, y[::-1]),
    ):
        with pytest.raises(InputError, match="must be node i"):
            call()


def test_masks_tensors_and_repeated_edges_give_the_same_logits(graph):
    def logits(graph, parts):
        split = scar.Split(*parts)
        (network,) = scar.train(graph, [scar.Run(split)], scar.Recipe(epochs=2))
        return scar.compare(graph, split, network, network)["scar"]

    parts = vars(graph.draw_split(per_class=3)).values()
    masks = [torch.from_numpy(np.isin(range(90), part)) for part in parts]
    repeated = replace(graph, edges=np.hstack([graph.edges[::-1]] * 2))
    expected = logits(graph, parts)
    np.testing.assert_equal(logits(graph, map(torch.tensor, parts)), expected)
    np.testing.assert_equal(logits(repeated, masks), expected)


def test_the_final_decay_never_reaches_a_whole_wrapped_network():
    network = nn.Module()
    network.layers = nn.ModuleDict({"first": nn.Linear(8, 5), "last": nn.Linear(5, 3)})
    assert [len(group["params"]) for group in scar.param_groups(network, 0)] == [2, 2]
    with pytest.raises(InputError, match="pass final_layer"):
        scar.param_groups(nn.Sequential(network, nn.LogSoftmax(1)), 0)


@pytest.mark.parametrize("bins", [np.nan, 2.5])
def test_bins_are_counted_whole(bins):
    with pytest.raises(InputError, match="bins must be a whole number"):
        scar.score(np.eye(2), [0, 1], bins)
