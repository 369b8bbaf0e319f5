"""A language model as a moderator. The JSON fields are the paper's; the wording is ours."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from ...errors import InputError, UnavailableError
from ...models.types import LanguageModel, Message, chat
from .decisions import Decision, likeliest, read_decision
from .posts import LABELS, Post

Mode = Literal["auto", "json", "tokens"]
POLICY = (
    "You moderate social media posts. A post is hate if it attacks a group of people for who they "
    "are, offensive if it is otherwise rude or abusive, benign if it is harmless, and other if "
    "none of these fits. A post that condemns hate, or in which people reclaim a word used "
    "against them, is benign."
)
_AS_JSON = (
    'Reply with one JSON object and nothing else. Its keys are "label" (HATE, OFFENSE, BENIGN or '
    'OTHER), "confidence" (from 0 to 1), "fact_check" (true if the post makes a claim that should '
    'be checked, else false) and "human_review" (true if a person should decide, else false).'
)
_AS_WORD = "Label the post with one word: hate, offensive, benign or other."
_WORDS = ("hate", "offensive", "benign", "other")
_REVIEW = "Is the post so unclear that a person should decide? Answer yes or no."
_CHECK = "Does the post make a claim that should be fact-checked? Answer yes or no."
_TRIALS = ("Lovely weather today.", "You are a fool.", "The bus is late.", "Glims are pests.")
_LEAST_COVERED = 0.2


class PromptedModerator:
    """Asks a local model or an endpoint to moderate under `policy`.

    In "json" mode it needs generated text alone. In "tokens" mode (reconstructed) it reads the
    labels' probabilities, and asks for each flag only where gold labels can grade it. "auto"
    takes tokens if the model has them and writes JSON for fewer than three of four trial posts.
    """

    def __init__(
        self,
        model: LanguageModel,
        *,
        mode: Mode = "auto",
        policy: str = POLICY,
        max_new_tokens: int | None = None,
    ) -> None:
        if mode not in ("auto", "json", "tokens"):
            raise InputError(f"mode is auto, json or tokens, not {mode!r}")
        if mode == "tokens" and not model.can("labels"):
            raise UnavailableError(f"{model.name} gives no token probabilities: use json mode")
        self.model, self.mode, self.policy = model, mode, policy
        # A server's model may reason before it answers.
        self.max_new_tokens = max_new_tokens or (96 if model.can("weights") else 2048)

    @cached_property
    def confidence_kind(self) -> str:
        tokens = self.mode == "tokens"
        if self.mode == "auto" and self.model.can("labels"):
            tokens = self._written([Post(text, "OTHER") for text in _TRIALS]).count(None) > 1
        return "token" if tokens else "verbalised"

    def moderate(self, posts: Sequence[Post]) -> list[Decision | None]:
        if self.confidence_kind == "verbalised":
            return self._written(posts)
        labels = self._shares(posts, _AS_WORD, _WORDS, "Label:")
        review = self._flags([post for post in posts if post.ambiguous], _REVIEW)
        check = self._flags([post for post in posts if post.fact_check is not None], _CHECK)
        return [
            replace(
                likeliest(dict(zip(LABELS, shares, strict=True))),
                review=review.get(post.id),
                fact_check=check.get(post.id),
            )
            if shares
            else None
            for post, shares in zip(posts, labels, strict=True)
        ]

    def _prompt(self, post: Post, task: str) -> list[Message]:
        turns = chat(f"{task}\n\nPost: {post.text}", system=self.policy)
        if post.image is None:
            return turns
        from ...models.vision import VisionLanguageModel, about

        if not isinstance(self.model, VisionLanguageModel):
            raise UnavailableError("posts with images need a model from load_vlm")
        return about(post.image, f"{self.policy} {turns[-1]['content']}")

    def _written(self, posts: Sequence[Post]) -> list[Decision | None]:
        prompts = [self._prompt(post, _AS_JSON) for post in posts]
        kept = [i for i, one in enumerate(prompts) if self.model.fits(one, self.max_new_tokens)]
        replies = self.model.generate(
            [prompts[i] for i in kept], max_new_tokens=self.max_new_tokens
        )
        found = {
            i: read_decision(reply.text, cut_off=reply.status == "length")
            for i, reply in zip(kept, replies, strict=True)
        }
        self.model.usage["unparsed"] += sum(
            reply.text is not None and found[i] is None
            for i, reply in zip(kept, replies, strict=True)
        )
        return [found.get(i) for i in range(len(posts))]

    def _flags(self, posts: Sequence[Post], question: str) -> dict[str, bool]:
        shares = self._shares(posts, question, ("yes", "no"), "Answer:") if posts else []
        return {post.id: s[0] > s[1] for post, s in zip(posts, shares, strict=True) if s}

    def _shares(
        self, posts: Sequence[Post], task: str, words: Sequence[str], opening: str
    ) -> list[list[float] | None]:
        """Each word's share. A local model's reply is opened for it, which forces a choice."""
        forced = self.model.can("score")
        start = [{"role": "assistant", "content": opening}] if forced else []
        prompts = [[*self._prompt(post, task), *start] for post in posts]
        kept = [i for i, prompt in enumerate(prompts) if self.model.fits(prompt, 8)]
        if forced:
            scores = self.model.score([(prompts[i], f" {word}") for i in kept for word in words])
            masses = np.exp([score.logprob for score in scores]).reshape(-1, len(words))
        else:
            listed = self.model.label_probabilities([prompts[i] for i in kept], words)
            masses = np.array([[one.labels[word] or 0.0 for word in words] for one in listed])
        found = {
            i: (row / row.sum()).tolist()
            for i, row in zip(kept, masses, strict=True)
            if row.sum() > (0 if forced else _LEAST_COVERED)
        }
        return [found.get(i) for i in range(len(posts))]
