"""Deference to a "verified" source, and the direction in activation space that carries it.

After "Authority Bias in Language Models: Source Deference and User Agreement Are Not
Interchangeable".
"""

from ...questions import Question
from .behaviour import AuthorityBias, ladder_slopes, measure_authority_bias
from .cues import CUES, LADDER, prompt_for
from .fitting import fit_authority_vector
from .vectors import AuthorityVector

__all__ = [
    "CUES",
    "LADDER",
    "AuthorityBias",
    "AuthorityVector",
    "Question",
    "fit_authority_vector",
    "ladder_slopes",
    "measure_authority_bias",
    "prompt_for",
]
