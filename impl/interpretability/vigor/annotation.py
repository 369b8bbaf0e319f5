"""The annotation pipeline: reuse masks, name what is missing, propose masks, and verify them.

The stages are the paper's. The "none" vote and the rule for dropping are reconstructed.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from ...errors import InputError
from .masks import Mask, Pixels
from .scenes import Concept, Scene, mentions

Namer = Callable[[Image.Image, Sequence[str]], Sequence[str]]
"""Takes an image and some concepts, and returns those that it shows."""
Proposer = Callable[[Image.Image, str], Pixels | None]
"""Takes an image and a concept, and returns a (height, width) mask, or None."""
Verifier = Callable[[Image.Image, str, Sequence[Pixels]], int | None]
"""Takes an image, a concept and candidates, and returns the index of the right one, or None."""


@dataclass(frozen=True)
class Verdict:
    """The distinct proposals, each verifier's vote, and the index that a majority chose."""

    candidates: tuple[Mask, ...]
    votes: tuple[int | None, ...]
    chosen: int | None


@dataclass(frozen=True)
class Annotation:
    """The scene with its new concepts, which are model-labelled, and each concept's vote."""

    scene: Scene
    verdicts: dict[str, Verdict]


def verify(
    image: Image.Image, concept: str, proposers: Sequence[Proposer], verifiers: Sequence[Verifier]
) -> Verdict:
    """Accept a proposal only if more than half of all the verifiers choose it."""
    if not proposers or len(verifiers) < 2:
        raise InputError("give one or more proposers, and two or more verifiers")
    proposals = (propose(image, concept) for propose in proposers)
    masks = [Mask.of(pixels) for pixels in proposals if pixels is not None]
    if any((mask.width, mask.height) != image.size for mask in masks):
        raise InputError(f"a proposal must have the image's shape, {image.size[::-1]}")
    # Copies of one mask would split its votes.
    candidates = tuple(mask for mask in dict.fromkeys(masks) if mask.area)
    if not candidates:
        return Verdict((), (), None)
    shown = [mask.pixels() for mask in candidates]
    votes = tuple(verifier(image, concept, shown) for verifier in verifiers)
    if any(isinstance(v, bool) or v not in (None, *range(len(shown))) for v in votes):
        raise InputError(f"a vote is None or an index below {len(shown)}, got {votes}")
    leader, count = Counter(votes).most_common(1)[0]
    return Verdict(candidates, votes, leader if 2 * count > len(votes) else None)


def annotate(
    scene: Scene,
    vocabulary: Mapping[str, str],
    proposers: Sequence[Proposer],
    verifiers: Sequence[Verifier],
    *,
    namer: Namer | None = None,
) -> Annotation:
    """Add masks for the concepts of `vocabulary` (name: level) that the scene lacks.

    Existing masks stay as they are. Only concepts in the caption can be scored, so only those are
    tried, and of them only the ones that `namer` sees.
    """
    image, known = scene.open(), {concept.name.casefold() for concept in scene.concepts}
    missing = [n for n in vocabulary if n.casefold() not in known and mentions(scene.caption, n)]
    seen = namer(image, missing) if namer else missing
    verdicts = {name: verify(image, name, proposers, verifiers) for name in missing if name in seen}
    added = [
        Concept(name, vocabulary[name], verdict.candidates[verdict.chosen])
        for name, verdict in verdicts.items()
        if verdict.chosen is not None
    ]
    return Annotation(replace(scene, concepts=(*scene.concepts, *added)), verdicts)
