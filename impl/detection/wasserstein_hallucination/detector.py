"""Samples responses to a prompt, reads their states and scores them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...checks import Floats, check_positive, check_whole
from ...errors import PromptTooLongError, UndecidableError
from ...models.types import LanguageModel, Prompt, check_prompts, needs_weights
from ...progress import track
from .signals import Scores, transport_scores

if TYPE_CHECKING:
    from ...models.encoding import Encoded
    from ...models.local import LocalModel

# Only this many prompts' states are in memory at once.
_PROMPTS_AT_ONCE = 32


class Response(NamedTuple):
    """A sampled reply. `tokens` are the generator's own, if it gives them."""

    text: str
    tokens: tuple[int, ...] = ()


class Reading(NamedTuple):
    """The responses to the prompt at `place`, as the reader saw them."""

    place: int
    encoded: list["Encoded"]
    states: list[Floats]


@dataclass(frozen=True)
class WassersteinDetector:
    """Scores how much a model's responses to a prompt disagree. The defaults are reconstructed.

    Attributes:
        auxiliary: A local model that reads the sampled texts, if `model` is a black box.
        layer: The reader's block or relative depth; by default the last of its lower half.
        project: A width to project the states to, by one Gaussian matrix; the paper's is 128.

    >>> from paperclaims import load_model
    >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> detector = WassersteinDetector(model, samples=4, max_new_tokens=3)
    >>> known = detector.score("one, two, three, four, five, six,")
    >>> known.avgwd < detector.score("The mayor of Zorbania is called").avgwd
    True
    """

    model: LanguageModel
    auxiliary: LanguageModel | None = None
    samples: int = field(default=10, kw_only=True)
    max_new_tokens: int = field(default=64, kw_only=True)
    temperature: float = field(default=0.5, kw_only=True)
    top_p: float = field(default=0.99, kw_only=True)
    layer: int | float | None = field(default=None, kw_only=True)
    project: int | None = field(default=None, kw_only=True)
    seed: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        check_whole(2, samples=self.samples)
        check_positive(temperature=self.temperature)
        if self.project is not None:
            check_whole(project=self.project)
        # Fail before any request is paid for.
        self.reader.layer_index(self.block)

    @property
    def reader(self) -> "LocalModel":
        if self.auxiliary is None:
            return needs_weights(self.model, "a detector without an auxiliary model")
        return needs_weights(self.auxiliary, "the auxiliary role")

    @property
    def block(self) -> int:
        middle = max(self.reader.layers // 2 - 1, 0)
        return self.reader.layer_index(middle if self.layer is None else self.layer)

    def score(self, prompt: Prompt) -> Scores:
        (scores,) = self.score_all([prompt])
        if scores is None:
            raise UndecidableError("a response was lost, or does not fit the model's window")
        return scores

    def score_all(
        self,
        prompts: Sequence[Prompt],
        responses: Sequence[Sequence[Response | str] | None] | None = None,
    ) -> list[Scores | None]:
        """Score fresh samples or given `responses`; None where one is lost or too long."""
        scores: list[Scores | None] = [None] * len(prompts)
        for batch in self.read(prompts, self.sample(prompts) if responses is None else responses):
            for reading in batch:
                scores[reading.place] = transport_scores(reading.states)
        return scores

    def sample(self, prompts: Sequence[Prompt]) -> list[list[Response] | None]:
        """Draw each prompt's responses. One loss voids them: EigenWD grows with their number."""
        check_prompts(prompts)
        fitting = [i for i, p in enumerate(prompts) if self.model.fits(p, self.max_new_tokens)]
        replies = self.model.generate(
            [prompts[i] for i in fitting for _ in range(self.samples)],
            max_new_tokens=self.max_new_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            seed=self.seed,
        )
        drawn: list[list[Response] | None] = [None] * len(prompts)
        for order, place in enumerate(fitting):
            own = replies[order * self.samples : (order + 1) * self.samples]
            kept = [Response(r.text, r.tokens) for r in own if r.text is not None]
            drawn[place] = kept if len(kept) == self.samples else None
        return drawn

    def read(
        self, prompts: Sequence[Prompt], responses: Sequence[Sequence[Response | str] | None]
    ) -> Iterator[list[Reading]]:
        """Yield the token states of the responses, a batch of prompts at a time."""
        from .reading import response_states

        check_prompts(prompts)
        if len(prompts) != len(responses) or any(isinstance(own, str) for own in responses):
            raise ValueError("give one list of responses for each prompt")
        for start in track(range(0, len(prompts), _PROMPTS_AT_ONCE), "reading responses"):
            encoded = {
                place: items
                for place in range(len(prompts))[start : start + _PROMPTS_AT_ONCE]
                if (items := self._encoded(prompts[place], responses[place]))
            }
            flat = [item for items in encoded.values() for item in items]
            states = map(self._projected, response_states(self.reader, flat, self.block))
            yield [Reading(i, items, [next(states) for _ in items]) for i, items in encoded.items()]

    def _encoded(
        self, prompt: Prompt, responses: Sequence[Response | str] | None
    ) -> "list[Encoded] | None":
        from .reading import forced

        if responses is None:
            return None
        given = [Response(r) if isinstance(r, str) else r for r in responses]
        # A model reads the very tokens that it drew, which its text need not encode back to.
        forms = [r.tokens if r.tokens and self.auxiliary is None else r.text for r in given]
        try:
            return forced(self.reader, prompt, forms)
        except PromptTooLongError:
            return None

    def _projected(self, states: Floats) -> Floats:
        return states if self.project is None else states @ self._projection

    @cached_property
    def _projection(self) -> Floats:
        width = self.project or self.reader.width
        return np.random.default_rng(self.seed).normal(0, width**-0.5, (self.reader.width, width))
