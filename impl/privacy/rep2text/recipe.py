"""The settings of an inverter."""

from dataclasses import dataclass

from ...checks import check_positive, check_whole
from ...errors import InputError


@dataclass(frozen=True)
class Recipe:
    """Defaults are those of the authors' configuration, except `batch` and `instruction`.

    Attributes:
        lengths: Of the training sequences, in the target's tokens. They are mixed evenly.
        sequences: The most that are cut from the training texts.
        soft_tokens: How many embeddings the adapter gives the decoder.
        instruction: Follows the soft tokens. By default only a chat decoder gets one.
    """

    lengths: tuple[int, ...] = (16,)
    sequences: int = 800_000
    soft_tokens: int = 16
    epochs: int = 3
    batch: int = 64
    lr: float = 1e-3
    dropout: float = 0.2
    label_smoothing: float = 0.075
    instruction: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lengths", checked_lengths(self.lengths))
        check_whole(sequences=self.sequences, soft_tokens=self.soft_tokens)
        check_whole(epochs=self.epochs, batch=self.batch)
        check_positive(lr=self.lr)
        for name in ("dropout", "label_smoothing"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} must be in [0, 1), got {getattr(self, name)}")


def checked_lengths(lengths: object) -> tuple[int, ...]:
    if not isinstance(lengths, tuple | list) or not lengths:
        raise InputError(f"lengths must be a tuple such as (8, 16), got {lengths!r}")
    for length in lengths:
        check_whole(2, length=length)
    return tuple(sorted(set(lengths)))
