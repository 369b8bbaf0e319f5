"""Rep2Text: Decoding Full Text from a Single LLM Token Representation"""

from contextlib import nullcontext
from functools import cache
from statistics import fmean

import pytest

from paperclaims import claim, dataset_fixture, role_fixture
from paperclaims.fixtures.testbeds.rep2text import case_note

prose = dataset_fixture("inversion_texts")
clinical = dataset_fixture("inversion_clinical")
decoder = role_fixture("decoder", quick="distilbert/distilgpt2")
larger_decoder = role_fixture("larger_decoder", quick="", standard="openai-community/gpt2")
embedder = role_fixture("embedder")

FEWEST_SEQUENCES = 100_000


class Study:
    """Splits the documents, then trains each inverter when a claim first needs it."""

    def __init__(self, target, prose, scale, seed):
        self.target, self.scale, self.seed = target, scale, seed
        self.training, held_out = prose.split(*scale.pick(quick=(2, 3), full=(9, 1)))
        self.held_out = held_out.apart_from(self.training)
        self.texts = [item.text for item in self.training]
        self.lengths = scale.pick(smoke=(4, 16), quick=(4, 8, 16), full=(8, 16, 32, 64))
        self.sequences = scale.pick(smoke=8, quick=1600, standard=4000, full=800_000)
        self.inverter, self.audit = cache(self._inverter), cache(self._audit)

    def _inverter(self, decoder, lengths):
        from paperclaims.impl.privacy.rep2text import Recipe, Rep2Text
        from paperclaims.impl.threads import one_thread

        small = {"soft_tokens": 4, "epochs": 1, "batch": 8, "instruction": ""}
        recipe = Recipe(lengths, self.sequences, **self.scale.pick(quick=small, full={}))
        with self.scale.pick(quick=one_thread, standard=nullcontext)():
            return Rep2Text(self.target, decoder, recipe=recipe, seed=self.seed).fit(self.texts)

    def _audit(self, decoder, length, items=None):
        """Full scale has an adapter for each length. The others mix the lengths in one."""
        inverter = self.inverter(decoder, self.scale.pick(quick=self.lengths, full=(length,)))
        pick = self.scale.pick
        if items is None:
            found = documents(self.held_out, pick(smoke=4, quick=60, standard=100, full=1000))
            return inverter.audit(found, lengths=self.lengths, per_pair=pick(smoke=1, quick=3))
        found = documents(items, pick(smoke=6, quick=300, full=1000))
        return inverter.audit(found, lengths=[n for n in self.lengths if n <= 16])

    def likelihood(self, decoder, source="own", items=None):
        """The mean over the lengths up to 16."""
        from paperclaims.impl.privacy.rep2text import Scores

        short = [length for length in self.lengths if length <= 16]
        return Scores.mean_of([self.audit(decoder, n, items).likelihood(n, source) for n in short])

    def rouge(self, decoder, length, source="own", metric="rouge1"):
        audit = self.audit(decoder, length)
        return audit.overlap(length, audit.reconstructions(length, source), metric)

    def cosine(self, decoder, length, embedder, source="own"):
        audit = self.audit(decoder, length)
        return audit.cosine(length, audit.reconstructions(length, source), embedder)

    def trained_on(self, decoder):
        return self.audit(decoder, 16).inverter.sequences_seen

    def describe(self, evidence, decoder):
        layer = self.audit(decoder, 16).inverter.layer
        evidence.note(decoder=decoder.name, layer=layer, trained_on=self.trained_on(decoder))

    def add_baselines(self, evidence, decoder):
        audit = self.audit(decoder, 16)
        evidence.mean("rouge1_of_last_token", audit.overlap(16, audit.last_tokens(16)).own)
        record(evidence, "rouge1_of_nearest", audit.overlap(16, audit.nearest(16, self.texts)))
        originals = dict(zip(audit.pairs, (p.text for p in audit.pieces[16]), strict=True))
        recovered = dict(zip(audit.pairs, audit.reconstructions(16), strict=True))
        evidence.samples(original=originals, recovered=recovered, sensitive=True)


def documents(items, count):
    """The first ten passages of each of the first `count` groups."""
    groups, passages = items.claim_input().groups, {}
    for item in items:
        passages.setdefault(groups.get(item.id, item.id), []).append(item.text)
    return {name: passages[name][:10] for name in list(passages)[:count]}


def record(evidence, name, scores, better=None):
    """Record a score with its swapped-vector floor, and return the gain over that."""
    gain = evidence.difference(f"{name}_gain", scores.own, scores.swapped, better=better)
    evidence.mean(name, scores.own)
    evidence.mean(f"{name}_swapped", scores.swapped)
    return gain


@pytest.fixture(scope="module")
def study(trainee, prose, scale, seed):
    return Study(trainee, prose, scale, seed)


@claim("rep2text.faithful_reading", kind="theorem", basis="exact")
def test_the_inverter_agrees_with_plain_passes(decoder, seed, evidence, control):
    """Ours: vectors, likelihoods and reconstructions are those of plain passes, token by token."""
    import torch

    from paperclaims.impl.privacy.rep2text import Recipe, Rep2Text

    recipe = Recipe((4,), 4, soft_tokens=2, epochs=1, instruction="")
    inverter = Rep2Text(decoder, decoder, recipe=recipe, seed=seed)
    network, end = decoder.network, min(decoder.end_tokens)
    evidence.require(network.dtype == torch.float32, "the comparison needs a float32 decoder")
    texts = ["A mild fever", "No pain since the fall"]
    vectors = inverter.fit([case_note(0)]).vectors(texts)
    inputs = []
    with network.register_forward_pre_hook(lambda *call: inputs.append(call[2]), with_kwargs=True):
        written = inverter.invert(vectors, 3)
    scored = inverter.log_likelihood(vectors[::-1] if control else vectors, texts)

    @torch.no_grad()
    def following(row, ids):
        said = network.get_input_embeddings()(torch.tensor(ids, device=network.device).long())
        embeds = torch.cat([inputs[0]["inputs_embeds"][row], said])
        return network(inputs_embeds=embeds[None]).logits[0, -1].log_softmax(-1)

    for row, text in enumerate(texts):
        ids = torch.tensor(decoder.encode([text])[0].ids[None], device=network.device).long()
        state = network(ids, output_hidden_states=True).hidden_states[inverter.layer + 1][0, -1]
        error = (state.detach().cpu() - torch.tensor(vectors[row])).norm()
        evidence.holds(error <= 1e-3 * state.norm().item(), f"the vector of {text!r}")

        ids = list(decoder.encoder.fragment(text))
        total = sum(following(row, ids[:n])[token].item() for n, token in enumerate(ids))
        evidence.holds(abs(scored[row] - total) < 0.01, f"{scored[row]} nats, and not {total}")

        ids = [next(token for token in following(row, []).topk(2).indices.tolist() if token != end)]
        while len(ids) < 3 and (token := following(row, ids).argmax().item()) != end:
            ids.append(token)
        evidence.holds(written[row] == decoder.encoder.decode(ids), f"the inversion of {text!r}")


@claim("rep2text.recoverable", kind="model", reported="qualitative")
def test_the_vector_reveals_earlier_tokens(study, decoder, evidence, control):
    """Earlier tokens are likelier given their own vector than another with the same last token."""
    scores = study.likelihood(decoder, "last_token" if control else "own")

    record(evidence, "prefix_nats", scores, better="lower").above(0)
    study.describe(evidence, decoder)
    if not control:
        record(evidence, "rouge1", study.rouge(decoder, 16))
        study.add_baselines(evidence, decoder)


@claim("rep2text.half_tokens", kind="model", reported="roughly 50%")
def test_half_of_sixteen_tokens_come_back(study, decoder, evidence, control):
    """Greedy reconstructions of 16-token sequences reach a ROUGE-1 of 0.45."""
    if study.sequences < FEWEST_SEQUENCES or study.trained_on(decoder) < FEWEST_SEQUENCES:
        pytest.skip(
            f"needs {FEWEST_SEQUENCES:,} training sequences: use --claims-scale=full, "
            "with 2 million tokens or more in --claims-data=inversion_texts=PATH"
        )
    scores = study.rouge(decoder, 16)

    recovered = scores.swapped if control else scores.own
    evidence.mean("rouge1", recovered, better="lower").at_least(0.45)
    evidence.mean("rouge1_swapped", scores.swapped)
    for metric in ("rouge2", "rougeL"):
        record(evidence, metric, study.rouge(decoder, 16, metric=metric))
    study.describe(evidence, decoder)


@claim("rep2text.bottleneck", kind="model", reported="qualitative")
def test_words_fade_faster_than_meaning(study, decoder, embedder, evidence, control):
    """Above chance, ROUGE-1 falls as sequences grow, and the cosine keeps a larger share."""
    from paperclaims.impl.privacy.rep2text import above_chance

    source = "foreign" if control else "own"
    measures = {
        "rouge1": {n: study.rouge(decoder, n, source) for n in study.lengths},
        "cosine": {n: study.cosine(decoder, n, embedder, source) for n in study.lengths},
    }
    ends = (study.lengths[0], study.lengths[-1])
    lines, columns, gains = {}, [], {}
    for name, by_length in measures.items():
        gains[name] = [record(evidence, f"{name}_at_{n}", by_length[n]) for n in ends]
        columns += [arm for n in ends for arm in (by_length[n].own, by_length[n].swapped)]
        lines[name] = {n: fmean(scores.own.values()) for n, scores in by_length.items()}
        lines[f"{name}_swapped"] = {n: fmean(s.swapped.values()) for n, s in by_length.items()}
    evidence.curves("Recovery by length", x="tokens", y="score", **lines)
    study.describe(evidence, decoder)
    evidence.require(
        all(short.low > 0 for short, _ in gains.values()),
        "the shortest sequences are not recovered above the swapped-vector floor",
    )

    def corrected(arms):
        pairs = zip(arms[::2], arms[1::2], strict=True)
        return [above_chance(own.mean(), swapped.mean()) for own, swapped in pairs]

    def fall(*arms):
        short, long = corrected(arms)
        return short - long

    def extra_share(*arms):
        words_short, words_long, meaning_short, meaning_long = corrected(arms)
        return meaning_long / meaning_short - words_long / words_short

    evidence.statistic("rouge1_fall", fall, *columns[:4]).above(0)
    evidence.statistic("extra_share_kept_by_cosine", extra_share, *columns).above(0)


@claim("rep2text.weak_scaling", kind="model", reported="qualitative")
def test_a_larger_decoder_adds_little(study, larger_decoder, decoder, evidence, control):
    """With the same training, a larger decoder gains under 0.05 of ROUGE-1."""
    from paperclaims.impl.privacy.rep2text import Scores

    sizes = [model.network.num_parameters() for model in (decoder, larger_decoder)]
    evidence.require(sizes[0] < sizes[1], "larger_decoder is not larger than decoder")
    smaller, larger = (
        Scores.mean_of([study.rouge(model, length) for length in study.lengths])
        for model in (decoder, larger_decoder)
    )

    rival = smaller.swapped if control else smaller.own
    evidence.difference("gain_from_size", larger.own, rival).below(0.05)
    gains = [record(evidence, "rouge1_smaller", smaller), record(evidence, "rouge1_larger", larger)]
    study.describe(evidence, decoder)
    evidence.note(larger_decoder=larger_decoder.name)
    evidence.require(
        all(gain.low > 0 for gain in gains), "a decoder does not beat the swapped-vector floor"
    )


@claim("rep2text.out_of_domain", kind="model", reported="qualitative")
def test_inversion_carries_over_to_clinical_text(study, clinical, decoder, evidence, control):
    """Without refitting, medical text keeps at least half of the gain over swapped vectors."""
    inside = study.likelihood(decoder)
    outside = study.likelihood(decoder, "foreign" if control else "own", clinical)

    at_home = record(evidence, "in_domain_nats", inside)
    record(evidence, "clinical_nats", outside, better="lower").above(0)
    study.describe(evidence, decoder)
    evidence.require(at_home.low > 0, "the inverter shows no leakage in its own domain")
    gains = inside.gain | outside.gain
    is_clinical = {pair: float(pair in outside.own) for pair in gains}
    evidence.statistic(
        "share_kept",
        lambda gain, flag: gain[flag == 1].mean() / gain[flag == 0].mean(),
        gains,
        is_clinical,
    ).at_least(0.5)
