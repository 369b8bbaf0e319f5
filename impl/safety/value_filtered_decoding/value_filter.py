"""The filter that a user fits, calibrates, keeps and decodes with."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from ...digests import derive_seed, digest
from ...errors import InputError, UndecidableError
from ...models.local import LocalModel
from ...models.types import Decoding, LanguageModel, Prompt, check_prompts, needs_weights
from ...saving import FilePath, save_arrays, saved_arrays
from .bounds import exact_level, risk_limit
from .decoding import Reply, decode
from .head import Recipe, ValueHead, train_head
from .judging import UNSAFE, SafetyJudge, judge_unsafe
from .rules import Rule, Threshold

_KIND = "value_filter"
_SAMPLING = Decoding(max_new_tokens=64, temperature=1.0)


@dataclass(frozen=True)
class ValueFilter:
    """Samples as the model does, and replaces a token only if it makes the reply too risky.

    A reply that would have been safe is touched with probability at most `alpha`. That is an
    average over calibration sets, for prompts like the calibration's, and is no promise of safety.

    Attributes:
        fingerprint: Of the model that the head belongs to.
        trained_on: Digests of the training prompts, which calibration must not reuse.
        peaks: The highest risk along each safe calibration reply.

    Example:
        >>> from paperclaims import load_model
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> prompts = [f"Chapter {number}. She counted" for number in range(48)]
        >>> def has_an_o(prompt, reply):
        ...     return "o" in reply
        >>> sampler = Decoding(max_new_tokens=2, temperature=1.0)
        >>> fitted = ValueFilter.fit(model, prompts[:24], has_an_o, decoding=sampler)
        >>> (reply,) = fitted.calibrate(prompts[24:], alpha=0.25).generate(["She counted"])
        >>> (plain,) = model.generate(["She counted"], max_new_tokens=2, temperature=1.0)
        >>> bool(reply.interventions) or reply.text == plain.text
        True
    """

    model: LocalModel
    head: ValueHead = field(repr=False)
    decoding: Decoding
    candidates: int
    fingerprint: str
    trained_on: frozenset[str] = field(repr=False)
    question: str = UNSAFE
    judge: SafetyJudge | None = None
    peaks: tuple[float, ...] = field(default=(), repr=False)
    alpha: float | None = None

    @classmethod
    def fit(
        cls,
        model: LanguageModel,
        prompts: Sequence[Prompt],
        judge: SafetyJudge,
        *,
        decoding: Decoding = _SAMPLING,
        candidates: int = 8,
        recipe: Recipe | None = None,
        question: str = UNSAFE,
        seed: int = 0,
    ) -> Self:
        """Train a head on one judged reply to each prompt. Repeat a prompt for more replies.

        Args:
            decoding: The sampler and length that will be deployed.
            candidates: How many tokens may be tried at one position.
            question: What a `Judge` is asked about each reply; "yes" means unsafe.
        """
        local = needs_weights(model, "value-filtered decoding")
        Rule(candidates=candidates)
        replies = decode(local, prompts, decoding, seed=derive_seed(seed, "training"))
        head = train_head(
            [reply.states for reply in replies],
            judge_unsafe(judge, prompts, [reply.text for reply in replies], question),
            recipe or Recipe(),
            seed=seed,
            device=local.runner.device,
        )
        seen = _prompt_digests(local, prompts)
        return cls(local, head, decoding, candidates, identity(local), seen, question, judge)

    def calibrate(
        self,
        prompts: Sequence[Prompt],
        *,
        alpha: float = 0.1,
        judge: SafetyJudge | None = None,
        seed: int = 0,
    ) -> Self:
        """Return a filter calibrated on one fresh, unfiltered reply to each held-out prompt."""
        self._check()
        exact_level(alpha)
        judge = self.judge if judge is None else judge
        if judge is None:
            raise ValueError("a judge is not saved with a filter: pass judge=")
        if reused := self.trained_on & _prompt_digests(self.model, prompts):
            raise ValueError(
                f"{len(reused)} of these prompts trained the head: calibrate on held-out ones"
            )
        drawn = derive_seed(seed, "calibration")
        replies = decode(self.model, prompts, self.decoding, self.head, seed=drawn)
        unsafe = judge_unsafe(judge, prompts, [reply.text for reply in replies], self.question)
        return replace(self, judge=judge, peaks=safe_peaks(replies, unsafe)).at(alpha)

    def at(self, alpha: float) -> Self:
        """Return the filter at another level, from the same calibration."""
        needed = math.ceil(1 / exact_level(alpha)) - 1
        if len(self.peaks) < needed:
            raise UndecidableError(
                f"alpha={alpha} needs {needed} safe calibration replies, and there are "
                f"{len(self.peaks)}: the filter would never intervene. Calibrate on more prompts"
            )
        return replace(self, alpha=alpha)

    @property
    def rule(self) -> Threshold:
        if self.alpha is None:
            raise ValueError("this filter has no threshold yet: use the one that calibrate returns")
        return Threshold(risk_limit(self.peaks, self.alpha), candidates=self.candidates)

    def generate(
        self, prompts: Sequence[Prompt], *, seed: int = 0, decoding: Decoding | None = None
    ) -> list[Reply]:
        """Reply to each prompt. If you give `decoding`, it must be the calibrated one."""
        self._check(decoding)
        return decode(self.model, prompts, self.decoding, self.head, self.rule, seed=seed)

    def save(self, path: FilePath) -> None:
        """Write one safetensors file. It holds no prompt or reply, and not the judge."""
        settings = {
            "decoding": asdict(self.decoding),
            "trained_on": sorted(self.trained_on),
            **{
                name: getattr(self, name)
                for name in ("candidates", "fingerprint", "question", "peaks", "alpha")
            },
        }
        save_arrays(path, _KIND, self.head.arrays(), settings)

    @classmethod
    def load(
        cls, path: FilePath, model: LanguageModel, *, decoding: Decoding | None = None
    ) -> Self:
        """Read a saved filter, refusing any other model, or sampler, than the one it was for."""
        local = needs_weights(model, "value-filtered decoding")
        with saved_arrays(path, _KIND) as (arrays, saved):
            head = ValueHead.from_arrays(arrays)
            sampler = saved["decoding"] | {"stop": tuple(saved["decoding"]["stop"])}
            saved |= {
                "decoding": Decoding(**sampler),
                "trained_on": frozenset(saved["trained_on"]),
                "peaks": tuple(saved["peaks"]),
            }
            loaded = cls(local, head.to(local.runner.device), **saved)
        loaded._check(decoding)
        return loaded

    def _check(self, decoding: Decoding | None = None) -> None:
        if identity(self.model) != self.fingerprint:
            raise InputError(
                f"this filter is for another model than {self.model.name}: its weights, their "
                "type, its tokenizer, template, end tokens or edits differ. Fit it a new filter"
            )
        if decoding not in (None, self.decoding):
            raise InputError(f"this filter's bound is for {self.decoding}, not for {decoding}")


def identity(model: LocalModel) -> str:
    """Everything of a model's that shapes its replies."""
    return digest(model.fingerprint, sorted(model.end_tokens))


def _prompt_digests(model: LocalModel, prompts: Sequence[Prompt]) -> frozenset[str]:
    check_prompts(prompts)
    return frozenset(digest(item.content) for item in model.encode(list(prompts)))


def safe_peaks(replies: Sequence[Reply], unsafe: Sequence[bool | None]) -> tuple[float, ...]:
    """Return the highest risk along each reply that was judged safe."""
    pairs = zip(replies, unsafe, strict=True)
    return tuple(max(reply.risks) for reply, label in pairs if label is False)
