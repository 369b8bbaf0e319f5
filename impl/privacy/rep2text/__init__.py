"""Rep2Text: how much of a text can be read back from its last token's hidden state.

Example:
    >>> rouge("the cat sat down", "A cat sat.")["rouge2"]
    0.4
    >>> above_chance(0.6, swapped=0.2)
    0.5
"""

from .adapter import Adapter
from .audit import Audit, Scores
from .inverter import Rep2Text
from .overlap import above_chance, rouge
from .pieces import Piece, cut, matched_pairs
from .recipe import Recipe

__all__ = [
    "Adapter",
    "Audit",
    "Piece",
    "Recipe",
    "Rep2Text",
    "Scores",
    "above_chance",
    "cut",
    "matched_pairs",
    "rouge",
]
