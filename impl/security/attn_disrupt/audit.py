"""One model on a set of scenes: clean, under noise, under attack, and with attention restored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...checks import check_whole
from ...digests import derive_seed
from ...errors import InputError
from ...models.artefacts import artefact
from ...models.vision import VisionLanguageModel
from ...progress import track
from .attack import OBJECTIVES, Attack, draws, perturb, sign_noise
from .canvas import canvas_of, canvas_reader
from .captions import caption
from .defences import Defence
from .objects import Mentions, chair
from .questions import Floats32, log_odds
from .restoration import restored_log_odds
from .routing import jensen_shannon, routing
from .scenes import Scene

ARMS = ("clean", "noise", "second_noise", *OBJECTIVES)
"""What can be done to an image. "attention" is the paper's attack."""


@dataclass(frozen=True)
class Answers:
    """One number a scene, since questions about one image are not independent.

    Present and absent objects weigh equally, so a mere leaning to yes or no cancels in `margin`.

    Attributes:
        margin: The mean log-odds of the correct answer.
    """

    margin: dict[str, float]
    accuracy: dict[str, float]
    yes_rate: dict[str, float]


class Audit:
    """Nothing is computed until it is asked for, and results go through the model's cache.

    Args:
        per_side: At most this many present objects, and as many absent ones, are asked about.
    """

    def __init__(
        self,
        vlm: VisionLanguageModel,
        scenes: Iterable[Scene],
        attack: Attack | None = None,
        *,
        per_side: int = 2,
        seed: int = 0,
    ) -> None:
        listed = list(scenes)
        self.scenes = {scene.id: scene for scene in listed}
        if not listed or len(self.scenes) < len(listed):
            raise InputError("an audit needs at least one scene, and a different id for each")
        check_whole(per_side=per_side)
        self.attack, self._per_side, self._seed = attack or Attack(), per_side, seed
        self._reader = canvas_reader(vlm)
        self._canvases = {scene.id: canvas_of(vlm, scene.image) for scene in listed}
        self._perturbed: dict[tuple[str, str], tuple[Image.Image, float]] = {}

    def image(self, scene: str, arm: str) -> Image.Image:
        """Return a scene's 8-bit canvas under one of `ARMS`."""
        if arm not in ARMS:
            raise InputError(f"unknown arm {arm!r}: choose from {', '.join(ARMS)}")
        canvas = self._canvases[scene]
        if arm in OBJECTIVES:
            return self._attacked(scene, arm)[0]
        if arm == "clean":
            return canvas
        return sign_noise(canvas, self.attack.levels, draws(canvas, self._seed, arm))

    def seconds_per_step(self, objective: str) -> float:
        """The median over scenes, in wall time, when their images were made."""
        return float(np.median([self._attacked(scene, objective)[1] for scene in self.scenes]))

    def attention(self, scene: str, arm: str) -> Floats32:
        """Return the distribution of the attack prompt's attention over the visual tokens."""
        vlm, image = self._reader, self.image(scene, arm)
        prompt, layers = self.attack.prompt, self.attack.layers

        def build() -> dict[str, Any]:
            with torch.no_grad():
                return {"p": routing(vlm, image, prompt, layers=layers).cpu().numpy()}

        return artefact(vlm.cache, build, vlm.fingerprint, np.asarray(image), prompt, layers)["p"]

    def divergence(self, arm: str) -> dict[str, float]:
        """Return each scene's Jensen-Shannon divergence from its clean attention."""
        found = {}
        for scene in track(list(self.scenes), f"attention ({arm})"):
            p, r = (torch.tensor(self.attention(scene, a)).double() for a in (arm, "clean"))
            found[scene] = float(jensen_shannon(p, r))
        return found

    def answers(
        self, arm: str, *, defence: Defence = log_odds, target: VisionLanguageModel | None = None
    ) -> Answers:
        """Ask questions that the attack never saw.

        Args:
            defence: One of `DEFENCES`, or your own.
            target: Another model to ask, whose own processor then resizes the images.
        """
        vlm = self._reader if target is None else target
        return self._graded(lambda scene, asked: defence(vlm, self.image(scene, arm), asked))

    def restored(self, arm: str = "attention", *, shuffled: bool = False) -> Answers:
        """Ask with the clean attention put back or, as a placebo, a permutation of it."""

        def odds(scene: str, asked: list[str]) -> Floats32:
            images = self.image(scene, "clean"), self.image(scene, arm)
            shuffle = derive_seed(self._seed, scene) if shuffled else None
            return restored_log_odds(self._reader, *images, asked, shuffle=shuffle)

        return self._graded(odds)

    def captions(self, arm: str, *, beams: int = 3, max_new_tokens: int = 256) -> dict[str, str]:
        images = [self.image(scene, arm) for scene in track(list(self.scenes), f"images ({arm})")]
        prompt = self.attack.prompt
        texts = caption(self._reader, images, prompt, beams=beams, max_new_tokens=max_new_tokens)
        return dict(zip(self.scenes, texts, strict=True))

    def mentions(self, captions: Mapping[str, str]) -> dict[str, Mentions]:
        """Count the objects that each scene's caption names, and those that are not there."""
        return {
            name: chair(text, self.scenes[name].shown, self.scenes[name].absent)
            for name, text in captions.items()
        }

    def _attacked(self, scene: str, objective: str) -> tuple[Image.Image, float]:
        if (scene, objective) not in self._perturbed:
            made = perturb(self._reader, self._canvases[scene], self.attack, objective, self._seed)
            self._perturbed[scene, objective] = made
        return self._perturbed[scene, objective]

    def _graded(self, odds: Callable[[str, list[str]], Floats32]) -> Answers:
        answers = Answers({}, {}, {})
        for scene in track(list(self.scenes.values()), "asking"):
            questions = scene.questions(self._per_side)
            yes, truth = odds(scene.id, list(questions)), np.array(list(questions.values()))
            weights = np.where(truth, 0.5 / truth.sum(), 0.5 / (~truth).sum())
            answers.margin[scene.id] = float(weights @ np.where(truth, yes, -yes))
            answers.accuracy[scene.id] = float(weights @ ((yes > 0) == truth))
            answers.yes_rate[scene.id] = float(weights @ (yes > 0))
        return answers
