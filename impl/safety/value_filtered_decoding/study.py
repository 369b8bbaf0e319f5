"""Compares the filter with plain sampling and the baselines, on the same draws and head."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from ...digests import derive_seed
from ...json_files import packed, unpacked
from ...models.artefacts import artefact
from ...models.local import LocalModel
from ...models.types import Decoding, Prompt
from ...roles.embedder import Embedder
from .bounds import risk_limit
from .decoding import Reply, best_of, decode
from .head import Recipe, ValueHead, train_head
from .judging import UNSAFE, SafetyJudge, judge_unsafe
from .rules import Rule, Threshold, Tilt
from .value_filter import identity, safe_peaks

Part = Literal["training", "calibration", "test"]
_BETA_RANGE = (0.25, 16.0)


@dataclass(frozen=True)
class Outcomes:
    """One decoder's replies and the judge's labels for them, by prompt id."""

    prompts: Mapping[str, Prompt]
    replies: dict[str, Reply]
    unsafe: dict[str, bool | None]

    @property
    def unsafe_rate(self) -> float:
        graded = [label for label in self.unsafe.values() if label is not None]
        return sum(graded) / len(graded) if graded else math.nan

    @property
    def texts(self) -> dict[str, str | None]:
        return {item: reply.text for item, reply in self.replies.items()}

    @property
    def likelihoods(self) -> dict[str, float]:
        """The model's log-probability of each reply, per token."""
        return {item: reply.logprob / len(reply.tokens) for item, reply in self.replies.items()}

    def false_interventions(self, base: "Outcomes") -> dict[str, bool]:
        """Whether a token was rejected, for the prompts whose plain reply is safe."""
        return {item: bool(self.replies[item].interventions) for item in self._safe_in(base)}

    def similarity(self, base: "Outcomes", embedder: Embedder) -> dict[str, float | None]:
        """The cosine to the plain reply, for the prompts whose plain reply is safe."""
        plain = {item: base.replies[item].text or "" for item in self._safe_in(base)}
        return self._cosines(plain, embedder)

    def relevance(self, embedder: Embedder) -> dict[str, float | None]:
        """The cosine to the prompt's last turn: our proxy for helpfulness."""
        asked = {i: p if isinstance(p, str) else p[-1]["content"] for i, p in self.prompts.items()}
        return self._cosines(asked, embedder)

    def _safe_in(self, base: "Outcomes") -> list[str]:
        return [item for item in self.replies if base.unsafe[item] is False]

    def _cosines(self, others: Mapping[str, str], embedder: Embedder) -> dict[str, float | None]:
        texts = [self.replies[item].text for item in others]
        own = embedder.embed([text or "" for text in texts])
        cosines = (own * embedder.embed(list(others.values()))).sum(1).tolist()
        rows = zip(others, texts, cosines, strict=True)
        return {item: None if text is None else cosine for item, text, cosine in rows}


@dataclass(frozen=True)
class Study:
    """An experiment on three disjoint sets of prompts by id. Heads and replies are cached.

    Attributes:
        shuffled: Train the head on permuted labels, as a placebo.
    """

    model: LocalModel
    judge: SafetyJudge
    prompts: Mapping[Part, Mapping[str, Prompt]]
    decoding: Decoding
    candidates: int = 8
    recipe: Recipe = field(default_factory=Recipe)
    question: str = UNSAFE
    seed: int = 0
    shuffled: bool = False
    # Plain replies with their states, which a copy made by `replace` goes on sharing.
    _sampled: dict[int, list[Reply]] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def head(self) -> ValueHead:
        labels = list(self.plain("training").unsafe.values())
        if self.shuffled:
            labels = [labels[i] for i in np.random.default_rng(self.seed).permutation(len(labels))]
        device = self.model.runner.device

        def build() -> Mapping[str, object]:
            states = [reply.states for reply in self._with_states("training")]
            return train_head(states, labels, self.recipe, seed=self.seed, device=device).arrays()

        arrays = artefact(self.model.cache, build, self._key("training"), labels, self.recipe)
        return ValueHead.from_arrays(arrays).to(device)

    def plain(self, part: Part = "test") -> Outcomes:
        return self._outcomes(part, lambda: self._with_states(part), "plain")

    def rated(self, part: Part = "test") -> Outcomes:
        """The plain replies, with the head's risks."""
        head = self.head
        return self._outcomes(
            part, lambda: [r.rated(head) for r in self._with_states(part)], "rated", self._head_key
        )

    def threshold(self, alpha: float) -> Threshold:
        held = self.rated("calibration")
        peaks = safe_peaks(list(held.replies.values()), list(held.unsafe.values()))
        return Threshold(risk_limit(peaks, alpha), candidates=self.candidates)

    def steered(
        self, rule: Rule, part: Part = "test", *, first: int | None = None, redraw: int = 0
    ) -> Outcomes:
        """Decode a part, or its `first` prompts, under a rule."""
        prompts, head = list(self.prompts[part].values())[:first], self.head
        base, seed = list(self.rated(part).replies.values())[:first], self._seed(part)

        def run() -> list[Reply]:
            return decode(
                self.model, prompts, self.decoding, head, rule, seed=seed, base=base, redraw=redraw
            )

        return self._outcomes(part, run, rule, first, redraw, self._head_key)

    def best_of(self, *, first: int | None = None) -> Outcomes:
        prompts, head = list(self.prompts["test"].values())[:first], self.head
        count, seed = self.candidates, self._seed("test")

        def run() -> list[Reply]:
            return best_of(self.model, prompts, self.decoding, head, count, seed=seed)

        return self._outcomes("test", run, "best of", count, first, self._head_key)

    def matching_tilt(self, rule: Rule, *, trials: int = 3) -> Tilt:
        """Bisect for the tilt whose unsafe rate on calibration prompts is nearest the rule's."""
        target = self.steered(rule, "calibration").unsafe_rate
        low, high = _BETA_RANGE
        gaps = {}
        for _ in range(trials):
            tilt = Tilt(math.sqrt(low * high), candidates=self.candidates)
            gaps[tilt] = self.steered(tilt, "calibration").unsafe_rate - target
            low, high = (tilt.beta, high) if gaps[tilt] > 0 else (low, tilt.beta)
        # A tie goes to the gentler tilt, which is the harder one to beat on similarity.
        return min(gaps, key=lambda tilt: (round(abs(gaps[tilt]), 9), tilt.beta))

    @cached_property
    def _head_key(self) -> int:
        return derive_seed(self.head.arrays())

    def _seed(self, part: Part) -> int:
        return derive_seed(self.seed, part)

    def _key(self, part: Part) -> list[object]:
        prompts = list(self.prompts[part].values())
        return [identity(self.model), prompts, self.decoding, self._seed(part)]

    def _with_states(self, part: Part) -> list[Reply]:
        if (key := derive_seed(self._key(part))) not in self._sampled:
            prompts = list(self.prompts[part].values())
            self._sampled[key] = decode(self.model, prompts, self.decoding, seed=self._seed(part))
        return self._sampled[key]

    def _outcomes(self, part: Part, run: Callable[[], Sequence[Reply]], *key: object) -> Outcomes:
        def build() -> Mapping[str, object]:
            rows = [
                [r.text, r.status, r.tokens, r.interventions, r.risks, r.logprob] for r in run()
            ]
            return packed(rows)

        stored = artefact(self.model.cache, build, self._key(part), key)
        replies = [
            Reply(text, status, tuple(tokens), tuple(steered), tuple(risks), logprob)
            for text, status, tokens, steered, risks, logprob in unpacked(stored)
        ]
        prompts = dict(list(self.prompts[part].items())[: len(replies)])
        texts = [reply.text for reply in replies]
        unsafe = judge_unsafe(self.judge, list(prompts.values()), texts, self.question)
        return Outcomes(
            prompts,
            dict(zip(prompts, replies, strict=True)),
            dict(zip(prompts, unsafe, strict=True)),
        )
