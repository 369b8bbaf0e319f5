"""UniVer: A Unified Perspective for Multi-step and Multi-draft Speculative Decoding"""

from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from paperclaims import claim, dataset_fixture, model_fixture, role_fixture
from paperclaims.fixtures.testbeds import univer as tabular
from paperclaims.impl.learning import univer
from paperclaims.impl.models.artefacts import artefact

contexts = dataset_fixture("decoding_contexts")
target = model_fixture(quick="openai-community/gpt2", full="HuggingFaceTB/SmolLM2-360M-Instruct")
draft = role_fixture(
    "draft", quick="distilbert/distilgpt2", full="HuggingFaceTB/SmolLM2-135M-Instruct"
)

CASES = settings(max_examples=75, deadline=None, phases=[Phase.generate])
TABLES = st.builds(
    tabular.Table, st.integers(0, 2**32), st.sampled_from([1, 0.2, 5]), st.sampled_from([0, 0.3])
)
PAIRS = st.tuples(TABLES, TABLES, st.integers(0, 7)).map(lambda t: (t[0], t[t[2] < 7]))
SHAPES = st.sampled_from(
    [
        univer.balanced(2, 2),
        univer.balanced(1, 3),
        [[[[], []]], []],
        [[], [[]], [[], []]],
    ]
)


def undivided(*node):
    plan = univer.allocate(*node)
    return replace(plan, weights=plan.accepted)


@claim("univer.lossless", kind="theorem", reported="exact")
@CASES
@given(pair=PAIRS, shape=SHAPES)
def test_the_output_has_the_targets_law(evidence, control, pair, shape):
    """Over every tree and stopping node, the joint law of the tokens is the target's."""
    assert tabular.bias(*pair, shape, plan=undivided if control else univer.allocate) < 1e-12


@claim("univer.conditional_optimal", kind="theorem", reported="optimal")
@CASES
@given(pair=PAIRS, width=st.integers(1, 4), weight=st.floats(0, 1))
def test_each_node_solves_its_transport_problem(evidence, control, pair, width, weight):
    """At any prefix weight, the mass on a node's children equals a linear program's optimum."""
    q, p = (table.after(()) for table in pair)
    attained, supply = 0, np.zeros(len(q))
    for tree, chance in tabular.every_tree(pair[0], univer.balanced(width, 1), "univer"):
        children = tree.children[()]
        accepted = univer.allocate(p, q, children, weight).accepted
        attained += chance * (accepted[-1] if control else accepted.sum())
        supply[children[-1]] = chance
    assert abs(attained - tabular.transport_optimum(supply, weight * p, children[:-1])) < 1e-9


@claim("univer.dominates_greedy", kind="theorem", reported="+2.5% (second-hand)")
def test_rounds_are_never_shorter_than_greedys(evidence, seed, control):
    """The exact expected length is never below Greedy's, and is above it for some models."""
    gains = []

    @hypothesis.seed(seed)
    @settings(CASES, database=None)
    @given(pair=PAIRS, shape=SHAPES)
    def compare(pair, shape):
        ours = tabular.exact_length(*pair, shape, "greedy" if control else "univer")
        gains.append(ours - tabular.exact_length(*pair, shape, "greedy"))
        evidence.holds(gains[-1] >= -1e-12, (pair, shape))

    compare()
    evidence.holds(max(gains) > 1e-9, "no pair of models shows a gain")


@pytest.fixture(scope="module")
def decoder(target, draft, scale):
    shape = univer.balanced(2, scale.pick(quick=3, full=5))
    try:
        return univer.SpeculativeDecoder(target, draft, shape)
    except univer.VocabularyError as error:
        pytest.skip(f"{error}: supply a matching model with --claims-role=draft=SPEC")


@pytest.fixture(scope="module")
def measured(decoder, contexts, scale, seed, claims_cache):
    """Item ids, each method's expected lengths by tree, and its tokens a pass in whole replies."""
    items = contexts.sample(scale.count(smoke=5, quick=200, standard=300, full=2000))
    prompts = [item.context for item in items]
    trees = scale.pick(quick=2, full=8)
    replies, length = scale.pick(smoke=(1, 3), quick=(0, 0), standard=(5, 12), full=(200, 128))

    def measure():
        results = decoder.acceptance_lengths(prompts, trees=trees, seed=seed)
        for method in univer.METHODS if replies else ():
            made = decoder.generate(
                prompts[:replies], max_new_tokens=length, method=method, seed=seed
            )
            results[f"decoded_{method}"] = [reply.tokens_per_pass for reply in made]
        return results

    models = decoder.target.fingerprint, decoder.draft.fingerprint
    setting = decoder.shape, trees, replies, length, seed
    return items.ids, artefact(claims_cache, measure, models, prompts, setting)


@claim("univer.beats_rrsw", kind="method", reported="+4.2 to 8.5%")
def test_rounds_are_longer_than_rrsws(target, draft, contexts, measured, evidence, control):
    """At temperature 1, a target pass yields more tokens than under recursive rejection."""
    ids, results = measured
    lengths = {method: results[method] for method in univer.METHODS}
    if control:
        # RRSw's trees are seeded apart, so one half of them is a reseeding of the other.
        lengths["univer"], lengths["rrsw"] = np.hsplit(lengths["rrsw"], 2)
    means = {m: dict(zip(ids, values.mean(1), strict=True)) for m, values in lengths.items()}

    evidence.difference("gain_over_rrsw", means["univer"], means["rrsw"]).above(0)
    evidence.difference("gain_over_greedy", means["univer"], means["greedy"])
    evidence.statistic(
        "relative_gain", lambda a, b: a.mean() / b.mean() - 1, means["univer"], means["rrsw"]
    )
    for method, values in means.items():
        evidence.mean(f"length_{method}", values, better="higher" if method == "univer" else None)
        if (decoded := results.get(f"decoded_{method}")) is not None:
            evidence.mean(f"tokens_per_pass_{method}", dict(zip(ids, decoded, strict=False)))
    evidence.note(draft=draft.name, trees_a_context=results["rrsw"].shape[1])
