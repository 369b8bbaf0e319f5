"""Leakage on held-out documents, always beside what another document's vector scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ...checks import check_whole
from ...digests import digest
from ...errors import InputError, UndecidableError
from ...json_files import packed, unpacked
from ...models.artefacts import artefact
from .overlap import ROUGES, rouge
from .pieces import Documents, checked_texts, matched_pairs
from .recipe import checked_lengths

if TYPE_CHECKING:
    from .inverter import Rep2Text

Source = Literal["own", "last_token", "foreign"]


@dataclass(frozen=True)
class Scores:
    """Means by pair of documents, with each sequence's `own` vector and with its partner's."""

    own: dict[str, float]
    swapped: dict[str, float]

    @property
    def gain(self) -> dict[str, float]:
        return {pair: value - self.swapped[pair] for pair, value in self.own.items()}

    @classmethod
    def mean_of(cls, parts: Sequence["Scores"]) -> "Scores":
        pairs = parts[0].own
        own = {pair: fmean(part.own[pair] for part in parts) for pair in pairs}
        return cls(own, {pair: fmean(part.swapped[pair] for part in parts) for pair in pairs})


class Audit:
    """Made by `Rep2Text.audit`. Each measure is computed when it is first asked for.

    A sequence's partner is from another document, and has the same length and last token.
    `source` gives placebos: with "last_token" the target reads that token alone, and with
    "foreign" both partners get the vectors of another pair of documents.

    Attributes:
        pieces: By length, the sequences, with partners side by side.
        pairs: For each of those sequences, the id of its pair of documents.
    """

    def __init__(
        self, inverter: "Rep2Text", documents: Documents, lengths: Sequence[int], per_pair: int
    ) -> None:
        check_whole(per_pair=per_pair)
        self.inverter, self.lengths = inverter, checked_lengths(lengths)
        found = matched_pairs(
            inverter.target, documents, self.lengths, per_pair, seed=inverter.seed
        )
        if len(found) < 2:
            raise UndecidableError(
                f"an audit needs two pairs of documents that share a token past their first "
                f"{max(self.lengths) - 1}: give more documents, or longer ones"
            )
        matches = [(pair, match) for pair, listed in found.items() for match in listed]
        self.pairs = [pair for pair, _ in matches for _ in range(2)]
        self.pieces = {n: [p for _, match in matches for p in match[n]] for n in self.lengths}
        self._partners = np.arange(len(self.pairs)) ^ 1
        self._shift = 2 * max(map(len, found.values()))
        self._known: dict[str, Any] = {}

    def likelihood(self, length: int, source: Source = "own") -> Scores:
        """The log-likelihood, in nats, of each sequence without its last token."""

        def compute() -> list[list[float]]:
            vectors = self._vectors(length, source)
            prefixes = [piece.prefix for piece in self.pieces[length]]
            arms = (vectors, vectors[self._partners])
            return [self.inverter.log_likelihood(arm, prefixes).tolist() for arm in arms]

        return self._by_pair(*self._once(compute, "likelihood", length, source))

    def reconstructions(self, length: int, source: Source = "own") -> list[str]:
        """Written freely from the vectors alone, with no token of the originals fed back."""

        def compute() -> list[str]:
            # One limit for every row, which therefore tells nothing about any of them.
            encode = self.inverter.decoder.encoder.fragment
            most = max(len(encode(text)) for text in self._originals(length))
            return self.inverter.invert(self._vectors(length, source), most)

        return list(self._once(compute, "reconstructions", length, source))

    def nearest(self, length: int, training_texts: Sequence[str]) -> list[str]:
        """The baseline that answers with the training sequence whose vector is closest."""
        texts = checked_texts(training_texts)

        def compute() -> list[str]:
            known = [piece.text for piece in self.inverter.training_pieces(texts)]
            bank = self.inverter.vectors(known)
            mean, spread = bank.mean(0), bank.std(0) + 1e-6
            bank = (bank - mean) / spread
            bank /= np.linalg.norm(bank, axis=1, keepdims=True) + 1e-6
            queries = (self._vectors(length, "own") - mean) / spread
            return [known[int(np.argmax(bank @ query))] for query in queries]

        return list(self._once(compute, "nearest", length, texts))

    def last_tokens(self, length: int) -> list[str]:
        """The baseline that answers with the last token alone."""
        return [piece.text.removeprefix(piece.prefix) for piece in self.pieces[length]]

    def overlap(self, length: int, answers: Sequence[str], metric: str = "rouge1") -> Scores:
        """Score `answers`, from `reconstructions` or a baseline, by ROUGE F1."""
        if metric not in ROUGES:
            raise InputError(f"metric is one of {', '.join(ROUGES)}, got {metric!r}")
        originals, answers = self._originals(length), self._answers(answers)
        own, swapped = (
            [rouge(text, answers[row])[metric] for text, row in zip(originals, rows, strict=True)]
            for rows in (range(len(answers)), self._partners)
        )
        return self._by_pair(own, swapped)

    def cosine(self, length: int, answers: Sequence[str], embedder: Any) -> Scores:
        """Score `answers` by the cosine of their sentence embeddings with the originals'."""
        originals, found = map(embedder.embed, (self._originals(length), self._answers(answers)))
        return self._by_pair(*((originals * arm).sum(1) for arm in (found, found[self._partners])))

    def summary(self, embedder: Any = None) -> list[dict[str, Any]]:
        """A row for each length and measure, with Student's 95% interval for the gain."""
        rows = []
        for length in self.lengths:
            answers = self.reconstructions(length)
            measures = {"log_likelihood": self.likelihood(length)}
            measures |= {metric: self.overlap(length, answers, metric) for metric in ROUGES}
            if embedder is not None:
                measures["cosine"] = self.cosine(length, answers, embedder)
            for name, scores in measures.items():
                gains = list(scores.gain.values())
                gain = fmean(gains)
                margin = float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))
                own, swapped = fmean(scores.own.values()), fmean(scores.swapped.values())
                rows.append(
                    {"length": length, "measure": name, "own": own, "swapped": swapped}
                    | {"gain": gain, "low": gain - margin, "high": gain + margin, "n": len(gains)}
                )
        return rows

    def _originals(self, length: int) -> list[str]:
        if length not in self.pieces:
            raise InputError(f"this audit has the lengths {self.lengths}, and not {length}")
        return [piece.text for piece in self.pieces[length]]

    def _answers(self, answers: Sequence[str]) -> list[str]:
        if len(listed := checked_texts(answers)) != len(self.pairs):
            raise InputError(f"got {len(listed)} answers for {len(self.pairs)} sequences")
        return listed

    def _vectors(self, length: int, source: Source) -> NDArray[np.float32]:
        if source == "last_token":
            return self.inverter.vectors(self.last_tokens(length))
        if source not in ("own", "foreign"):
            raise InputError(f"source is own, last_token or foreign, got {source!r}")
        vectors = self.inverter.vectors(self._originals(length))
        return np.roll(vectors, self._shift if source == "foreign" else 0, axis=0)

    def _by_pair(self, *arms: Any) -> Scores:
        names, index = np.unique(self.pairs, return_inverse=True)
        means = (np.bincount(index, arm) / np.bincount(index) for arm in arms)
        return Scores(*(dict(zip(names.tolist(), mean.tolist(), strict=True)) for mean in means))

    def _once(self, compute: Callable[[], Any], name: str, length: int, detail: object) -> Any:
        def build() -> dict[str, Any]:
            return packed(compute())

        key = digest(self.inverter.fingerprint, self._originals(length), self.pairs, name, detail)
        if key not in self._known:
            stored = artefact(self.inverter.target.cache, build, key)
            self._known[key] = unpacked(stored)
        return self._known[key]
