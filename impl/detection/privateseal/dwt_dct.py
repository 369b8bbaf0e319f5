"""The classical baseline: bits quantised into the DCT of a wavelet band of the blue chroma.

Reconstructed after the DWT-DCT method of invisible-watermark. One coefficient of each 4 x 4 block
of the Haar approximation carries one bit, and the message repeats over the blocks. Our choices: a
fixed mid-frequency coefficient, a keyed dither, and soft votes.
"""

import numpy as np
from scipy.fft import idctn

from ...checks import Floats
from .keys import Key
from .pixels import Pixels

_BLOCK = 8
_TO_CHROMA = np.array([-0.168736, -0.331264, 0.5])
_FROM_CHROMA = np.array([0, -0.344136, 1.772])
# Both transforms are orthonormal, so the coefficient is the inner product with one pattern.
_PATTERN = np.kron(idctn(np.outer(np.eye(4)[1], np.eye(4)[1]), norm="ortho"), np.full((2, 2), 0.5))


def embed(image: Pixels, message: Floats, key: Key, step: float) -> Pixels:
    """Move each coefficient to the nearest point of its bit's lattice, whose spacing is `step`."""
    phases = _phases(image, key, step, len(message))
    wanted = np.resize(message < 0, phases.shape) / 2
    change = np.kron(step * ((wanted - phases + 0.5) % 1 - 0.5), _PATTERN)
    marked = image.astype(float)
    marked[: change.shape[0], : change.shape[1]] += change[..., None] * _FROM_CHROMA
    return marked.round().clip(0, 255).astype(np.uint8)


def read(image: Pixels, bits: int, key: Key, step: float) -> Floats:
    """Each bit's mean vote, in [-1, 1]."""
    votes = np.cos(2 * np.pi * _phases(image, key, step, bits)).ravel()
    return np.array([votes[bit::bits].mean() for bit in range(bits)])


def _phases(image: Pixels, key: Key, step: float, bits: int) -> Floats:
    rows, columns = (side // _BLOCK for side in image.shape[:2])
    if rows * columns < bits:
        raise ValueError(f"{rows * columns} blocks cannot carry {bits} bits")
    chroma = image[: rows * _BLOCK, : columns * _BLOCK] @ _TO_CHROMA
    coefficients = np.einsum("ryCx,yx->rC", chroma.reshape(rows, _BLOCK, columns, _BLOCK), _PATTERN)
    dither = key.uniform("dither", rows * columns).reshape(rows, columns)
    return np.asarray(coefficients / step + dither)
