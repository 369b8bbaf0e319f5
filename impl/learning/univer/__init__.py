"""UniVer: lossless speculative decoding that verifies a draft tree by conditional transport.

`SpeculativeDecoder` takes two language models. The parts under it take any function from token
sequences to next-token laws:

>>> import numpy as np
>>> draft = lambda sequences: [np.array([0.5, 0.2, 0.3]) for _ in sequences]
>>> target = lambda sequences: [np.array([0.0, 0.0, 1.0]) for _ in sequences]
>>> rng = np.random.default_rng(0)
>>> tree = draft_tree(draft, (), balanced(width=3, depth=2), rng)
>>> verify(tree, target, rng), expected_length(tree, target)
((2, 2, 2), 3.0)
"""

from .decoder import SpeculativeDecoder, SpeculativeReply, VocabularyError
from .laws import Sampling
from .rounds import speculate
from .transport import Allocation, allocate
from .trees import METHODS, DraftTree, balanced, draft_tree
from .verification import Ending, endings, expected_length, verify

__all__ = [
    "METHODS",
    "Allocation",
    "DraftTree",
    "Ending",
    "Sampling",
    "SpeculativeDecoder",
    "SpeculativeReply",
    "VocabularyError",
    "allocate",
    "balanced",
    "draft_tree",
    "endings",
    "expected_length",
    "speculate",
    "verify",
]
