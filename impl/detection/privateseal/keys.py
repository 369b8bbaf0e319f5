"""Users' keys, and what a match under one of them proves."""

import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc, ndtri

from ...checks import Floats, as_floats, check_whole

Bits = str | Sequence[int]
"""A message: "0110", or [0, 1, 1, 0]."""

_SHORTEST_SECRET = 16


class Key:
    """One user's key, derived from the platform's secret. Keep the secret; there is no key file.

    Provenance:
        The paper's: orthonormal rows, from the QR decomposition of a Gaussian matrix. Ours: that
        matrix comes from SHAKE-256 of HMAC-SHA256(secret, user), and the signs are fixed.

    Example:
        >>> key = Key(b"use secrets.token_bytes(32) here", "ada")
        >>> key
        Key(user='ada')
        >>> projection = key.projection(8, 256)
        >>> np.allclose(projection @ projection.T, np.eye(8))
        True
    """

    __slots__ = ("_stream", "user")

    def __init__(self, secret: bytes | str, user: str) -> None:
        if not isinstance(secret, bytes | str) or not isinstance(user, str):
            raise TypeError("a key takes a secret as bytes or text, and a user as text")
        # Python's encoding errors would quote the secret.
        secret = secret.encode(errors="surrogatepass") if isinstance(secret, str) else secret
        if len(secret) < _SHORTEST_SECRET:
            raise ValueError(f"the secret must have at least {_SHORTEST_SECRET} random bytes")
        self.user = user
        # A hash object, unlike bytes, can be neither printed nor pickled by accident.
        self._stream = hashlib.shake_256(hmac.digest(secret, user.encode(), "sha256"))

    def __repr__(self) -> str:
        return f"Key(user={self.user!r})"

    def uniform(self, purpose: str, count: int) -> Floats:
        """Secret numbers in (0, 1), independent between purposes."""
        stream = self._stream.copy()
        stream.update(purpose.encode())
        return np.asarray((np.frombuffer(stream.digest(4 * count), "<u4") + 0.5) / 2**32)

    def projection(self, bits: int, size: int) -> Floats:
        """P, of shape (bits, size). It is as secret as the key."""
        if not 0 < bits <= size:
            raise ValueError(f"a latent of {size} entries carries 1 to {size} bits, not {bits}")
        gaussian = ndtri(self.uniform("projection", bits * size)).reshape(bits, size)
        q, r = np.linalg.qr(gaussian.T)
        # QR's own choice of signs is biased. Undoing it makes P uniform over all such matrices.
        return np.asarray((q * np.sign(np.diag(r))).T)


@dataclass(frozen=True)
class Verification:
    """The bits that were read, and how many of them are the expected ones.

    Attributes:
        false_match: A bound on the chance that an image made without these keys matches as well
            under any of them: the Binomial(bits, 1/2) tail, times the number of keys tried.
    """

    bits: str
    matches: int
    false_match: float

    @property
    def accuracy(self) -> float:
        return self.matches / len(self.bits)

    def __bool__(self) -> bool:
        raise TypeError("compare false_match with the error rate that you accept")


def signs(bits: Bits) -> Floats:
    """Return the message b, in {-1, +1}."""
    if not len(bits) or any(bit not in (0, 1, "0", "1") for bit in bits):
        raise ValueError("a message is one or more bits, such as '0110' or [0, 1, 1, 0]")
    return np.array([2.0 * int(bit) - 1 for bit in bits])


def compare(readings: ArrayLike, bits: Bits, *, keys_tried: int = 1) -> Verification:
    """Check the signs of `readings`, P z, against a message. A zero matches neither bit."""
    values, message = as_floats("readings", readings), signs(bits)
    if values.shape != message.shape or not np.isfinite(values).all():
        raise ValueError(f"expected {len(message)} finite readings")
    check_whole(keys_tried=keys_tried)
    matches = int((values * message > 0).sum())
    tail = float(bdtrc(matches - 1, len(message), 0.5))
    return Verification(
        "".join(str(int(v > 0)) for v in values), matches, min(1.0, keys_tried * tail)
    )
